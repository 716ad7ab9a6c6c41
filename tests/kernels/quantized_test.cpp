#include "kernels/quantized.hpp"

#include <cmath>

#include "numeric.hpp"

namespace ferrule::kernels::test {
namespace {

int32_t value_of(uint8_t byte, ByteType type) { return type == ByteType::kInt8 ? static_cast<int8_t>(byte) : byte; }

Quantization random_quantization(Draws& draws) {
  return {draws.floats(1, 0.05f, 0.2f)[0], static_cast<int32_t>(draws.between(0, 255))};
}

double real_of(uint8_t byte, Quantization q) { return (byte - q.zero_point) * static_cast<double>(q.scale); }

/// Whether `byte` is the nearest one to a real number, give or take float32's rounding.
bool is_nearest(uint8_t byte, double real, Quantization q) {
  return std::abs(byte - std::clamp(real / q.scale + q.zero_point, 0.0, 255.0)) < 0.5001;
}

TEST(Quantize, RoundsTheQuotientHalfToEvenAndSaturates) {
  const float extremes[] = {kInfinity, -kInfinity, 3e38f, -3e38f, kNan};
  on_every_target([&] {
    Draws draws;
    for (int64_t count = 0; count < 600; ++count) {
      const ByteType type = draws.coin() ? ByteType::kInt8 : ByteType::kUint8;
      const int32_t lowest = type == ByteType::kInt8 ? -128 : 0, zero_point = lowest + draws.between(0, 255);
      const float scale = std::ldexp(draws.coin() ? 0.5f : draws.floats(1, 0.5f, 1)[0], draws.between(-80, 80));
      // At and beside the halves, where a quotient that is off by its last bit would show.
      std::vector<float> x(count);
      for (int64_t i = 0; i < count; ++i) {
        const float half = draws.between(-600, 600) * scale / 2;
        x[i] = i % 7 == 0 ? extremes[i % 5] : std::nextafter(half, half + draws.between(-1, 1) * scale);
      }

      std::vector<uint8_t> out(count);
      const QuantizeLoops loops = quantize_loops(type);
      loops.quantize(x.data(), out.data(), count, scale, zero_point);
      for (int64_t i = 0; i < count; ++i) {
        const float exact = std::fmin(std::fmax(std::nearbyint(x[i] / scale) + zero_point, lowest), lowest + 255);
        ASSERT_EQ(value_of(out[i], type), exact) << x[i] << " / " << scale;
      }
      loops.dequantize(out.data(), x.data(), count, scale, zero_point);
      for (int64_t i = 0; i < count; ++i) ASSERT_EQ(x[i], (value_of(out[i], type) - zero_point) * scale);
    }
  });
}

TEST(Quantize, RangeIncludesZeroAndKeepsNan) {
  on_every_target([] {
    Draws draws;
    for (int64_t count = 1; count < 70; ++count) {
      const float middle = draws.between(-1, 1);
      std::vector<float> x = draws.floats(count, middle - 0.9f, middle + 0.9f);
      const auto [low, high] = range_with_zero(x.data(), count);
      EXPECT_EQ(low, std::min(std::ranges::min(x), 0.0f));
      EXPECT_EQ(high, std::max(std::ranges::max(x), 0.0f));
      x[draws.between(0, count - 1)] = draws.coin() ? kNan : -kNan;
      const ValueRange poisoned = range_with_zero(x.data(), count);
      EXPECT_TRUE(std::isnan(poisoned.low) && std::isnan(poisoned.high));
    }
  });
}

TEST(Quantize, TablesMapEveryByte) {
  on_every_target([] {
    Draws draws;
    ByteTable table;
    std::ranges::copy(draws.bytes(256), table.begin());
    for (const int64_t count : {1, 63, 64, 3000}) {
      const std::vector<uint8_t> x = draws.bytes(count);
      std::vector<uint8_t> out = x;
      look_up(table, out.data(), out.data(), count);
      for (int64_t i = 0; i < count; ++i) ASSERT_EQ(out[i], table[x[i]]);
    }
  });
}

TEST(Quantize, SumsAndProductsAreTheNearestBytes) {
  on_every_target([] {
    Draws draws;
    for (int trial = 0; trial < 100; ++trial) {
      const QuantizedBinary op{draws.coin(), random_quantization(draws), random_quantization(draws),
                               random_quantization(draws)};
      const int64_t count = draws.between(1, 300), period = trial % 3 == 0 ? 1 : draws.between(1, count);
      const std::vector<uint8_t> x = draws.bytes(count), y = draws.bytes(period);
      std::vector<uint8_t> out(count);
      op.run(x.data(), y.data(), period, out.data(), count);
      for (int64_t i = 0; i < count; ++i) {
        const double a = real_of(x[i], op.left), b = real_of(y[i % period], op.right);
        ASSERT_TRUE(is_nearest(out[i], op.multiplies ? a * b : a + b, op.result)) << trial;
      }
    }
  });
}

TEST(Quantize, PoolsMatchPlainLoops) {
  Dice dice;
  for (int trial = 0; trial < 45; ++trial) {
    const QuantizedPool pool{static_cast<PoolKind>(trial % 3), dice.window(2),           2, dice.between(1, 90),
                             random_quantization(dice),        random_quantization(dice)};
    const int64_t inputs = volume(pool.window, &WindowAxis::input), outputs = volume(pool.window, &WindowAxis::output);
    const std::vector<uint8_t> x = dice.bytes(2 * inputs * pool.channels);
    std::vector<uint8_t> greatest(2 * outputs * pool.channels);
    std::vector<double> sums(greatest.size()), counts(greatest.size());
    for (const Touch& t : touches(pool.window)) {
      for (int64_t i = 0; i < 2 * pool.channels; ++i) {
        const int64_t image = i / pool.channels,
                      to = (image * outputs + t.position) * pool.channels + i % pool.channels;
        counts[to] += pool.kind == PoolKind::kAverage ? t.in_image : t.in_padded;
        if (!t.in_image) continue;
        const uint8_t byte = x[(image * inputs + t.place) * pool.channels + i % pool.channels];
        greatest[to] = std::max(greatest[to], byte);
        sums[to] += real_of(byte, pool.input);
      }
    }
    on_every_target([&] {
      std::vector<uint8_t> out(greatest.size());
      pool.run(x.data(), out.data(), three_threads());
      ASSERT_TRUE(pool.kind != PoolKind::kMax || out == greatest) << trial;
      for (size_t i = 0; pool.kind != PoolKind::kMax && i < out.size(); ++i) {
        ASSERT_TRUE(is_nearest(out[i], sums[i] / std::max(counts[i], 1.0), pool.result)) << trial;
      }
    });
  }
}

}  // namespace
}  // namespace ferrule::kernels::test
