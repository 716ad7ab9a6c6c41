// The blocking and the microkernel interface that every GEMM uses: `c[m, n] = a[m, k] * b[k, n]`, where k is the depth.
//
// The right operand `b` is cut into panels, each a few vectors wide. The microkernel keeps a tile of `c` in registers,
// loads rows of a panel as vectors, and broadcasts elements of `a`. So `a` never needs packing. A slab is a block of
// `a` that fits the L2 cache, and a pass multiplies one slab with the matching rows of the panels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/gemm.hpp"

namespace ferrule::kernels {

/// Rows of the register tile. Its width depends on the target.
inline constexpr int64_t kTileRows = 6;
/// A product with at most this many rows is limited by reading `b`, so packing `b` for a single call does not pay.
inline constexpr int64_t kFewRows = 8;
/// If `b` is large and has contiguous rows, a product with at most this many rows also reads it without packing.
inline constexpr int64_t kMostRowsInPlace = 32;
/// The greatest depth of one pass over packed panels. It is large because each further pass must read `c` again.
inline constexpr int64_t kPassDepth = 768;
/// Floats in the widest vector of any target.
inline constexpr int64_t kMaxLanes = 16;
/// A product with fewer rows than this is limited by reading `b`, so its work is estimated as if it had this many.
inline constexpr int64_t kLeastCostedRows = 4;
/// The least work, in multiply-adds, that is worth waking another thread for.
inline constexpr int64_t kTaskWork = int64_t{1} << 16;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// Prefetches a cache line into L2, so that it does not crowd L1. The address may be outside any array.
inline void prefetch_to_second_level(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

/// The piece size that cuts `total` as evenly as possible into the fewest pieces of at most `limit`. It is at least 1.
constexpr int64_t even_piece(int64_t total, int64_t limit) {
  return total <= limit ? std::max<int64_t>(total, 1) : ceil_div(total, ceil_div(total, std::max<int64_t>(limit, 1)));
}

/// The `grain` to give `Parallel` for items that take `work` multiply-adds each.
constexpr int64_t grain_for(int64_t work) { return ceil_div(kTaskWork, std::max<int64_t>(work, 1)); }

/// With this many pieces of work for each thread, an uneven last round wastes little, so the pieces are not cut
/// further.
inline constexpr int64_t kEnoughUnitsPerThread = 4;

/// Into how many parts to cut each of `units` pieces of work, so that all threads stay busy to the end.
constexpr int64_t parts_for(int64_t units, int32_t threads) {
  return units == 0 || units % threads == 0 || units >= kEnoughUnitsPerThread * threads ? 1 : threads;
}

/// The block of an unpacked `b` that will be packed next, as contiguous runs of bytes. The microkernel prefetches one
/// run every `steps_per_run` steps of depth, so that the memory traffic overlaps the arithmetic.
struct PrefetchBlock {
  void fetch_run() {
    constexpr uintptr_t kLine = 64;
    for (uintptr_t line = address & -kLine; line < address + run_bytes; line += kLine) prefetch_to_second_level(line);
    address += run_stride;
    --runs;
  }

  uintptr_t address = 0;
  int64_t runs = 0, run_bytes = 0, run_stride = 0;
  int64_t steps_per_run = 1;
};

/// Up to `panel_width()` columns of a right operand. Each row is readable to the end of its last vector.
struct Panel {
  const float* data;
  int64_t stride;
  const float* next = nullptr;        ///< The next packed panel, to prefetch during this product.
  int64_t step = 0;                   ///< Floats from one panel to the next, in a product over several.
  int64_t next_divisor = 1;           ///< Only `1 / next_divisor` of a panel is prefetched at `next`.
  PrefetchBlock* upcoming = nullptr;  ///< What to prefetch instead if the next panel is not packed yet.
};

/// One panel's share of a product: `c[rows, columns] = epilogue(a[rows, depth] * b)`.
struct PanelProduct {
  int64_t rows, columns, depth;
  Matrix a;
  Panel b;
  float* c;
  int64_t c_stride;
  Epilogue epilogue;
  int64_t panels = 1;  ///< Repeats the product for neighbouring panels, which must all be whole.
  /// A row of `a` may consist of several contiguous runs of `depth` floats, `run_stride` apart, as the rows of a
  /// convolution's window do. `b` must then be packed, with `runs * depth` rows.
  int64_t runs = 1, run_stride = 0;
};

/// Columns in a panel on the current target.
int64_t panel_width();

/// Floats in a vector of the current target.
int64_t vector_lanes();

void multiply_panel(const PanelProduct& product);

/// The row stride of a packed panel when `columns` columns remain. The last panel is only as wide as it needs to be:
/// at the full stride, a narrow panel would use only some of the cache's sets.
inline int64_t panel_stride(int64_t columns) { return std::min(round_up(columns, vector_lanes()), panel_width()); }

/// Copies `b[depth, columns]` to rows that are `stride` apart, and initialises each to the end of its last vector.
void pack_panel(Matrix b, int64_t depth, int64_t columns, float* panel, int64_t stride);
void pack_panel(MatrixOf<Float16> b, int64_t depth, int64_t columns, float* panel, int64_t stride);
void pack_panel(MatrixOf<BFloat16> b, int64_t depth, int64_t columns, float* panel, int64_t stride);

/// A half-open interval of indices.
struct Span {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

/// Part `index` of `[0, total)` cut into `parts`, at multiples of `unit`. It may be empty.
inline Span share(int64_t total, int64_t unit, int64_t index, int64_t parts) {
  if (parts == 1) return {0, total};
  const auto cut = [&](int64_t i) { return std::min(total, ceil_div(total, unit) * i / parts * unit); };
  return {cut(index), cut(index + 1)};
}

/// The epilogue of the pass over `depth` for the block at (`row`, `column`). The first pass adds the biases and the
/// residual, later ones add to the output, and the last clamps.
inline Epilogue pass_epilogue(const Gemm& product, int64_t row, int64_t column, Span depth) {
  const Epilogue& whole = product.epilogue;
  Epilogue pass{.alpha = whole.alpha, .clamp = depth.end == product.k ? whole.clamp : Clamp{}};
  if (depth.begin > 0) {
    pass.residual = product.c + row * product.c_stride + column;
    pass.residual_stride = product.c_stride;
    return pass;
  }
  if (whole.row_bias) pass.row_bias = whole.row_bias + row;
  if (whole.column_bias) pass.column_bias = whole.column_bias + column;
  if (whole.residual) pass.residual = whole.residual + row * whole.residual_stride + column;
  pass.residual_stride = whole.residual_stride;
  return pass;
}

/// How many floats of `a` can stay in the L2 cache together with the panels and the output.
int64_t slab_size();

/// Calls `pass(rows, depth)` for slabs of the left operand that fit the second-level cache. Each depth starts at a
/// multiple of `kUnit`.
template <int64_t kUnit = 1, class Pass>
void for_each_pass(const Gemm& product, Span rows, int64_t max_depth, Pass pass) {
  const int64_t slab_floats = slab_size();
  const int64_t depth_step = round_up(even_piece(product.k, max_depth), kUnit);
  const int64_t slab_rows =
      rows.size() * depth_step <= slab_floats ? rows.size() : even_piece(rows.size(), slab_floats / depth_step);
  const int64_t row_step = round_up(slab_rows, kTileRows);
  for (int64_t row = rows.begin; row < rows.end; row += row_step) {
    for (int64_t k = 0; k == 0 || k < product.k; k += depth_step) {
      pass(Span{row, std::min(row + row_step, rows.end)}, Span{k, std::min(k + depth_step, product.k)});
    }
  }
}

/// Computes one pass of `product` over `panels` neighbouring panels. `columns` are those of the first panel.
inline void multiply_pass(const Gemm& product, Span rows, Span depth, Span columns, Panel b, int64_t panels = 1) {
  multiply_panel({.rows = rows.size(),
                  .columns = columns.size(),
                  .depth = depth.size(),
                  .a = product.a.from(rows.begin, depth.begin),
                  .b = b,
                  .c = product.c + rows.begin * product.c_stride + columns.begin,
                  .c_stride = product.c_stride,
                  .epilogue = pass_epilogue(product, rows.begin, columns.begin, depth),
                  .panels = panels});
}

/// Computes some columns of a product of at most `kMostRowsInPlace` rows, on this thread. Either the rows of `b` must
/// be contiguous, or both the columns of `b` and the rows of `a`.
void multiply_few_rows(const Gemm& product, Matrix b, Span columns);
void multiply_few_rows(const Gemm& product, MatrixOf<Float16> b, Span columns);
void multiply_few_rows(const Gemm& product, MatrixOf<BFloat16> b, Span columns);

/// Calls `multiply(rows, columns)` for a block of a product. If the product has a finisher, the block is cut into
/// pieces, and each piece is finished while it is still in the cache.
template <class Multiply>
void multiply_and_finish(const Gemm& product, Span rows, Span columns, Multiply multiply) {
  // A piece should fit the L2 cache. It should also be wide, because the finisher makes a call for each row.
  constexpr int64_t kPieceRows = 252, kPieceColumns = 256;
  // If `b` is small enough to stay in L1, the pieces are made small enough to stay there with it.
  constexpr int64_t kSmallWeightFloats = 6 * 1024, kSmallOutputFloats = 4096;
  const Finisher* finisher = product.epilogue.finisher;
  if (finisher == nullptr) return multiply(rows, columns);
  // The columns are not cut if the product is deep, where reading `a` again would cost more than it saves, or if it has
  // few rows, where it is fastest to read whole rows of `b`.
  const bool cuts_columns = product.k <= kPassDepth && product.m > kFewRows;
  const int64_t width =
      cuts_columns ? round_up(even_piece(columns.size(), kPieceColumns), panel_width()) : columns.size();
  const bool is_small = product.k * columns.size() <= kSmallWeightFloats;
  const int64_t most_rows =
      is_small ? std::max(kSmallOutputFloats / std::min(width, columns.size()), 4 * kTileRows) : kPieceRows;
  const int64_t height = round_up(even_piece(rows.size(), most_rows), kTileRows);
  for (int64_t row = rows.begin; row < rows.end; row += height) {
    for (int64_t column = columns.begin; column < columns.end; column += width) {
      const Span down{row, std::min(row + height, rows.end)}, across{column, std::min(column + width, columns.end)};
      multiply(down, across);
      finish(finisher, {product.c + row * product.c_stride + column, down.size(), across.size(), product.c_stride});
    }
  }
}

/// Splits a product into blocks, and calls `multiply(rows, columns)` for each, in parallel. Each thread normally gets
/// one block. A very large product gets more, because a run can be cancelled only between blocks.
template <class Multiply>
void for_each_gemm_block(const Gemm& product, const Parallel& parallel, Multiply multiply) {
  constexpr int64_t kLongestBlock = int64_t{1} << 30;  // In multiply-adds. It bounds the delay of a cancellation.
  constexpr int64_t kBlockRows = 512;  // Extra blocks come from cutting rows to about this many, and then columns.
  // With this many panels for each thread, splitting by columns is even enough whatever the number of rows.
  constexpr int64_t kEnoughPanelsPerThread = 8;
  const int64_t m = product.m, n = product.n;
  if (m == 0 || n == 0) return;
  const int64_t work = std::max(m, kLeastCostedRows) * n * product.k;
  if (work < (parallel.threads == 1 ? kLongestBlock : 2 * kTaskWork))
    return multiply_and_finish(product, {0, m}, {0, n}, multiply);

  // Splitting by columns is preferred, since each thread then reads only its own part of `b`.
  const int64_t width = panel_width(), threads = std::min<int64_t>(parallel.threads, work / kTaskWork);
  const bool by_columns =
      n >= kEnoughPanelsPerThread * width * threads || (n >= m && n >= width * threads) || m <= kFewRows;
  const int64_t pieces = ceil_div(work / threads, kLongestBlock);
  const int64_t row_pieces = std::min(pieces, ceil_div(m, kBlockRows));
  const int64_t down = row_pieces * (by_columns ? 1 : threads);
  const int64_t across = ceil_div(pieces, row_pieces) * (by_columns ? threads : 1);
  parallel(down * across, 1, [&](int64_t begin, int64_t end, int32_t) {
    for (int64_t i = begin; i < end; ++i) {
      const Span rows = share(m, kTileRows, by_columns ? i % down : i / across, down);
      const Span columns = share(n, width, by_columns ? i / down : i % across, across);
      if (rows.size() > 0 && columns.size() > 0) multiply_and_finish(product, rows, columns, multiply);
    }
  });
}

/// Computes a block of `product` on this thread, and calls `pack(depth, columns, panel)` to get each panel of `b`.
/// Several panels are packed at a time, so that a tile of `a` is reused and the output is written in longer runs.
/// Each depth starts at a multiple of 16. `locate(depth, columns)` gives the memory that `pack` will read for a block.
template <class Pack, class Locate>
void multiply_packing(const Gemm& product, Span rows, Span columns, Pack pack, Locate locate) {
  constexpr int64_t kBufferFloats = 16 * 1024;  // 64 KiB of stack.
  constexpr int64_t kMaxDepth = 256;            // One panel of the widest target fills the buffer at this depth.
  // Up to this depth, a quarter of the buffer holds enough panels for long runs of output, and it fits the L1 cache.
  constexpr int64_t kShallowPanelDepth = 64;
  alignas(64) float buffer[kBufferFloats + kMaxLanes];
  const int64_t width = panel_width();
  for_each_pass<kMaxLanes>(product, rows, kMaxDepth, [&](Span slab, Span depth) {
    const int64_t panel_size = std::max<int64_t>(depth.size(), 1) * width;
    const int64_t most = (depth.size() <= kShallowPanelDepth ? kBufferFloats / 4 : kBufferFloats) / panel_size;
    for (int64_t column = columns.begin; column < columns.end;) {
      const int64_t step = std::min(width, columns.end - column), first = column;
      int64_t panels = 0;
      for (; panels < most && column + step <= columns.end; ++panels, column += step) {
        pack(depth, Span{column, column + step}, buffer + panels * panel_size);
      }
      // Predict the next block to pack. After the last columns it is at the next depth, and after the last depth it is
      // probably in the columns that follow this block.
      const bool is_last = column == columns.end, goes_deeper = is_last && depth.end < product.k;
      const int64_t next_k = goes_deeper ? depth.end : is_last ? 0 : depth.begin;
      const int64_t next_column = goes_deeper ? columns.begin : column;
      PrefetchBlock upcoming = locate(Span{next_k, std::min(next_k + depth.size(), product.k)},
                                      Span{next_column, std::min(next_column + most * width, product.n)});
      const bool fetches = upcoming.runs > 0 && upcoming.run_bytes > 0;
      if (fetches) {
        const int64_t steps = std::max<int64_t>(slab.size() / kTileRows, 1) * panels * depth.size();
        upcoming.steps_per_run = std::max<int64_t>(steps / upcoming.runs, 1);
      }
      const Panel packed{
          .data = buffer, .stride = width, .step = panel_size, .upcoming = fetches ? &upcoming : nullptr};
      multiply_pass(product, slab, depth, {first, first + step}, packed, panels);
    }
  });
}

template <class Pack>
void multiply_packing(const Gemm& product, Span rows, Span columns, Pack pack) {
  multiply_packing(product, rows, columns, pack, [](Span, Span) { return PrefetchBlock(); });
}

}  // namespace ferrule::kernels
