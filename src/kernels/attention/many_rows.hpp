// Attention for more than a few queries of each head of keys.
#pragma once

#include "gemm/panel.hpp"
#include "kernels/attention.hpp"

namespace ferrule::kernels {

/// Some of the rows that share one head of keys and values. A row is one head of one query, and the heads of a query
/// are neighbours.
struct AttentionRows {
  static constexpr int64_t kMost = 512;

  int64_t query(int64_t row) const { return p.group == 1 ? rows.begin + row : (rows.begin + row) / p.group; }
  int64_t head(int64_t row) const { return shared * p.group + rows.begin + row - query(row) * p.group; }

  /// The part of `keys` that at least one of the rows in `some` attends to.
  Span visible(Span some, Span keys) const {
    const int64_t begin = std::clamp(p.position + query(some.begin) + 1 - p.window, keys.begin, keys.end);
    return {begin, std::clamp(p.position + query(some.end - 1) + 1, begin, keys.end)};
  }

  /// Whether all weights of a row are 0, given the sum of its exponentials.
  bool has_no_weights(float sum) const { return p.keys == 0 || (p.nan_to_zero && !(sum > 0)); }

  /// Writes the result of such a row. It is 0, but NaN where a value is not finite, as in the plain product.
  template <class T>
  void weigh_by_zero(MatrixOf<T> values, float* out) const {
    constexpr float kZero = 0;
    gemm({.m = 1, .n = p.width, .k = p.keys, .a = {&kZero, 0, 0}, .c = out}, values);
  }

  const Attention& p;
  int64_t batch, shared;  ///< The batch item, and its KV head.
  Span rows;
};

/// The scratch of one thread, in floats.
int64_t many_rows_scratch(int64_t depth, int64_t width);

/// Writes the rows' results. `keys` is [keys, depth] and `values` is [keys, width], of float or Float16.
template <class T>
void attend_many_rows(const AttentionRows& rows, MatrixOf<T> keys, MatrixOf<T> values, float* scratch);

}  // namespace ferrule::kernels
