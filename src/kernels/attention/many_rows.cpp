// Everything here is transposed, so that each lane of a vector belongs to one query. The softmax then needs no sums
// across lanes, and the queries are the only operand that is packed. Keys come a block at a time, while each query
// keeps its largest score so far and the sum of its weights.
#include "attention/many_rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/many_rows.cpp"
#include <hwy/foreach_target.h>

#include "gemm/vector-inl.hpp"
#include "pointwise/math-inl.hpp"

#ifndef FERRULE_MANY_ROWS_SHARED
#define FERRULE_MANY_ROWS_SHARED
namespace ferrule::kernels {
namespace {

/// The scores of a block, for one panel of queries, stay in the first-level cache.
constexpr int64_t kKeysAtOnce = 96, kWidestPanel = 4 * kMaxLanes;

/// Offsets in one thread's scratch. Arrays with a number for each row are cut into panels, as a right operand is.
struct ManyRowsLayout {
  int64_t depth, width;
  int64_t queries = 0;                                               ///< [depth, rows], times the scale.
  int64_t results = queries + depth * AttentionRows::kMost;          ///< [width, rows]
  int64_t peaks = results + width * AttentionRows::kMost;            ///< [rows]
  int64_t sums = peaks + AttentionRows::kMost;                       ///< [rows], of `exp(score - peak)`.
  int64_t scores = sums + AttentionRows::kMost;                      ///< [keys of a block, rows of a panel]
  int64_t keys = scores + kKeysAtOnce * kWidestPanel;                ///< [keys of a block, depth]
  int64_t values = keys + kKeysAtOnce * round_up(depth, kMaxLanes);  ///< [width, keys of a block]
  int64_t size = values + kKeysAtOnce * width;
};

}  // namespace
}  // namespace ferrule::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// The scores of one vector of rows. Those of neighbouring keys are `stride` apart.
struct ScoreColumn {
  float* scores;
  int64_t stride;
  Span rows, keys;

  /// Replaces each score by `change(scores, key)`.
  template <class Change>
  HWY_INLINE void update(Span some, Change change) const {
    for (int64_t key = some.begin; key < some.end; ++key) {
      float* at = scores + (key - keys.begin) * stride;
      hn::Store(change(hn::Load(kFloats, at), key), kFloats, at);
    }
  }
};

void add_mask(const AttentionRows& r, const ScoreColumn& column) {
  const float* lines[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) {
    const int64_t row = std::min(column.rows.begin + i, column.rows.end - 1);
    lines[i] = r.p.mask.row(r.batch, r.head(row), r.query(row)) + column.keys.begin;
  }
  const int64_t first = column.keys.begin;
  if (std::ranges::count(lines, lines[0]) == kLanes) {
    return column.update(column.keys, [=, line = lines[0]](Floats score, int64_t key)
                                          FERRULE_INLINE_LAMBDA { return hn::Add(score, splat(line[key - first])); });
  }
  HWY_ALIGN float mask[kKeysAtOnce * kLanes];
  transpose_lines(lines, column.keys.size(), mask, kLanes);
  column.update(column.keys, [&](Floats score, int64_t key) FERRULE_INLINE_LAMBDA {
    return hn::Add(score, hn::Load(kFloats, mask + (key - first) * kLanes));
  });
}

/// Gives the score -inf to each key that lies outside a row's window.
void hide_unseen_keys(const AttentionRows& r, const ScoreColumn& column) {
  const auto seen_by = [&](int64_t row) { return r.visible({row, row + 1}, column.keys); };
  if (seen_by(column.rows.begin).end == column.keys.end && seen_by(column.rows.end - 1).begin == column.keys.begin)
    return;
  HWY_ALIGN float begins[kLanes], ends[kLanes];
  for (int64_t i = 0; i < kLanes; ++i) {
    const Span seen = seen_by(std::min(column.rows.begin + i, column.rows.end - 1));
    begins[i] = static_cast<float>(seen.begin - column.keys.begin);
    ends[i] = static_cast<float>(seen.end - column.keys.begin);
  }
  const Floats begin = hn::Load(kFloats, begins), end = hn::Load(kFloats, ends);
  column.update(column.keys, [=, first = column.keys.begin](Floats score, int64_t key) FERRULE_INLINE_LAMBDA {
    const Floats position = splat(static_cast<float>(key - first));
    return hn::IfThenElse(hn::And(hn::Le(begin, position), hn::Lt(position, end)), score, splat(-math::kInfinity));
  });
}

/// Turns scores into weights, relative to the updated peaks. Returns the factors that rescale earlier weights to match.
HWY_INLINE Floats weigh_column(const ScoreColumn& column, float* peaks, float* sums) {
  // The peak skips a NaN, which reaches the result through the sum. Four chains hide the latency.
  const Floats old_peak = hn::Load(kFloats, peaks);
  Floats chains[] = {old_peak, old_peak, old_peak, old_peak};
  const int64_t count = column.keys.size();
  for (int64_t i = 0; i < count; i += 4) {
    FERRULE_UNROLL for (int j = 0; j < 4; ++j) {
      chains[j] = at_least(chains[j], hn::Load(kFloats, column.scores + std::min(i + j, count - 1) * column.stride));
    }
  }
  const Floats peak = hn::Max(hn::Max(chains[0], chains[1]), hn::Max(chains[2], chains[3]));
  // While every score is -inf the shift is 0, because -inf minus -inf would be NaN.
  const Floats shift = hn::IfThenElseZero(hn::Gt(peak, splat(-math::kInfinity)), peak);
  Floats sum = splat(0);
  column.update(column.keys, [&](Floats score, int64_t /*key*/) FERRULE_INLINE_LAMBDA {
    const Floats weight = math::exp_of_negative(hn::Sub(score, shift));
    sum = hn::Add(sum, weight);
    return weight;
  });
  const Floats decay = math::exp_of_negative(hn::Sub(old_peak, shift));
  hn::Store(hn::MulAdd(hn::Load(kFloats, sums), decay, sum), kFloats, sums);
  hn::Store(peak, kFloats, peaks);
  return decay;
}

/// The part of a panelled array with `height` numbers for each row that belongs to the vector of rows at `row`.
struct PanelPart {
  PanelPart(float* array, int64_t height, int64_t row, int64_t rows)
      : data(array + row / kWidth * kWidth * height + row % kWidth),
        stride(std::min(round_up(rows - row / kWidth * kWidth, kLanes), kWidth)) {}

  float* data;
  int64_t stride;
};

}  // namespace

void start_rows(const AttentionRows& r, const ManyRowsLayout& at, float* scratch) {
  const Attention& p = r.p;
  const int64_t rows = r.rows.size();
  for (int64_t row = 0; row < rows; row += kLanes) {
    const PanelPart queries(scratch + at.queries, p.depth, row, rows);
    const float* lines[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) {
      const int64_t own = std::min(row + i, rows - 1);
      lines[i] = p.q.row(r.batch, r.head(own), r.query(own));
      scratch[at.peaks + row + i] = p.sinks != nullptr ? p.sinks[r.head(own)] : -math::kInfinity;
      scratch[at.sums + row + i] = p.sinks != nullptr ? 1 : 0;
    }
    if (p.q.column_stride == 1) transpose_lines(lines, p.depth, queries.data, queries.stride);
    for (int64_t k = 0; k < p.depth; ++k) {
      float* to = queries.data + k * queries.stride;
      for (int64_t i = 0; p.q.column_stride != 1 && i < kLanes; ++i) to[i] = lines[i][k * p.q.column_stride];
      hn::Store(hn::Mul(hn::Load(kFloats, to), splat(p.scale)), kFloats, to);
    }
  }
  std::fill_n(scratch + at.results, p.width * round_up(rows, kLanes), 0.0f);
}

/// Accumulates the block of keys and values that is in the scratch memory.
void take_block(const AttentionRows& r, const ManyRowsLayout& at, Span block, float* scratch) {
  const Attention& p = r.p;
  const int64_t rows = r.rows.size(), key_stride = round_up(p.depth, kMaxLanes);
  for (int64_t first = 0; first < rows; first += kWidth) {
    const int64_t end = std::min(first + kWidth, rows);
    const Span keys = r.visible({first, end}, block);
    if (keys.size() == 0) continue;
    const PanelPart queries(scratch + at.queries, p.depth, first, rows),
        results(scratch + at.results, p.width, first, rows);
    const int64_t stride = queries.stride, skipped = keys.begin - block.begin;
    kernels::multiply_panel({.rows = keys.size(),
                             .columns = stride,
                             .depth = p.depth,
                             .a = {scratch + at.keys + skipped * key_stride, key_stride},
                             .b = {queries.data, stride},
                             .c = scratch + at.scores,
                             .c_stride = stride});
    for (int64_t row = first; row < end; row += kLanes) {
      const ScoreColumn column{scratch + at.scores + (row - first), stride, {row, std::min(row + kLanes, end)}, keys};
      if (p.softcap > 0) {
        column.update(keys, [cap = splat(p.softcap)](Floats score, int64_t /*key*/)
                                FERRULE_INLINE_LAMBDA { return hn::Mul(math::tanh(hn::Div(score, cap)), cap); });
      }
      if (p.mask.data != nullptr) add_mask(r, column);
      hide_unseen_keys(r, column);
      const Floats decay = weigh_column(column, scratch + at.peaks + row, scratch + at.sums + row);
      if (hn::AllTrue(kFloats, hn::Eq(decay, splat(1)))) continue;
      for (int64_t j = 0; j < p.width; ++j) {
        float* result = results.data + j * stride + (row - first);
        hn::Store(hn::Mul(hn::Load(kFloats, result), decay), kFloats, result);
      }
    }
    kernels::multiply_panel({.rows = p.width,
                             .columns = stride,
                             .depth = keys.size(),
                             .a = {scratch + at.values + skipped, kKeysAtOnce},
                             .b = {scratch + at.scores, stride},
                             .c = results.data,
                             .c_stride = stride,
                             .epilogue = {.residual = results.data, .residual_stride = stride}});
  }
}

void finish_rows(const AttentionRows& r, const ManyRowsLayout& at, float* scratch) {
  const Attention& p = r.p;
  const int64_t rows = r.rows.size();
  for (int64_t row = 0; row < rows; row += kLanes) {
    const PanelPart results(scratch + at.results, p.width, row, rows);
    HWY_ALIGN float factors[kLanes], square[kLanes * kLanes];
    hn::Store(hn::Div(splat(1), hn::Load(kFloats, scratch + at.sums + row)), kFloats, factors);
    for (int64_t j = 0; j < p.width; j += kLanes) {
      transpose_lines(results.data + j * results.stride, results.stride, std::min(kLanes, p.width - j), kLanes, square,
                      kLanes);
      for (int64_t i = 0; i < std::min(kLanes, rows - row); ++i) {
        const Floats result = hn::Mul(hn::Load(kFloats, square + i * kLanes), splat(factors[i]));
        store_up_to(kFloats, result, p.out.row(r.batch, r.head(row + i), r.query(row + i)) + j, p.width - j);
      }
    }
  }
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {
namespace {

HWY_EXPORT(start_rows);
HWY_EXPORT(take_block);
HWY_EXPORT(finish_rows);

/// Copies a matrix to float rows that are `stride` apart, and may fill up the last vector of each.
template <class T>
void copy_matrix(MatrixOf<T> from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  const int64_t width = panel_width();
  for (int64_t j = 0; j < columns; j += width)
    pack_panel(from.from(0, j), rows, std::min(width, columns - j), to + j, stride);
}

}  // namespace

int64_t many_rows_scratch(int64_t depth, int64_t width) { return ManyRowsLayout{depth, width}.size; }

template <class T>
void attend_many_rows(const AttentionRows& r, MatrixOf<T> keys, MatrixOf<T> values, float* scratch) {
  const ManyRowsLayout at{r.p.depth, r.p.width};
  const MatrixOf<T> transposed_values{values.data, values.column_stride, values.row_stride};
  HWY_DYNAMIC_DISPATCH(start_rows)(r, at, scratch);
  const Span seen = r.visible({0, r.rows.size()}, {0, r.p.keys});
  const int64_t step = round_up(even_piece(seen.size(), kKeysAtOnce), kTileRows);
  for (int64_t key = seen.begin; key < seen.end; key += step) {
    const Span block{key, std::min(key + step, seen.end)};
    copy_matrix(keys.from(key, 0), block.size(), at.depth, scratch + at.keys, round_up(at.depth, kMaxLanes));
    copy_matrix(transposed_values.from(0, key), at.width, block.size(), scratch + at.values, kKeysAtOnce);
    HWY_DYNAMIC_DISPATCH(take_block)(r, at, block, scratch);
  }
  HWY_DYNAMIC_DISPATCH(finish_rows)(r, at, scratch);
  for (int64_t i = 0; i < r.rows.size(); ++i) {
    if (r.has_no_weights(scratch[at.sums + i])) r.weigh_by_zero(values, r.p.out.row(r.batch, r.head(i), r.query(i)));
  }
}

template void attend_many_rows(const AttentionRows&, Matrix, Matrix, float*);
template void attend_many_rows(const AttentionRows&, HalfMatrix, HalfMatrix, float*);

}  // namespace ferrule::kernels
#endif
