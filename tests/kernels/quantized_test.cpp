#include "kernels/quantized.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "draws.hpp"
#include "support.hpp"

namespace ferrule::kernels::test {
namespace {

int32_t value_of(uint8_t byte, ByteType type) { return type == ByteType::kInt8 ? static_cast<int8_t>(byte) : byte; }

/// Random bytes of a random type, with no zero point, one, or one for each channel.
struct RandomArray {
  RandomArray(Draws& draws, int64_t size, int64_t channels)
      : data(draws.bytes(size)),
        zero_points(draws.bytes(std::array<int64_t, 3>{0, 1, channels}[draws.between(0, 2)])),
        type(draws.coin() ? ByteType::kInt8 : ByteType::kUint8) {}

  QuantizedArray view() const {
    return {data.data(), type, zero_points.empty() ? nullptr : zero_points.data(), zero_points.size() > 1};
  }

  int32_t at(int64_t index, int64_t channel) const {
    const uint8_t zero_point = zero_points.empty() ? 0 : zero_points[channel % zero_points.size()];
    return value_of(data[index], type) - value_of(zero_point, type);
  }

  std::vector<uint8_t> data, zero_points;
  ByteType type;
};

/// Whether `run` turns `sums`, whose rows repeat after `rows`, into the bytes that a random requantisation asks for.
template <class Run>
bool requantises(Draws& draws, const std::vector<int32_t>& sums, int64_t rows, int64_t columns, Run run) {
  const std::vector<float> scales = draws.floats(rows + 1, 0, 0.004f);
  std::vector<int32_t> bias(rows + 1);
  std::ranges::generate(bias, [&] { return draws.between(-9000, 9000); });
  std::vector<uint8_t> expected(sums.size()), actual(sums.size());
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    const int64_t row = i / columns % rows;
    expected[i] = std::clamp(std::nearbyint(static_cast<float>(sums[i] + bias[row]) * scales[row]) + 100, 0.0f, 255.0f);
  }
  run(IntegerOutput{actual.data(), scales.data(), bias.data(), ByteType::kUint8, 100});
  return actual == expected;
}

WindowAxis random_axis(Draws& draws) {
  WindowAxis axis{draws.between(1, 37), 0, draws.between(1, 5), draws.between(1, 3), draws.between(1, 2),
                  draws.between(0, 4)};
  const int64_t room = axis.input + axis.pad_begin + draws.between(0, 4) - axis.extent();
  axis.output = room < 0 ? 0 : room / axis.stride + 1;
  return axis;
}

std::vector<int32_t> plain_depthwise(const IntegerDepthwise::Shape& shape, const RandomArray& x, const RandomArray& w) {
  const auto& [batch, channels, multiplier, height, width] = shape;
  const int64_t taps = height.kernel * width.kernel, area = height.output * width.output;
  std::vector<int32_t> out(batch * channels * multiplier * area);
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    const int64_t plane = i / area / multiplier, filter = i / area % (channels * multiplier);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row =
          i % area / width.output * height.stride + tap / width.kernel * height.dilation - height.pad_begin;
      const int64_t column = i % width.output * width.stride + tap % width.kernel * width.dilation - width.pad_begin;
      if (row < 0 || row >= height.input || column < 0 || column >= width.input) continue;
      out[i] += x.at((plane * height.input + row) * width.input + column, 0) * w.at(filter * taps + tap, filter);
    }
  }
  return out;
}

}  // namespace

TEST(IntegerGemm, LargeProductsDoNotSaturate) {
  const std::vector<uint8_t> left(64, 255), right(64, 127);
  on_every_target([&] {
    const IntegerGemm gemm(1, 1, 64);
    std::vector<std::byte> scratch(gemm.scratch_bytes(false, false, 1));
    int32_t out = 0;
    gemm({{left.data(), ByteType::kUint8}}, {{right.data(), ByteType::kInt8}}, {&out}, scratch.data());
    EXPECT_EQ(out, 2'072'640);
  });
}

TEST(IntegerGemm, MatchesAPlainLoopPackedOrNot) {
  on_every_target([] {
    Draws draws;
    for (int trial = 0; trial < 200; ++trial) {
      const int64_t most = trial % 4 == 0 ? 150 : trial % 4 == 1 ? 3 : 40;
      const int64_t m = draws.between(0, most), n = draws.between(0, trial % 8 == 1 ? 700 : most),
                    k = draws.between(0, most);
      const RandomArray a(draws, m * k, m), b(draws, k * n, n);
      std::vector<int32_t> expected(m * n), actual(m * n, -1);
      for (int64_t i = 0; i < m * n; ++i) {
        for (int64_t j = 0; j < k; ++j) expected[i] += a.at(i / n * k + j, i / n) * b.at(j * n + i % n, i % n);
      }

      const Parallel parallel = draws.coin() ? three_threads() : Parallel{};
      const IntegerGemm gemm(m, n, k);
      std::vector<std::byte> packed_a(gemm.packed_left_bytes()), packed_b(gemm.packed_right_bytes());
      IntegerGemm(m, 1, k).pack_left(a.view(), packed_a.data(), parallel);
      IntegerGemm(1, n, k).pack_right(b.view(), packed_b.data(), parallel);
      using Operand = IntegerGemm::Operand;
      const Operand left = draws.coin() ? Operand{a.view()} : Operand{{}, packed_a.data()};
      const Operand right = draws.coin() ? Operand{b.view()} : Operand{{}, packed_b.data()};
      std::vector<std::byte> scratch(
          gemm.scratch_bytes(left.packed != nullptr, right.packed != nullptr, parallel.threads));
      gemm(left, right, {actual.data()}, scratch.data(), parallel);
      ASSERT_TRUE(actual == expected) << m << "x" << n << "x" << k;
      const auto run = [&](const IntegerOutput& out) { gemm(left, right, out, scratch.data(), parallel); };
      ASSERT_TRUE(requantises(draws, expected, m, n, run)) << m << "x" << n << "x" << k;
    }
  });
}

TEST(IntegerDepthwise, MatchesAPlainLoop) {
  on_every_target([] {
    Draws draws;
    for (int trial = 0; trial < 200; ++trial) {
      const IntegerDepthwise::Shape shape{draws.between(1, 2), draws.between(1, trial % 8 == 0 ? 40 : 3),
                                          draws.between(1, 2), random_axis(draws), random_axis(draws)};
      const int64_t filters = shape.channels * shape.multiplier;
      const RandomArray x(draws, shape.batch * shape.channels * shape.height.input * shape.width.input, 1);
      const RandomArray w(draws, filters * shape.height.kernel * shape.width.kernel, filters);
      const std::vector<int32_t> expected = plain_depthwise(shape, x, w);
      const IntegerDepthwise convolution(shape);
      for (const Parallel& parallel : {Parallel{}, three_threads()}) {
        std::vector<uint8_t> scratch(convolution.scratch_bytes(parallel.threads), 0xa5);
        std::vector<int32_t> actual(expected.size(), -1);
        convolution(x.view(), w.view(), {actual.data()}, scratch.data(), parallel);
        ASSERT_TRUE(actual == expected) << "trial " << trial;
        const auto run = [&](const IntegerOutput& out) {
          convolution(x.view(), w.view(), out, scratch.data(), parallel);
        };
        ASSERT_TRUE(requantises(draws, expected, filters, shape.height.output * shape.width.output, run)) << trial;
      }
    }
  });
}

TEST(Quantize, RoundsHalfToEvenAndSaturates) {
  const float extremes[] = {kInfinity, -kInfinity, 3e9f, -3e9f, std::numeric_limits<float>::quiet_NaN()};
  on_every_target([&] {
    Draws draws;
    for (int64_t count = 0; count < 120; ++count) {
      const ByteType type = draws.coin() ? ByteType::kInt8 : ByteType::kUint8;
      const int32_t lowest = type == ByteType::kInt8 ? -128 : 0, zero_point = lowest + draws.between(0, 255);
      const float scale = draws.coin() ? 0.5f : 0.3f;
      std::vector<uint8_t> out(count);
      const auto expect_rounded = [&](auto scaled) {
        for (int64_t i = 0; i < count; ++i) {
          const float exact = std::fmin(std::fmax(std::nearbyint(scaled(i)) + zero_point, lowest), lowest + 255);
          ASSERT_EQ(value_of(out[i], type), exact) << scaled(i);
        }
      };
      std::vector<int32_t> sums(count);
      std::ranges::generate(sums, [&] { return draws.between(-600, 600); });
      std::vector<float> x(count);
      for (int64_t i = 0; i < count; ++i) x[i] = i % 7 == 0 ? extremes[i % 5] : sums[i] * scale / 2;

      const QuantizeLoops loops = quantize_loops(type);
      loops.quantize(x.data(), out.data(), count, scale, zero_point);
      expect_rounded([&](int64_t i) { return x[i] / scale; });
      loops.requantize(sums.data(), 0, 1, count, {out.data(), &scale, nullptr, type, zero_point}, 0);
      expect_rounded([&](int64_t i) { return static_cast<float>(sums[i]) * scale; });
      loops.dequantize(out.data(), x.data(), count, scale, zero_point);
      for (int64_t i = 0; i < count; ++i) ASSERT_EQ(x[i], (value_of(out[i], type) - zero_point) * scale);
    }
  });
}

}  // namespace ferrule::kernels::test
