/// Compiling one loop for several instruction sets, with no compiler flag, and choosing among them at run time.
#pragma once

#include <cstdint>

// GCC's `flatten` inlines all that a loop calls, at any depth, and Clang's only one level. So for Clang each helper
// asks to be inlined, and one that calls the user's function flattens that call.
#ifdef __clang__
#define FERRULE_INLINE [[gnu::always_inline]] inline
#define FERRULE_INLINE_CALLER [[gnu::always_inline, gnu::flatten]] inline
#else
#define FERRULE_INLINE inline
#define FERRULE_INLINE_CALLER inline
#endif
#define FERRULE_AVX2 "avx2,fma"
#define FERRULE_AVX512 "avx512f,avx512dq,avx512bw,avx512vl,fma"

namespace ferrule::simd {

/// The size of the widest vectors that this CPU has a loop for.
inline int widest_vector_bytes() {
#ifdef __x86_64__
  const bool has_avx512 =
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (has_avx512) return 64;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 32;
#endif
  return 16;
}

/// A `Body` has a member template `run<kVectorBytes>(inputs, output, count)`, which is inlined into each of these.
template <class Body>
using Loop = void (*)(const Body& body, const void* const* inputs, void* output, int64_t count);

template <class Body>
[[gnu::flatten]] void baseline_loop(const Body& body, const void* const* inputs, void* output, int64_t count) {
  body.template run<16>(inputs, output, count);
}

#ifdef __x86_64__
template <class Body>
[[gnu::flatten, gnu::target(FERRULE_AVX2)]] void avx2_loop(const Body& body, const void* const* inputs, void* output,
                                                           int64_t count) {
  body.template run<32>(inputs, output, count);
}

template <class Body>
[[gnu::flatten, gnu::target(FERRULE_AVX512)]] void avx512_loop(const Body& body, const void* const* inputs,
                                                               void* output, int64_t count) {
  body.template run<64>(inputs, output, count);
}
#endif

template <class Body>
Loop<Body> loop_for([[maybe_unused]] int vector_bytes) {
#ifdef __x86_64__
  if (vector_bytes == 64) return avx512_loop<Body>;
  if (vector_bytes == 32) return avx2_loop<Body>;
#endif
  return baseline_loop<Body>;
}

/// The function of a Tile that runs `body` on vectors of this size.
template <class Body>
auto dispatched(Body body, int vector_bytes = widest_vector_bytes()) {
  return [body, loop = loop_for<Body>(vector_bytes)](const void* const* inputs, void* output, int64_t count) {
    loop(body, inputs, output, count);
  };
}

}  // namespace ferrule::simd
