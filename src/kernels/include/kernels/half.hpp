#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace ferrule::kernels {
namespace detail {

/// Narrows to float so that rounding the result again, to fewer bits, equals rounding `value` once: an inexact result
/// is the neighbour whose last bit is set.
template <class T>
float narrow_to_odd(T value) {
  const auto nearest = static_cast<float>(value);
  if constexpr (std::is_same_v<T, float>) {
    return nearest;
  } else {
    using Wide = std::conditional_t<std::is_integral_v<T> && sizeof(T) == 8, long double, double>;
    const Wide exact = std::abs(static_cast<Wide>(value));
    const Wide rounded = std::abs(nearest);
    if (rounded == exact || std::isnan(nearest)) return nearest;
    return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - (rounded > exact ? 1 : 0)) | 1);
  }
}

/// Drops the low `shift` bits, rounding to nearest even.
constexpr uint32_t round_off(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

/// The exponent and mantissa fields of the number nearest to |value| in a narrower format. The exponent field has no
/// upper limit, so the caller sees overflow as too large a result.
constexpr uint32_t encode_magnitude(float value, int mantissa_bits, int bias) {
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7fffffff;
  const uint32_t rebias = (127 - bias) << 23;
  if (bits >= rebias + (1 << 23)) return round_off(bits - rebias, 23 - mantissa_bits);
  // The last place of `anchor` is worth the smallest denormal, so the addition does the rounding.
  const uint32_t anchor = rebias + ((24 - mantissa_bits) << 23);
  return std::bit_cast<uint32_t>(std::bit_cast<float>(bits) + std::bit_cast<float>(anchor)) - anchor;
}

/// The inverse of `encode_magnitude` for finite numbers.
constexpr float decode_magnitude(uint32_t fields, int mantissa_bits, int bias) {
  const uint32_t rebias = (127 - bias) << 23;
  if (fields >> mantissa_bits != 0) return std::bit_cast<float>((fields << (23 - mantissa_bits)) + rebias);
  return static_cast<float>(fields) * std::bit_cast<float>(rebias - ((mantissa_bits - 1) << 23));
}

}  // namespace detail

/// IEEE binary16. It is made from any number by rounding once to nearest even, and takes part in arithmetic as a float.
struct Float16 {
  uint16_t bits;

  Float16() = default;

  template <class T>
    requires std::is_arithmetic_v<T>
  explicit Float16(T number) {
    const float value = detail::narrow_to_odd(number);
    const uint32_t magnitude = detail::encode_magnitude(value, 10, 15);
    const uint32_t limited = magnitude < 0x7c00 ? magnitude : 0x7c00;
    bits = (std::signbit(value) ? 0x8000 : 0) | (std::isnan(value) ? 0x7e00 : limited);
  }

  operator float() const {
    const uint32_t fields = bits & 0x7fff;
    const uint32_t magnitude = fields >= 0x7c00 ? 0x7f800000 | fields << 13
                                                : std::bit_cast<uint32_t>(detail::decode_magnitude(fields, 10, 15));
    return std::bit_cast<float>(magnitude | (bits & 0x8000U) << 16);
  }
};

/// The upper half of a float, with the same conversions as `Float16`.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  template <class T>
    requires std::is_arithmetic_v<T>
  explicit BFloat16(T number) {
    const float value = detail::narrow_to_odd(number);
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? wide >> 16 | 0x40 : detail::round_off(wide, 16);
  }

  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <class T>
concept HalfFloat = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

/// Vectorised forms of the conversions above. The spans may not overlap.
void convert(const Float16* from, float* to, int64_t count);
void convert(const BFloat16* from, float* to, int64_t count);
void convert(const float* from, Float16* to, int64_t count);
void convert(const float* from, BFloat16* to, int64_t count);

}  // namespace ferrule::kernels
