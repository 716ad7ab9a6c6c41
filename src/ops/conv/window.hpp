/// The geometry that convolutions and pools share.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/conv.hpp"
#include "support/op.hpp"

namespace ferrule::ops {

/// Declares auto_pad, dilations, pads and strides.
OpBuilder& with_window_attrs(OpBuilder& op);
/// Declares those, group and kernel_shape.
OpBuilder& with_conv_attrs(OpBuilder& op);

/// An attribute of `count` numbers, none below `least`, which is also their default.
Ints window_attr(Node node, const char* name, int64_t count, int64_t least);

/// A pool of an input `[batch, channels, spatial...]`. All of these check the node's attributes against the shapes.
Shape pool_output_shape(Node node, const Shape& x);
kernels::Window pool_window(Node node, const Ints& x);

enum class ConvKind { kPlain, kTransposed };

Shape conv_output_shape(Node node, const Shape& x, const Shape& w, ConvKind kind = ConvKind::kPlain);
kernels::ConvShape conv_sizes(Node node, const Ints& x, const Ints& w, ConvKind kind = ConvKind::kPlain);

/// The shape `[batch, spatial..., channels]` as `[batch, channels, spatial...]`, and back.
template <class Dims>
Dims channels_first(const Dims& x) {
  require(x.size() > 2, "the input ", x, " is not [batch,spatial...,channels]");
  return axes::permuted(x, axes::to_channels_first(std::ssize(x)));
}
inline Shape channels_last(const Shape& x) { return axes::permuted(x, axes::to_channels_last(std::ssize(x))); }

/// Applies `function` to images whose channels are last, between the two transpositions that it needs.
template <class Function>
Value with_channels_first(Value x, Function function) {
  return axes::transposed(function(axes::transposed(x, axes::to_channels_first(x.rank()))),
                          axes::to_channels_last(x.rank()));
}

/// Fails unless the input is left out or is a vector of `channels` elements.
void require_bias(const Infer& infer, int64_t input, Dim channels);

/// One tap of `count` neighbouring windows, where it lies inside the input. The three indices are flat, and `source`
/// advances by the stride of the last axis.
struct TapRun {
  int64_t tap = 0;
  int64_t position = 0;
  int64_t source = 0;
  int64_t count = 0;
};

/// Calls `body(TapRun)` for all of one channel. Each window meets its taps in row-major order.
template <class Body>
void for_each_tap_run(std::span<const kernels::WindowAxis> axes, const Body& body, TapRun outer = {}) {
  const kernels::WindowAxis& axis = axes.front();
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    const auto first_at = [&](int64_t source) {
      return std::clamp<int64_t>((source - axis.source(0, tap) + axis.stride - 1) / axis.stride, 0, axis.output);
    };
    const int64_t begin = first_at(0), end = first_at(axis.input);
    for (int64_t position = begin; position < end; ++position) {
      const TapRun run{outer.tap * axis.kernel + tap, outer.position * axis.output + position,
                       outer.source * axis.input + axis.source(position, tap), end - begin};
      if (axes.size() == 1) {
        body(run);
        break;
      }
      for_each_tap_run(axes.subspan(1), body, run);
    }
  }
}

/// The same as a list, for a kernel that goes through many channels.
inline std::vector<TapRun> tap_runs(const kernels::Window& window) {
  std::vector<TapRun> runs;
  for_each_tap_run(window, [&](TapRun run) { runs.push_back(run); });
  return runs;
}

/// The elements of one channel of the input, the output and the weights.
struct WindowSizes {
  explicit WindowSizes(const kernels::Window& window)
      : input(volume(window, &kernels::WindowAxis::input)),
        output(volume(window, &kernels::WindowAxis::output)),
        taps(volume(window, &kernels::WindowAxis::kernel)) {}

  int64_t input, output, taps;
};

/// Writes one run of each channel of `x` into the matrix that `unfold_windows` makes.
template <class T>
void unfold_run(TapRun run, const WindowSizes& sizes, int64_t stride, int64_t channels, const T* x, T* patches) {
  constexpr int64_t kBlock = 4;
  for (int64_t channel = 0; channel < channels; ++channel) {
    const T* __restrict from = x + channel * sizes.input + run.source;
    T* __restrict to = patches + (channel * sizes.taps + run.tap) * sizes.output + run.position;
    if (stride == 1 && run.count >= kBlock) {  // Runs are too short to repay a call. The last block may overlap.
      for (int64_t i = 0; i < run.count; i += kBlock) {
        const int64_t at = std::min(i, run.count - kBlock);
        std::memcpy(to + at, from + at, kBlock * sizeof(T));
      }
    } else if (stride == 2) {  // A constant stride lets the compiler vectorise.
      for (int64_t i = 0; i < run.count; ++i) to[i] = from[2 * i];
    } else {
      for (int64_t i = 0; i < run.count; ++i) to[i] = from[i * stride];
    }
  }
}

/// Writes the matrix `[channels * taps, output positions]` whose columns are the windows over `x`.
template <class T>
void unfold_windows(const kernels::Window& window, int64_t channels, const T* x, T padding, T* patches) {
  const WindowSizes sizes(window);
  std::fill_n(patches, channels * sizes.taps * sizes.output, padding);
  for_each_tap_run(window, [&](TapRun run) { unfold_run(run, sizes, window.back().stride, channels, x, patches); });
}

}  // namespace ferrule::ops
