/// The host's GEMM, vector maths and epilogues, for CPU kernels. Define FRL_TARGET_ABI as 2 or more to see them.
#pragma once

#include <ferrule/cpp/kernel.hpp>

#if FRL_TARGET_ABI >= 2
namespace ferrule {
namespace detail {

inline const frl_host_kernels_v1* host_kernels(const Prepare& prepare) {
  return get<const frl_host_kernels_v1*>(api().context_get_host_kernels, prepare.get()->context);
}

}  // namespace detail

/// The elementwise nodes after a node whose op `hosts_epilogue`. Making one takes them from the plan, so the kernel
/// must then run it once on each element of its first output. It is false, and does nothing, if no such nodes follow.
class Epilogue {
 public:
  explicit Epilogue(const Prepare& prepare)
      : host_(detail::host_kernels(prepare)),
        raw_(detail::get<frl_epilogue*>(host_->take_epilogue, prepare.get()), host_->release_epilogue) {}

  /// The C handle.
  const frl_epilogue* get() const { return raw_.get(); }
  /// Whether there are any nodes to run.
  explicit operator bool() const { return raw_ != nullptr; }

  /// Changes `count` finished elements of the output, from position `first`.
  void operator()(const Call& call, int64_t first, int64_t count) const { (*this)(call, first, 1, count, count); }
  /// The same for `rows` runs of `columns` elements, which lie `row_stride` apart.
  void operator()(const Call& call, int64_t first, int64_t rows, int64_t columns, int64_t row_stride) const {
    check(host_->run_epilogue(call.get(), get(), first, rows, columns, row_stride));
  }

 private:
  const frl_host_kernels_v1* host_;
  std::shared_ptr<frl_epilogue> raw_;
};

/// A matrix of floats in memory. Element (i, j) is `data[i * row_stride + j * column_stride]`, so swapping the strides
/// transposes it.
struct StridedMatrix {
  /// This matrix as a C struct.
  frl_matrix to_c() const { return {sizeof(frl_matrix), data, row_stride, column_stride}; }

  /// The first element, and the strides in elements.
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

/// The arguments of a GEMM, which computes `c[m, n] = alpha * a[m, k] * b[k, n] + bias[n] + addend[m, n]` and then runs
/// the epilogue. `packed_b`, `bias`, `addend` and `epilogue` may be null. See `frl_gemm`.
struct MatrixProduct {
  int64_t m = 0, n = 0, k = 0;
  StridedMatrix a, b;
  const void* packed_b = nullptr;
  float* c = nullptr;
  int64_t c_row_stride = n;
  float alpha = 1;
  const float* bias = nullptr;
  const float* addend = nullptr;
  const Epilogue* epilogue = nullptr;
};

/// The functions that `HostKernels::map` can apply. See FRL_MATH_*.
enum class Math : uint8_t {
  exp = FRL_MATH_EXP,
  log,
  sqrt,
  tanh,
  erf,
  sin,
  cos,
  sigmoid,
  silu,
  gelu,
  gelu_tanh,
  softplus,
  softmax
};

/// The host's GEMM and vector maths. A kernel makes this object while it is prepared, and keeps it for its runs. See
/// `frl_host_kernels_v1`.
class HostKernels {
 public:
  explicit HostKernels(const Prepare& prepare) : host_(detail::host_kernels(prepare)) {}

  /// Computes the product on the calling thread, which may be in a task of `parallel_for`.
  void gemm(const Call& call, const MatrixProduct& product) const { multiply(call, product, 0); }
  /// Computes the product on all of the call's threads.
  void threaded_gemm(const Call& call, const MatrixProduct& product) const {
    multiply(call, product, FRL_GEMM_THREADED);
  }

  /// Packs `b[k, n]`, which lies in the constant `input`, once for all plans. Pass the result as
  /// `MatrixProduct::packed_b`. `variant` is as in `Prepare::pack`.
  const void* pack(const Prepare& prepare, int input, int64_t k, int64_t n, StridedMatrix b,
                   int64_t variant = 0) const {
    const frl_matrix raw = b.to_c();
    return prepare.pack<std::byte>({input}, variant, detail::get<int64_t>(host_->packed_size, k, n),
                                   [&](std::byte* packed) { check(host_->pack(k, n, &raw, packed)); });
  }

  /// Applies a function to the `count` elements of `x`, and writes the results to `y`, which may be `x`.
  void map(Math function, const float* x, float* y, int64_t count) const {
    check(host_->map(static_cast<int32_t>(function), x, y, count));
  }

 private:
  void multiply(const Call& call, const MatrixProduct& product, uint64_t flags) const {
    const frl_matrix a = product.a.to_c(), b = product.b.to_c();
    const frl_gemm raw{.struct_size = sizeof raw,
                       .m = product.m,
                       .n = product.n,
                       .k = product.k,
                       .a = &a,
                       .b = &b,
                       .packed_b = product.packed_b,
                       .c = product.c,
                       .c_row_stride = product.c_row_stride,
                       .alpha = product.alpha,
                       .bias = product.bias,
                       .addend = product.addend,
                       .epilogue = product.epilogue != nullptr ? product.epilogue->get() : nullptr,
                       .flags = flags};
    check(host_->gemm(call.get(), &raw));
  }

  const frl_host_kernels_v1* host_;
};

}  // namespace ferrule
#endif
