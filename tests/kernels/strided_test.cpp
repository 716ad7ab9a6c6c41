#include "kernels/strided.hpp"

#include <cstring>
#include <numeric>

#include "draws.hpp"
#include "each_target.hpp"

namespace ferrule::kernels::test {
namespace {

using Dims = std::vector<int64_t>;

int64_t product(const Dims& shape) { return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{}); }

int64_t offset_at(int64_t position, const Dims& shape, const Dims& strides) {
  int64_t offset = 0;
  for (size_t i = shape.size(); i-- > 0; position /= shape[i]) offset += position % shape[i] * strides[i];
  return offset;
}

/// The offset in an operand that NumPy's rule gives for a position of the output.
int64_t broadcast_offset(int64_t position, const Dims& shape, const Dims& operand) {
  int64_t offset = 0, stride = 1;
  for (size_t i = 1; i <= operand.size(); ++i) {
    offset += position % *(operand.end() - i) * stride;
    stride *= *(operand.end() - i);
    position /= *(shape.end() - i);
  }
  return offset;
}

/// A view together with the smallest buffer that holds it.
struct View {
  Dims strides;
  int64_t origin = 0;
  int64_t extent = 1;

  View(const Dims& shape, Dims steps) : strides(std::move(steps)) {
    for (size_t i = 0; i < shape.size(); ++i) {
      const int64_t reach = std::max<int64_t>(shape[i] - 1, 0) * strides[i];
      origin -= std::min<int64_t>(reach, 0);
      extent += std::abs(reach);
    }
  }
};

View random_view(Draws& draws, const Dims& shape) {
  Dims order(shape.size()), strides(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (draws.coin()) draws.shuffle(order);
  int64_t stride = 1;
  for (const int64_t axis : order) {
    const int64_t kind = draws.between(0, 11);
    if (kind == 0) continue;
    if (kind == 1) stride *= 2;
    strides[axis] = kind == 2 ? -stride : stride;
    stride *= std::max<int64_t>(shape[axis], 1) + (kind == 3 ? 1 : 0);
  }
  return {shape, strides};
}

void expect_copy(int64_t size, const Dims& shape, const View& from, const View& to) {
  SCOPED_TRACE(testing::PrintToString(std::tuple(size, shape, from.strides, to.strides)));
  Draws draws;
  const std::vector<uint8_t> source = draws.bytes(from.extent * size), before = draws.bytes(to.extent * size);
  std::vector<uint8_t> expected = before;
  for (int64_t i = 0, count = product(shape); i < count; ++i) {
    std::memcpy(&expected[(to.origin + offset_at(i, shape, to.strides)) * size],
                &source[(from.origin + offset_at(i, shape, from.strides)) * size], size);
  }
  on_every_target([&] {
    const StridedCopy copy(size, shape, from.strides, to.strides);
    for (const Parallel& parallel : {Parallel{}, three_threads()}) {
      std::vector<uint8_t> actual = before;
      copy(&source[from.origin * size], &actual[to.origin * size], parallel);
      ASSERT_TRUE(actual == expected);
    }
  });
}

void expect_transpose(int64_t size, const Dims& input, const Dims& permutation) {
  const Dims input_strides = contiguous_strides(input);
  Dims shape, strides;
  for (const int64_t axis : permutation) {
    shape.push_back(input[axis]);
    strides.push_back(input_strides[axis]);
  }
  expect_copy(size, shape, {shape, strides}, {shape, contiguous_strides(shape)});
}

}  // namespace

TEST(Broadcast, FollowsNumPysRuleOnRandomShapes) {
  Draws draws;
  for (int trial = 0; trial < 400; ++trial) {
    Dims shape(draws.between(0, 5));
    for (int64_t& size : shape) size = draws.between(trial % 10 == 0 ? 0 : 1, 5);
    std::array<Dims, 3> operands;
    for (Dims& operand : operands) {
      operand.assign(shape.begin() + draws.between(0, std::ssize(shape)) / 2, shape.end());
      for (int64_t& size : operand) size = draws.coin() ? size : 1;
    }
    const Broadcast plan(shape, {operands[0], operands[1], operands[2]});
    ASSERT_EQ(plan.size(), product(shape));
    for (const Parallel& parallel : {Parallel{}, three_threads()}) {
      std::vector<Dims> seen(plan.size());
      plan.for_each_run(parallel, 1, [&](const Broadcast::Run& run) {
        for (int64_t i = 0; i < run.count; ++i) {
          for (size_t k = 0; k < 3; ++k) seen[run.start + i].push_back(run.offsets[k] + i * plan.inner_stride(k));
        }
      });
      for (int64_t i = 0; i < plan.size(); ++i) {
        Dims expected;
        for (const Dims& operand : operands) expected.push_back(broadcast_offset(i, shape, operand));
        ASSERT_EQ(seen[i], expected) << testing::PrintToString(std::pair(shape, operands));
      }
    }
  }
}

TEST(Broadcast, MergesAxesIntoLongRunsAtAnyRank) {
  Dims shape(64, 1);
  shape[3] = 2, shape[30] = 5, shape[60] = 7;
  Dims per_channel = shape;
  per_channel[30] = per_channel[60] = 1;
  const Broadcast plan(shape, {shape, per_channel, Dims{}});
  Dims counts;
  plan.for_each_run(0, plan.size(), [&](const Broadcast::Run& run) { counts.push_back(run.count); });
  EXPECT_EQ(counts, (Dims{35, 35}));
  EXPECT_EQ((Dims{plan.inner_stride(0), plan.inner_stride(1), plan.inner_stride(2)}), (Dims{1, 0, 0}));
}

TEST(Broadcast, RefusesShapesThatDoNotFit) {
  EXPECT_THROW(Broadcast(Dims{2, 3}, {Dims{2}}), std::invalid_argument);
  EXPECT_THROW(Broadcast(Dims{3}, {Dims{1, 3}}), std::invalid_argument);
  EXPECT_THROW(Broadcast(Dims(64, 2), {Dims{2}}), std::invalid_argument);
}

TEST(StridedCopy, MatchesAPlainLoopOnRandomViews) {
  Draws draws;
  const Dims sizes{1, 2, 3, 4, 4, 4, 8, 16, 70};
  for (int trial = 0; trial < 600; ++trial) {
    Dims shape(draws.between(0, 4));
    const int64_t longest = shape.size() <= 2 ? 150 : 30;
    for (int64_t& size : shape) size = draws.between(trial % 10 == 0 ? 0 : 1, draws.coin() ? 4 : longest);
    const View from = random_view(draws, shape);
    expect_copy(sizes[trial % sizes.size()], shape, from, random_view(draws, shape));
  }
}

TEST(StridedCopy, TransposesShortAndLongAxes) {
  for (const int64_t size : {1, 2, 4, 8}) {
    for (const int64_t channels : {1, 2, 3, 4, 10, 67}) {
      expect_transpose(size, {2, channels, 25, 41}, {0, 2, 3, 1});
      expect_transpose(size, {2, 25, 41, channels}, {0, 3, 1, 2});
    }
    expect_transpose(size, {1, 1, 3, 3, 50, 51}, {0, 1, 4, 2, 5, 3});
    expect_transpose(size, {1, 2, 58, 14, 14}, {0, 2, 1, 3, 4});
    expect_transpose(size, {100'001}, {0});
  }
}

TEST(Fill, RepeatsAnElementOfAnySize) {
  for (const int64_t size : {1, 2, 3, 4, 8, 16}) {
    const std::vector<uint8_t> value = Draws().bytes(size);
    for (const int64_t count : {0, 1, 7, 33, 70'001}) {
      std::vector<uint8_t> actual(count * size), expected;
      for (int64_t i = 0; i < count; ++i) expected.insert(expected.end(), value.begin(), value.end());
      fill(actual.data(), count, value.data(), size, three_threads());
      EXPECT_TRUE(actual == expected) << count << " of size " << size;
    }
  }
}

}  // namespace ferrule::kernels::test
