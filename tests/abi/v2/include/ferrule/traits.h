/** @file Small interfaces that tell the built-in passes how to treat an op. Since ABI 2. */
#ifndef FERRULE_TRAITS_H
#define FERRULE_TRAITS_H

#include <ferrule/editor.h>

FRL_BEGIN_DECLS

#if FRL_TARGET_ABI >= 2

/** The name of an op's `frl_interface` whose table is an `frl_precision_v1`. */
#define FRL_PRECISION_V1 "ferrule.precision/1"

enum {
  FRL_PRECISION_FULL = 0,      /**< The op stays in float32, as does an op without the interface. */
  FRL_PRECISION_AS_INPUTS = 1, /**< The op is safe in 16 bits, and runs in them if its inputs already have 16 bits. */
  FRL_PRECISION_NARROW = 2     /**< The op gains enough from 16 bits to have its inputs cast. */
};

/** What the pass `mixed_precision` may do with the op. Unless that is FRL_PRECISION_FULL, the op must take float16 and
 *  bfloat16 wherever it takes float32. */
typedef struct frl_precision_v1 {
  uint64_t struct_size; /**< It must cover `precision`. */
  int64_t precision;    /**< FRL_PRECISION_* */
} frl_precision_v1;

/** The name of an op's `frl_interface` whose table is an `frl_training_v1`. */
#define FRL_TRAINING_V1 "ferrule.training/1"

/** One request for the form that a node has during training. It is valid during the callback. */
typedef struct frl_training_form {
  uint64_t struct_size;
  frl_editor* editor;
  const frl_node* node;
  /** NULL, unless the node is inside a subgraph and its op has FRL_OP_RANDOM. It is then a float32 array in the shape
   *  of input 0, of random numbers that are at least 0 and less than 1. The form must draw no others, because the
   *  gradient runs the subgraph again and needs the same ones. */
  const frl_value* noise;
  const frl_value** outputs; /**< For the callback to set: one for each output of the node. It cannot decline. */
  /** One entry for each input of the node. For each statistic, the callback must set its value in the next step. */
  const frl_value** next_inputs;
} frl_training_form;

/** For an op that behaves differently while the pass `train` trains a model, as Dropout and BatchNormalization do. */
typedef struct frl_training_v1 {
  uint64_t struct_size;
  /** Bit `i`: input `i` is a statistic, such as a running mean. That must be a constant or a parameter that no other
   *  node uses. It becomes a parameter, which each step updates. */
  uint64_t statistics;
  /** Required. It adds the nodes of the training form, and the host then removes the old node. `user_data` is the
   *  interface's. */
  frl_error* (*expand)(void* user_data, const frl_training_form* form);
} frl_training_v1;

/** The name of an op's `frl_interface` whose table is an `frl_unfolded_v1`. */
#define FRL_UNFOLDED_V1 "ferrule.unfolded/1"

/** For an op whose lowering pass reads weights as the model stores them, such as in float16 or transposed. Without this
 *  interface, constant folding would first compute the weights in the form that the node takes. It is asked only when
 *  compiling. A node that was kept, and that no pass removes, is still computed before it is needed. */
typedef struct frl_unfolded_v1 {
  uint64_t struct_size;
  /** Required. Whether constant folding should leave the node `source`, whose first input is a constant, in the graph.
   *  `source` gives input number `input` of `node`, directly or through one further node that has one input. It stays
   *  only if all of its users say so. `device` is what is being compiled for, such as "cpu". `out_kept` starts as 0,
   *  and `user_data` is the interface's. */
  frl_error* (*keeps)(void* user_data, const frl_node* node, int64_t input, const frl_node* source, const char* device,
                      int32_t* out_kept);
} frl_unfolded_v1;

#endif

FRL_END_DECLS

#endif
