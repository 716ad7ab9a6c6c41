/** @file The interface through which an op works on quantised arrays without turning them into floats. Since ABI 2. */
#ifndef FERRULE_QUANTIZED_H
#define FERRULE_QUANTIZED_H

#include <ferrule/editor.h>

FRL_BEGIN_DECLS

#if FRL_TARGET_ABI >= 2

/** The name of an op's `frl_interface` whose table is an `frl_quantized_v1`. */
#define FRL_QUANTIZED_V1 "ferrule.quantized/1"

/** A float32 value, given by the inputs of a DequantizeLinear that computes it: `(bytes - zero_point) * scale`. */
typedef struct frl_quantized_value {
  uint64_t struct_size;
  /** uint8 or int8. If they have one scale and are not a constant, they are always uint8: the host converts them. */
  const frl_value* bytes;
  const frl_value* scale;      /**< A float32 constant: a positive scalar, or a vector that runs along `axis`. */
  const frl_value* zero_point; /**< A constant with the dtype of `bytes` and the shape of `scale`; never NULL. */
  int64_t axis;                /**< Counted from the front; 0 with one scale. */
} frl_quantized_value;

/** One request for the quantised form of a node, at least one of whose inputs is quantised. It is valid during the
 *  callback. Dims may be symbolic. */
typedef struct frl_quantized_form {
  uint64_t struct_size;
  frl_editor* editor;
  const frl_node* node;
  const frl_quantized_value* const* inputs; /**< One for each input of the node; NULL for one that is not quantised. */
  /** Both are NULL, unless every user of the first output quantises it to the same bytes, perhaps after clamping it.
   *  They are then the scalar constants of that quantisation: a float32 scale and a uint8 zero point. The callback may
   *  round and saturate the output to the values that those can represent. */
  const frl_value* output_scale;
  const frl_value* output_zero_point;
  /** For the callback to set: one for each output of the node, with that output's type. Leaving all NULL declines. */
  const frl_value** outputs;
} frl_quantized_form;

/** For a pure op. An elementwise op of one input needs none, because between bytes it becomes a lookup table. When
 *  compiling for the CPU, the default passes ask for the form of a node that reads a DequantizeLinear of bytes that
 *  vary, with a constant scale and zero point. The op must still work on floats, since passes can be disabled. */
typedef struct frl_quantized_v1 {
  uint64_t struct_size;
  /** Required. It adds nodes that compute the outputs from the bytes, and the host then removes the old node. An output
   *  should end in a DequantizeLinear, which disappears if its users take bytes too. `user_data` is the interface's. */
  frl_error* (*expand)(void* user_data, const frl_quantized_form* form);
} frl_quantized_v1;

#endif

FRL_END_DECLS

#endif
