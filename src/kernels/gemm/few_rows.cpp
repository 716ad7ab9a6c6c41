// GEMM with only a few rows, such as a decoder runs for each token. Reading `b` is most of the cost, so `b` is read
// once and never packed.
#include <array>
#include <utility>

#include "gemm/panel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gemm/few_rows.cpp"
#include <hwy/foreach_target.h>

#include "gemm/vector-inl.hpp"
#include "pointwise/half-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kRowsAtOnce = kRegisters >= 32 ? 6 : 3;
constexpr int64_t kSumFloats = 6 * 1024;  // Stays in the first-level cache.

/// The byte offset of a tile's first prefetch from where it starts to read, and the bytes that each step adds to it.
struct Fetch {
  int64_t offset, advance;
};

HWY_INLINE void fetch_at(const void* base, int64_t bytes) {
  prefetch_to_second_level(reinterpret_cast<uintptr_t>(base) + bytes);
}

/// Adds `a[kRows, depth] * b[depth, count]` to the rows of `sums`, where the rows of `b` are contiguous. Meanwhile it
/// fetches the same columns of the first `fetched` rows at `ahead`.
template <int kRows, class T>
void add_rows(Matrix a, MatrixOf<T> b, int64_t depth, int64_t count, float* sums, int64_t pitch, const T* ahead,
              int64_t fetched) {
  const int64_t stride = b.row_stride;
  const auto tile = [&]<int kVectors>(int64_t column, auto access) FERRULE_INLINE_LAMBDA {
    Vector totals[kRows][kVectors];
    FERRULE_UNROLL for (int n = 0; n < kRows * kVectors; ++n) {
      totals[n / kVectors][n % kVectors] =
          hn::Load(kFloats, sums + n / kVectors * pitch + column + n % kVectors * kLanes);
    }
    for (int64_t k = 0; k < depth; ++k) {
      const T* row = b.data + k * stride + column;
      if (k < fetched) {
        FERRULE_UNROLL for (size_t byte = 0; byte < kVectors * kLanes * sizeof(T); byte += 64)
            fetch_at(ahead, (k * stride + column) * sizeof(T) + byte);
      }
      FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) {
        const Vector v = load_floats(access, row + j * kLanes);
        FERRULE_UNROLL for (int i = 0; i < kRows; ++i) totals[i][j] =
            hn::MulAdd(splat(*a.from(i, k).data), v, totals[i][j]);
      }
    }
    FERRULE_UNROLL for (int n = 0; n < kRows * kVectors; ++n) {
      hn::Store(totals[n / kVectors][n % kVectors], kFloats,
                sums + n / kVectors * pitch + column + n % kVectors * kLanes);
    }
  };
  int64_t column = 0;
  for (; column + 4 * kLanes <= count; column += 4 * kLanes) tile.template operator()<4>(column, Whole{});
  for_each_vector(count - column, [&](int64_t j, auto access)
                                      FERRULE_INLINE_LAMBDA { tile.template operator()<1>(column + j, access); });
}

/// Writes `a[kRows, depth] * b[depth, count]` for up to four contiguous columns of `b`, to every `gap`-th sum of a row.
template <int kRows, class T>
void dot_columns(Matrix a, MatrixOf<T> b, int64_t depth, int64_t count, float* sums, int64_t pitch, int64_t gap,
                 Fetch fetch) {
  const T* columns[4];
  FERRULE_UNROLL for (int64_t j = 0; j < 4; ++j) columns[j] = b.from(0, std::min(j, count - 1)).data;
  Vector totals[kRows][4];
  FERRULE_UNROLL for (int n = 0; n < 4 * kRows; ++n) totals[n / 4][n % 4] = splat(0);
  for_each_vector(depth, [&](int64_t k, auto access) FERRULE_INLINE_LAMBDA {
    Vector rows[kRows];
    FERRULE_UNROLL for (int i = 0; i < kRows; ++i) rows[i] = access.load(kFloats, a.data + i * a.row_stride + k);
    FERRULE_UNROLL for (int j = 0; j < 4; ++j) {
      fetch_at(columns[j], fetch.offset);
      const Vector v = load_floats(access, columns[j] + k);
      FERRULE_UNROLL for (int i = 0; i < kRows; ++i) totals[i][j] = hn::MulAdd(rows[i], v, totals[i][j]);
    }
    fetch.offset += fetch.advance;
  });
  FERRULE_UNROLL for (int i = 0; i < kRows; ++i) {
    float four[kLanes];
    total_each(totals[i], four);
    FERRULE_UNROLL for (int j = 0; j < 4; ++j) sums[i * pitch + j * gap] = four[j];
  }
}

void finish_row(const Gemm& g, int64_t row, Span columns, const float* sums) {
  const Epilogue e = pass_epilogue(g, row, columns.begin, {0, g.k});
  float* c = g.c + row * g.c_stride + columns.begin;
  for_each_vector(columns.size(), [&](int64_t j, auto access) HWY_ATTR {
    Vector value = hn::MulAdd(hn::Load(kFloats, sums + j), splat(e.alpha), splat(e.row_bias ? *e.row_bias : 0));
    if (e.column_bias) value = hn::Add(value, access.load(kFloats, e.column_bias + j));
    if (e.residual) value = hn::Add(value, access.load(kFloats, e.residual + j));
    access.store(clamped(value, e.clamp), kFloats, c + j);
  });
}

template <class T, int... kIndex>
constexpr auto list_adders(std::integer_sequence<int, kIndex...> /*all*/) {
  return std::array{add_rows<kIndex + 1, T>...};
}

template <class T, int... kIndex>
constexpr auto list_dots(std::integer_sequence<int, kIndex...> /*all*/) {
  return std::array{dot_columns<kIndex + 1, T>...};
}

// The rows of `a` are cut into even groups, each of which reads the same part of `b`. Each group also prefetches a
// share of the next part, which spreads the memory traffic evenly.

/// For `b` with contiguous rows, a block of which is read at a time.
template <class T>
void sum_blocks(const Gemm& g, MatrixOf<T> b, int64_t count, float* sums, int64_t pitch) {
  static constexpr auto kAdd = list_adders<T>(std::make_integer_sequence<int, kRowsAtOnce>());
  constexpr int64_t kBlockDepth = 16;
  const int64_t group = even_piece(g.m, kRowsAtOnce), share = ceil_div(kBlockDepth, ceil_div(g.m, group));
  for (int64_t k = 0; k < g.k; k += kBlockDepth) {
    const int64_t depth = std::min(kBlockDepth, g.k - k);
    for (int64_t i = 0, ahead = k + depth; i < g.m; i += group, ahead += share) {
      const int64_t fetched = std::min(share, g.k - ahead);
      kAdd[std::min(group, g.m - i) - 1](g.a.from(i, k), b.from(k, 0), depth, count, sums + i * pitch, pitch,
                                         b.from(fetched > 0 ? ahead : 0, 0).data, fetched);
    }
  }
}

/// For `b` with contiguous columns, which are read as four long streams.
template <class T>
void sum_dots(const Gemm& g, MatrixOf<T> b, int64_t count, float* sums, int64_t pitch) {
  static constexpr auto kDot = list_dots<T>(std::make_integer_sequence<int, kRowsAtOnce>());
  constexpr int64_t kBytes = sizeof(T), kLeastBytesAhead = 2048;
  const int64_t group = even_piece(g.m, kRowsAtOnce), gap = ceil_div(count, 4);
  const int64_t advance = kLanes * kBytes / ceil_div(g.m, group), column_bytes = b.column_stride * kBytes;
  const int64_t distance = round_up(kLeastBytesAhead, std::max<int64_t>(column_bytes, 1));
  for (int64_t j = 0; j < gap; ++j) {
    const MatrixOf<T> four{b.from(0, j).data, 1, gap * b.column_stride};
    const int64_t some = j + 3 * gap < count ? 4 : ceil_div(count - j, gap);
    for (int64_t i = 0, offset = distance; i < g.m; i += group, offset += g.k / kLanes * advance) {
      kDot[std::min(group, g.m - i) - 1](g.a.from(i, 0), four, g.k, some, sums + i * pitch + j, pitch, gap,
                                         {offset, advance});
    }
  }
}

template <class T>
void few_rows(const Gemm& g, MatrixOf<T> b, Span columns) {
  constexpr int64_t kTileColumns = 4 * kLanes;
  HWY_ALIGN float sums[kSumFloats + kMostRowsInPlace * (kTileColumns + kLanes)];
  const int64_t step = round_up(even_piece(columns.size(), kSumFloats / g.m), kTileColumns), pitch = step + kLanes;
  for (int64_t first = columns.begin; first < columns.end; first += step) {
    const int64_t count = std::min(step, columns.end - first);
    for (int64_t i = 0; i < g.m; ++i) std::fill_n(sums + i * pitch, round_up(count, kLanes), 0.0f);
    (b.column_stride == 1 ? sum_blocks<T> : sum_dots<T>)(g, b.from(0, first), count, sums, pitch);
    for (int64_t i = 0; i < g.m; ++i) finish_row(g, i, {first, first + count}, sums + i * pitch);
  }
}

}  // namespace

void few_rows_float32(const Gemm& product, Matrix b, Span columns) { few_rows(product, b, columns); }
void few_rows_float16(const Gemm& product, MatrixOf<Float16> b, Span columns) { few_rows(product, b, columns); }
void few_rows_bfloat16(const Gemm& product, MatrixOf<BFloat16> b, Span columns) { few_rows(product, b, columns); }

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(few_rows_float32);
HWY_EXPORT(few_rows_float16);
HWY_EXPORT(few_rows_bfloat16);

void multiply_few_rows(const Gemm& product, Matrix b, Span columns) {
  HWY_DYNAMIC_DISPATCH(few_rows_float32)(product, b, columns);
}

void multiply_few_rows(const Gemm& product, MatrixOf<Float16> b, Span columns) {
  HWY_DYNAMIC_DISPATCH(few_rows_float16)(product, b, columns);
}

void multiply_few_rows(const Gemm& product, MatrixOf<BFloat16> b, Span columns) {
  HWY_DYNAMIC_DISPATCH(few_rows_bfloat16)(product, b, columns);
}

}  // namespace ferrule::kernels
#endif
