/// What the decompositions of the normalisations are made of.
#pragma once

#include <cmath>
#include <numeric>

#include "support/op.hpp"

namespace ferrule::ops {

/// ONNX's default epsilon, which is rounded to float32.
constexpr double kEpsilon = 1e-5F;

/// `kCachedElements` elements stay in the L1 cache until an epilogue has run. `kTaskElements` is the fewest that repay
/// using another thread.
constexpr int64_t kCachedElements = 1 << 11, kTaskElements = 1 << 14;

/// The dtype that statistics of `x` are computed in.
inline DType working_dtype(Value x) { return x.dtype() == DType::float64 ? DType::float64 : DType::float32; }

inline Ints axes_between(int64_t first, int64_t end) {
  Ints axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// Returns the mean over `axes`, keeping them with size 1. With no axes, it returns `x`.
inline Value mean_over(Value x, const Ints& axes) {
  return axes.empty() ? x : apply("ReduceMean", {x, Editor(x).ints(axes)});
}

/// What to divide elements by, given their `largest` magnitude, so that their powers neither overflow nor vanish.
inline Value safe_divisor(Value largest) {
  const Value is_usable = apply("And", {largest > 0, largest < HUGE_VAL});
  return apply("Where", {is_usable, apply("ferrule::StopGradient", {largest}), Editor(largest).scalar(1, largest)});
}

/// The variance is the mean square of `centred`, which does not cancel as E[x^2] - E[x]^2 does.
struct Moments {
  Moments(Value x, const Ints& axes)
      : mean(mean_over(x, axes)), centred(x - mean), variance(mean_over(centred * centred, axes)) {}

  Value mean, centred, variance;
};

}  // namespace ferrule::ops
