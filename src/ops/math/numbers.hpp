/// Scalar arithmetic that is defined for every input, and the lists of types that it is instantiated for.
#pragma once

#include <cmath>

#include "support/op.hpp"

namespace ferrule::ops::math {

template <class... Ts>
struct Types {};

template <class... As, class... Bs>
constexpr Types<As..., Bs...> operator+(Types<As...>, Types<Bs...>) {
  return {};
}

constexpr Types<double> kDouble;
constexpr Types<float, double> kReals;
constexpr Types<int8_t, int16_t, int32_t, int64_t> kSigned;
constexpr Types<uint8_t, uint16_t, uint32_t, uint64_t> kUnsigned;

/// `x` in a type whose sums and products wrap around rather than overflow.
template <class T>
constexpr auto wrapping(T x) {
  if constexpr (std::integral<T>) {
    return static_cast<std::make_unsigned_t<decltype(+x)>>(x);
  } else {
    return x;
  }
}

template <class T>
constexpr bool is_nan(T x) {
  return x != x;
}

// These two return NaN if either argument is NaN.
constexpr auto kSmaller = []<class T>(T x, T y) { return x < y || is_nan(x) ? x : y; };
constexpr auto kLarger = []<class T>(T x, T y) { return x > y || is_nan(x) ? x : y; };

constexpr auto kPlus = []<class T>(T x, T y) { return static_cast<T>(wrapping(x) + wrapping(y)); };
constexpr auto kTimes = []<class T>(T x, T y) { return static_cast<T>(wrapping(x) * wrapping(y)); };

}  // namespace ferrule::ops::math
