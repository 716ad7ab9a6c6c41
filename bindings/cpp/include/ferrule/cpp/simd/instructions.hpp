/// The operations on vectors that must be compiled for their instruction set. GCC turns a comparison or a broadcast
/// into scalar code unless the function in which it is written has the target, even if that is later inlined into one
/// that has.
#pragma once

#include <cmath>
#include <ferrule/cpp/simd/targets.hpp>
#include <type_traits>

namespace ferrule::simd {

/// A vector type of GCC and Clang. These headers never pass one by value, as its calling convention depends on the
/// instruction set.
template <class T, int kBytes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC ignores the size on an alias of a dependent type.
  typedef T Type __attribute__((vector_size(kBytes), aligned(alignof(T))));
};

// NOLINTBEGIN(bugprone-macro-parentheses): `attribute` is no expression.
#define FERRULE_INSTRUCTIONS(attribute)                                                                                \
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;                                                 \
  using Vector = typename VectorOf<T, kSize>::Type;                                                                    \
  using Words = typename VectorOf<Word, kSize>::Type;                                                                  \
  attribute static void fill(T number, Vector& x) { x = number - Vector{}; }                                           \
  attribute static void less(const Vector& a, const Vector& b, Words& mask) { mask = reinterpret_cast<Words>(a < b); } \
  attribute static void less_or_equal(const Vector& a, const Vector& b, Words& mask) {                                 \
    mask = reinterpret_cast<Words>(a <= b);                                                                            \
  }                                                                                                                    \
  attribute static void equal(const Vector& a, const Vector& b, Words& mask) {                                         \
    mask = reinterpret_cast<Words>(a == b);                                                                            \
  }                                                                                                                    \
  attribute static void replace_where(const Words& mask, const Vector& chosen, Vector& x) { x = mask ? chosen : x; }   \
  attribute static void lower_to(const Vector& high, Vector& x) { x = high < x ? high : x; }                           \
  attribute static void raise_to(const Vector& low, Vector& x) { x = low > x ? low : x; }
// NOLINTEND(bugprone-macro-parentheses)

template <class T, int kSize>
struct Instructions {
  FERRULE_INSTRUCTIONS()

  static void take_root(Vector& x) {
    for (size_t i = 0; i < kSize / sizeof(T); ++i) x[i] = std::sqrt(x[i]);
  }
  static bool has_any_sign(const Words& words) {
    Word all = 0;
    for (size_t i = 0; i < kSize / sizeof(T); ++i) all |= words[i];
    return all >> (8 * sizeof(T) - 1) != 0;
  }
  /// These two touch only the first `count` lanes.
  static void load_first(const T* from, int count, Vector& x) {
    for (int i = 0; i < count; ++i) x[i] = from[i];
  }
  static void store_first(const Vector& x, int count, T* to) {
    for (int i = 0; i < count; ++i) to[i] = x[i];
  }
};

#ifdef __x86_64__
// Compilers have no portable form of the functions that are written in assembly.
template <class T>
struct Instructions<T, 32> {
  static constexpr int kSize = 32;
  FERRULE_INSTRUCTIONS([[gnu::target(FERRULE_AVX2)]])

  [[gnu::target(FERRULE_AVX2)]] static void take_root(Vector& x) {
    if constexpr (sizeof(T) == 4) asm("vsqrtps %0, %0" : "+x"(x));
    if constexpr (sizeof(T) == 8) asm("vsqrtpd %0, %0" : "+x"(x));
  }
  [[gnu::target(FERRULE_AVX2)]] static bool has_any_sign(const Words& words) {
    uint32_t signs;
    asm("vmovmskps %1, %0" : "=r"(signs) : "x"(words));
    return signs != 0;
  }
  [[gnu::target(FERRULE_AVX2)]] static void load_first(const T* from, int count, Vector& x) {
    const Mask mask = Mask{0, 1, 2, 3, 4, 5, 6, 7} < count * int{sizeof(T) / 4};
    Vector loaded;
    asm("vmaskmovps (%1), %2, %0" : "=x"(loaded) : "r"(from), "x"(mask) : "memory");
    replace_where(reinterpret_cast<Words>(mask), loaded, x);
  }
  [[gnu::target(FERRULE_AVX2)]] static void store_first(const Vector& x, int count, T* to) {
    const Mask mask = Mask{0, 1, 2, 3, 4, 5, 6, 7} < count * int{sizeof(T) / 4};
    asm volatile("vmaskmovps %0, %1, (%2)" : : "x"(x), "x"(mask), "r"(to) : "memory");
  }

  using Mask = typename VectorOf<int32_t, kSize>::Type;
};

template <class T>
struct Instructions<T, 64> {
  static constexpr int kSize = 64;
  FERRULE_INSTRUCTIONS([[gnu::target(FERRULE_AVX512)]])

  [[gnu::target(FERRULE_AVX512)]] static void take_root(Vector& x) {
    if constexpr (sizeof(T) == 4) asm("vsqrtps %0, %0" : "+v"(x));
    if constexpr (sizeof(T) == 8) asm("vsqrtpd %0, %0" : "+v"(x));
  }
  [[gnu::target(FERRULE_AVX512)]] static bool has_any_sign(const Words& words) {
    uint16_t signs;
    asm("vpmovd2m %1, %0" : "=k"(signs) : "v"(words));
    return signs != 0;
  }
  [[gnu::target(FERRULE_AVX512)]] static void load_first(const T* from, int count, Vector& x) {
    asm("kmovw %2, %%k1\n vmovups (%1), %0%{%%k1%}" : "+v"(x) : "r"(from), "r"(mask_of(count)) : "k1", "memory");
  }
  [[gnu::target(FERRULE_AVX512)]] static void store_first(const Vector& x, int count, T* to) {
    asm volatile("kmovw %2, %%k1\n vmovups %0, (%1)%{%%k1%}" : : "v"(x), "r"(to), "r"(mask_of(count)) : "k1", "memory");
  }
  static uint32_t mask_of(int count) { return (1U << (count * sizeof(T) / 4)) - 1; }

  // These three are for floats, and only this target has them.
  /// Replaces each lane by the one of the 32 entries that its low bits name.
  [[gnu::target(FERRULE_AVX512)]] static void look_up(const T* table, Vector& x) {
    asm("vpermi2ps %2, %1, %0"
        : "+v"(x)
        : "v"(*reinterpret_cast<const Vector*>(table)), "v"(*reinterpret_cast<const Vector*>(table + 16)));
  }
  /// Brings each lane within ±limit, even if it is NaN.
  [[gnu::target(FERRULE_AVX512)]] static void limit_size(const Vector& limit, Vector& x) {
    asm("vrangeps $2, %2, %1, %0" : "=v"(x) : "v"(x), "v"(limit));
  }
  /// Multiplies by 2^floor(exponent), which overflows and underflows as it should.
  [[gnu::target(FERRULE_AVX512)]] static void scale(const Vector& exponent, Vector& x) {
    asm("vscalefps %2, %1, %0" : "=v"(x) : "v"(x), "v"(exponent));
  }
};
#endif

#undef FERRULE_INSTRUCTIONS

}  // namespace ferrule::simd
