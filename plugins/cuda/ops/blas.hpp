/// Matrix products on cuBLASLt.
#pragma once

#include "ops/epilogue.hpp"

namespace ferrule::cuda {

/// `count` row-major products `Y[m,n] = alpha * A[m,k] * B[k,n]`. Y is contiguous.
struct Product {
  DType dtype;
  int64_t m, n, k;
  bool transposed_a, transposed_b;  ///< Whether it is stored as [k,m], or as [n,k].
  int64_t count = 1, a_stride = 0, b_stride = 0;
  double alpha = 1;
  bool tf32 = false;
  int64_t alignment = kAlignment;  ///< Of A, B, Y and the residual, in bytes.
  bool has_bias = false;           ///< Of `n` elements.
  bool has_residual = false;
  Activation activation = Activation::none;
};

class BlasPlan {
 public:
  /// Null if cuBLASLt has no algorithm for it.
  static std::shared_ptr<const BlasPlan> find(Gpu& gpu, const Product& product);
  BlasPlan(Gpu& gpu, const Product& product);

  int64_t workspace_size() const { return static_cast<int64_t>(found_.workspaceSize); }
  void run(const void* a, const void* b, const void* bias, const void* residual, void* y, void* workspace,
           CUstream stream) const;

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasStatus_t>;

  Layout layout(int64_t rows, int64_t columns, int64_t stride) const;
  Owned<cublasLtMatmulDesc_t, cublasStatus_t> describe(const void* bias) const;

  cublasLtHandle_t handle_;
  Product product_;
  Layout a_, b_, y_;
  cublasLtMatmulHeuristicResult_t found_{};
};

}  // namespace ferrule::cuda
