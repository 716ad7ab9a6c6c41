// What every kernel starts with, after arguments.hpp. It includes nothing, so NVRTC needs no files and little time.
using namespace ferrule::cuda;

// Elements that are stored as one type and computed as another.
struct float16 {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};
struct boolean {
  unsigned char byte;
};

template <class A, class B>
constexpr bool kSame = false;
template <class T>
constexpr bool kSame<T, T> = true;
template <class T>
constexpr bool kIsFloat = kSame<T, float> || kSame<T, double>;
template <class T>
constexpr bool kIsSigned = kIsFloat<T> || kSame<T, signed char> || kSame<T, short> || kSame<T, int> || kSame<T, i64>;

inline float infinity() { return __uint_as_float(0x7F800000); }
inline float not_a_number() { return __uint_as_float(0x7FC00000); }

template <class T>
T lowest() {
  if constexpr (kIsFloat<T>) return -infinity();
  return kIsSigned<T> ? T(~u64{0} << (8 * sizeof(T) - 1)) : T(0);
}
template <class T>
T highest() {
  if constexpr (kIsFloat<T>) return infinity();
  return T(~u64{0} >> (64 - 8 * sizeof(T) + kIsSigned<T>));
}

#ifdef __CUDA_ARCH__
inline float half_to_float(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
inline unsigned short float_to_half(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#endif

template <class T>
T widen(T x) {
  return x;
}
inline float widen(float16 x) { return half_to_float(x.bits); }
inline float widen(bfloat16 x) { return __uint_as_float(unsigned{x.bits} << 16); }
inline bool widen(boolean x) { return x.byte != 0; }

template <class T>
using Wide = decltype(widen(T()));

/// Converts to float with round-to-odd, so that rounding again to 16 bits equals rounding `x` only once.
template <class T>
float to_odd_float(T x) {
  const auto rounded = static_cast<float>(x);
  if constexpr (!kSame<T, float>) {
    const auto exact = static_cast<double>(x), near = static_cast<double>(rounded);
    if (near < exact || near > exact)
      return __uint_as_float((__float_as_uint(rounded) - (fabs(near) > fabs(exact))) | 1);
  }
  return rounded;
}

/// Converts a computed value to the storage type `To`. As on the CPU, a float becomes an integer through 64 bits, and
/// NaN becomes 0.
template <class To, class From>
To narrow(From x) {
  if constexpr (kSame<To, float16>) {
    return {float_to_half(to_odd_float(x))};
  } else if constexpr (kSame<To, bfloat16>) {
    const unsigned bits = __float_as_uint(to_odd_float(x));
    return {static_cast<unsigned short>(x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (kSame<To, boolean>) {
    return {x != From(0)};
  } else if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    if (x >= From(0x1p63)) return To(!kSame<To, u64> ? highest<i64>() : x < From(0x1p64) ? u64(x) : highest<u64>());
    return To(x > From(-0x1p63) ? i64(x) : x < 0 ? lowest<i64>() : 0);
  } else {
    return static_cast<To>(x);
  }
}

// Integers wrap around.
template <class T>
T plus(T a, T b) {
  if constexpr (kIsFloat<T>) return a + b;
  return T(u64(a) + u64(b));
}
template <class T>
T minus(T a, T b) {
  if constexpr (kIsFloat<T>) return a - b;
  return T(u64(a) - u64(b));
}
template <class T>
T times(T a, T b) {
  if constexpr (kIsFloat<T>) return a * b;
  return T(u64(a) * u64(b));
}

// These two propagate NaN from either operand.
template <class T>
T larger(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
T smaller(T a, T b) {
  return a < b || a != a ? a : b;
}

/// Neighbouring elements that are loaded or stored by one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T items[kCount];
};

/// For a kernel that has one thread for each item. The last block may have threads to spare.
inline i64 item_index() { return i64{blockIdx.x} * blockDim.x + threadIdx.x; }

/// For a kernel that has `blockDim.x` threads for each row: 1, or a warp, or a whole block.
inline i64 row_index() { return i64{blockIdx.x} * blockDim.y + threadIdx.y; }

/// Reduces a value across a row's threads with `join`, and gives each the result. All of them must call it.
template <class T, class Join>
T join_row(T value, Join join) {
  if (blockDim.x == 1) return value;
  for (int distance = 16; distance > 0; distance /= 2) value = join(value, T(__shfl_xor_sync(~0U, +value, distance)));
  if (blockDim.x == 32) return value;

  __shared__ T of_warp[32];
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) value = join(value, of_warp[warp]);
  __syncthreads();  // The next call overwrites `of_warp`.
  return value;
}

template <class T>
T row_sum(T value) {
  return join_row(value, [](T a, T b) { return plus(a, b); });
}

#define KERNEL extern "C" __global__ void __launch_bounds__(512) run
