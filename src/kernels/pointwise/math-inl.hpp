// Vector transcendentals. Each polynomial is a minimax fit of the relative error on the interval beside it.
#if defined(FERRULE_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_MATH_INL
#undef FERRULE_MATH_INL
#else
#define FERRULE_MATH_INL
#endif

#include <array>
#include <bit>
#include <limits>
#include <numbers>

#include "lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE::math {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
inline constexpr float kLn2High = 355.0f / 512;
inline constexpr float kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);

/// The coefficients begin with the constant term.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

HWY_INLINE Floats if_negative(Floats x, Floats yes, Floats no) { return hn::IfThenElse(hn::Lt(x, splat(0)), yes, no); }

/// For -126 <= n <= 127.
HWY_INLINE Floats power_of_two(Ints n) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Add(n, hn::Set(kInts, 127))));
}

/// Whether one instruction multiplies by any power of two, and overflows and underflows as it should.
inline constexpr bool kScalesNatively = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

/// An exponential as (1 + fraction) 2^exponent.
struct Exponential {
  Floats fraction;
  Ints exponent;
  Floats real_exponent;  ///< This is `exponent` as a float.

  /// exp(x + correction), for |x| < 170 and a correction that is tiny beside 1.
  static HWY_INLINE Exponential of(Floats x, Floats correction = splat(-0.0f)) {
    const Floats shifter = splat(0x1.8p23f);  // Adding it leaves the nearest integer in the low bits.
    const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shifter);
    const Floats n = hn::Sub(shifted, shifter);
    const Floats r = hn::Add(hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x)), correction);
    // (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2.
    const Floats p = polynomial(r, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870646f);
    return {hn::MulAdd(hn::Mul(r, r), p, r), hn::Sub(hn::BitCast(kInts, shifted), hn::BitCast(kInts, shifter)), n};
  }

  /// The exponential times `factor`. Scaling in two steps lets it overflow and underflow as it should.
  HWY_INLINE Floats times(Floats factor) const {
    const Floats unscaled = hn::MulAdd(fraction, factor, factor);
    if constexpr (kScalesNatively) return hn::MulByFloorPow2(unscaled, real_exponent);
    const Ints half = hn::ShiftRight<1>(exponent);
    return hn::Mul(hn::Mul(unscaled, power_of_two(half)), power_of_two(hn::Sub(exponent, half)));
  }
};

HWY_INLINE Floats exp(Floats x) { return Exponential::of(clamp(x, splat(-110), splat(90))).times(splat(1)); }

/// A cheaper exp(x) for x <= 0, which gives 0 in place of denormals.
HWY_INLINE Floats exp_of_negative(Floats x) {
  const auto [fraction, exponent, real_exponent] = Exponential::of(x);
  const Floats scale = power_of_two(exponent);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.33f)), hn::MulAdd(fraction, scale, scale));
}

/// exp(x) - 1 for x <= 0.
HWY_INLINE Floats expm1_of_negative(Floats x) {
  const auto [fraction, exponent, real_exponent] = Exponential::of(at_least(x, splat(-20)));
  const Floats scale = power_of_two(exponent);
  return hn::MulAdd(fraction, scale, hn::Sub(scale, splat(1)));
}

/// log(1 + f) + n ln 2, for 1 + f in [sqrt(1/2), sqrt(2)].
HWY_INLINE Floats log_of_parts(Floats f, Floats n) {
  // (log(1 + f) - f) / f^2.
  const Floats p = polynomial(f, -0.49999988f, 0.33333325f, -0.250016f, 0.20002002f, -0.16608764f, 0.14181177f,
                              -0.13244627f, 0.12908785f, -0.07623394f);
  const Floats small = hn::MulAdd(hn::Mul(f, f), p, hn::Mul(n, splat(kLn2Low)));
  return hn::MulAdd(n, splat(kLn2High), hn::Add(f, small));
}

HWY_INLINE Floats log(Floats x) {
  const auto denormal = hn::Lt(x, splat(std::numeric_limits<float>::min()));
  const Ints bits = hn::BitCast(kInts, hn::IfThenElse(denormal, hn::Mul(x, splat(0x1p24f)), x));
  const Ints exponent = hn::ShiftRight<23>(hn::Sub(bits, hn::BitCast(kInts, splat(std::numbers::sqrt2_v<float> / 2))));
  const Floats mantissa = hn::BitCast(kFloats, hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const Floats n = hn::Sub(hn::ConvertTo(kFloats, exponent), hn::IfThenElseZero(denormal, splat(24)));
  const Floats regular = hn::IfThenElse(hn::Lt(x, splat(kInfinity)), log_of_parts(hn::Sub(mantissa, splat(1)), n), x);
  return hn::IfThenElse(hn::Le(x, splat(0)), if_negative(x, hn::NaN(kFloats), splat(-kInfinity)), regular);
}

HWY_INLINE Floats exp_of_minus_abs(Floats x) {
  return Exponential::of(at_least(hn::Neg(hn::Abs(x)), splat(-110))).times(splat(1));
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats e = exp_of_minus_abs(x);
  return hn::Div(if_negative(x, e, splat(1)), hn::Add(e, splat(1)));
}

/// factor * sigmoid(x), which stays accurate where the sigmoid alone would be denormal.
HWY_INLINE Floats times_sigmoid(Floats factor, Floats x) {
  if constexpr (kScalesNatively) {
    Exponential e = Exponential::of(at_least(hn::Neg(hn::Abs(x)), splat(-160)));
    const Floats numerator = if_negative(x, e.times(factor), factor);
    // A smaller term would not change the sum with 1, and a denormal would be slow.
    e.real_exponent = hn::Max(e.real_exponent, splat(-60));
    // A step of Newton's method makes the estimate of the reciprocal exact enough, in half the time of a division.
    const Floats sum = hn::Add(e.times(splat(1)), splat(1)), estimate = hn::ApproximateReciprocal(sum);
    return hn::Mul(numerator, hn::MulAdd(hn::NegMulAdd(sum, estimate, splat(1)), estimate, estimate));
  }
  constexpr float kLift = 0x1p32f;
  const Floats lifted = Exponential::of(at_least(hn::Neg(hn::Abs(x)), splat(-140))).times(splat(kLift));
  const Floats kept = hn::IfThenZeroElse(hn::Lt(x, splat(-140)), lifted);
  const Floats numerator = if_negative(x, hn::Mul(hn::Mul(factor, kept), splat(1 / kLift)), factor);
  return hn::Div(numerator, hn::MulAdd(lifted, splat(1 / kLift), splat(1)));
}

/// Whether the target has a one-instruction lane lookup by low index bits, and enough lanes to hold a useful table.
inline constexpr bool kHasLookups = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

/// The indices in the low bits of the lanes.
HWY_INLINE auto low_bits_as_indices(Floats bits) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return decltype(hn::IndicesFromVec(kFloats, hn::Zero(kInts))){hn::BitCast(kInts, bits).raw};
#else
  return hn::IndicesFromVec(kFloats, hn::And(hn::BitCast(kInts, bits), hn::Set(kInts, kLanes - 1)));
#endif
}

/// Computes 1 + exp(-x) for |x| <= kLimit. A table of powers of two leaves only a short series to evaluate, which
/// halves the number of instructions.
template <int kEntries = kScalesNatively ? 2 * kLanes : kLanes>
class SigmoidDivisor {
 public:
  static constexpr float kLimit = 30;

  HWY_INLINE Floats operator()(Floats x) const {
    const Floats shifter = splat(0x1.8p23f / kEntries);
    const Floats shifted = hn::NegMulAdd(x, splat(std::numbers::log2e_v<float>), shifter),
                 n = hn::Sub(shifted, shifter);
    const Floats r = hn::NegMulSub(n, splat(std::numbers::ln2_v<float>), x);
    const Floats first = hn::LoadU(kFloats, kPowers.data());
    if constexpr (kEntries > kLanes) {
      const Floats second = hn::LoadU(kFloats, kPowers.data() + kLanes);
      const Floats power = hn::MulByFloorPow2(hn::TwoTablesLookupLanes(first, second, low_bits_as_indices(shifted)), n);
      return hn::MulAdd(polynomial(r, 1, 1.0000147f, 0.5000037f), power, splat(1));
    } else {
      const Ints whole =
          hn::ShiftLeft<23>(hn::ShiftRight<std::countr_zero(unsigned{kEntries})>(hn::BitCast(kInts, shifted)));
      const Ints power = hn::Add(hn::BitCast(kInts, hn::TableLookupLanes(first, low_bits_as_indices(shifted))), whole);
      return hn::MulAdd(polynomial(r, 1, 1, 0.5000648f, 0.16668215f), hn::BitCast(kFloats, power), splat(1));
    }
  }

 private:
  /// 2^(i / kEntries), by Taylor's series.
  static constexpr std::array<float, kEntries> kPowers = [] {
    std::array<float, kEntries> powers{};
    for (int i = 0; i < kEntries; ++i) {
      double sum = 1;
      for (int term = 20; term > 0; --term) sum = 1 + sum * std::numbers::ln2 * i / kEntries / term;
      powers[i] = static_cast<float>(sum);
    }
    return powers;
  }();
};

HWY_INLINE Floats tanh(Floats x) {
  const Floats e = expm1_of_negative(hn::Mul(hn::Abs(x), splat(-2)));
  return hn::CopySign(hn::Div(e, hn::Add(e, splat(2))), x);
}

/// max(x, 0) + log(1 + exp(-|x|)).
HWY_INLINE Floats softplus(Floats x) {
  const Floats e = exp_of_minus_abs(x);
  const auto halve = hn::Gt(e, splat(std::numbers::sqrt2_v<float> - 1));
  const Floats f = hn::IfThenElse(halve, hn::MulSub(e, splat(0.5f), splat(0.5f)), e);
  return hn::Add(at_least(x, splat(0)), log_of_parts(f, hn::IfThenElseZero(halve, splat(1))));
}

/// Shortly beyond this point, x times the normal distribution's tail becomes denormal. Gelu returns zero there, as its
/// erf formula does below -6, because each denormal would cost the next matrix product a hundred cycles.
inline constexpr float kTailEnd = 13;

/// `factor` times the probability that a standard normal variable exceeds `a`, for 0 <= a <= kTailEnd.
HWY_INLINE Floats normal_tail(Floats a, Floats factor) {
  // The exponential would magnify the rounding error of a^2, so that error is passed to it as a correction.
  const Floats square = hn::Mul(a, a);
#if HWY_NATIVE_FMA
  const Floats lost = hn::MulSub(a, a, square);
#else
  const Floats high = hn::And(a, hn::BitCast(kFloats, hn::Set(kInts, ~0xfff)));
  const Floats lost = hn::MulAdd(hn::Sub(a, high), hn::Add(a, high), hn::MulSub(high, high, square));
#endif
  const Floats t = hn::Div(splat(1), hn::MulAdd(a, splat(0.3125f), splat(1)));
  // tail(a) exp(a^2 / 2) / t.
  const Floats p = polynomial(t, 0.12463311f, 0.12545367f, 0.105385415f, 0.123490386f, -0.049884886f, 0.20986079f,
                              -0.19959909f, 0.06752805f, -0.0068673925f);
  const auto gaussian = Exponential::of(hn::Mul(square, splat(-0.5f)), hn::Mul(lost, splat(-0.5f)));
  return gaussian.times(hn::Mul(hn::Mul(factor, t), p));
}

HWY_INLINE Floats erf(Floats x) {
  // erf(x) / x in x^2, for |x| <= 1.
  const Floats p = polynomial(hn::Mul(x, x), 1.1283791f, -0.37612227f, 0.1127908f, -0.026665952f, 0.0048321835f,
                              -0.0004886596f, -2.4463456e-05f);
  const Floats a = hn::Mul(at_most(hn::Abs(x), splat(4)), splat(std::numbers::sqrt2_v<float>));
  const Floats far = hn::CopySign(hn::Sub(splat(1), normal_tail(a, splat(2))), x);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(1)), hn::Mul(x, p), far);
}

/// max(x, 0) - |x| tail(|x|).
HWY_INLINE Floats gelu(Floats x) {
  const Floats a = at_most(hn::Abs(x), splat(kTailEnd));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-kTailEnd)), hn::Sub(at_least(x, splat(0)), normal_tail(a, a)));
}

/// This uses (1 + tanh(u)) / 2 = sigmoid(2 u), because the sigmoid does not suffer from cancellation.
HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Floats bounded = at_least(x, splat(-14.5f));  // The result is already zero at this bound.
  const Floats p = polynomial(hn::Mul(bounded, bounded), kSlope, kSlope * 0.044715);
  return times_sigmoid(bounded, hn::Mul(bounded, p));
}

HWY_INLINE Floats silu(Floats x) { return times_sigmoid(at_least(x, splat(-200)), x); }

}  // namespace ferrule::kernels::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
