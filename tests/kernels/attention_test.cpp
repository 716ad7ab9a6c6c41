#include "kernels/attention.hpp"

#include <numeric>

#include "numeric.hpp"

namespace ferrule::kernels::test {
namespace {

template <class T>
Heads<T> stacked(T* data, int64_t heads, int64_t rows, int64_t columns) {
  return {data, heads * rows * columns, rows * columns, columns};
}

/// One row of the result, by the definition.
void attend_plainly(const Attention& p, Heads<const float> keys, Heads<const float> values, int64_t batch, int64_t head,
                    int64_t query, std::vector<double>& results) {
  std::vector<double> sums(p.width);
  double total = p.sinks ? std::exp(double{p.sinks[head]}) : 0;
  const int64_t last = p.position + query;
  for (int64_t key = std::max<int64_t>(last + 1 - p.window, 0); key < std::min(last + 1, p.keys); ++key) {
    const float *q = p.q.row(batch, head, query), *k = keys.row(batch, head / p.group, key);
    double score = p.scale * std::inner_product(q, q + p.depth, k, 0.0);
    if (p.softcap > 0) score = p.softcap * std::tanh(score / p.softcap);
    const double weight = std::exp(score + (p.mask.data ? p.mask.row(batch, head, query)[key] : 0));
    total += weight;
    for (int64_t j = 0; j < p.width; ++j) sums[j] += weight * values.row(batch, head / p.group, key)[j];
  }
  for (const double sum : sums) results.push_back(total > 0 ? sum / total : 0);
}

void check_attention(Dice& dice, Attention p) {
  SCOPED_TRACE(testing::Message() << p.queries << " queries, " << p.keys << " keys, groups of " << p.group);
  const int64_t shared = p.heads / p.group;
  auto k = dice.floats(p.batch * shared * p.keys * p.depth), v = dice.floats(p.batch * shared * p.keys * p.width);
  const auto half_k = round_to_halves(k), half_v = round_to_halves(v);
  const auto q = dice.floats(p.batch * p.heads * p.queries * p.depth), sinks = dice.floats(p.heads);
  auto mask = dice.floats(p.queries * p.keys);
  std::fill_n(mask.begin(), dice.between(0, 2) * p.keys / 2, -kInfinity);  // Whole blocks, or the whole first row.
  p.q = stacked(q.data(), p.heads, p.queries, p.depth);
  p.nan_to_zero = true;
  if (dice.coin()) p.mask = {mask.data(), 0, 0, dice.between(0, 2) > 0 ? p.keys : 0};
  if (dice.coin()) p.softcap = 2;
  if (dice.coin()) p.sinks = sinks.data();
  if (dice.coin()) p.position = p.keys - p.queries, p.window = dice.coin() ? dice.between(1, p.keys) : p.window;

  const auto keys = stacked<const float>(k.data(), shared, p.keys, p.depth);
  const auto values = stacked<const float>(v.data(), shared, p.keys, p.width);
  std::vector<double> expected;
  for (int64_t i = 0; i < p.batch * p.heads * p.queries; ++i) {
    attend_plainly(p, keys, values, i / p.queries / p.heads, i / p.queries % p.heads, i % p.queries, expected);
  }
  on_every_target([&] {
    for (const Parallel& parallel : {Parallel{}, three_threads()}) {
      const auto scratch = poisoned(attention_scratch_size(p.depth, p.width, parallel.threads));
      std::vector<float> out(expected.size(), kNan), from_halves = out;
      p.out = stacked(out.data(), p.heads, p.queries, p.width);
      attend(p, keys, values, scratch.get(), parallel);
      EXPECT_TRUE(agrees(out, expected, 1e-5));
      p.out.data = from_halves.data();
      attend(p, stacked(half_k.data(), shared, p.keys, p.depth), stacked(half_v.data(), shared, p.keys, p.width),
             scratch.get(), parallel);
      EXPECT_TRUE(agrees(from_halves, expected, 1e-5));
    }
  });
}

TEST(Attention, MatchesTheDefinitionOnRaggedSizes) {
  Dice dice;
  for (int i = 0; i < 60; ++i) {
    const int64_t group = dice.between(1, 3), heads = group * dice.between(1, 2);
    check_attention(dice, {2, heads, group, dice.between(1, 12), dice.between(1, 40), dice.between(1, 20), 1 + i % 37});
  }
}

TEST(Attention, MatchesTheDefinitionAcrossBlocksAndThreads) {
  Dice dice;
  for (int i = 0; i < 6; ++i) {
    check_attention(dice, {1, 1, 1, 40, 110, 70, 75});
    check_attention(dice, {1, 6, 3, 1, 1300, 32, 24});
    check_attention(dice, {1, 2, 2, 270 + i, 200, 8, 9});
  }
}

}  // namespace
}  // namespace ferrule::kernels::test
