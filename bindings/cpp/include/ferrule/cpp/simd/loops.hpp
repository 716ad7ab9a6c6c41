/// The loops of elementwise functions, as bodies for `dispatched`.
#pragma once

#include <algorithm>
#include <ferrule/cpp/simd/functions.hpp>
#include <utility>

namespace ferrule::simd {

/// Calls a formula with vectors of `kInputs` inputs, followed by the attributes.
template <class T, class Formula, size_t kInputs, size_t kAttrs>
struct FormulaLoop {
  template <int kBytes>
  FERRULE_INLINE void run(const void* const* inputs, void* output, int64_t count) const {
    const FormulaLoop self = *this;  // Stores cannot alias a copy.
    Inputs in;
    for (size_t k = 0; k < kInputs; ++k) in[k] = static_cast<const T*>(inputs[k]);
    auto* out = static_cast<T*>(output);
#ifdef __FAST_MATH__  // It would rearrange the sums by which the vector functions round.
    one_by_one(in, out, 0, count);
#else
    constexpr int64_t kLanes = kBytes / sizeof(T);
    int64_t at = 0;
    for (; at + 2 * kLanes <= count; at += 2 * kLanes) {
      if (!self.two_vectors<kBytes>(in, out, at)) [[unlikely]]
        one_by_one(in, out, at, at + 2 * kLanes);
    }
    for (; at < count; at += kLanes) {
      const auto size = static_cast<int>(std::min(kLanes, count - at));
      if (!self.first_lanes<kBytes>(in, out, at, size)) [[unlikely]]
        one_by_one(in, out, at, at + size);
    }
#endif
  }

  Formula formula;
  std::array<T, kAttrs> attrs;

  // The rest is the implementation.
  using Inputs = std::array<const T*, kInputs>;

  template <class Real, size_t... kInput, size_t... kAttr>
  FERRULE_INLINE_CALLER Real apply(const Real (&x)[kInputs], std::index_sequence<kInput...> /*inputs*/,
                                   std::index_sequence<kAttr...> /*attrs*/) const {
    return formula(x[kInput]..., Real(attrs[kAttr])...);
  }

  /// Lanes beyond `size` are ones, with which no function is slow or in doubt.
  template <int kBytes, bool kIsWhole = true>
  FERRULE_INLINE Lanes<T, kBytes> apply(const Inputs& in, int64_t at, int size = 0) const {
    Lanes<T, kBytes> x[kInputs];
#pragma GCC unroll 8
    for (size_t k = 0; k < kInputs; ++k) {
      x[k] = 1;
      if constexpr (kIsWhole) std::memcpy(&x[k].value, in[k] + at, kBytes);
      if constexpr (!kIsWhole) Instructions<T, kBytes>::load_first(in[k] + at, size, x[k].value);
    }
    return apply(x, std::make_index_sequence<kInputs>(), std::make_index_sequence<kAttrs>());
  }

  // These two return false, and write nothing, if a lane is in doubt.
  template <int kBytes>
  FERRULE_INLINE bool two_vectors(const Inputs& in, T* out, int64_t at) const {
    constexpr int64_t kLanes = kBytes / sizeof(T);
    const auto first = apply<kBytes>(in, at), second = apply<kBytes>(in, at + kLanes);
    if (Instructions<T, kBytes>::has_any_sign((first + second).doubt)) return false;
    std::memcpy(out + at, &first.value, kBytes);
    std::memcpy(out + at + kLanes, &second.value, kBytes);
    return true;
  }

  template <int kBytes>
  FERRULE_INLINE bool first_lanes(const Inputs& in, T* out, int64_t at, int size) const {
    const auto y = apply<kBytes, false>(in, at, size);
    if (Instructions<T, kBytes>::has_any_sign(y.doubt)) return false;
    Instructions<T, kBytes>::store_first(y.value, size, out + at);
    return true;
  }

  [[gnu::noinline, gnu::cold]] void one_by_one(Inputs in, T* out, int64_t begin, int64_t end) const {
    for (int64_t at = begin; at < end; ++at) out[at] = apply<sizeof(T)>(in, at).value[0];
  }
};

/// Calls a function of numbers, in a form that compilers vectorise even at -O2: blocks of a fixed size, which cannot
/// alias.
template <class T, class Function, size_t kInputs, size_t kAttrs>
struct ScalarLoop {
  template <int kBytes>
  FERRULE_INLINE void run(const void* const* inputs, void* output, int64_t count) const {
    map(inputs, static_cast<T*>(output), count, std::make_index_sequence<kInputs>(),
        std::make_index_sequence<kAttrs>());
  }

  template <size_t... kInput, size_t... kAttr>
  FERRULE_INLINE_CALLER void map(const void* const* inputs, T* out, int64_t count,
                                 std::index_sequence<kInput...> /*inputs*/,
                                 std::index_sequence<kAttr...> /*attrs*/) const {
    constexpr int64_t kBlock = 16;
    [[maybe_unused]] const auto own_attrs = attrs;
    const std::array in{static_cast<const T*>(inputs[kInput])...};
    int64_t i = 0;
    for (; i + kBlock <= count; i += kBlock) {
      T block[kBlock];
      for (int64_t j = 0; j < kBlock; ++j) block[j] = function(in[kInput][i + j]..., own_attrs[kAttr]...);
      std::memcpy(out + i, block, sizeof block);
    }
    for (; i < count; ++i) out[i] = function(in[kInput][i]..., own_attrs[kAttr]...);
  }

  Function function;
  std::array<T, kAttrs> attrs;
};

/// Writes the one element of its input again and again, in whole vectors.
struct RepeatLoop {
  template <int kBytes>
  FERRULE_INLINE void run(const void* const* inputs, void* output, int64_t count) const {
    uint64_t word = 0;
    for (int i = 0; i < 8; ++i)
      word |= uint64_t{static_cast<const uint8_t*>(inputs[0])[i & (element_bytes - 1)]} << 8 * i;
    typename Instructions<uint64_t, kBytes>::Vector words;
    Instructions<uint64_t, kBytes>::fill(word, words);
    for (int64_t at = 0, size = count * element_bytes; at < size; at += kBytes)
      std::memcpy(static_cast<char*>(output) + at, &words, kBytes);
  }

  int64_t element_bytes;
};

/// Converts one input between float and float16 or bfloat16, a whole number of the widest vectors at a time.
template <bool kWidens>
struct HalfLoop {
  template <int kBytes>
  FERRULE_INLINE void run(const void* const* inputs, void* output, int64_t count) const {
    using Real = Lanes<float, kBytes>;
    using Words = typename Real::Words;
    using Halves = typename VectorOf<uint16_t, kBytes / 2>::Type;
    for (int64_t at = 0; at < count; at += Real::kCount) {
      Halves halves;
      Real real = 0;
      Words codes;
      if constexpr (kWidens) {
        std::memcpy(&halves, static_cast<const uint16_t*>(inputs[0]) + at, sizeof halves);
        codes = __builtin_convertvector(halves, Words);
        real = is_bfloat16 ? real.with_bits(codes << 16) : from_float16<Real>(codes);
        std::memcpy(static_cast<float*>(output) + at, &real.value, kBytes);
      } else {
        std::memcpy(&real.value, static_cast<const float*>(inputs[0]) + at, kBytes);
        codes = reinterpret_cast<Words>((is_bfloat16 ? to_bfloat16(real) : to_float16(real)).value);
        halves = __builtin_convertvector(codes, Halves);
        std::memcpy(static_cast<uint16_t*>(output) + at, &halves, sizeof halves);
      }
    }
  }

  template <class Real>
  FERRULE_INLINE static Real from_float16(const typename Real::Words& codes) {
    // With the exponent's bias changed, a denormal is off by its missing leading bit, and infinity is finite.
    const Real zero = 0, size = zero.with_bits(((codes & 0x7fff) << 13) + (112 << 23));
    const Real special = zero.with_bits(codes << 13 | 0x7f800000);
    const Real magnitude = where(size < 0x1p-14, 2 * size - 0x1p-14, where(size < 0x1p16, size, abs(special)));
    return flip_sign(magnitude, zero.with_bits(codes << 16));
  }

  // These round to the nearest even number, and give the codes in the low bits of the lanes.
  template <class Real>
  FERRULE_INLINE static Real to_float16(const Real& x) {
    using Words = typename Real::Words;
    const Real size = at_most(abs(x), 0x1p16);
    const auto bits = reinterpret_cast<Words>(size.value);
    const Real normal = x.with_bits((bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
    const Real denormal =
        x.with_bits(reinterpret_cast<Words>((size + 0.5).value) & 0x7ff);  // The sum's last place is 2^-24.
    const Real magnitude = where(x == x, where(size < 0x1p-14, denormal, normal), x.with_bits(Words{} + 0x7e00));
    return x.with_bits(reinterpret_cast<Words>(magnitude.value) | (reinterpret_cast<Words>(x.value) >> 16 & 0x8000));
  }

  template <class Real>
  FERRULE_INLINE static Real to_bfloat16(const Real& x) {
    const auto bits = reinterpret_cast<typename Real::Words>(x.value);
    return where(x == x, x.with_bits((bits + 0x7fff + (bits >> 16 & 1)) >> 16), x.with_bits(bits >> 16 | 0x40));
  }

  bool is_bfloat16;
};

}  // namespace ferrule::simd
