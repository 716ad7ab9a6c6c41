#include "kernels/minifloat.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "kernels/half.hpp"

namespace ferrule::kernels {
namespace {

using enum Minifloat::Specials;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr uint8_t kE8M0Nan = 0xff;
constexpr float kE8M0Min = 0x1p-127f;
constexpr float kE8M0Max = 0x1p127f;

uint32_t sign_bit(const Minifloat& format) { return 1U << (format.exponent_bits + format.mantissa_bits); }

uint32_t largest_finite(const Minifloat& format) {
  const uint32_t all_ones = sign_bit(format) - 1;
  if (format.specials == kIeee) return all_ones - (1U << format.mantissa_bits);
  return format.specials == kNanIsAllOnes ? all_ones - 1 : all_ones;
}

}  // namespace

uint8_t Minifloat::encode(float value, bool saturate) const {
  const uint32_t negative = sign_bit(*this);
  const uint32_t sign = std::signbit(value) ? negative : 0;
  const uint32_t largest = largest_finite(*this);
  if (std::isnan(value)) {
    switch (specials) {
      case kIeee: return sign | (largest + 1) | 1U << (mantissa_bits - 1);
      case kNanIsAllOnes: return sign | (largest + 1);
      case kNanIsNegativeZero: return negative;
      case kNone: return sign ^ negative;  // The zero that ONNX's reference gives.
    }
  }
  const uint32_t magnitude = detail::encode_magnitude(value, mantissa_bits, bias);
  if (magnitude == 0 && specials == kNanIsNegativeZero) return 0;
  if (magnitude <= largest) return sign | magnitude;
  // The code after the largest number is infinity where there is one, and NaN elsewhere.
  return sign | (saturate || specials == kNone ? largest : largest + 1);
}

float Minifloat::decode(uint8_t code) const {
  const uint32_t negative = sign_bit(*this);
  const uint32_t fields = code & (negative - 1);
  const uint32_t largest = largest_finite(*this);
  if (specials == kNanIsNegativeZero && code == negative) return kNan;
  float magnitude = kNan;
  if (fields <= largest) magnitude = detail::decode_magnitude(fields, mantissa_bits, bias);
  if (specials == kIeee && fields == largest + 1) magnitude = std::numeric_limits<float>::infinity();
  return (code & negative) != 0 ? -magnitude : magnitude;
}

uint8_t encode_e8m0(float value, bool saturate, RoundMode mode) {
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return kE8M0Nan;
  if (magnitude < kE8M0Min) return saturate ? 0 : kE8M0Nan;
  if (magnitude > kE8M0Max) return saturate ? kE8M0Nan - 1 : kE8M0Nan;
  int exponent = 0;
  const float fraction = std::frexp(magnitude, &exponent);  // In [1/2, 1).
  const bool up = mode == RoundMode::kUp ? fraction > 0.5f : mode == RoundMode::kNearest && fraction >= 0.75f;
  return exponent + (up ? 127 : 126);
}

float decode_e8m0(uint8_t code) {
  if (code == kE8M0Nan) return kNan;
  return code == 0 ? kE8M0Min : std::bit_cast<float>(uint32_t{code} << 23);
}

}  // namespace ferrule::kernels
