/** @file The interface through which an op works on quantised arrays without turning them into floats. Since ABI 2. */
#ifndef FERRULE_QUANTIZED_H
#define FERRULE_QUANTIZED_H

#include <ferrule/editor.h>

FRL_BEGIN_DECLS

#if FRL_TARGET_ABI >= 2

/** The name of an op's `frl_interface` whose table is an `frl_quantized_v1`. */
#define FRL_QUANTIZED_V1 "ferrule.quantized/1"

/** A float32 value as the inputs of the DequantizeLinear that gives it: `(bytes - zero_point) * scale`. */
typedef struct frl_quantized_value {
  uint64_t struct_size;
  /** With one scale they are uint8, unless they are a constant. Otherwise they may also be int8. */
  const frl_value* bytes;
  const frl_value* scale;      /**< A float32 constant: a positive scalar, or a vector that runs along `axis`. */
  const frl_value* zero_point; /**< A constant with the dtype of `bytes` and the shape of `scale`. */
  int64_t axis;                /**< Counted from the front; 0 with one scale. */
} frl_quantized_value;

/** One request for the quantised form of a node, at least one of whose inputs is quantised. Dims may be symbolic. */
typedef struct frl_quantized_form {
  uint64_t struct_size;
  frl_editor* editor;
  const frl_node* node;
  const frl_quantized_value* const* inputs; /**< One for each input; NULL for one that is not quantised. */
  /** If the first output is only ever quantised to bytes, perhaps after ops that clamp it, these are the scalar scale
   *  and the uint8 zero point of that. The callback may then round and saturate the output in that way. Else NULL. */
  const frl_value* output_scale;
  const frl_value* output_zero_point;
  /** For the callback to set, one for each output, with that output's type. Leaving all NULL declines. */
  const frl_value** outputs;
} frl_quantized_form;

/** For a pure op. Elementwise ops of one input need none, since between bytes they become a lookup table. */
typedef struct frl_quantized_v1 {
  uint64_t struct_size;
  /** Adds nodes that compute the outputs from the bytes, when compiling for the CPU. An output should end in a
   *  DequantizeLinear, which disappears if its users take bytes too. `user_data` is the interface's. */
  frl_error* (*expand)(void* user_data, const frl_quantized_form* form);
} frl_quantized_v1;

#endif

FRL_END_DECLS

#endif
