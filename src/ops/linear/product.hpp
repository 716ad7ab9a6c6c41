/// The shapes of NumPy's matmul, which the float and the integer products share.
#pragma once

#include "support/op.hpp"

namespace ferrule::ops {

/// The first operand's dims other than its last two broadcast with the second's. A vector counts as a matrix of one
/// row (on the left) or one column (on the right), which the result drops.
Shape matmul_output_shape(Shape a, Shape b);

/// A matmul as `count` products of `[m, k]` by `[k, n]`.
class MatrixBatch {
 public:
  /// Which matrix of each operand a product uses.
  struct Pair {
    int64_t left = 0;
    int64_t right = 0;
  };

  /// With `stack_rows`, left matrices that share one right matrix are treated as a single tall matrix.
  MatrixBatch(Ints a, Ints b, bool stack_rows = true);

  Pair operator[](int64_t index) const {
    Pair pair;
    for (const auto& [size, step] : axes_) {
      pair.left += index % size * step.left;
      pair.right += index % size * step.right;
      index /= size;
    }
    return pair;
  }

  int64_t m, n, k;
  int64_t count = 1;
  int64_t right_count = 1;  ///< The matrices in the right operand.

 private:
  std::vector<std::pair<int64_t, Pair>> axes_;  // The size and strides of each batch axis, innermost first.
};

}  // namespace ferrule::ops
