/// The numbers that a formula computes with on the CPU: one vector of floats or doubles.
#pragma once

#include <bit>
#include <cstring>
#include <ferrule/cpp/simd/instructions.hpp>
#include <limits>
#include <type_traits>

namespace ferrule::simd {

/// Some functions are accurate on vectors only within a range, as the sine is. They mark the lanes outside it as being
/// in `doubt`, which spreads to all that is computed from them. The loop then repeats those elements with a vector of
/// one lane, whose functions are the C library's. So a formula has no branch, and what it repeats is computed once.
template <class T, int kBytes>
struct Lanes {
  using Element = T;
  using Target = Instructions<T, kBytes>;
  using Word = typename Target::Word;
  using Vector = typename Target::Vector;
  using Words = typename Target::Words;
  static constexpr int kCount = kBytes / sizeof(T);
  static constexpr Word kSignBit = Word{1} << (8 * sizeof(T) - 1);

  /// The result of a comparison: all bits of a lane, or none.
  struct Mask {
    FERRULE_INLINE friend Mask operator&&(const Mask& a, const Mask& b) { return {a.bits & b.bits, a.doubt | b.doubt}; }
    FERRULE_INLINE friend Mask operator||(const Mask& a, const Mask& b) { return {a.bits | b.bits, a.doubt | b.doubt}; }
    FERRULE_INLINE friend Mask operator!(const Mask& a) { return {~a.bits, a.doubt}; }
    FERRULE_INLINE friend Lanes where(const Mask& mask, const Lanes& chosen, const Lanes& other) {
      Lanes result{other.value, mask.doubt | chosen.doubt | other.doubt};
      Target::replace_where(mask.bits, chosen.value, result.value);
      return result;
    }

    Words bits, doubt;
  };

  Lanes() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  FERRULE_INLINE Lanes(Number number) : doubt{} {
    Target::fill(static_cast<T>(number), value);
  }
  FERRULE_INLINE Lanes(const Vector& value, const Words& doubt) : value(value), doubt(doubt) {}

  /// Another number with the same doubt.
  FERRULE_INLINE Lanes with_bits(const Words& bits) const { return {reinterpret_cast<Vector>(bits), doubt}; }
  FERRULE_INLINE Lanes trusted_where(const Mask& mask) const { return {value, doubt | ~mask.bits}; }
  /// As `trusted_where(size < limit)`, but faster: numbers that are not negative have the order of their bits.
  FERRULE_INLINE Lanes trusted_below(const Lanes& size, T limit) const {
    return {value,
            doubt | ((reinterpret_cast<Words>(size.value) + (kSignBit - std::bit_cast<Word>(limit))) & kSignBit)};
  }
  FERRULE_INLINE Lanes or_nan_of(const Lanes& other) const { return where(other == other, *this, other); }

#define FERRULE_ARITHMETIC(op)                                              \
  FERRULE_INLINE friend Lanes operator op(const Lanes& a, const Lanes& b) { \
    return {a.value op b.value, a.doubt | b.doubt};                         \
  }                                                                         \
  FERRULE_INLINE Lanes& operator op## = (const Lanes& other) { return *this = *this op other; }
#define FERRULE_COMPARISON(op, compare)                                    \
  FERRULE_INLINE friend Mask operator op(const Lanes& a, const Lanes& b) { \
    Mask mask{Words{}, a.doubt | b.doubt};                                 \
    Target::compare(a.value, b.value, mask.bits);                          \
    return mask;                                                           \
  }
  FERRULE_ARITHMETIC(+)
  FERRULE_ARITHMETIC(-)
  FERRULE_ARITHMETIC(*)
  FERRULE_ARITHMETIC(/)
  FERRULE_COMPARISON(<, less)
  FERRULE_COMPARISON(<=, less_or_equal)
  FERRULE_COMPARISON(==, equal)
#undef FERRULE_ARITHMETIC
#undef FERRULE_COMPARISON

  FERRULE_INLINE friend Mask operator>(const Lanes& a, const Lanes& b) { return b < a; }
  FERRULE_INLINE friend Mask operator>=(const Lanes& a, const Lanes& b) { return b <= a; }
  FERRULE_INLINE friend Mask operator!=(const Lanes& a, const Lanes& b) { return !(a == b); }
  FERRULE_INLINE friend Lanes operator-(const Lanes& x) { return {-x.value, x.doubt}; }
  // These give NaN if either side is NaN.
  FERRULE_INLINE friend Lanes min(const Lanes& a, const Lanes& b) { return at_most(a, b).or_nan_of(b); }
  FERRULE_INLINE friend Lanes max(const Lanes& a, const Lanes& b) { return at_least(a, b).or_nan_of(b); }
  FERRULE_INLINE friend Lanes clamp(const Lanes& x, const Lanes& low, const Lanes& high) {
    return min(max(x, low), high);
  }
  FERRULE_INLINE friend Lanes pow(const Lanes& base, const Lanes& exponent) { return power(base, exponent); }
  FERRULE_INLINE friend Lanes fmod(const Lanes& x, const Lanes& divisor) { return truncated_remainder(x, divisor); }

  // What the functions are made of.
  FERRULE_INLINE friend Lanes at_most(const Lanes& x, const Lanes& high) {
    Lanes result{x.value, x.doubt | high.doubt};
    Target::lower_to(high.value, result.value);
    return result;
  }
  FERRULE_INLINE friend Lanes at_least(const Lanes& x, const Lanes& low) {
    Lanes result{x.value, x.doubt | low.doubt};
    Target::raise_to(low.value, result.value);
    return result;
  }
  FERRULE_INLINE friend Lanes multiply_add(const Lanes& a, const Lanes& b, const Lanes& c) {
    return {a.value * b.value + c.value, a.doubt | b.doubt | c.doubt};
  }
  /// `x`, negated where `source` has its sign bit set.
  FERRULE_INLINE friend Lanes flip_sign(const Lanes& x, const Lanes& source) {
    return x.with_bits(reinterpret_cast<Words>(x.value) ^ (reinterpret_cast<Words>(source.value) & kSignBit));
  }

  Vector value;
  Words doubt;  ///< A lane is in doubt if its sign bit is set.
};

template <class T, int kBytes>
FERRULE_INLINE Lanes<T, kBytes> abs(const Lanes<T, kBytes>& x) {
  using Real = Lanes<T, kBytes>;
  return x.with_bits(reinterpret_cast<typename Real::Words>(x.value) & ~Real::kSignBit);
}

template <class T, int kBytes>
FERRULE_INLINE Lanes<T, kBytes> sqrt(const Lanes<T, kBytes>& x) {
  Lanes<T, kBytes> root = x;
  Instructions<T, kBytes>::take_root(root.value);
  return root;
}

}  // namespace ferrule::simd
