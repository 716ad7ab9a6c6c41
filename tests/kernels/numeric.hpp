// Seeded data, exactly sized buffers and plain window loops for the tests of the float32 products and pools.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <vector>

#include "draws.hpp"
#include "each_target.hpp"
#include "kernels/finisher.hpp"
#include "kernels/half.hpp"
#include "kernels/window.hpp"

namespace ferrule::kernels::test {

/// Moves the channels of `[batch, channels, pixels]` to the end.
template <class T>
std::vector<T> with_channels_last(const std::vector<T>& planes, int64_t channels, int64_t pixels) {
  std::vector<T> result(planes.size());
  for (int64_t i = 0; i < std::ssize(planes); ++i) {
    result[(i / pixels / channels * pixels + i % pixels) * channels + i / pixels % channels] = planes[i];
  }
  return result;
}

/// What `add_marks` adds to the output's element at a position.
inline float mark_of(int64_t position) { return static_cast<float>(position % 7 + 1); }

/// The function of a Finisher that shows whether each result is finished once, under its own position.
inline void add_marks(void* /*state*/, int64_t position, ResultBlock block) {
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t i = row * block.stride; i < row * block.stride + block.columns; ++i)
      block.data[i] += mark_of(position + i);
  }
}

/// Also draws window geometry.
class Dice : public Draws {
 public:
  /// An axis with any mix of stride, dilation and uneven padding, whose output size is rounded down or up.
  WindowAxis axis(int64_t max_input) {
    WindowAxis a{.kernel = between(1, 5), .stride = between(1, 3), .dilation = coin() ? 1 : between(1, 3)};
    a.pad_begin = between(0, 3);
    a.pad_end = between(0, 3);
    a.input = std::max(between(1, max_input), a.extent() - a.pad_begin - a.pad_end);
    a.output = (a.pad_begin + a.input + a.pad_end - a.extent() + (coin() ? a.stride - 1 : 0)) / a.stride + 1;
    return a;
  }

  Window window(int rank) {
    Window axes(rank);
    std::ranges::generate(axes, [&] { return axis(rank == 1 ? 90 : rank == 2 ? 24 : 6); });
    return axes;
  }
};

/// An axis padded by half of its kernel on each side.
inline WindowAxis centred(int64_t input, int64_t kernel, int64_t stride = 1) {
  return {input, (input + kernel / 2 * 2 - kernel) / stride + 1, kernel, stride, 1, kernel / 2, kernel / 2};
}

/// Aligned memory of exactly the size asked for, full of NaN so that any use of an unwritten part shows.
inline std::shared_ptr<float> poisoned(size_t bytes) {
  constexpr std::align_val_t kAlignment{64};
  auto* data = static_cast<float*>(operator new(bytes, kAlignment));
  std::fill_n(data, bytes / sizeof(float), std::numeric_limits<float>::quiet_NaN());
  return {data, [](float* memory) { operator delete(memory, kAlignment); }};
}

/// Whether every value is within `tolerance` times the largest expected one.
inline testing::AssertionResult agrees(const std::vector<float>& actual, const std::vector<double>& expected,
                                       double tolerance) {
  double largest = 1;
  for (const double value : expected) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] == expected[i] || std::abs(actual[i] - expected[i]) <= tolerance * largest) continue;
    return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

/// One tap of one window.
struct Touch {
  int64_t position, tap;
  int64_t place;  ///< Flat, and meaningful only when `in_image`.
  bool in_image;
  bool in_padded;  ///< Within the image or its declared padding.
};

/// Every tap of every window, built axis by axis.
inline std::vector<Touch> touches(const Window& window) {
  std::vector<Touch> all{{0, 0, 0, true, true}};
  for (const WindowAxis& a : window) {
    std::vector<Touch> longer;
    for (const Touch& t : all) {
      for (int64_t position = 0; position < a.output; ++position) {
        for (int64_t tap = 0; tap < a.kernel; ++tap) {
          const int64_t at = position * a.stride + tap * a.dilation - a.pad_begin;
          longer.push_back({t.position * a.output + position, t.tap * a.kernel + tap, t.place * a.input + at,
                            t.in_image && at >= 0 && at < a.input, t.in_padded && at < a.input + a.pad_end});
        }
      }
    }
    all = std::move(longer);
  }
  return all;
}

/// Rounds the numbers to float16, and gives them in that form too.
inline std::vector<Float16> round_to_halves(std::vector<float>& values) {
  std::vector<Float16> halves(values.begin(), values.end());
  values.assign(halves.begin(), halves.end());
  return halves;
}

}  // namespace ferrule::kernels::test
