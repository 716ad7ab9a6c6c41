/// Element types, sets of them, and dispatch from one to a C++ type.
#pragma once

#include <ferrule/cpp/api.hpp>

namespace ferrule {

/// The type of an array's elements.
enum class DType : int32_t {
  unknown = FRL_DTYPE_UNKNOWN,
  boolean = FRL_DTYPE_BOOL,
  int8 = FRL_DTYPE_INT8,
  int16 = FRL_DTYPE_INT16,
  int32 = FRL_DTYPE_INT32,
  int64 = FRL_DTYPE_INT64,
  uint8 = FRL_DTYPE_UINT8,
  uint16 = FRL_DTYPE_UINT16,
  uint32 = FRL_DTYPE_UINT32,
  uint64 = FRL_DTYPE_UINT64,
  float16 = FRL_DTYPE_FLOAT16,
  bfloat16 = FRL_DTYPE_BFLOAT16,
  float32 = FRL_DTYPE_FLOAT32,
  float64 = FRL_DTYPE_FLOAT64,
  string = FRL_DTYPE_STRING,
  float8_e4m3fn = FRL_DTYPE_FLOAT8_E4M3FN,
  float8_e4m3fnuz = FRL_DTYPE_FLOAT8_E4M3FNUZ,
  float8_e5m2 = FRL_DTYPE_FLOAT8_E5M2,
  float8_e5m2fnuz = FRL_DTYPE_FLOAT8_E5M2FNUZ,
  float8_e8m0fnu = FRL_DTYPE_FLOAT8_E8M0FNU,
  float4_e2m1fn = FRL_DTYPE_FLOAT4_E2M1FN,
  int4 = FRL_DTYPE_INT4,
  uint4 = FRL_DTYPE_UINT4,
  int2 = FRL_DTYPE_INT2,
  uint2 = FRL_DTYPE_UINT2,
};

/// The dtype's name, such as "float32", or "?" if it has none.
inline std::string to_string(DType dtype) {
  const char* name = api().dtype_name(static_cast<int32_t>(dtype));
  return name != nullptr ? name : "?";
}

/// The size of one element in bits.
inline int64_t bits_of(DType dtype) { return api().dtype_bits(static_cast<int32_t>(dtype)); }

/// The bytes that `count` elements take.
inline int64_t bytes_of(DType dtype, int64_t count = 1) { return (count * bits_of(dtype) + 7) / 8; }

/// The dtype of a C++ type. Specialise it for your own half-precision types.
template <class T>
inline constexpr DType dtype_of = [] {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "this type has no dtype");
  constexpr int width = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  constexpr DType kSigned[] = {DType::int8, DType::int16, DType::int32, DType::int64};
  constexpr DType kUnsigned[] = {DType::uint8, DType::uint16, DType::uint32, DType::uint64};
  if (std::same_as<T, bool>) return DType::boolean;
  if (std::floating_point<T>) return sizeof(T) == 4 ? DType::float32 : DType::float64;
  return std::is_signed_v<T> ? kSigned[width] : kUnsigned[width];
}();

/// A set of dtypes. One `DType` converts to a set, and `|` joins sets.
struct DTypes {
  constexpr DTypes() = default;
  constexpr DTypes(DType dtype) : mask(FRL_BIT(static_cast<int32_t>(dtype))) {}
  constexpr explicit DTypes(uint64_t bits) : mask(bits) {}

  /// Whether the dtype is in the set.
  constexpr bool contains(DType dtype) const { return (mask & DTypes(dtype).mask) != 0; }

  /// One bit for each dtype, as the C ABI has it.
  uint64_t mask = 0;
};

/// The union of two sets of dtypes.
constexpr DTypes operator|(DTypes a, DTypes b) { return DTypes(a.mask | b.mask); }
constexpr DTypes operator|(DType a, DType b) { return DTypes(a) | DTypes(b); }
/// The dtypes of `a` that are not in `b`.
constexpr DTypes operator-(DTypes a, DTypes b) { return DTypes(a.mask & ~b.mask); }

/// The set of the dtypes of these C++ types.
template <class... Ts>
inline constexpr DTypes dtypes_of = (DTypes() | ... | dtype_of<Ts>);

/// The dtypes float16, bfloat16, float32 and float64.
constexpr DTypes kFloats{FRL_DTYPES_FLOAT};
/// The signed and unsigned integers of 8 to 64 bits.
constexpr DTypes kIntegers{FRL_DTYPES_INTEGER};
/// The floats and the integers.
constexpr DTypes kNumbers = kFloats | kIntegers;
/// The floats, the integers and bool. An op's inputs and outputs accept these by default.
constexpr DTypes kNumbersAndBool{FRL_DTYPES_DEFAULT};

/// Returns `body.operator()<T>()`, where `T` is the listed type whose dtype is `dtype`. It throws FRL_ERROR_UNSUPPORTED
/// if there is none.
template <class T, class... Rest, class Body>
decltype(auto) dispatch(DType dtype, Body&& body) {
  if (dtype == dtype_of<T>) return body.template operator()<T>();
  if constexpr (sizeof...(Rest) > 0) {
    return dispatch<Rest...>(dtype, body);
  } else {
    throw Error(FRL_ERROR_UNSUPPORTED, concat("dtype ", dtype, " is not supported here"));
  }
}

/// The dtypes that C++ has a type for.
constexpr DTypes kNative = kNumbersAndBool - DType::float16 - DType::bfloat16;

/// Calls `dispatch` with the C++ types of all the dtypes in `kNative`.
template <class Body>
decltype(auto) dispatch_native(DType dtype, Body&& body) {
  return dispatch<float, int64_t, double, int32_t, bool, int8_t, uint8_t, int16_t, uint16_t, uint32_t, uint64_t>(dtype,
                                                                                                                 body);
}

}  // namespace ferrule
