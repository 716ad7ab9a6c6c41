/** @file Small interfaces that tell the built-in passes how to treat an op. Since ABI 2. */
#ifndef FERRULE_TRAITS_H
#define FERRULE_TRAITS_H

#include <ferrule/editor.h>

FRL_BEGIN_DECLS

#if FRL_TARGET_ABI >= 2

/** The name of an op's `frl_interface` whose table is an `frl_precision_v1`. */
#define FRL_PRECISION_V1 "ferrule.precision/1"

enum {
  FRL_PRECISION_FULL = 0,      /**< It stays in float32, as does an op without the interface. */
  FRL_PRECISION_AS_INPUTS = 1, /**< It is as safe in 16 bits as its inputs are, and runs so when they come so. */
  FRL_PRECISION_NARROW = 2     /**< It gains enough from 16 bits to have its inputs cast. */
};

/** What the pass `mixed_precision` does with the op, which must take float16 and bfloat16 wherever it takes float32. */
typedef struct frl_precision_v1 {
  uint64_t struct_size;
  int64_t precision; /**< FRL_PRECISION_* */
} frl_precision_v1;

/** The name of an op's `frl_interface` whose table is an `frl_training_v1`. */
#define FRL_TRAINING_V1 "ferrule.training/1"

/** One request for the form that a node has during training. */
typedef struct frl_training_form {
  uint64_t struct_size;
  frl_editor* editor;
  const frl_node* node;
  /** Inside a subgraph, for an op with `FRL_OP_RANDOM`: float32 numbers from 0 up to 1, in the shape of input 0. The
   *  form must draw no others, because the gradient runs the subgraph again and needs the same ones. Otherwise NULL. */
  const frl_value* noise;
  const frl_value** outputs;     /**< For the callback to set, one for each output. */
  const frl_value** next_inputs; /**< For the callback to set: each statistic's value in the next step, by input. */
} frl_training_form;

/** For an op that behaves differently while the pass `train` trains a model, as Dropout and BatchNormalization do. */
typedef struct frl_training_v1 {
  uint64_t struct_size;
  uint64_t statistics; /**< Bit `i`: input `i` is a constant that becomes a parameter, and that each step updates. */
  frl_error* (*expand)(void* user_data, const frl_training_form* form); /**< `user_data` is the interface's. */
} frl_training_v1;

/** The name of an op's `frl_interface` whose table is an `frl_unfolded_v1`. */
#define FRL_UNFOLDED_V1 "ferrule.unfolded/1"

/** For an op whose lowering pass reads weights as the model stores them, such as in float16 or transposed. Without it,
 *  `fold_constants` would first compute them in the form that the node takes. It is asked only when compiling. */
typedef struct frl_unfolded_v1 {
  uint64_t struct_size;
  /** Whether `source`, which reads constants, is to stay. It gives the node's input `input`, directly or through one
   *  further node. It stays only if all of its users say so. `out_kept` starts as 0. */
  frl_error* (*keeps)(void* user_data, const frl_node* node, int64_t input, const frl_node* source, const char* device,
                      int32_t* out_kept);
} frl_unfolded_v1;

#endif

FRL_END_DECLS

#endif
