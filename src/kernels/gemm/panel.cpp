#include "gemm/panel.hpp"

#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gemm/panel.cpp"
#include <hwy/foreach_target.h>

#include "gemm/vector-inl.hpp"
#include "pointwise/half-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// Applies the epilogue to a tile whose last vector is partly outside the output.
HWY_NOINLINE void finish_ragged(const PanelProduct& p, int64_t row, int64_t rows, const float* sums) {
  const Epilogue& e = p.epilogue;
  for (int64_t j = 0; j < p.columns; j += kLanes) {
    const int64_t count = p.columns - j;
    const Vector bias = e.column_bias ? load_up_to(kFloats, e.column_bias + j, count) : hn::Zero(kFloats);
    for (int64_t i = row; i < row + rows; ++i) {
      Vector value = hn::MulAdd(hn::Load(kFloats, sums + (i - row) * kWidth + j), hn::Set(kFloats, e.alpha), bias);
      if (e.row_bias) value = hn::Add(value, hn::Set(kFloats, e.row_bias[i]));
      if (e.residual) value = hn::Add(value, load_up_to(kFloats, e.residual + i * e.residual_stride + j, count));
      store_up_to(kFloats, clamped(value, e.clamp), p.c + i * p.c_stride + j, count);
    }
  }
}

// Loops over the rows `i` and the vectors `j` of a tile.
#define FERRULE_EACH_SUM \
  FERRULE_UNROLL for (int i = 0; i < kRows; ++i) FERRULE_UNROLL for (int j = 0; j < kVectors; ++j)

template <int kRows, int kVectors>
HWY_INLINE void write_tile(const PanelProduct& p, int64_t row, int64_t column, Vector (&sums)[kRows][kVectors]) {
  if (HWY_UNLIKELY(p.columns != kVectors * kLanes)) {
    HWY_ALIGN float spilled[kRows * kWidth];
    FERRULE_EACH_SUM hn::Store(sums[i][j], kFloats, spilled + i * kWidth + j * kLanes);
    return finish_ragged(p, row, kRows, spilled);
  }
  const Epilogue& e = p.epilogue;
  if (e.alpha != 1) {
    FERRULE_EACH_SUM sums[i][j] = hn::Mul(sums[i][j], hn::Set(kFloats, e.alpha));
  }
  if (e.row_bias) {
    FERRULE_EACH_SUM sums[i][j] = hn::Add(sums[i][j], hn::Set(kFloats, e.row_bias[row + i]));
  }
  if (e.column_bias) {
    FERRULE_EACH_SUM sums[i][j] = hn::Add(sums[i][j], hn::LoadU(kFloats, e.column_bias + column + j * kLanes));
  }
  if (e.residual) {
    const float* residual = e.residual + row * e.residual_stride + column;
    FERRULE_EACH_SUM sums[i][j] =
        hn::Add(sums[i][j], hn::LoadU(kFloats, residual + i * e.residual_stride + j * kLanes));
  }
  if (e.clamp.min != Clamp{}.min || e.clamp.max != Clamp{}.max) {
    FERRULE_EACH_SUM sums[i][j] = clamped(sums[i][j], e.clamp);
  }
  const int64_t stride = p.c_stride;
  float* c = p.c + row * stride + column;
  FERRULE_EACH_SUM hn::StoreU(sums[i][j], kFloats, c + i * stride + j * kLanes);
}

/// Prefetches a tile of the output or the residual while its sums are computed. Each row is a separate stream, and that
/// is too many for the hardware prefetcher.
template <int kRows, int kVectors>
HWY_INLINE void prefetch_tile(const float* first, int64_t stride) {
  FERRULE_EACH_SUM {
    if (j * kLanes % kMaxLanes == 0) prefetch(first, i * stride + j * kLanes);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void prefetch_results(const PanelProduct& p, int64_t row, int64_t column) {
  prefetch_tile<kRows, kVectors>(p.c + row * p.c_stride + column, p.c_stride);
  const Epilogue& e = p.epilogue;
  if (e.residual != nullptr && e.residual != p.c) {
    prefetch_tile<kRows, kVectors>(e.residual + row * e.residual_stride + column, e.residual_stride);
  }
}

/// The microkernel: computes one register tile. Each step of depth also prefetches at `ahead`, which then advances by
/// `ahead_step` floats.
template <int kRows, int kVectors>
HWY_INLINE void multiply_tile(const PanelProduct& p, int64_t row, int64_t panel, const float* ahead,
                              int64_t ahead_step) {
  // A small tile has too few sums to hide the latency of a multiply-add, so it keeps several independent sets of them.
  constexpr int kChains = kRows * kVectors <= 2 ? 4 : kRows * kVectors <= 6 ? 2 : 1;
  Vector sums[kChains][kRows][kVectors];
  FERRULE_UNROLL for (auto& chain : sums) { FERRULE_EACH_SUM chain[i][j] = hn::Zero(kFloats); }

  prefetch_results<kRows, kVectors>(p, row, panel * kWidth);

  const int64_t a_row = p.a.row_stride, a_step = p.a.column_stride, b_step = p.b.stride, depth = p.depth;
  const float* a = p.a.data + row * a_row;
  const float* b = p.b.data + panel * p.b.step;
  const auto step = [&](int chain, const float* left, const float* right) HWY_ATTR __attribute__((always_inline)) {
    Vector v[kVectors];
    FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) v[j] = hn::LoadU(kFloats, right + j * kLanes);
    FERRULE_EACH_SUM sums[chain][i][j] = hn::MulAdd(hn::Set(kFloats, left[i * a_row]), v[j], sums[chain][i][j]);
  };
  // With constant strides and unrolling, the loop is little but loads and multiply-adds.
  const bool dense = kChains == 1 && a_step == 1 && b_step == kVectors * kLanes;
  if (p.runs > 1) {
    for (int64_t run = 0; run < p.runs; ++run, a += p.run_stride) {
#pragma GCC unroll 3
      for (int64_t k = 0; k < depth; ++k, b += kVectors * kLanes) step(0, a + k, b);
    }
  } else if (dense && kVectors == kPanelVectors && kRows >= 3 && p.b.upcoming && p.b.upcoming->runs > 0) {
    PrefetchBlock upcoming = *p.b.upcoming;
    for (int64_t k = 0; k < depth;) {
      if (upcoming.runs > 0) upcoming.fetch_run();
#pragma GCC unroll 2
      for (const int64_t end = std::min(k + upcoming.steps_per_run, depth); k < end; ++k)
        step(0, a + k, b + k * kVectors * kLanes);
    }
    *p.b.upcoming = upcoming;
  } else if (dense && ahead_step == 0) {
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k) step(0, a + k, b + k * kVectors * kLanes);
  } else if (dense && ahead_step > kMaxLanes) {  // With few rows, each step must fetch more than one cache line.
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k) {
      prefetch(ahead, k * ahead_step);
      prefetch(ahead, k * ahead_step + ahead_step / 2);
      step(0, a + k, b + k * kVectors * kLanes);
    }
  } else if (dense) {
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k) {
      prefetch_to_second_level(reinterpret_cast<uintptr_t>(ahead) + k * ahead_step * sizeof(float));
      step(0, a + k, b + k * kVectors * kLanes);
    }
  } else {
    int64_t k = 0;
    for (; k + kChains <= depth; k += kChains) {
      FERRULE_UNROLL for (int s = 0; s < kChains; ++s) {
        prefetch(ahead, (k + s) * ahead_step);
        step(s, a + (k + s) * a_step, b + (k + s) * b_step);
      }
    }
    for (; k < depth; ++k) step(0, a + k * a_step, b + k * b_step);
  }
  FERRULE_UNROLL for (int s = 1; s < kChains; ++s) {
    FERRULE_EACH_SUM sums[0][i][j] = hn::Add(sums[0][i][j], sums[s][i][j]);
  }
  write_tile(p, row, panel * kWidth, sums[0]);
}

/// Computes `kRows` rows across all panels. The rows of `a` are too short for the hardware prefetcher, so the first few
/// tiles each prefetch some of the rows that the next call will read.
template <int kRows, int kVectors>
void multiply_rows(const PanelProduct& p, int64_t row, const float* ahead, int64_t ahead_step) {
  constexpr int64_t kPrefetchAboveDepth = 64;  // Shorter rows span too few cache lines to be worth the instructions.
  const bool fetch = p.depth > kPrefetchAboveDepth && p.panels > 1 && p.a.column_stride == 1 && row + kRows < p.rows;
  for (int64_t panel = 0; panel < p.panels; ++panel) {
    for (int64_t i = panel; fetch && i < kTileRows; i += p.panels) {
      for (int64_t k = 0; k < p.depth; k += kMaxLanes) prefetch(p.a.data, (row + kRows + i) * p.a.row_stride + k);
    }
    multiply_tile<kRows, kVectors>(p, row, panel, ahead, ahead_step);
  }
}

/// Up to this depth, the work around a tile's loop is a large part of its time, and `multiply_shallow` is used.
constexpr int64_t kShallowDepth = 192;
/// The limit for a panel that is one vector wide. Its six sums cannot hide the latency of a multiply-add unless the
/// next tile starts soon.
constexpr int64_t kNarrowShallowDepth = kShallowDepth / 6;

/// Whether the product is shallow, and needs none of the cases that `multiply_shallow` leaves out.
bool is_shallow(const PanelProduct& p) {
  return p.depth <= (p.columns > kLanes ? kShallowDepth : kNarrowShallowDepth) && p.columns % kLanes == 0 &&
         p.columns > 0 && p.a.column_stride == 1 && p.b.stride == p.columns && p.epilogue.alpha == 1 &&
         p.epilogue.row_bias == nullptr && p.b.upcoming == nullptr;
}

/// Computes the first `rows` rows, which must be whole tiles, with as little work as possible around the inner loop.
/// The sums start from the bias, and everything else is decided once for all tiles.
// NOLINTBEGIN(modernize-loop-convert): the loops are FERRULE_EACH_SUM's.
template <int kVectors>
HWY_NOINLINE void multiply_shallow(const PanelProduct& p, int64_t rows) {
  constexpr int kRows = kTileRows;
  const Epilogue& e = p.epilogue;
  const bool has_min = e.clamp.min != Clamp{}.min, has_max = e.clamp.max != Clamp{}.max;
  const int64_t a_row = p.a.row_stride, c_row = p.c_stride, depth = p.depth, end = p.panels * p.columns;
  const int64_t wanted = p.b.next ? depth * p.columns / p.b.next_divisor : 0, share = ceil_div(wanted * kRows, rows);
  for (int64_t row = 0, fetched = 0; row < rows; row += kRows) {
    for (const int64_t last = std::min(fetched + share, wanted); fetched < last; fetched += kMaxLanes)
      prefetch_to_second_level(reinterpret_cast<uintptr_t>(p.b.next) + fetched * sizeof(float));
    const float* panel = p.b.data;
    for (int64_t column = 0; column < end; column += kWidth, panel += p.b.step) {
      Vector sums[kRows][kVectors];
      if (e.column_bias) {
        FERRULE_EACH_SUM sums[i][j] = hn::LoadU(kFloats, e.column_bias + column + j * kLanes);
      } else {
        FERRULE_EACH_SUM sums[i][j] = hn::Zero(kFloats);
      }
      const float *a = p.a.data + row * a_row, *b = panel;
      for (int64_t run = p.runs; run > 0; --run, a += p.run_stride) {
        // Two bases and one stride address all six rows.
        const float *upper = a, *lower = a + 3 * a_row;
#pragma GCC unroll 2
        for (const float* const last = a + depth; upper != last; ++upper, ++lower, b += kVectors * kLanes) {
          Vector v[kVectors];
          FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) v[j] = hn::LoadU(kFloats, b + j * kLanes);
          FERRULE_EACH_SUM sums[i][j] =
              hn::MulAdd(hn::Set(kFloats, (i < 3 ? upper : lower)[i % 3 * a_row]), v[j], sums[i][j]);
        }
      }
      if (e.residual) {
        const float* residual = e.residual + row * e.residual_stride + column;
        FERRULE_EACH_SUM sums[i][j] =
            hn::Add(sums[i][j], hn::LoadU(kFloats, residual + i * e.residual_stride + j * kLanes));
      }
      if (has_max) {
        FERRULE_EACH_SUM sums[i][j] = clamped(sums[i][j], e.clamp);
      } else if (has_min) {
        FERRULE_EACH_SUM sums[i][j] = at_least(sums[i][j], hn::Set(kFloats, e.clamp.min));
      }
      float* c = p.c + row * c_row + column;
      FERRULE_EACH_SUM hn::StoreU(sums[i][j], kFloats, c + i * c_row + j * kLanes);
    }
  }
}
// NOLINTEND(modernize-loop-convert)

#undef FERRULE_EACH_SUM

/// A panel is thin if it would leave at least half of a vector's lanes empty.
constexpr int64_t kThinColumns = kLanes / 2;
/// The greatest depth of a thin panel, which is transposed into a buffer on the stack.
constexpr int64_t kThinDepth = 512;
/// Each dot product ends in a sum across lanes, so more columns need more depth to pay for those sums.
constexpr int64_t kThinDepthPerColumn = 32;
/// With fewer rows, transposing the panel does not pay.
constexpr int64_t kThinLeastRows = 2 * kTileRows;

/// Computes a thin panel as dot products along the contiguous rows of `a`, which fills the vectors.
HWY_NOINLINE void multiply_thin(const PanelProduct& p) {
  HWY_ALIGN float columns[kThinColumns][kThinDepth];
  for (int64_t j = 0; j < p.columns; ++j) {
    for (int64_t k = 0; k < p.depth; ++k) columns[j][k] = p.b.data[k * p.b.stride + j];
  }
  const int64_t whole = p.depth / kLanes * kLanes;
  HWY_ALIGN float totals[kTileRows * kWidth] = {};
  for (int64_t row = 0; row < p.rows; row += kTileRows) {
    const float* a[kTileRows];
    FERRULE_UNROLL for (int i = 0; i < kTileRows; ++i) a[i] = p.a.from(std::min(row + i, p.rows - 1), 0).data;
    for (int64_t j = 0; j < p.columns; ++j) {
      Vector sums[kTileRows];
      FERRULE_UNROLL for (Vector& sum : sums) sum = hn::Zero(kFloats);
      for (int64_t k = 0; k < whole; k += kLanes) {
        const Vector b = hn::Load(kFloats, columns[j] + k);
        FERRULE_UNROLL for (int i = 0; i < kTileRows; ++i) sums[i] =
            hn::MulAdd(hn::LoadU(kFloats, a[i] + k), b, sums[i]);
      }
      FERRULE_UNROLL for (int i = 0; i < kTileRows; ++i) totals[i * kWidth + j] = hn::ReduceSum(kFloats, sums[i]);
      for (int64_t k = whole; k < p.depth; ++k) {
        FERRULE_UNROLL for (int i = 0; i < kTileRows; ++i) totals[i * kWidth + j] += a[i][k] * columns[j][k];
      }
    }
    finish_ragged(p, row, std::min(kTileRows, p.rows - row), totals);
  }
}

/// A table of `multiply_rows` for every size of tile, at the index `(vectors - 1) * kTileRows + (rows - 1)`.
template <int... kIndex>
constexpr auto list_tiles(std::integer_sequence<int, kIndex...> /*all*/) {
  return std::array{multiply_rows<kIndex % kTileRows + 1, kIndex / kTileRows + 1>...};
}

constexpr auto kTiles = list_tiles(std::make_integer_sequence<int, kPanelVectors * kTileRows>());
constexpr std::array kShallowTiles{multiply_shallow<1>, multiply_shallow<2>,
                                   multiply_shallow<std::min(3, kPanelVectors)>, multiply_shallow<kPanelVectors>};

}  // namespace

int64_t panel_width() { return kWidth; }
int64_t vector_lanes() { return kLanes; }

void multiply_panel(const PanelProduct& p) {
  if (p.columns <= kThinColumns && p.rows >= kThinLeastRows && p.a.column_stride == 1 &&
      p.depth >= kThinDepthPerColumn * p.columns && p.depth <= kThinDepth && p.runs == 1) {
    return multiply_thin(p);
  }
  // Two medium tiles are faster than a full tile and a very short one. So if fewer than this many rows would be left
  // over, the last full tile is shortened to this many.
  constexpr int64_t kMediumRows = 4;
  const int64_t leftover = p.rows % kTileRows;
  const int64_t whole = p.rows - leftover - (leftover > 0 && leftover < kMediumRows ? kTileRows : 0);
  const int64_t done = whole > 0 && is_shallow(p) ? whole : 0;
  const int64_t vectors = std::max<int64_t>(ceil_div(p.columns, kLanes), 1);
  if (done > 0) kShallowTiles[vectors - 1](p, done);

  const auto* tiles = &kTiles[(vectors - 1) * kTileRows];
  // Each tile prefetches a part of the next panel, which spreads the memory traffic evenly. `wanted`, `fetched` and
  // `ahead_step` count floats for each step of depth.
  const int64_t wanted = vectors * kLanes / p.b.next_divisor;
  const int64_t ahead_step =
      p.b.next ? std::clamp<int64_t>(ceil_div(wanted, ceil_div(p.rows, kTileRows)), 4 / p.b.next_divisor, 2 * kMaxLanes)
               : 0;
  const float* ahead = p.b.next ? p.b.next : p.b.data;
  for (int64_t row = done, fetched = done > 0 ? wanted : 0; row < p.rows; fetched += ahead_step) {
    const int64_t left = p.rows - row;
    const int64_t rows = left <= kTileRows ? left : left < kTileRows + kMediumRows ? kMediumRows : kTileRows;
    const bool more = fetched < wanted;
    tiles[rows - 1](p, row, more ? ahead + fetched * p.depth : ahead, more ? ahead_step : 0);
    row += rows;
  }
}

void pack_panel(Matrix b, int64_t depth, int64_t columns, float* panel, int64_t stride) {
  if (b.column_stride == 1 && columns == kWidth) {
    for (int64_t k = 0; k < depth; ++k) {
      const float* row = b.data + k * b.row_stride;
      FERRULE_UNROLL for (int64_t j = 0; j < kWidth; j += kLanes) {
        hn::Store(hn::LoadU(kFloats, row + j), kFloats, panel + k * stride + j);
      }
    }
    return;
  }
  for (int64_t j = 0; j < columns; j += kLanes) {
    const int64_t count = std::min(kLanes, columns - j);
    const Matrix part = b.from(0, j);
    if (b.column_stride == 1) {
      for (int64_t k = 0; k < depth; ++k) {
        hn::Store(load_up_to(kFloats, part.from(k, 0).data, count), kFloats, panel + k * stride + j);
      }
    } else if (b.row_stride == 1) {
      transpose_lines(part.data, b.column_stride, count, depth, panel + j, stride);
    } else {
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t i = 0; i < kLanes; ++i) panel[k * stride + j + i] = i < count ? *part.from(k, i).data : 0;
      }
    }
  }
}

template <class T>
void pack_half_panel(MatrixOf<T> b, int64_t depth, int64_t columns, float* panel, int64_t stride) {
  if (b.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      if (columns % kLanes != 0) hn::Store(splat(0), kFloats, panel + k * stride + columns / kLanes * kLanes);
      widen(b.from(k, 0).data, panel + k * stride, columns);
    }
    return;
  }
  constexpr int64_t kPiece = 32;
  HWY_ALIGN float lines[kWidth * kPiece];
  for (int64_t first = 0; first < depth; first += kPiece) {
    const int64_t count = std::min(kPiece, depth - first);
    for (int64_t j = 0; j < columns; ++j) {
      const T* from = b.from(first, j).data;
      if (b.row_stride == 1) widen(from, lines + j * kPiece, count);
      for (int64_t k = 0; k < count && b.row_stride != 1; ++k) lines[j * kPiece + k] = from[k * b.row_stride];
    }
    HWY_NAMESPACE::pack_panel({lines, 1, kPiece}, count, columns, panel + first * stride, stride);
  }
}

void pack_float16_panel(MatrixOf<Float16> b, int64_t depth, int64_t columns, float* panel, int64_t stride) {
  pack_half_panel(b, depth, columns, panel, stride);
}

void pack_bfloat16_panel(MatrixOf<BFloat16> b, int64_t depth, int64_t columns, float* panel, int64_t stride) {
  pack_half_panel(b, depth, columns, panel, stride);
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(panel_width);
HWY_EXPORT(vector_lanes);
HWY_EXPORT(multiply_panel);
HWY_EXPORT(pack_panel);
HWY_EXPORT(pack_float16_panel);
HWY_EXPORT(pack_bfloat16_panel);

int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(panel_width)(); }
int64_t vector_lanes() { return HWY_DYNAMIC_DISPATCH(vector_lanes)(); }

void multiply_panel(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_panel)(product); }

void pack_panel(Matrix b, int64_t depth, int64_t columns, float* panel, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(pack_panel)(b, depth, columns, panel, stride);
}

void pack_panel(MatrixOf<Float16> b, int64_t depth, int64_t columns, float* panel, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(pack_float16_panel)(b, depth, columns, panel, stride);
}

void pack_panel(MatrixOf<BFloat16> b, int64_t depth, int64_t columns, float* panel, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(pack_bfloat16_panel)(b, depth, columns, panel, stride);
}

}  // namespace ferrule::kernels
#endif
