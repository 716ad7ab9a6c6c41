/// Helpers with which decompositions and quantised forms add the internal ops on unsigned bytes.
#pragma once

#include "support/op.hpp"

namespace ferrule::ops {

/// The inputs of IntegerConv and IntegerMatMul. Without `w_scale` the result is the int32 sums, and with `y_scale` it
/// is bytes. Otherwise it is float32.
struct IntegerInputs {
  Value x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, integer_bias, bias;

  Values list() const {
    return {x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, integer_bias, bias};
  }
};

/// Converts between int8 and uint8 by adding or subtracting 128. The real values stay the same if the zero point is
/// converted too.
Value as_bytes_of(DType dtype, Value bytes);

/// Returns the zero point to use once an array of `dtype` has been converted to uint8. `zero_point` may be omitted.
Value unsigned_zero_point(const Editor& editor, Value zero_point, DType dtype);

/// An IntegerConv of images whose channels come first, between the transpositions that it needs.
Value integer_conv(IntegerInputs inputs, Attrs attrs);

// The quantised forms of the built-in ops. Ops that only move elements use `on_bytes` instead.
Value quantized_conv(const QuantizedForm& form);
Value quantized_product(const QuantizedForm& form);  ///< The form of both MatMul and Gemm.
Value quantized_add(const QuantizedForm& form);
Value quantized_mul(const QuantizedForm& form);
Value quantized_max_pool(const QuantizedForm& form);
Value quantized_average_pool(const QuantizedForm& form);
Value quantized_mean(const QuantizedForm& form);
Value quantized_concat(const QuantizedForm& form);
Value quantized_pad(const QuantizedForm& form);
Values quantized_transpose(const QuantizedForm& form);

}  // namespace ferrule::ops
