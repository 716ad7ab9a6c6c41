/** @file The host's own float32 loops, for the CPU kernels of plugins. Since ABI 2. */
#ifndef FERRULE_HOST_KERNELS_H
#define FERRULE_HOST_KERNELS_H

#include <ferrule/kernel.h>

FRL_BEGIN_DECLS

#if FRL_TARGET_ABI >= 2

/** The elementwise nodes that a kernel has taken over from the plan. It is immutable, so threads may share it. */
typedef struct frl_epilogue frl_epilogue;

/** A matrix whose element (i, j) is `data[i * row_stride + j * column_stride]`. Swapping the strides transposes it. */
typedef struct frl_matrix {
  uint64_t struct_size;
  const void* data; /**< float32. */
  int64_t row_stride;
  int64_t column_stride;
} frl_matrix;

enum {
  FRL_GEMM_THREADED = 1 /**< It shares its work among the call's threads. A task of `parallel_for` must not ask that. */
};

/** `c[m, n] = alpha * a[m, k] * b[k, n] + bias[n] + addend[m, n]`, all in float32, and then the epilogue. */
typedef struct frl_gemm {
  uint64_t struct_size;
  int64_t m;
  int64_t n;
  int64_t k;
  const frl_matrix* a;
  const frl_matrix* b;  /**< Not read if there is `packed_b`. */
  const void* packed_b; /**< What `pack` wrote for the same `k` and `n`, or NULL. */
  void* c;              /**< Its columns are contiguous, and it overlaps neither `a` nor `b`. */
  int64_t c_row_stride;
  double alpha;
  const void* bias;             /**< May be NULL. */
  const void* addend;           /**< May be NULL, or `c` itself. It has the row stride of `c`. */
  const frl_epilogue* epilogue; /**< May be NULL. Otherwise `c` is a part of the call's first output. */
  uint64_t flags;               /**< FRL_GEMM_* */
} frl_gemm;

/** The functions of `frl_host_kernels_v1.map`, which are those of the built-in ops. */
enum {
  FRL_MATH_EXP = 1,
  FRL_MATH_LOG = 2,
  FRL_MATH_SQRT = 3,
  FRL_MATH_TANH = 4,
  FRL_MATH_ERF = 5,
  FRL_MATH_SIN = 6,
  FRL_MATH_COS = 7,
  FRL_MATH_SIGMOID = 8,
  FRL_MATH_SILU = 9,
  FRL_MATH_GELU = 10,
  FRL_MATH_GELU_TANH = 11,
  FRL_MATH_SOFTPLUS = 12,
  FRL_MATH_SOFTMAX = 13 /**< Of all the elements together. */
};

/** These use the widest vectors that the CPU has. `gemm`, `map` and `run_epilogue` allocate nothing, and any number of
 *  tasks may call them at once. */
typedef struct frl_host_kernels_v1 {
  uint64_t struct_size;
  frl_error* (*gemm)(const frl_call* call, const frl_gemm* product);
  /** The bytes that `pack` writes. */
  frl_error* (*packed_size)(int64_t k, int64_t n, int64_t* out_size);
  /** Lays out a right operand for products of any `m`, in memory that is aligned to 64. Call it from the `fill` of
   *  `frl_prepare_pack`, so that plans share the result. */
  frl_error* (*pack)(int64_t k, int64_t n, const frl_matrix* b, void* packed);
  /** Applies one of FRL_MATH_* to `count` float32 numbers. `y` may be `x`. */
  frl_error* (*map)(int32_t function, const void* x, void* y, int64_t count);

  /** Gives the node's epilogue as a new handle, or NULL if it has none. See `frl_epilogue_v1`. The kernel must then run
   *  it exactly once on each element of its first output, by `run_epilogue` or by `gemm`. */
  frl_error* (*take_epilogue)(frl_prepare* prepare, frl_epilogue** out_epilogue);
  /** Changes finished elements of the call's first output in place: `rows` runs of `columns` elements, which start at
   *  position `first` and lie `row_stride` apart. A NULL `epilogue` does nothing. */
  frl_error* (*run_epilogue)(const frl_call* call, const frl_epilogue* epilogue, int64_t first, int64_t rows,
                             int64_t columns, int64_t row_stride);
  void (*release_epilogue)(frl_epilogue* epilogue);
} frl_host_kernels_v1;

/** Gives the table, which lives as long as the process. */
FRL_EXPORT frl_error* frl_context_get_host_kernels(const frl_context* context, const frl_host_kernels_v1** out_kernels);

#endif

FRL_END_DECLS

#endif
