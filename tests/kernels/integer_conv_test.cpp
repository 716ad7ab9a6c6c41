#include "kernels/integer_conv.hpp"

#include <array>

#include "numeric.hpp"

namespace ferrule::kernels::test {
namespace {

/// Runs `body(unit)` for each unit of each instruction set that this machine supports.
template <class Body>
void on_every_unit(Body body) {
  on_every_target([&] {
    for (const IntegerUnit unit : supported_integer_units()) {
      SCOPED_TRACE(testing::Message() << "unit " << static_cast<int>(unit));
      body(unit);
    }
  });
}

/// Random weights of a random type, with no zero point, one, or one for each filter.
struct RandomWeights {
  RandomWeights(Dice& dice, const ConvShape& s, bool row_major_matrix)
      : taps(volume(s.window, &WindowAxis::kernel)),
        bytes(dice.bytes(s.output_channels * s.group_inputs() * taps)),
        zero_points(dice.bytes(std::array<int64_t, 3>{0, 1, s.output_channels}[dice.between(0, 2)])),
        view{.data = bytes.data(),
             .type = dice.between(0, 2) > 0 ? ByteType::kInt8 : ByteType::kUint8,
             .filter_stride = row_major_matrix ? 1 : s.group_inputs() * taps,
             .channel_stride = row_major_matrix ? s.output_channels : taps,
             .zero_points = zero_points.empty() ? nullptr : zero_points.data(),
             .zero_point_per_filter = zero_points.size() > 1} {}

  bool is_symmetric() const { return zero_points.empty() && view.type == ByteType::kInt8; }

  int32_t at(int64_t filter, int64_t channel, int64_t tap) const {
    const auto value = [&](uint8_t byte) { return view.type == ByteType::kInt8 ? static_cast<int8_t>(byte) : byte; };
    const uint8_t zero_point = zero_points.empty() ? 0 : zero_points[filter % zero_points.size()];
    return value(bytes[filter * view.filter_stride + channel * view.channel_stride + tap]) - value(zero_point);
  }

  int64_t taps;
  std::vector<uint8_t> bytes, zero_points;
  IntegerWeights view;
};

std::vector<int32_t> plain_integer_sums(const ConvShape& s, const std::vector<uint8_t>& input, int32_t zero_point,
                                        const RandomWeights& weights) {
  const int64_t inputs = volume(s.window, &WindowAxis::input), outputs = volume(s.window, &WindowAxis::output);
  std::vector<int32_t> sums(s.batch * outputs * s.output_channels);
  for (const Touch& t : touches(s.window)) {
    for (int64_t i = 0; t.in_image && i < s.batch * s.output_channels; ++i) {
      const int64_t image = i / s.output_channels, filter = i % s.output_channels;
      const int64_t first =
          (image * inputs + t.place) * s.input_channels + filter / s.group_outputs() * s.group_inputs();
      for (int64_t channel = 0; channel < s.group_inputs(); ++channel) {
        sums[(image * outputs + t.position) * s.output_channels + filter] +=
            (input[first + channel] - zero_point) * weights.at(filter, channel, t.tap);
      }
    }
  }
  return sums;
}

float rounded_byte(float x, int32_t zero_point) { return std::clamp(std::nearbyint(x) + zero_point, 0.0f, 255.0f); }

/// Checks each kind of result for one shape. The scales have so few bits that every result is exact.
void check_integers(Dice& dice, const ConvShape& s, bool row_major_matrix = false) {
  testing::Message trace;
  trace << s.batch << "x" << s.input_channels << "->" << s.output_channels << "/" << s.groups;
  for (const WindowAxis& a : s.window) {
    trace << " " << a.input << "k" << a.kernel << "s" << a.stride << "d" << a.dilation << "p" << a.pad_begin;
  }
  SCOPED_TRACE(trace);

  const int64_t filters = s.output_channels;
  std::vector<uint8_t> input = dice.bytes(s.batch * volume(s.window, &WindowAxis::input) * s.input_channels);
  input.reserve(1);
  const RandomWeights weights(dice, s, row_major_matrix);
  const auto zero_point = [&] { return static_cast<int32_t>(dice.between(0, 255)); };
  std::vector<float> scales(filters), bias(filters);
  std::vector<int32_t> integer_bias(filters);
  std::ranges::generate(scales, [&] { return std::ldexp(1.0f, -dice.between(8, 12)); });
  std::ranges::generate(bias, [&] { return dice.between(-20, 20); });
  std::ranges::generate(integer_bias, [&] { return dice.between(-9000, 9000); });
  const IntegerArrays arrays{.input = input.data(),
                             .input_quantization = {0.5f, zero_point()},
                             .weight_scales = scales.data(),
                             .scale_per_filter = dice.coin(),
                             .integer_bias = integer_bias.data(),
                             .bias = bias.data(),
                             .output_quantization = {0.25f, zero_point()},
                             .residual_quantization = {0.75f, zero_point()},
                             .total_quantization = {1, zero_point()},
                             .clamp = dice.coin() ? Clamp{} : Clamp{10, 200}};

  std::vector<int32_t> sums = plain_integer_sums(s, input, arrays.input_quantization.zero_point, weights);
  const std::vector<uint8_t> residual = dice.bytes(std::ssize(sums));
  std::vector<float> floats(sums.size());
  std::vector<uint8_t> bytes(sums.size()), totals(sums.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    const auto clamp = [&](float x) { return std::clamp(x, arrays.clamp.min, arrays.clamp.max); };
    sums[i] += integer_bias[i % filters];
    const float real = sums[i] * 0.5f * scales[arrays.scale_per_filter ? i % filters : 0] + bias[i % filters];
    const float byte = rounded_byte(real / 0.25f, arrays.output_quantization.zero_point);
    const float total = (byte - arrays.output_quantization.zero_point) * 0.25f +
                        (residual[i] - arrays.residual_quantization.zero_point) * 0.75f;
    floats[i] = clamp(real);
    bytes[i] = clamp(byte);
    totals[i] = clamp(rounded_byte(total, arrays.total_quantization.zero_point));
  }

  on_every_unit([&](IntegerUnit unit) {
    const auto conv = plan_integer_conv(s, {.symmetric_weights = weights.is_symmetric(), .unit = unit});
    const auto packed = poisoned(conv->packed_size());
    conv->pack(weights.view, packed.get());
    const auto result = [&]<class T>(IntegerResult kind, std::vector<T> output, bool adds_output = false) {
      IntegerArrays a = arrays;
      a.weights = packed.get(), a.result = kind, a.output = output.data();
      a.residual = adds_output ? static_cast<const uint8_t*>(a.output) : nullptr;
      const Parallel parallel = dice.coin() ? three_threads() : Parallel{};
      conv->run(a, poisoned(conv->scratch_size(parallel.threads)).get(), parallel);
      return output;
    };
    EXPECT_TRUE(result(IntegerResult::kSums, std::vector<int32_t>(sums.size(), -1)) == sums);
    EXPECT_TRUE(result(IntegerResult::kFloats, std::vector<float>(sums.size(), kNan)) == floats);
    EXPECT_TRUE(result(IntegerResult::kBytes, residual) == bytes);
    EXPECT_TRUE(result(IntegerResult::kBytes, residual, true) == totals);
  });
}

TEST(IntegerConv, LargeProductsDoNotSaturate) {
  const std::vector<uint8_t> left(16 * 64, 255), right(64, 127);
  on_every_unit([&](IntegerUnit unit) {
    const auto product = plan_integer_conv(matrix_product_shape(16, 1, 64), {true, unit});
    const auto packed = poisoned(product->packed_size());
    product->pack({right.data(), ByteType::kInt8, 1, 1}, packed.get());
    std::vector<int32_t> sums(16);
    product->run({.input = left.data(), .weights = packed.get(), .output = sums.data()},
                 poisoned(product->scratch_size(1)).get(), {});
    EXPECT_EQ(sums, std::vector<int32_t>(16, 2'072'640));
  });
}

TEST(IntegerConv, MatrixProductsMatchPlainLoops) {
  Dice dice;
  for (int trial = 0; trial < 90; ++trial) {
    const int64_t m = dice.between(1, trial % 3 == 0 ? 4 : 70), n = dice.between(1, trial % 4 == 0 ? 200 : 40);
    const int64_t k = dice.coin() ? dice.between(0, 150) : 16 * dice.between(1, 10);
    check_integers(dice, matrix_product_shape(m, n, k), dice.coin());
  }
  check_integers(dice, matrix_product_shape(290, 70, 1024), true);  // Several bands.
  check_integers(dice, matrix_product_shape(35, 520, 256), true);   // Threads share out the weights.
}

TEST(IntegerConv, MatchesPlainLoopsAtEveryRank) {
  Dice dice;
  for (int i = 0; i < 90; ++i) {
    const int64_t groups = dice.between(1, 2), channels = dice.between(1, i % 2 == 0 ? 4 : 20);
    check_integers(dice, {dice.between(1, 2), groups * channels, groups * dice.between(1, 18), groups,
                          dice.window(1 + i % 3), true});
  }
}

TEST(IntegerConv, MatchesPlainLoopsAcrossBandsAndPanels) {
  Dice dice;
  check_integers(dice, {1, 3, 8, 1, {centred(200, 3, 2), centred(260, 3, 2)}, true});
  check_integers(dice, {2, 64, 140, 1, {centred(7, 3), centred(7, 3)}, true});
  check_integers(dice, {1, 128, 140, 2, {centred(15, 1, 2), centred(15, 1, 2)}, true});
  check_integers(dice, {2, 32, 40, 2, {centred(5, 1), centred(9, 1)}, true});
  check_integers(dice, {1, 64, 5, 1, {centred(2500, 3)}, true});
  check_integers(dice, {3, 8, 4, 1, {centred(1, 1, 2), centred(1, 1, 2)}, true});  // A stride that is never taken.
}

TEST(IntegerConv, DepthwiseMatchesPlainLoops) {
  Dice dice;
  for (int i = 0; i < 90; ++i) {
    const int64_t channels = dice.between(2, i % 4 == 0 ? 150 : 20);
    check_integers(dice, {dice.between(1, 2), channels, channels, channels, dice.window(1 + i % 3), true});
  }
}

}  // namespace
}  // namespace ferrule::kernels::test
