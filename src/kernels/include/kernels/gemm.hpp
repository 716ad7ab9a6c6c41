#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/activation.hpp"
#include "kernels/finisher.hpp"
#include "kernels/half.hpp"
#include "kernels/parallel.hpp"

namespace ferrule::kernels {

/// A strided view: element (i, j) is `data[i * row_stride + j * column_stride]`. Swapping the strides transposes it.
template <class T>
struct MatrixOf {
  const T* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  /// The part that starts at the given element.
  MatrixOf from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

using Matrix = MatrixOf<float>;
using HalfMatrix = MatrixOf<Float16>;

/// Turns a product into `clamp(alpha * product + row_bias[i] + column_bias[j] + residual[i, j])`. Null terms drop out.
struct Epilogue {
  float alpha = 1;
  const float* row_bias = nullptr;
  const float* column_bias = nullptr;
  const float* residual = nullptr;  ///< May be the output itself, which accumulates.
  int64_t residual_stride = 0;      ///< Between its rows.
  Clamp clamp;
  const Finisher* finisher = nullptr;  ///< Runs last.
};

/// `c[m, n] = epilogue(a[m, k] * b[k, n])`. The product is zero when `k` is.
struct Gemm {
  int64_t m = 0, n = 0, k = 0;
  Matrix a;
  Matrix b;
  const float* packed_b = nullptr;  ///< From `pack_b`, for the same `k` and `n`. When set, `b` is not read.
  float* c = nullptr;
  int64_t c_stride = 0;  ///< Between rows.
  Epilogue epilogue;
};

/// The bytes that `pack_b` writes: a multiple of 64.
size_t packed_b_size(int64_t k, int64_t n);

/// Lays out a right operand that many products will use, whatever their `m`. `packed` is aligned to 64 bytes.
void pack_b(int64_t k, int64_t n, Matrix b, float* packed);
/// Packs a 16-bit operand without converting it, which takes half of `packed_b_size`.
template <HalfFloat T>
void pack_b(int64_t k, int64_t n, MatrixOf<T> b, T* packed);

/// Whether `gemm` gains from `pack_b`. A product with few rows reads a large `b` faster if it is not packed.
bool packing_pays(int64_t m, int64_t k, int64_t n);

/// Needs no scratch, so that a parallel task can call it with the default `parallel`. Uses up to 100 KiB of stack.
void gemm(const Gemm& product, const Parallel& parallel = {});

/// These take the right operand as an argument.
/// 16-bit elements are converted to float32 piece by piece as they are used.
template <class T>
void gemm(const Gemm& product, MatrixOf<T> b, const Parallel& parallel = {});
template <HalfFloat T>
void gemm(const Gemm& product, const T* packed_b, const Parallel& parallel = {});

}  // namespace ferrule::kernels
