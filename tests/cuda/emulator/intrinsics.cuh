// What NVRTC gives a kernel without any header, for the host's compiler. The kernel follows in the namespace `kernel`.
#include "threads.hpp"

#define __global__
#define __launch_bounds__(threads)
#define __shared__ static  // Blocks run one after another.

namespace kernel {

using emulator::blockDim, emulator::blockIdx, emulator::gridDim, emulator::threadIdx;

inline void __syncthreads() { emulator::wait_for_block(); }
inline void __syncwarp() { emulator::wait_for_warp(); }

inline void* memcpy(void* to, const void* from, unsigned long size) { return __builtin_memcpy(to, from, size); }

template <class T>
T __shfl_xor_sync(unsigned /*all lanes*/, T value, int distance) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = emulator::exchange(bits, distance);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T atomicCAS(T* target, T expected, T value) {
  return __sync_val_compare_and_swap(target, expected, value);
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

// The prelude has these in PTX.
inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

#define UNARY(name)                                             \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                        \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }

// clang-format off
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(ceil) UNARY(cos) UNARY(cosh)
UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(log) UNARY(log1p) UNARY(rint)
UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh)
BINARY(fmax) BINARY(fmin) BINARY(fmod) BINARY(pow)
// clang-format on

}  // namespace kernel

/// Calls a kernel on its packed arguments, and tells the emulator how it expects them.
template <class Kernel>
struct Entry;

template <class... Arguments>
struct Entry<void(Arguments...)> {
  static_assert(((alignof(Arguments) == 8) && ...), "every argument must be made of 8-byte words");

  Entry(void (*kernel)(Arguments...), Arguments... arguments) { kernel(arguments...); }

  template <class T>
  static const T& next(const char*& bytes) {
    return *reinterpret_cast<const T*>((bytes += sizeof(T)) - sizeof(T));
  }
  static void call(void (*kernel)(Arguments...), const char* bytes) { Entry{kernel, next<Arguments>(bytes)...}; }

  template <class T>
  static constexpr int is_pointer(T**) {
    return 1;
  }
  static constexpr int is_pointer(...) { return 0; }

  static constexpr int kBytes = (sizeof(Arguments) + ...);
  static constexpr int kPointers = (is_pointer(static_cast<Arguments*>(nullptr)) + ...);  // They come first.
};

#define EMULATOR_ENTRY(kernel)                                              \
  extern "C" const int argument_bytes = Entry<decltype(kernel)>::kBytes;    \
  extern "C" const int pointer_count = Entry<decltype(kernel)>::kPointers;  \
  extern "C" void run_thread(const void* bytes) {                           \
    Entry<decltype(kernel)>::call(kernel, static_cast<const char*>(bytes)); \
  }
