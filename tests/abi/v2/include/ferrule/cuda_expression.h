/** @file The interface through which an elementwise op runs on CUDA, alone or fused with its neighbours. */
#ifndef FERRULE_CUDA_EXPRESSION_H
#define FERRULE_CUDA_EXPRESSION_H

#include <ferrule/base.h>

FRL_BEGIN_DECLS

/** The name of an op's `frl_interface` whose table is an `frl_cuda_expression_v1`. */
#define FRL_CUDA_EXPRESSION_V1 "ferrule.cuda_expression/1"

/** For a pure op with one output, each element of which depends only on the matching elements of the broadcast inputs.
 *  The plugin "cuda" compiles the text at run time, so the op's own plugin needs no CUDA to be built or loaded. */
typedef struct frl_cuda_expression_v1 {
  uint64_t struct_size;
  /** CUDA C++ for one element of the output, such as "x > 0 ? x : alpha * x". It may use CUDA's maths functions and:
   *
   *  | Name        | Meaning                                                                            |
   *  |-------------|------------------------------------------------------------------------------------|
   *  | `x0`, `x1`  | the elements of the inputs, none of which may be left out; `x` is `x0`             |
   *  | `T`         | the type of `x0`. Both float16 and bfloat16 are computed as `float`                |
   *  | attributes  | by name: an int as `long long`, a float as `T`, or as `double` if `T` is no float  | */
  const char* expression;
} frl_cuda_expression_v1;

FRL_END_DECLS

#endif
