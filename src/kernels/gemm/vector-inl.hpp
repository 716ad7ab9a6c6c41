// Vector helpers for the matrix and window kernels. Highway includes this once for each target.
#if defined(FERRULE_GEMM_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_GEMM_VECTOR_INL
#undef FERRULE_GEMM_VECTOR_INL
#else
#define FERRULE_GEMM_VECTOR_INL
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "conv/bands.hpp"
#include "gemm/panel.hpp"
#include "lanes-inl.hpp"

// Arrays of vectors stay in registers only when every loop over them is unrolled.
#ifndef FERRULE_UNROLL
#define FERRULE_UNROLL _Pragma("GCC unroll 32")
#define FERRULE_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))
#endif

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {

using FloatTag = hn::ScalableTag<float>;
using Vector = Floats;
static_assert(kLanes <= kMaxLanes);
/// Six rows of this many sums, one row of a panel and a broadcast nearly fill the registers.
inline constexpr int kPanelVectors = kRegisters >= 32 ? 4 : 2;
inline constexpr int64_t kWidth = kPanelVectors * kLanes;  ///< Of a panel.

/// Prefetches `floats` past `base`, which may be outside any array.
HWY_INLINE void prefetch(const float* base, int64_t floats) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic would be undefined there.
  hwy::Prefetch(reinterpret_cast<const float*>(reinterpret_cast<uintptr_t>(base) + floats * sizeof(float)));
}

template <class V>
HWY_INLINE V clamped(V value, Clamp bounds) {
  const hn::DFromV<V> d;
  return at_most(at_least(value, hn::Set(d, bounds.min)), hn::Set(d, bounds.max));
}

/// Loads a vector, or only `count` elements when that is fewer.
template <class D>
HWY_INLINE hn::Vec<D> load_up_to(D d, const hn::TFromD<D>* from, int64_t count) {
  return HWY_LIKELY(count >= int64_t{hn::MaxLanes(d)}) ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
}

template <class D>
HWY_INLINE void store_up_to(D d, hn::Vec<D> value, hn::TFromD<D>* to, int64_t count) {
  if (HWY_LIKELY(count >= int64_t{hn::MaxLanes(d)})) return hn::StoreU(value, d, to);
  hn::StoreN(value, d, to, count);
}

/// Folds every window of one staged channel by `result = fold(result, values, tap)`, then calls `emit(result, offset
/// in the band, outputs left in that row)`. Four vectors go at once to hide latency: side by side if there is one row.
/// Only the window's first `taps` taps are folded.
template <class Fold, class Emit>
HWY_INLINE void sweep(const Bands& b, const Band& band, const float* staged, int64_t taps, Vector initial, Fold fold,
                      Emit emit) {
  const int64_t* offsets = b.offsets.data();
  const int64_t rows = band.rows, columns = band.columns, row_pitch = b.row_step * b.pitch;
  const int64_t down = rows > 1 ? 1 : 0, across = rows > 1 ? 0 : kLanes, step = down * row_pitch + across;
  for (int64_t y = 0; y < rows; y += 4) {
    for (int64_t x = 0; x < columns; x += kLanes + 3 * across) {
      Vector v[4] = {initial, initial, initial, initial};
      for (int64_t tap = 0; tap < taps; ++tap) {
        const float* from = staged + y * row_pitch + x + offsets[tap];
        FERRULE_UNROLL for (int i = 0; i < 4; ++i) v[i] = fold(v[i], hn::LoadU(kFloats, from + i * step), tap);
      }
      FERRULE_UNROLL for (int i = 0; i < 4; ++i) {
        const int64_t row = y + i * down, column = x + i * across;
        if (row < rows && column < columns) emit(v[i], row * columns + column, columns - column);
      }
    }
  }
}

/// Transposes the 4x4 matrix that the four vectors hold in each 128-bit block.
HWY_INLINE void transpose_blocks(Vector (&v)[4]) {
  const hn::Repartition<uint64_t, FloatTag> pairs;
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(kFloats, v[0], v[1]));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(kFloats, v[2], v[3]));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(kFloats, v[0], v[1]));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(kFloats, v[2], v[3]));
  v[0] = hn::BitCast(kFloats, hn::InterleaveLower(pairs, low01, low23));
  v[1] = hn::BitCast(kFloats, hn::InterleaveUpper(pairs, low01, low23));
  v[2] = hn::BitCast(kFloats, hn::InterleaveLower(pairs, high01, high23));
  v[3] = hn::BitCast(kFloats, hn::InterleaveUpper(pairs, high01, high23));
}

/// The sum of the lanes of each of four vectors, as the first four lanes of `to`, which has room for a whole vector.
HWY_INLINE void total_each(Vector (&v)[4], float* to) {
  transpose_blocks(v);
  hn::StoreU(hn::Add(hn::Add(v[0], v[1]), hn::Add(v[2], v[3])), kFloats, to);
  const hn::FixedTag<float, 4> quad;
  auto totals = hn::LoadU(quad, to);
  FERRULE_UNROLL for (int64_t i = 4; i < kLanes; i += 4) totals = hn::Add(totals, hn::LoadU(quad, to + i));
  hn::StoreU(totals, quad, to);
}

/// Fills block `b` of a vector from `lines[4 * b] + offset`.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const float* const* lines, int64_t offset) {
  if constexpr (hn::MaxLanes(D{}) == 4) {
    return hn::LoadU(d, lines[0] + offset);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, lines + hn::MaxLanes(half), offset), load_blocks(half, lines, offset));
  }
}

/// Reads `length` floats from each line, and writes them as `length` vectors, `to_stride` apart, with one line in each
/// lane.
HWY_INLINE void transpose_lines(const float* const (&lines)[kLanes], int64_t length, float* to, int64_t to_stride) {
  if (length < 4) {
    for (int64_t x = 0; x < length; ++x) {
      for (int64_t i = 0; i < kLanes; ++i) to[x * to_stride + i] = lines[i][x];
    }
    return;
  }
  for (int64_t next = 0; next < length; next += 4) {
    const int64_t x = std::min(next, length - 4);
    Vector v[4];
    FERRULE_UNROLL for (int i = 0; i < 4; ++i) v[i] = load_blocks(kFloats, lines + i, x);
    transpose_blocks(v);
    FERRULE_UNROLL for (int i = 0; i < 4; ++i) hn::StoreU(v[i], kFloats, to + (x + i) * to_stride);
  }
}

/// The same for `count` lines that are `line_stride` apart. Lanes past those repeat the last line.
HWY_INLINE void transpose_lines(const float* from, int64_t line_stride, int64_t count, int64_t length, float* to,
                                int64_t to_stride) {
  const float* lines[kLanes];
  FERRULE_UNROLL for (int64_t i = 0; i < kLanes; ++i) lines[i] = from + std::min(i, count - 1) * line_stride;
  transpose_lines(lines, length, to, to_stride);
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
