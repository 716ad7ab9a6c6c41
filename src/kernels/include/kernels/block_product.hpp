#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/finisher.hpp"
#include "kernels/parallel.hpp"

namespace ferrule::kernels {

/// A matrix `[k, n]` of 2-, 4- or 8-bit codes, each of which stands for `(code - zero point) * scale`. A column is
/// stored as whole blocks of codes, the first code in the lowest bits. The other arrays are `[n, blocks]`.
struct BlockMatrix {
  int64_t k = 0, n = 0;
  int64_t bits = 4;
  int64_t block = 32;  ///< A power of two, and at least 16.
  const uint8_t* codes = nullptr;
  const float* scales = nullptr;
  /// With neither, the zero point is the middle code, `1 << (bits - 1)`.
  const uint8_t* zero_points = nullptr;
  const float* real_zero_points = nullptr;

  int64_t blocks() const { return (k + block - 1) / block; }
  float zero_point(int64_t index) const {
    return zero_points ? zero_points[index] : real_zero_points ? real_zero_points[index] : 1 << (bits - 1);
  }
};

/// `c[m, n] = a[m, k] * b + bias[n]`, all row-major. The matrix is read as it is, and never expanded whole.
struct BlockProduct {
  int64_t m = 0;
  const float* a = nullptr;
  BlockMatrix b;
  const float* bias = nullptr;  ///< Optional.
  float* c = nullptr;
  /// Lets each block of `a` be rounded to 8 bits, of which 127 stands for its largest magnitude. That is faster.
  bool may_round = false;
  const Finisher* finisher = nullptr;  ///< Runs last.

  /// The bytes of scratch memory, which must be aligned to 64. This may be called before the pointers are set.
  size_t scratch_size() const;
  void run(void* scratch, const Parallel& parallel = {}) const;
};

}  // namespace ferrule::kernels
