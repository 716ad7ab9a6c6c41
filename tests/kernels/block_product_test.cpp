#include "kernels/block_product.hpp"

#include "numeric.hpp"

namespace ferrule::kernels::test {
namespace {

double weight_at(const BlockMatrix& b, int64_t k, int64_t column) {
  const int64_t bit = (column * b.blocks() * b.block + k) * b.bits, index = column * b.blocks() + k / b.block;
  const int code = (b.codes[bit / 8] >> bit % 8) & ((1 << b.bits) - 1);
  const double zero = b.zero_points        ? b.zero_points[index]
                      : b.real_zero_points ? b.real_zero_points[index]
                                           : 1 << (b.bits - 1);
  return (code - zero) * b.scales[index];
}

void check_block_product(Dice& dice, int64_t m, BlockMatrix b, bool may_round) {
  SCOPED_TRACE(testing::Message() << m << "x" << b.k << "x" << b.n << ", " << b.bits << " bits, blocks of " << b.block);
  const auto codes = dice.bytes(b.n * b.blocks() * b.block * b.bits / 8);
  auto zero_points = dice.bytes(b.n * b.blocks());
  for (uint8_t& zero_point : zero_points) zero_point %= 1 << b.bits;
  const auto scales = dice.floats(b.n * b.blocks()), real_zero_points = dice.floats(b.n * b.blocks()),
             bias = dice.floats(b.n);
  b.codes = codes.data(), b.scales = scales.data();
  if (const int64_t form = dice.between(0, 2); form == 1) {
    b.zero_points = zero_points.data();
  } else if (form == 2) {
    b.real_zero_points = real_zero_points.data();
  }
  // Rounding changes nothing in whole numbers where each block reaches 127.
  auto a = dice.floats(m * b.k);
  for (int64_t i = 0; may_round && i < m * b.k; ++i) a[i] = i % b.k % b.block == 0 ? -127 : std::round(a[i] * 127);

  BlockProduct product{m, a.data(), b, dice.coin() ? bias.data() : nullptr, nullptr, may_round};
  std::vector<double> expected(m * b.n);
  for (int64_t i = 0; i < m * b.n; ++i) {
    for (int64_t k = 0; k < b.k; ++k) expected[i] += a[i / b.n * b.k + k] * weight_at(b, k, i % b.n);
    if (product.bias) expected[i] += bias[i % b.n];
  }
  on_every_target([&] {
    for (const Parallel& parallel : {Parallel{}, three_threads()}) {
      std::vector<float> c(m * b.n, kNan);
      product.c = c.data();
      product.run(poisoned(product.scratch_size()).get(), parallel);
      EXPECT_TRUE(agrees(c, expected, 1e-5));
    }
  });
}

TEST(BlockProduct, MatchesPlainLoopsOnRaggedSizes) {
  Dice dice;
  for (int i = 0; i < 150; ++i) {
    const BlockMatrix b{dice.between(1, 300), dice.between(3, 40), 2 << i % 3, 16 << dice.between(0, 4)};
    check_block_product(dice, dice.between(1, 14), b, dice.coin());
  }
}

TEST(BlockProduct, MatchesPlainLoopsAcrossPassesAndThreads) {
  Dice dice;
  for (const bool may_round : {false, true}) {
    check_block_product(dice, 1, {576, 203}, may_round);
    check_block_product(dice, 70, {1100, 37}, may_round);
  }
}

TEST(BlockProduct, RoundingLetsNanThrough) {
  on_every_target([] {
    std::vector<float> a(32, 1), c(1);
    a[5] = kNan;
    const std::vector<uint8_t> codes(16, 0x99);
    const float scale = 1;
    const BlockProduct product{1, a.data(), {32, 1, 4, 32, codes.data(), &scale}, nullptr, c.data(), true};
    product.run(poisoned(product.scratch_size()).get());
    EXPECT_TRUE(std::isnan(c[0]));
  });
}

}  // namespace
}  // namespace ferrule::kernels::test
