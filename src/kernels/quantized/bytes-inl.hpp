// Vector helpers for bytes. Highway includes this once for each target.
#if defined(FERRULE_BYTES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_BYTES_INL
#undef FERRULE_BYTES_INL
#else
#define FERRULE_BYTES_INL
#endif

#include <array>

#include "gemm/vector-inl.hpp"
#include "platform/system.hpp"
#include "quantized/integer_results.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {

using Bytes = hn::Vec<hn::ScalableTag<uint8_t>>;
using Shorts = hn::Vec<hn::ScalableTag<int16_t>>;

constexpr hn::ScalableTag<uint8_t> kBytes;
constexpr hn::ScalableTag<int8_t> kSignedBytes;
constexpr hn::ScalableTag<int16_t> kShorts;
constexpr hn::Rebind<uint8_t, FloatTag> kLaneBytes;  ///< One byte for each 32-bit lane.
constexpr int64_t kByteLanes = 4 * kLanes;

// A word is 32 bits of input or weights. In each lane, `add_products` adds the dot product of two words to the sum.

/// Words of two 16-bit integers.
struct Pairs {
  static constexpr int kDepth = 2;

  static HWY_INLINE Ints add_products(Ints sums, Ints inputs, Ints weights) {
    return hn::Add(sums, hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, inputs), hn::BitCast(kShorts, weights)));
  }
  static HWY_INLINE Ints add_small_products(Ints sums, Ints inputs, Ints weights) {
    return add_products(sums, inputs, weights);
  }
};

/// Words of four bytes: unsigned inputs and signed weights.
struct Quads {
  static constexpr int kDepth = 4;

  /// Each input byte is treated as its value minus `kQuadInputOffset`.
  static HWY_INLINE Ints add_products(Ints sums, Ints inputs, Ints weights) {
    const Ints offsets = hn::BitCast(kInts, hn::Set(kBytes, kQuadInputOffset));
    return add_small_products(sums, hn::Xor(inputs, offsets), weights);
  }

  /// The inputs must be below 128. They then need no offset on any CPU.
  static HWY_INLINE Ints add_small_products(Ints sums, Ints inputs, Ints weights) {
    // This is inline assembly because Highway offers these instructions only in targets that also require features that
    // Cascade Lake, desktop CPUs and Neoverse N1 lack.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
    return sums;
#elif HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(inputs.raw), "x"(weights.raw));
    return sums;
#elif HWY_ARCH_ARM_A64
    asm(".arch_extension dotprod; sdot %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(inputs.raw), "w"(weights.raw));
    return sums;
#else
    return hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kBytes, inputs), hn::BitCast(kSignedBytes, weights), sums);
#endif
  }
};

/// Whether this CPU has a dot-product instruction for `Quads`. Without one, only the x86 baseline target may use them.
HWY_INLINE bool has_quads() {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return __builtin_cpu_supports("avx512vnni") != 0;
#elif HWY_TARGET == HWY_AVX2
  return __builtin_cpu_supports("avxvnni") != 0;
#else
  return platform::has_arm_dot_product();
#endif
}

/// Loads up to one byte for each float lane, and converts them to floats.
HWY_INLINE Floats load_as_floats(const uint8_t* from, int64_t count) {
  return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, load_up_to(kLaneBytes, from, count)));
}

/// Reads a vector's lanes as a matrix of `kRows` rows, and transposes that. The instructions that widen and narrow work
/// within blocks of 128 bits, and this puts their elements back in order.
template <int kRows>
HWY_INLINE Bytes transpose_words(Bytes bytes) {
  if constexpr (kLanes == 4) return bytes;
  static constexpr auto kOrder = [] {
    std::array<int32_t, kLanes> order{};
    for (int i = 0; i < kLanes; ++i) order[i] = i % kRows * (kLanes / kRows) + i / kRows;
    return order;
  }();
  const auto indices = hn::IndicesFromVec(kInts, hn::LoadU(kInts, kOrder.data()));
  return hn::BitCast(kBytes, hn::TableLookupLanes(hn::BitCast(kInts, bytes), indices));
}

/// Makes a word of the bytes at each position of four rows, with the first row's in its lowest bits.
HWY_INLINE void interleave_rows(const Bytes (&rows)[4], Ints (&words)[4]) {
  const Bytes a = transpose_words<4>(rows[0]), b = transpose_words<4>(rows[1]);
  const Bytes c = transpose_words<4>(rows[2]), d = transpose_words<4>(rows[3]);
  const Shorts low_ab = hn::BitCast(kShorts, hn::InterleaveLower(kBytes, a, b));
  const Shorts low_cd = hn::BitCast(kShorts, hn::InterleaveLower(kBytes, c, d));
  const Shorts high_ab = hn::BitCast(kShorts, hn::InterleaveUpper(kBytes, a, b));
  const Shorts high_cd = hn::BitCast(kShorts, hn::InterleaveUpper(kBytes, c, d));
  words[0] = hn::BitCast(kInts, hn::InterleaveLower(kShorts, low_ab, low_cd));
  words[1] = hn::BitCast(kInts, hn::InterleaveUpper(kShorts, low_ab, low_cd));
  words[2] = hn::BitCast(kInts, hn::InterleaveLower(kShorts, high_ab, high_cd));
  words[3] = hn::BitCast(kInts, hn::InterleaveUpper(kShorts, high_ab, high_cd));
}

/// Turns floats into the bytes `round(x) + zero_point`. Halves go to the even neighbour, and NaN to the lowest byte.
class ByteRounding {
 public:
  /// The results lie between `lowest` and `highest`.
  HWY_INLINE explicit ByteRounding(int32_t zero_point, int32_t lowest = 0, int32_t highest = 255)
      : highest_(splat(static_cast<float>(highest - zero_point))),
        zero_point_(hn::Set(kShorts, static_cast<int16_t>(zero_point))),
        lowest_(hn::Set(kBytes, static_cast<uint8_t>(lowest))) {}

  /// The bytes of the first `kCount` vectors, in order.
  template <int kCount>
  HWY_INLINE Bytes operator()(const Floats (&x)[kCount]) const {
    const auto half = [&](int first) FERRULE_INLINE_LAMBDA {
      const Ints low = round(x[first]), high = first + 1 < kCount ? round(x[(first + 1) % kCount]) : low;
      return hn::SaturatedAdd(hn::ReorderDemote2To(kShorts, low, high), zero_point_);
    };
    const Shorts first = half(0), second = kCount > 2 ? half(2 % kCount) : first;
    return hn::Max(transpose_words<kLanes / 4>(hn::ReorderDemote2To(kBytes, first, second)), lowest_);
  }

 private:
  /// Rounds to integers. NaN and inputs far below the byte range give an unspecified integer below that range.
  HWY_INLINE Ints round(Floats x) const {
    x = at_most(x, highest_);
    // The raw instruction is enough. Highway's function adds two more to handle an overflow that cannot happen here.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    return Ints{_mm512_maskz_cvtps_epi32(0xffff, x.raw)};
#elif HWY_TARGET == HWY_AVX2
    return Ints{_mm256_cvtps_epi32(x.raw)};
#else
    return hn::NearestInt(at_least(splat(-1024), x));
#endif
  }

  Floats highest_;
  Shorts zero_point_;
  Bytes lowest_;
};

/// Writes `count` bytes from the floats that `value(position, positions left)` gives, a vector at a time.
template <class Value>
HWY_INLINE void store_rounded(const ByteRounding& rounding, uint8_t* to, int64_t count, Value value, uint8_t flip = 0) {
  const Bytes flips = hn::Set(kBytes, flip);
  int64_t i = 0;
  for (; i + kByteLanes <= count; i += kByteLanes) {
    const Floats x[] = {value(i, kLanes), value(i + kLanes, kLanes), value(i + 2 * kLanes, kLanes),
                        value(i + 3 * kLanes, kLanes)};
    hn::StoreU(hn::Xor(rounding(x), flips), kBytes, to + i);
  }
  for (; i < count; i += kLanes) {
    const Floats x[] = {value(i, count - i)};
    store_up_to(kBytes, hn::Xor(rounding(x), flips), to + i, std::min(kLanes, count - i));
  }
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
