#include "kernels/gemm.hpp"

#include "gemm/panel.hpp"
#include "platform/system.hpp"

namespace ferrule::kernels {
namespace {

constexpr int64_t kPanelFloats = 6 * 1024;    // Packed panels of up to this total size stay in the L1 cache.
constexpr int64_t kCachedFloats = 64 * 1024;  // A `b` of up to this size is likely to be in the L2 cache.

void multiply_packed(const Gemm& g, Span rows, Span columns) {
  const int64_t width = panel_width();
  if (g.k * columns.size() <= kPanelFloats && columns.size() > width && g.k > 0) {
    // All panels fit the L1 cache, so each tile of rows is multiplied by all of them, and `c` is written in order.
    const int64_t panels = columns.size() / width;
    const Span rest{columns.begin + panels * width, columns.end};
    // A partial last panel needs a call of its own. A few tiles at a time keeps their rows of `a` cached for that call.
    constexpr int64_t kRowsPerCall = 8 * kTileRows;
    const int64_t step = rest.size() > 0 ? kRowsPerCall : rows.size();
    for (int64_t row = rows.begin; row < rows.end; row += step) {
      const Span some{row, std::min(row + step, rows.end)};
      const Panel first{.data = g.packed_b + columns.begin * g.k, .stride = width, .step = width * g.k};
      multiply_pass(g, some, {0, g.k}, {columns.begin, columns.begin + width}, first, panels);
      if (rest.size() > 0)
        multiply_pass(g, some, {0, g.k}, rest, {g.packed_b + rest.begin * g.k, panel_stride(rest.size())});
    }
    return;
  }
  // Passes are deep, because reading `c` again costs more than letting a panel spill from L1 into L2.
  for_each_pass(g, rows, kPassDepth, [&](Span slab, Span depth) {
    for (int64_t j = columns.begin; j < columns.end; j += width) {
      const auto stride_at = [&](int64_t column) { return column + width <= g.n ? width : panel_stride(g.n - column); };
      const auto panel_at = [&](int64_t column) { return g.packed_b + column * g.k + depth.begin * stride_at(column); };
      const float* next = j + width < g.n ? panel_at(j + width) : nullptr;
      multiply_pass(g, slab, depth, {j, std::min(j + width, columns.end)}, {panel_at(j), stride_at(j), next});
    }
  });
}

/// Split-K, for a product with few rows: each thread takes a part of the depth, and the partial sums are then added.
/// Splitting the columns instead would make each thread read `b` in short, scattered runs. Returns false, having done
/// nothing, if there is too little work to split or the partial sums do not fit on the stack.
template <class T>
bool try_split_depth(const Gemm& g, MatrixOf<T> b, const Parallel& parallel) {
  constexpr int64_t kPartialFloats = 16 * 1024;
  constexpr int64_t kLeastDepthPerPart = 64;  // Adding the partial sums must be cheap next to computing them.
  const int64_t parts = std::min<int64_t>(parallel.threads, kLeastCostedRows * g.n * g.k / kTaskWork);
  const int64_t size = g.m * g.n;
  if (parts < 2 || size == 0 || parts * size > kPartialFloats || g.k < kLeastDepthPerPart * parts) return false;
  alignas(64) float partial[kPartialFloats];
  parallel(parts, 1, [&](int64_t begin, int64_t end, int32_t) {
    for (int64_t part = begin; part < end; ++part) {
      const Span depth = share(g.k, 8, part, parts);
      const Gemm some{.m = g.m,
                      .n = g.n,
                      .k = depth.size(),
                      .a = g.a.from(0, depth.begin),
                      .c = partial + part * size,
                      .c_stride = g.n};
      multiply_few_rows(some, b.from(depth.begin, 0), {0, g.n});
    }
  });
  // Multiplying by a row of ones adds the partial sums and applies the epilogue in one step.
  constexpr float kOne = 1;
  for (int64_t i = 0; i < g.m; ++i) {
    const Gemm total{.m = 1,
                     .n = g.n,
                     .k = parts,
                     .a = {&kOne, 0, 0},
                     .c = g.c + i * g.c_stride,
                     .epilogue = pass_epilogue(g, i, 0, {0, g.k})};
    multiply_few_rows(total, Matrix{partial + i * g.n, size}, {0, g.n});
  }
  finish(g.epilogue.finisher, {g.c, g.m, g.n, g.c_stride});
  return true;
}

/// The memory of a block of `b`. It is empty unless the block's rows or its columns are contiguous.
template <class T>
PrefetchBlock memory_of(MatrixOf<T> b, Span depth, Span columns) {
  constexpr int64_t kBytes = sizeof(T);
  const auto address = reinterpret_cast<uintptr_t>(b.from(depth.begin, columns.begin).data);
  if (b.column_stride == 1) return {address, depth.size(), columns.size() * kBytes, b.row_stride * kBytes};
  if (b.row_stride == 1) return {address, columns.size(), depth.size() * kBytes, b.column_stride * kBytes};
  return {};
}

/// For a packed 16-bit `b`. Each piece of a panel is converted to float32 just before a slab uses it, and the next
/// piece is prefetched meanwhile.
template <class T>
void multiply_packed_halves(const Gemm& g, const T* packed, Span rows, Span columns) {
  constexpr int64_t kPieceFloats = 16 * 1024;
  alignas(64) float piece[kPieceFloats];
  const int64_t width = panel_width();
  for_each_pass(g, rows, kPassDepth, [&](Span slab, Span depth) {
    const int64_t step = even_piece(depth.size(), kPieceFloats / width);
    for (int64_t j = columns.begin; j < columns.end; j += width) {
      const int64_t stride = panel_stride(g.n - j);
      for (int64_t k = depth.begin; k == depth.begin || k < depth.end; k += step) {
        const Span some{k, std::min(k + step, depth.end)};
        const T* from = packed + j * g.k + k * stride;
        const T* next = some.end < depth.end ? from + some.size() * stride
                        : j + width < g.n    ? packed + (j + width) * g.k + depth.begin * panel_stride(g.n - j - width)
                                             : from;
        pack_panel(MatrixOf<T>{from, 0}, 1, some.size() * stride, piece, 0);
        // The next piece still has 16-bit elements, so it is half the size of a float32 panel.
        const Panel widened{
            .data = piece, .stride = stride, .next = reinterpret_cast<const float*>(next), .next_divisor = 2};
        multiply_pass(g, slab, some, {j, std::min(j + width, columns.end)}, widened);
      }
    }
  });
}

}  // namespace

int64_t slab_size() {
  // A slab takes a quarter of the L2 cache, but at least 224 KiB, which still leaves room in an L2 cache of 512 KiB.
  constexpr int64_t kLeastSlabFloats = 56 * 1024;
  static const int64_t floats =
      std::max<int64_t>(platform::second_level_cache_size() / 4 / int64_t{sizeof(float)}, kLeastSlabFloats);
  return floats;
}

size_t packed_b_size(int64_t k, int64_t n) {
  return round_up(k * round_up(n, vector_lanes()), kMaxLanes) * sizeof(float);
}

void pack_b(int64_t k, int64_t n, Matrix b, float* packed) {
  const int64_t width = panel_width();
  for (int64_t j = 0; j < n; j += width)
    pack_panel(b.from(0, j), k, std::min(width, n - j), packed + j * k, panel_stride(n - j));
}

template <HalfFloat T>
void pack_b(int64_t k, int64_t n, MatrixOf<T> b, T* packed) {
  for (int64_t first = 0; first < n; first += panel_width()) {
    const int64_t stride = panel_stride(n - first), count = std::min(stride, n - first);
    for (int64_t i = 0; i < k; ++i, packed += stride) {
      for (int64_t j = 0; j < count; ++j) packed[j] = *b.from(i, first + j).data;
      std::fill(packed + count, packed + stride, T{});
    }
  }
}

bool packing_pays(int64_t m, int64_t k, int64_t n) { return m >= kTileRows || k * n <= kCachedFloats; }

template <class T>
void gemm(const Gemm& g, MatrixOf<T> b, const Parallel& parallel) {
  const bool is_cached = g.k * g.n <= kCachedFloats;
  const bool reads_in_place = b.column_stride == 1 ? g.m <= (is_cached ? kFewRows : kMostRowsInPlace)
                                                   : g.m <= kFewRows && b.row_stride == 1 && g.a.column_stride == 1;
  if (reads_in_place && b.column_stride == 1 && try_split_depth(g, b, parallel)) return;
  for_each_gemm_block(g, parallel, [&](Span rows, Span columns) {
    if (reads_in_place) return multiply_few_rows(g, b, columns);
    const auto pack = [&](Span depth, Span panel, float* to) {
      pack_panel(b.from(depth.begin, panel.begin), depth.size(), panel.size(), to, panel_width());
    };
    const auto locate = [&](Span depth, Span block) {
      return is_cached ? PrefetchBlock() : memory_of(b, depth, block);
    };
    multiply_packing(g, rows, columns, pack, locate);
  });
}

void gemm(const Gemm& g, const Parallel& parallel) {
  if (g.packed_b == nullptr) return gemm(g, g.b, parallel);
  for_each_gemm_block(g, parallel, [&](Span rows, Span columns) { multiply_packed(g, rows, columns); });
}

template <HalfFloat T>
void gemm(const Gemm& g, const T* packed_b, const Parallel& parallel) {
  for_each_gemm_block(g, parallel,
                      [&](Span rows, Span columns) { multiply_packed_halves(g, packed_b, rows, columns); });
}

template void pack_b(int64_t, int64_t, MatrixOf<Float16>, Float16*);
template void pack_b(int64_t, int64_t, MatrixOf<BFloat16>, BFloat16*);
template void gemm(const Gemm&, Matrix, const Parallel&);
template void gemm(const Gemm&, MatrixOf<Float16>, const Parallel&);
template void gemm(const Gemm&, MatrixOf<BFloat16>, const Parallel&);
template void gemm(const Gemm&, const Float16*, const Parallel&);
template void gemm(const Gemm&, const BFloat16*, const Parallel&);

}  // namespace ferrule::kernels
