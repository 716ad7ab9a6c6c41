/** @file The host's own float32 loops, for the CPU kernels of plugins. Since ABI 2. */
#ifndef FERRULE_HOST_KERNELS_H
#define FERRULE_HOST_KERNELS_H

#include <ferrule/kernel.h>

FRL_BEGIN_DECLS

#if FRL_TARGET_ABI >= 2

/** The elementwise nodes that a kernel has taken over from the plan. The handle has one owner, and serves only the step
 *  that it was taken for. It is immutable, so threads may share it. */
typedef struct frl_epilogue frl_epilogue;

/** A matrix whose element (i, j) is `data[i * row_stride + j * column_stride]`. The strides count elements and have no
 *  defaults: a row-major matrix has the `column_stride` 1. Swapping the strides transposes the matrix. */
typedef struct frl_matrix {
  uint64_t struct_size;
  const void* data; /**< float32. */
  int64_t row_stride;
  int64_t column_stride;
} frl_matrix;

enum {
  /** Divides the work among the call's threads. A task of `frl_call_parallel_for` must not set it. */
  FRL_GEMM_THREADED = 1
};

/** `c[m, n] = alpha * a[m, k] * b[k, n] + bias[n] + addend[m, n]`, all in float32, and then the epilogue. Any of the
 *  three sizes may be 0. */
typedef struct frl_gemm {
  uint64_t struct_size;
  int64_t m;
  int64_t n;
  int64_t k;
  const frl_matrix* a;
  const frl_matrix* b;  /**< Not read if there is `packed_b`. */
  const void* packed_b; /**< What `pack` wrote for the same `k` and `n`, or NULL. */
  void* c;              /**< The elements of each row are contiguous. It overlaps neither `a` nor `b`. */
  int64_t c_row_stride; /**< In elements, and at least `n`. */
  double alpha;         /**< As in BLAS, 0 means zero: set it to 1 for a plain product. It is rounded to float32. */
  const void* bias;     /**< `n` contiguous elements, or NULL. */
  const void* addend;   /**< A matrix with the strides of `c`. It may be `c` itself, or NULL. */
  /** May be NULL. Otherwise `c` must lie within the call's first output, and the epilogue runs on all of `c`. */
  const frl_epilogue* epilogue;
  uint64_t flags; /**< FRL_GEMM_* */
} frl_gemm;

/** The functions of `frl_host_kernels_v1.map`. Each is as accurate as the built-in op that computes it. */
enum {
  FRL_MATH_EXP = 1,
  FRL_MATH_LOG = 2,
  FRL_MATH_SQRT = 3,
  FRL_MATH_TANH = 4,
  FRL_MATH_ERF = 5,
  FRL_MATH_SIN = 6,
  FRL_MATH_COS = 7,
  FRL_MATH_SIGMOID = 8,
  FRL_MATH_SILU = 9,       /**< `x * sigmoid(x)` */
  FRL_MATH_GELU = 10,      /**< The exact form, with `erf`. */
  FRL_MATH_GELU_TANH = 11, /**< The approximation with `tanh`. */
  FRL_MATH_SOFTPLUS = 12,
  FRL_MATH_SOFTMAX = 13 /**< Over all `count` elements, as one row. */
};

/** The host fills in this table. All memory is host memory, and `call` and `prepare` are the very pointers that the
 *  kernel was given. `gemm`, `map` and `run_epilogue` allocate nothing, and any number of tasks may call them at once.
 *  The last bits of their results may depend on the CPU, the number of threads and the release. */
typedef struct frl_host_kernels_v1 {
  uint64_t struct_size;
  /** Computes the product on the calling thread, unless it has FRL_GEMM_THREADED. It is complete on return. */
  frl_error* (*gemm)(const frl_call* call, const frl_gemm* product);
  /** Gives the number of bytes that `pack` writes. */
  frl_error* (*packed_size)(int64_t k, int64_t n, int64_t* out_size);
  /** Rearranges the right operand `b[k, n]` for products of any `m`, into `packed`, which is aligned to 64. Call it
   *  from the `fill` of `frl_prepare_pack`, so that plans share the result. The layout depends on the CPU and on the
   *  release, so never save it. */
  frl_error* (*pack)(int64_t k, int64_t n, const frl_matrix* b, void* packed);
  /** Applies one of FRL_MATH_* to `count` float32 numbers. `y` may be `x`, but must not overlap it otherwise. A
   *  function that the host does not know gives FRL_ERROR_UNSUPPORTED. */
  frl_error* (*map)(int32_t function, const void* x, void* y, int64_t count);

  /** Gives the node's epilogue as a new handle, or NULL if it has none: see `frl_epilogue_v1`. With a handle it also
   *  sets `prepare->absorbs_follower`. Each run of the kernel must then apply the epilogue exactly once to each element
   *  of its first output, by `run_epilogue` or by `gemm`. */
  frl_error* (*take_epilogue)(frl_prepare* prepare, frl_epilogue** out_epilogue);
  /** Applies the epilogue in place to finished elements of the call's first output: `rows` runs of `columns` elements.
   *  The first run starts at element number `first`, and each starts `row_stride` elements after the one before. The
   *  runs must not overlap, and need not follow the output's shape. A NULL `epilogue` does nothing. */
  frl_error* (*run_epilogue)(const frl_call* call, const frl_epilogue* epilogue, int64_t first, int64_t rows,
                             int64_t columns, int64_t row_stride);
  /** Call it from the kernel's `destroy_data`. It accepts NULL. */
  void (*release_epilogue)(frl_epilogue* epilogue);
} frl_host_kernels_v1;

/** Gives the table, which lives as long as the process. */
FRL_EXPORT frl_error* frl_context_get_host_kernels(const frl_context* context, const frl_host_kernels_v1** out_kernels);

#endif

FRL_END_DECLS

#endif
