#include "math/convert.hpp"

#include <cmath>
#include <cstring>

#include "support/packed.hpp"

namespace ferrule::ops::math {
namespace {

using Format = Converter::Format;
using kernels::BFloat16;
using kernels::Float16;

constexpr int64_t kTile = 512;  // This many elements fill a whole number of bytes in every dtype.

constexpr DTypes kMinifloats = kFloat8 | DType::float4_e2m1fn;
constexpr DTypes kPackedIntegers = kPacked - DType::float4_e2m1fn;

/// Truncates `x` to the bits of a 64-bit integer. Values out of range saturate, and NaN gives 0.
template <std::floating_point T>
uint64_t whole_part(T x) {
  if (std::abs(x) < 0x1p63f) return static_cast<int64_t>(x);
  if (x > 0) return x < 0x1p64f ? static_cast<uint64_t>(x) : std::numeric_limits<uint64_t>::max();
  return x < 0 ? std::numeric_limits<int64_t>::min() : 0;
}

template <class To, class From>
To converted(From x) {
  if constexpr (std::same_as<To, bool> || !std::integral<To> || !std::floating_point<From>) {
    return static_cast<To>(x);
  } else if constexpr (std::same_as<To, uint64_t>) {
    return whole_part(x);
  } else {
    return static_cast<To>(x >= 0x1p63f ? std::numeric_limits<int64_t>::max() : whole_part(x));
  }
}

template <class From, class To>
void convert_numbers(const From* __restrict from, To* __restrict to, int64_t count) {
  if constexpr (requires { kernels::convert(from, to, count); }) {
    kernels::convert(from, to, count);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = converted<To>(from[i]);
  }
}

template <class From, class To>
void plain(const void* from, void* to, int64_t count, const Format&) {
  convert_numbers(static_cast<const From*>(from), static_cast<To*>(to), count);
}

void load_bool(const void* from, void* to, int64_t count, const Format&) {
  std::transform(static_cast<const uint8_t*>(from), static_cast<const uint8_t*>(from) + count,
                 static_cast<int32_t*>(to), [](uint8_t byte) { return byte != 0; });
}

/// Null for E8M0, which has no sign and no mantissa.
const kernels::Minifloat* minifloat_of(DType dtype) {
  switch (dtype) {
    case DType::float8_e4m3fn: return &kernels::kFloat8E4M3Fn;
    case DType::float8_e4m3fnuz: return &kernels::kFloat8E4M3Fnuz;
    case DType::float8_e5m2: return &kernels::kFloat8E5M2;
    case DType::float8_e5m2fnuz: return &kernels::kFloat8E5M2Fnuz;
    case DType::float4_e2m1fn: return &kernels::kFloat4E2M1;
    default: return nullptr;
  }
}

void load_minifloats(const void* from, void* to, int64_t count, const Format& format) {
  const kernels::Minifloat* minifloat = minifloat_of(format.dtype);
  for (int64_t i = 0; i < count; ++i) {
    const uint8_t code = packed_code(from, format.bits, i);
    static_cast<float*>(to)[i] = minifloat != nullptr ? minifloat->decode(code) : kernels::decode_e8m0(code);
  }
}

template <class Wide>
void store_minifloats(const void* from, void* to, int64_t count, const Format& format) {
  const kernels::Minifloat* minifloat = minifloat_of(format.dtype);
  const Narrowing narrowing = format.narrowing;
  pack_codes(to, format.bits, count, [&](int64_t i) {
    const float value = kernels::detail::narrow_to_odd(static_cast<const Wide*>(from)[i]);
    return minifloat != nullptr ? minifloat->encode(value, narrowing.saturate)
                                : kernels::encode_e8m0(value, narrowing.saturate, narrowing.round_mode);
  });
}

bool is_signed_packed(DType dtype) { return dtype == DType::int4 || dtype == DType::int2; }

void load_packed_integers(const void* from, void* to, int64_t count, const Format& format) {
  const bool is_signed = is_signed_packed(format.dtype);
  for (int64_t i = 0; i < count; ++i) static_cast<int32_t*>(to)[i] = packed_integer(from, format.bits, is_signed, i);
}

template <class Wide>
void store_packed_integers(const void* from, void* to, int64_t count, const Format& format) {
  const int codes = 1 << format.bits, least = is_signed_packed(format.dtype) ? -codes / 2 : 0;
  pack_codes(to, format.bits, count, [&, values = static_cast<const Wide*>(from)](int64_t i) {
    if constexpr (std::floating_point<Wide>) {
      const Wide rounded = std::nearbyint(values[i]);
      return least <= rounded && rounded < least + codes ? static_cast<int>(rounded) : 0;
    } else {
      return values[i];
    }
  });
}

/// The wide dtype that `dtype` is read into, and the loop that does so.
std::pair<DType, Converter::Loop> loader(DType dtype) {
  using enum DType;
  if (kMinifloats.contains(dtype)) return {float32, load_minifloats};
  if (kPackedIntegers.contains(dtype)) return {int32, load_packed_integers};
  switch (dtype) {
    case boolean: return {int32, load_bool};
    case int8: return {int32, plain<int8_t, int32_t>};
    case uint8: return {int32, plain<uint8_t, int32_t>};
    case int16: return {int32, plain<int16_t, int32_t>};
    case uint16: return {int32, plain<uint16_t, int32_t>};
    case uint32: return {int64, plain<uint32_t, int64_t>};
    case float16: return {float32, plain<Float16, float>};
    case bfloat16: return {float32, plain<BFloat16, float>};
    default: return {dtype, nullptr};
  }
}

template <class Wide>
Converter::Loop storer(DType dtype) {
  if (kMinifloats.contains(dtype)) return store_minifloats<Wide>;
  if (kPackedIntegers.contains(dtype)) return store_packed_integers<Wide>;
  const auto pick = []<class To>() -> Converter::Loop { return plain<Wide, To>; };
  return kHalves.contains(dtype) ? dispatch<Float16, BFloat16>(dtype, pick) : dispatch_native(dtype, pick);
}

}  // namespace

Converter::Converter(DType from, DType to, Narrowing narrowing)
    : from_{from, static_cast<int>(bits_of(from)), narrowing}, to_{to, static_cast<int>(bits_of(to)), narrowing} {
  if (from == to) return;
  const auto [wide, load] = loader(from);
  load_ = load;
  if (wide == to) return;
  store_ = dispatch<float, int64_t, int32_t, double, uint64_t>(wide, [to]<class Wide>() { return storer<Wide>(to); });
}

void Converter::operator()(const void* from, void* to, int64_t count) const {
  if (count == 0) return;
  if (load_ == nullptr && store_ == nullptr) {
    std::memmove(to, from, (count * to_.bits + 7) / 8);
    return;
  }
  if (store_ == nullptr) return load_(from, to, count, from_);
  if (load_ == nullptr) return store_(from, to, count, to_);
  alignas(64) std::byte tile[kTile * sizeof(int64_t)];
  for (int64_t at = 0; at < count; at += kTile) {
    const int64_t size = std::min(kTile, count - at);
    load_(static_cast<const std::byte*>(from) + at / 8 * from_.bits, tile, size, from_);
    store_(tile, static_cast<std::byte*>(to) + at / 8 * to_.bits, size, to_);
  }
}

}  // namespace ferrule::ops::math
