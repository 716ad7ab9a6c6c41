#include "kernels/gemm.hpp"

#include "gemm/panel.hpp"
#include "platform/system.hpp"

namespace ferrule::kernels {
namespace {

constexpr int64_t kPanelFloats = 6 * 1024;    // Stays in the first-level cache.
constexpr int64_t kCachedFloats = 64 * 1024;  // May well be in the second-level cache.

void multiply_packed(const Gemm& g, Span rows, Span columns) {
  const int64_t width = panel_width();
  if (g.k * columns.size() <= kPanelFloats && columns.size() > width && g.k > 0) {
    // All panels stay in the cache, so each tile of rows meets them in turn, and the output is written in order.
    const int64_t panels = columns.size() / width;
    const Span rest{columns.begin + panels * width, columns.end};
    const int64_t step = rest.size() > 0 ? 8 * kTileRows : rows.size();
    for (int64_t row = rows.begin; row < rows.end; row += step) {
      const Span some{row, std::min(row + step, rows.end)};
      const Panel first{g.packed_b + columns.begin * g.k, width, nullptr, width * g.k};
      multiply_pass(g, some, {0, g.k}, {columns.begin, columns.begin + width}, first, panels);
      if (rest.size() > 0)
        multiply_pass(g, some, {0, g.k}, rest, {g.packed_b + rest.begin * g.k, panel_stride(rest.size())});
    }
    return;
  }
  // Each further pass reads the output again, which costs more than a panel that spills into the next cache.
  for_each_pass(g, rows, kPassDepth, [&](Span slab, Span depth) {
    for (int64_t j = columns.begin; j < columns.end; j += width) {
      const auto stride_at = [&](int64_t column) { return column + width <= g.n ? width : panel_stride(g.n - column); };
      const auto panel_at = [&](int64_t column) { return g.packed_b + column * g.k + depth.begin * stride_at(column); };
      const float* next = j + width < g.n ? panel_at(j + width) : nullptr;
      multiply_pass(g, slab, depth, {j, std::min(j + width, columns.end)}, {panel_at(j), stride_at(j), next});
    }
  });
}

/// For few rows and short rows of `b`, which threads would read in stutters if they shared out the columns. Each takes
/// some of the depth instead, and their sums are then added. False if those do not fit.
template <class T>
bool share_depth(const Gemm& g, MatrixOf<T> b, const Parallel& parallel) {
  constexpr int64_t kPartialFloats = 16 * 1024;
  const int64_t parts = std::min<int64_t>(parallel.threads, 4 * g.n * g.k / kTaskWork), size = g.m * g.n;
  if (parts < 2 || size == 0 || parts * size > kPartialFloats || g.k < 64 * parts) return false;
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
Upcoming memory_of(MatrixOf<T> b, Span depth, Span columns) {
  constexpr int64_t kBytes = sizeof(T);
  const auto address = reinterpret_cast<uintptr_t>(b.from(depth.begin, columns.begin).data);
  if (b.column_stride == 1) return {address, depth.size(), columns.size() * kBytes, b.row_stride * kBytes};
  if (b.row_stride == 1) return {address, columns.size(), depth.size() * kBytes, b.column_stride * kBytes};
  return {};
}

/// Each piece of a panel is widened just before all rows of a slab use it, while the next is fetched.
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
        multiply_pass(g, slab, some, {j, std::min(j + width, columns.end)},
                      {piece, stride, reinterpret_cast<const float*>(next), 0, 2});
      }
    }
  });
}

}  // namespace

int64_t slab_size() {
  // A quarter of the second-level cache, but no less than suits one of 512 KiB.
  static const int64_t floats =
      std::max<int64_t>(platform::second_level_cache_size() / 4 / int64_t{sizeof(float)}, 56 * 1024);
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
  const bool few = b.column_stride == 1 ? g.m <= (is_cached ? kFewRows : kMostRowsInPlace)
                                        : g.m <= kFewRows && b.row_stride == 1 && g.a.column_stride == 1;
  if (few && b.column_stride == 1 && share_depth(g, b, parallel)) return;
  share_out(g, parallel, [&](Span rows, Span columns) {
    if (few) return multiply_few_rows(g, b, columns);
    const auto pack = [&](Span depth, Span panel, float* to) {
      pack_panel(b.from(depth.begin, panel.begin), depth.size(), panel.size(), to, panel_width());
    };
    const auto locate = [&](Span depth, Span block) { return is_cached ? Upcoming() : memory_of(b, depth, block); };
    multiply_packing(g, rows, columns, pack, locate);
  });
}

void gemm(const Gemm& g, const Parallel& parallel) {
  if (g.packed_b == nullptr) return gemm(g, g.b, parallel);
  share_out(g, parallel, [&](Span rows, Span columns) { multiply_packed(g, rows, columns); });
}

template <HalfFloat T>
void gemm(const Gemm& g, const T* packed_b, const Parallel& parallel) {
  share_out(g, parallel, [&](Span rows, Span columns) { multiply_packed_halves(g, packed_b, rows, columns); });
}

template void pack_b(int64_t, int64_t, MatrixOf<Float16>, Float16*);
template void pack_b(int64_t, int64_t, MatrixOf<BFloat16>, BFloat16*);
template void gemm(const Gemm&, Matrix, const Parallel&);
template void gemm(const Gemm&, MatrixOf<Float16>, const Parallel&);
template void gemm(const Gemm&, MatrixOf<BFloat16>, const Parallel&);
template void gemm(const Gemm&, const Float16*, const Parallel&);
template void gemm(const Gemm&, const BFloat16*, const Parallel&);

}  // namespace ferrule::kernels
