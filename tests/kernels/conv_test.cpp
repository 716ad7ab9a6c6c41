#include "kernels/conv.hpp"

#include <utility>

#include "numeric.hpp"

namespace ferrule::kernels::test {
namespace {

enum class Direction { kForward, kTransposed };

/// The sums of products alone. A transposed convolution is the same loop with the two grids exchanged.
std::vector<double> plain_sums(const ConvShape& s, Direction direction, const std::vector<float>& input,
                               const std::vector<float>& weights) {
  const int64_t in_size = volume(s.window, &WindowAxis::input), out_size = volume(s.window, &WindowAxis::output);
  const int64_t taps = volume(s.window, &WindowAxis::kernel), ins = s.group_inputs(), outs = s.group_outputs();
  const bool forward = direction == Direction::kForward;
  Window window = s.window;
  if (!forward) std::ranges::for_each(window, [](WindowAxis& axis) { std::swap(axis.input, axis.output); });
  std::vector<Touch> all = touches(window);
  std::erase_if(all, [](const Touch& t) { return !t.in_image; });

  std::vector<double> sums(s.batch * s.output_channels * out_size);
  for (int64_t image = 0; image < s.batch * s.groups; ++image) {
    for (int64_t o = 0; o < outs; ++o) {
      for (int64_t i = 0; i < ins; ++i) {
        const int64_t filter = image % s.groups * ins * outs + (forward ? o * ins + i : i * outs + o);
        for (const Touch& t : all) {
          const double value = input[(image * ins + i) * in_size + (forward ? t.place : t.position)];
          sums[(image * outs + o) * out_size + (forward ? t.position : t.place)] +=
              value * weights[filter * taps + t.tap];
        }
      }
    }
  }
  return sums;
}

/// Checks one shape with a random epilogue. If a `method` is named, the plan must use it.
void check(Dice& dice, const ConvShape& s, std::string_view method = {}, Direction direction = Direction::kForward) {
  testing::Message trace;
  trace << s.batch << "x" << s.input_channels << "->" << s.output_channels << "/" << s.groups;
  for (const WindowAxis& a : s.window)
    trace << " " << a.input << "k" << a.kernel << "s" << a.stride << "d" << a.dilation;
  SCOPED_TRACE(trace);

  const int64_t size = volume(s.window, &WindowAxis::output);
  auto input = dice.floats(s.batch * s.input_channels * volume(s.window, &WindowAxis::input));
  const auto weights = dice.floats(s.output_channels * s.group_inputs() * volume(s.window, &WindowAxis::kernel));
  const auto bias = dice.floats(s.output_channels);
  auto before = dice.floats(s.batch * s.output_channels * size);
  const bool biased = dice.coin(), residual = dice.coin(), finishes = dice.coin();
  const Clamp clamp = dice.coin() ? Clamp{} : Clamp{0};
  std::vector<double> expected = plain_sums(s, direction, input, weights);
  for (size_t i = 0; i < expected.size(); ++i) {
    const double sum = expected[i] + (biased ? bias[i / size % s.output_channels] : 0) + (residual ? before[i] : 0);
    expected[i] = std::max<double>(sum, clamp.min);
  }
  if (s.channels_last) {
    input = with_channels_last(input, s.input_channels, volume(s.window, &WindowAxis::input));
    before = with_channels_last(before, s.output_channels, size);
    expected = with_channels_last(expected, s.output_channels, size);
  }
  for (int64_t i = 0; finishes && i < std::ssize(expected); ++i) expected[i] += mark_of(i);

  on_every_target([&] {
    const bool winograd = method.starts_with("winograd");
    const auto conv = direction == Direction::kForward ? plan_conv(s, winograd) : plan_conv_transpose(s);
    EXPECT_EQ(conv->method(), method.empty() ? conv->method() : method);
    const auto packed = poisoned(conv->packed_size());
    conv->pack(weights.data(), packed.get());
    for (const Parallel& parallel : {Parallel{}, three_threads()}) {
      std::vector<float> output = before;
      const float* added = dice.coin() ? before.data() : output.data();
      const Finisher marker{add_marks, nullptr, output.data()};
      conv->run({input.data(), conv->packed_size() ? packed.get() : weights.data(), biased ? bias.data() : nullptr,
                 residual ? added : nullptr, output.data(), clamp, weights.data(), finishes ? &marker : nullptr},
                poisoned(conv->scratch_size(parallel.threads)).get(), parallel);
      EXPECT_TRUE(agrees(output, expected, winograd ? 1e-4 : 1e-5)) << "threads: " << parallel.threads;
    }
  });
}

ConvShape random_shape(Dice& dice, int rank) {
  const int64_t groups = dice.between(1, 3);
  return {dice.between(1, 2), groups * dice.between(1, 4), groups * dice.between(1, 8), groups, dice.window(rank)};
}

TEST(Conv, MatchesPlainLoopsAtEveryRank) {
  Dice dice;
  for (int i = 0; i < 150; ++i) check(dice, random_shape(dice, 1 + i % 3));
}

TEST(Conv, MatchesPlainLoopsAcrossBandsAndCacheBlocks) {
  Dice dice;
  check(dice, {1, 3, 16, 1, {centred(130, 3, 2), centred(150, 3, 2)}}, "patches");
  check(dice, {1, 90, 170, 1, {centred(7, 3), centred(7, 3)}}, "patches");
  check(dice, {1, 2, 5, 1, {centred(3, 3), centred(2500, 5)}}, "patches");
  check(dice, {1, 1, 20, 1, {centred(700, 64, 32)}}, "patches");
  check(dice, {1, 40, 50, 1, {centred(15, 1, 2), centred(15, 1, 2)}}, "patches");
}

TEST(Conv, PointwiseMatchesPlainLoops) {
  Dice dice;
  check(dice, {1, 64, 40, 1, {centred(20, 1), centred(21, 1)}}, "pointwise");
  check(dice, {3, 12, 8, 4, {centred(5, 1), centred(3, 1)}}, "pointwise");
  check(dice, {2, 64, 1, 1, {centred(999, 1)}}, "pointwise");
}

TEST(Conv, DepthwiseMatchesPlainLoops) {
  Dice dice;
  for (int i = 0; i < 90; ++i) check(dice, {2, 3, 3, 3, dice.window(1 + i % 3)}, "depthwise");
  for (const int64_t size : {1, 7, 14, 20, 75}) {
    for (const int64_t kernel : {3, 5}) {
      for (const int64_t stride : {1, 2}) {
        check(dice, {2, 11, 11, 11, {centred(size, kernel, stride), centred(size + 1, kernel, stride)}}, "depthwise");
      }
    }
  }
  for (int i = 0; i < 60; ++i) {  // Square windows with uneven padding.
    const int64_t kernel = dice.coin() ? 3 : 5, stride = dice.between(1, 2);
    const auto axis = [&] {
      return WindowAxis{dice.between(1, 40), dice.between(1, 30), kernel, stride, 1, dice.between(0, 6)};
    };
    check(dice, {1, 5, 5, 5, {axis(), axis()}}, "depthwise");
  }
  check(dice, {1, 2, 2, 2, {centred(3, 3), centred(2100, 3)}}, "depthwise");
}

TEST(Conv, MatchesPlainLoopsWithChannelsLast) {
  Dice dice;
  for (int i = 0; i < 240; ++i) {
    ConvShape shape = random_shape(dice, 1 + i % 3);
    shape.channels_last = true;
    check(dice, shape);
    for (WindowAxis& axis : shape.window) std::swap(axis.input, axis.output);
    if (i % 2 == 0) check(dice, shape, {}, Direction::kTransposed);
  }
  check(dice, {1, 70, 90, 1, {centred(700, 7)}, true});
  const char* product = "channels-last product";
  check(dice, {1, 3, 16, 1, {centred(30, 3, 2), centred(50, 3, 2)}, true}, product);
  check(dice, {1, 90, 170, 1, {centred(7, 3), centred(7, 3)}, true}, product);
  check(dice, {2, 24, 70, 2, {centred(20, 1), centred(21, 1)}, true}, product);
  check(dice, {2, 0, 3, 1, {centred(2, 1), centred(2, 1)}, true}, product);
  for (int i = 0; i < 60; ++i) {
    const int64_t kernel = 2 * dice.between(1, 3) + 1, stride = dice.between(1, 2), channels = dice.between(1, 35);
    const auto axis = [&] {
      return WindowAxis{dice.between(1, 30), dice.between(1, 20), kernel, stride, 1, dice.between(0, 3)};
    };
    check(dice, {2, channels, channels, channels, i % 4 == 0 ? dice.window(2) : Window{axis(), axis()}, true},
          "channels-last depthwise");
  }
}

TEST(Conv, WinogradMatchesPlainLoops) {
  Dice dice;
  const auto axis = [&](int64_t output) {
    const int64_t before = dice.between(0, 2), after = dice.between(0, 2);
    return WindowAxis{output + 2 - before - after, output, 3, 1, 1, before, after};
  };
  for (int i = 0; i < 8; ++i) {
    const int64_t groups = 1 + i % 2, inputs = dice.between(40, 50), outputs = dice.between(41, 48);
    for (const bool last : {false, true}) {
      check(dice, {1 + i / 6, groups * inputs, groups * outputs, groups, {axis(11 + i), axis(18 - i)}, last},
            "winograd");
    }
  }
  check(dice, {1, 32, 29, 1, {axis(8), axis(150)}}, "winograd");
  check(dice, {1, 300, 48, 1, {centred(12, 3), centred(12, 3)}}, "winograd");
  check(dice, {1, 170, 100, 1, {centred(12, 3), centred(11, 3)}}, "winograd from taps");
  check(dice, {1, 150, 141, 1, {centred(8, 3), centred(8, 3)}, true}, "winograd from taps");
}

/// Checks Winograd's method on values near 1, some of which are `outlier`: one pixel, or all beyond a diagonal.
void check_outlier(Dice& dice, const ConvShape& s, float outlier, bool half) {
  SCOPED_TRACE(testing::Message() << outlier << (half ? " in half of the image" : " in one pixel"));
  const int64_t side = s.window[1].input, size = s.window[0].input * side, lone = dice.between(0, size - 1);
  std::vector<float> input = dice.floats(s.input_channels * size, 0.5f, 1.5f);
  for (int64_t i = 0; i < std::ssize(input); ++i) {
    if (half ? i % size / side + i % side > (s.window[0].input + side) / 2 : i == lone) input[i] = outlier;
  }
  // With these weights, a window's outputs have about the size of its values.
  const int64_t depth = s.input_channels * volume(s.window, &WindowAxis::kernel);
  const float bound = std::sqrt(3.0f / depth);
  const auto weights = dice.floats(s.output_channels * depth, -bound, bound);
  std::vector<double> expected = plain_sums(s, Direction::kForward, input, weights), sizes(expected.size());
  for (const Touch& t : touches(s.window)) {
    const double magnitude = t.in_image ? std::abs(input[t.place]) : 0;  // The first channel has every outlier.
    for (int64_t i = t.position; i < std::ssize(sizes); i += size) sizes[i] = std::max(sizes[i], magnitude);
  }
  if (s.channels_last) {
    input = with_channels_last(input, s.input_channels, size);
    expected = with_channels_last(expected, s.output_channels, size);
    sizes = with_channels_last(sizes, s.output_channels, size);
  }
  on_every_target([&] {
    const auto conv = plan_conv(s);
    ASSERT_TRUE(conv->method().starts_with("winograd"));
    const auto packed = poisoned(conv->packed_size());
    conv->pack(weights.data(), packed.get());
    std::vector<float> output(expected.size());  // Also a residual of zeros, which must be added only once.
    conv->run({input.data(), packed.get(), nullptr, output.data(), output.data(), {}, weights.data()},
              poisoned(conv->scratch_size(3)).get(), three_threads());
    for (size_t i = 0; i < output.size(); ++i) {
      const bool same = output[i] == expected[i] || (std::isnan(output[i]) && std::isnan(expected[i]));
      const bool close = std::isfinite(expected[i]) && std::abs(output[i] - expected[i]) <= 1e-3 * sizes[i];
      ASSERT_TRUE(same || close) << "element " << i << " is " << output[i] << ", not " << expected[i];
    }
  });
}

TEST(Conv, WinogradKeepsOutliersWithinTheirWindows) {
  Dice dice;
  int trial = 0;
  for (const float outlier : {kNan, kInfinity, 1e20f, 65535.0f, -9999.0f, 1500.0f, 300.0f, 100.0f, 55.0f}) {
    for (const bool half : {false, true}) {
      check_outlier(dice, {1, 32, 32, 1, {centred(18, 3), centred(18, 3)}, ++trial % 4 < 2}, outlier, half);
    }
  }
  check_outlier(dice, {1, 128, 140, 1, {centred(11, 3), centred(11, 3)}, true}, -9999, true);
}

TEST(Conv, WinogradAlongRowsMatchesPlainLoops) {
  Dice dice;
  for (const int64_t kernel : {3, 4, 5, 7, 8, 11}) {
    for (const int64_t dilation : {1, 3}) {
      WindowAxis x{.input = dice.between(250, 400), .kernel = kernel, .dilation = dilation};
      x.pad_begin = dice.between(0, x.extent());
      x.output = x.input + x.pad_begin + dice.between(0, x.extent()) - x.extent() + 1;
      const int64_t inputs = dice.coin() ? 64 : dice.between(65, 70);
      check(dice, {dilation == 1 ? 2 : 1, inputs, dice.between(60, 70), 1, {x}, true}, "winograd along rows");
    }
  }
}

TEST(Conv, WinogradAlongRowsKeepsOutliersWithinTheirWindows) {
  Dice dice;
  for (const float outlier : {kNan, kInfinity, 1e20f, 65535.0f, -9999.0f, 1500.0f, 300.0f, 100.0f}) {
    for (const int64_t kernel : {3, 5, 7}) {
      check_outlier(dice, {1, 48, 48, 1, {centred(1, 1), centred(300, kernel)}, true}, outlier, dice.coin());
    }
  }
}

TEST(Conv, WinogradWeightsServeEveryImageSize) {
  Dice dice;
  const auto weights = dice.floats(32 * 32 * 9);
  const auto packed_for = [&](int64_t batch, int64_t size) {
    const auto conv = plan_conv({batch, 32, 32, 1, {centred(size, 3), centred(size, 3)}});
    const auto packed = poisoned(conv->packed_size());
    conv->pack(weights.data(), packed.get());
    const size_t count = conv->packed_size() / sizeof(float);
    return std::vector(packed.get(), packed.get() + count);
  };
  EXPECT_EQ(packed_for(1, 16).size(), 4 * weights.size());
  EXPECT_EQ(packed_for(1, 16), packed_for(3, 100));
}

TEST(Conv, AcceptsEmptyDimensions) {
  Dice dice;
  for (const Direction direction : {Direction::kForward, Direction::kTransposed}) {
    check(dice, {0, 2, 3, 1, {centred(5, 3)}}, {}, direction);
    check(dice, {1, 0, 3, 1, {centred(5, 3)}}, {}, direction);
    check(dice, {1, 2, 0, 1, {centred(5, 3)}}, {}, direction);
    check(dice, {1, 2, 3, 1, {centred(0, 3), centred(4, 3)}}, {}, direction);
    check(dice, {1, 2, 2, 2, {centred(4, 3), centred(0, 3)}}, {}, direction);
  }
}

TEST(ConvTranspose, MatchesPlainLoopsAtEveryRank) {
  Dice dice;
  for (int i = 0; i < 90; ++i) {
    ConvShape shape = random_shape(dice, 1 + i % 3);
    for (WindowAxis& axis : shape.window) std::swap(axis.input, axis.output);
    check(dice, shape, {}, Direction::kTransposed);
  }
  check(dice, {1, 20, 30, 1, {{19, 38, 4, 2, 1, 1, 1}, {23, 46, 4, 2, 1, 1, 1}}}, "scatter", Direction::kTransposed);
}

TEST(ConvTranspose, WithStridesOfOneItIsAPlainConvolution) {
  Dice dice;
  for (int i = 0; i < 30; ++i) {
    ConvShape shape = random_shape(dice, 1 + i % 3);
    shape.batch = 128;
    if (i % 5 == 0) shape.input_channels = shape.output_channels = shape.groups;
    for (WindowAxis& axis : shape.window) {
      axis = {dice.between(1, 3), dice.between(1, 4), dice.between(1, 3), 1, dice.between(1, 2)};
      axis.pad_begin = dice.between(-1, axis.extent() - 1);
    }
    check(dice, shape, "mirrored", Direction::kTransposed);
  }
}

}  // namespace
}  // namespace ferrule::kernels::test
