/// The functions of a formula, on vectors. Each is within a few units in the last place, for floats and for doubles.
#pragma once

#include <array>
#include <ferrule/cpp/simd/lanes.hpp>
#include <numbers>

namespace ferrule::simd {
namespace vectorized {

template <class Real>
constexpr bool kIsSingle = sizeof(typename Real::Element) == 4;
template <class Real>
using Limits = std::numeric_limits<typename Real::Element>;
template <class Real>
constexpr int kMantissaBits = Limits<Real>::digits - 1;
template <class Real>
constexpr int kExponentBias = Limits<Real>::max_exponent - 1;

/// Adding this to a small number leaves the nearest integer in the low bits.
template <class Real>
constexpr double kShifter = kIsSingle<Real> ? 0x1.8p23 : 0x1.8p52;

// ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
template <class Real>
constexpr double kLn2High = kIsSingle<Real> ? 355.0 / 512 : 0x1.62e42feep-1;  // NOLINT(modernize-use-std-numbers)
template <class Real>
constexpr double kLn2Low = kIsSingle<Real> ? std::numbers::ln2 - 355.0 / 512 : 0x1.a39ef35793c76p-33;

constexpr double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }
constexpr double alternating(int n) { return n % 2 == 0 ? 1 : -1; }

/// The first coefficients of a power series.
template <size_t kTerms, class Term>
constexpr std::array<double, kTerms> series(Term term) {
  std::array<double, kTerms> coefficients{};
  for (int k = 0; double& coefficient : coefficients) coefficient = term(k++);
  return coefficients;
}

/// The coefficients begin with the constant term.
template <size_t kFirst = 0, class Real, size_t kTerms>
FERRULE_INLINE Real polynomial(const Real& x, const std::array<double, kTerms>& coefficients) {
  if constexpr (kFirst + 1 == kTerms) {
    return std::get<kFirst>(coefficients);
  } else {
    return multiply_add(polynomial<kFirst + 1>(x, coefficients), x, std::get<kFirst>(coefficients));
  }
}

/// An exponential as (1 + fraction) 2^n, with n in the low bits of `shifted`.
template <class Real>
struct Exponential {
  FERRULE_INLINE explicit Exponential(const Real& x) : shifted(multiply_add(x, std::numbers::log2e, kShifter<Real>)) {
    const Real n = shifted - kShifter<Real>;
    const Real r = multiply_add(n, -kLn2Low<Real>, multiply_add(n, -kLn2High<Real>, x));
    // (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2: a minimax fit for floats, and Taylor's series for doubles.
    constexpr std::array kFit{0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646};
    constexpr auto kSeries = series<12>([](int k) { return 1 / factorial(k + 2); });
    fraction = multiply_add(r * r, kIsSingle<Real> ? polynomial(r, kFit) : polynomial(r, kSeries), r);
  }

  /// 2^(n + offset), which must be a normal number.
  FERRULE_INLINE Real scale(int offset) const {
    const auto biased = reinterpret_cast<typename Real::Words>(shifted.value) +
                        static_cast<typename Real::Word>(kExponentBias<Real> + offset);
    return shifted.with_bits(biased << kMantissaBits<Real>);
  }

  Real shifted, fraction;
};

// Beyond these the exponential is 0 or infinite.
template <class Real>
constexpr double kLeastPower = kIsSingle<Real> ? -104.5 : -746;
template <class Real>
constexpr double kGreatestPower = kIsSingle<Real> ? 89 : 710;

/// For x <= 0. Scaling in two steps lets it underflow as it should.
template <class Real>
FERRULE_INLINE Real exp_of_negative(const Real& x) {
  const Exponential<Real> e(at_least(x, kLeastPower<Real>));
  const Real scale = e.scale(64);
  return multiply_add(e.fraction, scale, scale) * 0x1p-64;
}

/// 2^(i / 32), by Taylor's series.
inline constexpr std::array<float, 32> kRootsOfTwo = [] {
  std::array<float, 32> roots{};
  for (int i = 0; i < 32; ++i) {
    double sum = 1;
    for (int term = 20; term > 0; --term) sum = 1 + sum * std::numbers::ln2 * i / 32 / term;
    roots[i] = static_cast<float>(sum);
  }
  return roots;
}();

/// A table leaves only a short series.
template <class Real>
  requires requires { &Real::Target::look_up; } && kIsSingle<Real>
FERRULE_INLINE Real exp(const Real& x) {
  Real result = multiply_add(x, std::numbers::log2e, kShifter<Real> / 32);
  const Real n = result - kShifter<Real> / 32;
  Real r = multiply_add(n, -kLn2Low<Real>, multiply_add(n, -kLn2High<Real>, x));
  // If x is huge or not finite, r is meaningless. It only has to stay small, for n then decides the result.
  Real::Target::limit_size(Real(0.5).value, r.value);
  Real::Target::look_up(kRootsOfTwo.data(), result.value);
  result *= polynomial(r, std::array{1.0, 1.0000147, 0.5000037});
  Real::Target::scale(n.value, result.value);
  return result;
}

template <class Real>
FERRULE_INLINE Real exp(const Real& x) {
  using Words = typename Real::Words;
  const Exponential<Real> e(at_most(at_least(x, kLeastPower<Real>), kGreatestPower<Real>));
  // 2^n as two factors, so that it overflows and underflows as it should.
  const Words sum = reinterpret_cast<Words>(e.shifted.value) + 2 * kExponentBias<Real>, half = sum >> 1;
  const Real first = x.with_bits(half << kMantissaBits<Real>),
             second = x.with_bits((sum - half) << kMantissaBits<Real>);
  return multiply_add(e.fraction, first, first) * second;
}

template <class Real>
FERRULE_INLINE Real expm1(const Real& x) {
  const Exponential<Real> e(at_most(at_least(x, -40), kGreatestPower<Real>));
  const Real half_scale = e.scale(-1);
  return where(abs(x) < 0x1p-60, x, 2 * multiply_add(e.fraction, half_scale, half_scale - 0.5));
}

template <class Real>
FERRULE_INLINE Real log(const Real& x) {
  using Words = typename Real::Words;
  using Word = typename Real::Word;
  using T = typename Real::Element;
  const auto is_denormal = x < Limits<Real>::min();
  const auto bits = reinterpret_cast<Words>(where(is_denormal, x * 0x1p60, x).value);
  // x is (1 + f) 2^n, with 1 + f between the square roots of 1/2 and 2.
  constexpr Word kOne = std::bit_cast<Word>(T{1}), kRootOfHalf = std::bit_cast<Word>(std::numbers::sqrt2_v<T> / 2);
  const Words biased = (bits + (kOne - kRootOfHalf)) >> kMantissaBits<Real>;
  const Real f = x.with_bits(bits - (biased << kMantissaBits<Real>)+kOne) - 1;
  const Real shifted = x.with_bits(biased + std::bit_cast<Word>(static_cast<T>(kShifter<Real>)));
  const Real n = shifted - (kShifter<Real> + kExponentBias<Real>)-where(is_denormal, 60, 0);
  // log(1 + f) is 2 atanh(s).
  constexpr auto kSeries = series<kIsSingle<Real> ? 4 : 10>([](int k) { return 2.0 / (2 * k + 3); });
  const Real s = f / (f + 2),
             small = multiply_add(n, kLn2Low<Real>, s * multiply_add(s * s, polynomial(s * s, kSeries), -f));
  const Real regular = where(x < Limits<Real>::infinity(), multiply_add(n, kLn2High<Real>, f + small), x);
  return where(x <= 0, where(x < 0, Limits<Real>::quiet_NaN(), -Limits<Real>::infinity()), regular);
}

/// The second term makes up for the rounding of the sum.
template <class Real>
FERRULE_INLINE Real log1p(const Real& x) {
  const Real sum = x + 1;
  return where(sum == 1, x, vectorized::log(sum) + where(sum > 0 && x < 0x1p60, (x - (sum - 1)) / sum, 0));
}

/// The sine of `magnitude - half_turns * pi`, negated where the low bit of `parity` is set.
template <class Real>
FERRULE_INLINE Real reduced_sine(const Real& magnitude, const Real& half_turns, const Real& parity) {
  // Pi in parts whose products with `half_turns` are exact, up to the limit.
  constexpr double kLimit = kIsSingle<Real> ? 0x1p14 : 0x1p24;
  // NOLINTBEGIN(modernize-use-std-numbers)
  constexpr auto kPi = kIsSingle<Real>
                           ? std::array{0x1.92p1, 0x1.fb8p-11, -0x1.5ep-22, 0x1.0b4612p-33}
                           : std::array{0x1.921fb54p1, 0x1.10b4612p-29, -0x1.676733ap-59, -0x1.d1fc8f8cbb5bfp-88};
  // NOLINTEND(modernize-use-std-numbers)
  const Real coarse = multiply_add(half_turns, -kPi[1], multiply_add(half_turns, -kPi[0], magnitude));
  const Real r = multiply_add(half_turns, -kPi[3], multiply_add(half_turns, -kPi[2], coarse)), square = r * r;
  // (sin(r) - r) / r^3 in r^2: a Chebyshev fit for floats, and Taylor's series for doubles.
  constexpr std::array kFit{-0.166666659, 0.00833323863, -0.0001982227, 2.633245e-6};
  constexpr auto kSeries = series<10>([](int k) { return -alternating(k) / factorial(2 * k + 3); });
  const Real sine =
      multiply_add(r * square, kIsSingle<Real> ? polynomial(square, kFit) : polynomial(square, kSeries), r);
  const Real sign =
      parity.with_bits(reinterpret_cast<typename Real::Words>(parity.value) << (8 * sizeof(typename Real::Word) - 1));
  return flip_sign(sine, sign).trusted_below(magnitude, kLimit);
}

template <class Real>
FERRULE_INLINE Real sin(const Real& x) {
  const Real shifted = multiply_add(abs(x), std::numbers::inv_pi, kShifter<Real>);
  return flip_sign(reduced_sine(abs(x), shifted - kShifter<Real>, shifted), x);
}

template <class Real>
FERRULE_INLINE Real cos(const Real& x) {
  const Real shifted = multiply_add(abs(x), std::numbers::inv_pi, 0.5) + kShifter<Real>;
  return reduced_sine(abs(x), shifted - kShifter<Real> - 0.5, shifted);
}

template <class Real>
FERRULE_INLINE Real tan(const Real& x) {
  return vectorized::sin(x) / vectorized::cos(x);
}

/// The angle is measured from 0, pi/4 or pi/2, whichever is nearest.
template <class Real>
FERRULE_INLINE Real atan(const Real& x) {
  using std::numbers::pi, std::numbers::sqrt2;
  const Real a = abs(x);
  const auto is_steep = a > sqrt2 + 1, is_middle = a > sqrt2 - 1;
  const Real t = where(is_steep, -1, where(is_middle, a - 1, a)) / where(is_steep, a, where(is_middle, a + 1, 1));
  constexpr auto kSeries = series<kIsSingle<Real> ? 8 : 19>([](int k) { return -alternating(k) / (2 * k + 3); });
  const Real angle = multiply_add(t * t * t, polynomial(t * t, kSeries), t);
  return flip_sign(angle + where(is_steep, pi / 2, where(is_middle, pi / 4, 0)), x);
}

template <class Real>
FERRULE_INLINE Real asin(const Real& x) {
  return vectorized::atan(x / sqrt((1 - x) * (1 + x)));
}

template <class Real>
FERRULE_INLINE Real acos(const Real& x) {
  return 2 * vectorized::atan(sqrt((1 - x) / (1 + x)));
}

template <class Real>
FERRULE_INLINE Real sinh(const Real& x) {
  const Real e = vectorized::expm1(abs(x));
  return flip_sign((e + e / (e + 1)) * 0.5, x).trusted_where(abs(x) < kGreatestPower<Real> - 1);
}

template <class Real>
FERRULE_INLINE Real cosh(const Real& x) {
  const Real e = vectorized::exp(abs(x));
  return ((e + 1 / e) * 0.5).trusted_where(abs(x) < kGreatestPower<Real> - 1);
}

template <class Real>
FERRULE_INLINE Real tanh(const Real& x) {
  const Exponential<Real> parts(at_least(-2 * abs(x), -40));
  const Real scale = parts.scale(0), e = multiply_add(parts.fraction, scale, scale - 1);
  return flip_sign(abs(e) / (e + 2), x);
}

template <class Real>
FERRULE_INLINE Real asinh(const Real& x) {
  return flip_sign(vectorized::log1p(abs(x) + x * x / (1 + sqrt(multiply_add(x, x, 1)))), x)
      .trusted_where(abs(x) < 0x1p60);
}

template <class Real>
FERRULE_INLINE Real acosh(const Real& x) {
  return vectorized::log1p(x - 1 + sqrt((x - 1) * (x + 1))).trusted_where(x >= 1 && x < 0x1p60);
}

template <class Real>
FERRULE_INLINE Real atanh(const Real& x) {
  return flip_sign(0.5 * vectorized::log1p(2 * abs(x) / (1 - abs(x))), x);
}

template <class Real>
FERRULE_INLINE Real erf(const Real& x) {
  constexpr auto kSeries = series<kIsSingle<Real> ? 11 : 19>(
      [](int k) { return 2 * std::numbers::inv_sqrtpi * alternating(k) / factorial(k) / (2 * k + 1); });
  // Chebyshev fits of erfc(a) exp(a^2) in u, from a = 1 to where erf rounds to 1.
  constexpr std::array kSingleFit{0.25539564, 1.70874355, 3.8666244, 5.05420495, 0.919723699, -7.00146359};
  constexpr std::array kDoubleFit{0.25539567631050575, 1.7087433896558315,  3.8665311078795177,  5.0546291850145622,
                                  0.95562045529401338, -7.1654008296996594, -3.4698985393194695, 16.088716424201868,
                                  2.8543682119405336,  -45.709255594336226, 28.881063180413664,  115.96120381135542,
                                  -236.01403460406521, -122.14774219921223, 1051.4775993545124};
  const Real a = at_most(abs(x), kIsSingle<Real> ? 4 : 6), u = 1 / (a + 2) - 0.25;
  const Real tail = exp_of_negative(-a * a) * (kIsSingle<Real> ? polynomial(u, kSingleFit) : polynomial(u, kDoubleFit));
  return flip_sign(where(a < 1, a * polynomial(a * a, kSeries), 1 - tail), x);
}

/// Halves go to the even neighbour.
template <class Real>
FERRULE_INLINE Real rint(const Real& x) {
  constexpr double kWhole = kShifter<Real> / 1.5;  // From here on every number is an integer.
  return where(abs(x) < kWhole, flip_sign(abs(x) + kWhole - kWhole, x), x);
}

template <class Real>
FERRULE_INLINE Real floor(const Real& x) {
  const Real nearest = vectorized::rint(x);
  return where(nearest > x, nearest - 1, nearest);
}

template <class Real>
FERRULE_INLINE Real ceil(const Real& x) {
  return -vectorized::floor(-x);
}

/// Calls `Function::of` with each half of two vectors of floats, as doubles.
template <class Function, int kBytes>
FERRULE_INLINE Lanes<float, kBytes> in_doubles(const Lanes<float, kBytes>& a, const Lanes<float, kBytes>& b) {
  using Wide = Lanes<double, kBytes>;
  using Half = typename VectorOf<float, kBytes / 2>::Type;
  Half left[2], right[2];
  std::memcpy(left, &a.value, kBytes);
  std::memcpy(right, &b.value, kBytes);
  for (int i = 0; i < 2; ++i) {
    const Wide x{__builtin_convertvector(left[i], typename Wide::Vector), typename Wide::Words{}};
    const Wide y{__builtin_convertvector(right[i], typename Wide::Vector), typename Wide::Words{}};
    left[i] = __builtin_convertvector(Function::of(x, y).value, Half);
  }
  Lanes<float, kBytes> result = a + b;  // For their doubt.
  std::memcpy(&result.value, left, kBytes);
  return result;
}

struct PositivePower {
  template <class Real>
  FERRULE_INLINE static Real of(const Real& base, const Real& exponent) {
    return vectorized::exp(vectorized::log(base) * exponent);
  }
};

struct PositiveRemainder {
  template <class Real>
  FERRULE_INLINE static Real of(const Real& x, const Real& divisor) {
    return x - vectorized::floor(x / divisor) * divisor;
  }
};

}  // namespace vectorized

/// Calls `entry(name, ONNX's op)` for each function of one argument that C and CUDA have too.
#define FERRULE_FORMULA_FUNCTIONS(entry)                                                                            \
  entry(exp, "Exp") entry(log, "Log") entry(sin, "Sin") entry(cos, "Cos") entry(tan, "Tan") entry(asin, "Asin")     \
      entry(acos, "Acos") entry(atan, "Atan") entry(sinh, "Sinh") entry(cosh, "Cosh") entry(tanh, "Tanh")           \
          entry(asinh, "Asinh") entry(acosh, "Acosh") entry(atanh, "Atanh") entry(erf, "Erf") entry(floor, "Floor") \
              entry(ceil, "Ceil") entry(rint, "Round") entry(expm1, "Expm1") entry(log1p, "Log1p")

#define FERRULE_LANES_FUNCTION(name, op)                            \
  template <class T, int kBytes>                                    \
  FERRULE_INLINE Lanes<T, kBytes> name(const Lanes<T, kBytes>& x) { \
    if constexpr (kBytes == sizeof(T)) {                            \
      return std::name(x.value[0]);                                 \
    } else {                                                        \
      return vectorized::name(x);                                   \
    }                                                               \
  }
FERRULE_FORMULA_FUNCTIONS(FERRULE_LANES_FUNCTION)
#undef FERRULE_LANES_FUNCTION

template <class T, int kBytes>
FERRULE_INLINE Lanes<T, kBytes> sigmoid(const Lanes<T, kBytes>& x) {
  const Lanes<T, kBytes> e = kBytes == sizeof(T) ? exp(-abs(x)) : vectorized::exp_of_negative(-abs(x));
  return where(x < 0, e, 1) / (e + 1);
}

/// For an exponent such as 2, which the formula writes as an integer.
template <class T, int kBytes>
FERRULE_INLINE Lanes<T, kBytes> pow(const Lanes<T, kBytes>& base, std::same_as<int> auto exponent) {
  Lanes<T, kBytes> result = 1, factor = base;
#pragma GCC unroll 8
  for (int rest = exponent < 0 ? -exponent : exponent; rest > 0; rest /= 2, factor *= factor) {
    if (rest % 2 != 0) result *= factor;
  }
  return exponent < 0 ? 1 / result : result;
}

/// Floats get the precision that this needs from doubles. Doubles have no wider type, and use the C library.
template <class T, int kBytes>
FERRULE_INLINE Lanes<T, kBytes> power(const Lanes<T, kBytes>& base, const Lanes<T, kBytes>& exponent) {
  Lanes<T, kBytes> result = base + exponent;  // For their doubt.
  if constexpr (sizeof(T) == 4 && kBytes > 4) {
    const auto size = vectorized::in_doubles<vectorized::PositivePower>(abs(base), exponent);
    const auto is_whole = rint(exponent) == exponent, is_even = rint(exponent * 0.5) == exponent * 0.5;
    result = where(is_whole, where(is_even, size, flip_sign(size, base)), where(base < 0, NAN, size));
    return result.trusted_where(size == size && abs(base) < HUGE_VAL);
  }
  for (int i = 0; i < result.kCount; ++i) result.value[i] = std::pow(base.value[i], exponent.value[i]);
  return result;
}

template <class T, int kBytes>
FERRULE_INLINE Lanes<T, kBytes> truncated_remainder(const Lanes<T, kBytes>& x, const Lanes<T, kBytes>& divisor) {
  Lanes<T, kBytes> result = x + divisor;         // For their doubt.
  if constexpr (sizeof(T) == 4 && kBytes > 4) {  // It is exact while the quotient's product with the divisor is.
    result = flip_sign(vectorized::in_doubles<vectorized::PositiveRemainder>(abs(x), abs(divisor)), x);
    return result.trusted_where(abs(x / divisor) < 0x1p27 && abs(divisor) < HUGE_VAL);
  }
  for (int i = 0; i < result.kCount; ++i) result.value[i] = std::fmod(x.value[i], divisor.value[i]);
  return result;
}

}  // namespace ferrule::simd
