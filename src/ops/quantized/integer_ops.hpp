/// Adding the internal ops that work on unsigned bytes, for decompositions and quantised forms.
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

/// The same bytes as `dtype`, by adding or subtracting 128. That changes nothing if a zero point goes the same way.
Value as_bytes_of(DType dtype, Value bytes);

/// The zero point of an array of `dtype`, which may be left out, once the array has been made unsigned.
Value unsigned_zero_point(const Editor& editor, Value zero_point, DType dtype);

/// An IntegerConv of images whose channels come first, between the transpositions that it needs.
Value integer_conv(IntegerInputs inputs, Attrs attrs);

// The quantised forms of the built-in ops. Ops that only move elements have `on_bytes`.
Value quantized_conv(const QuantizedForm& form);
Value quantized_product(const QuantizedForm& form);  ///< Of MatMul and Gemm.
Value quantized_add(const QuantizedForm& form);
Value quantized_mul(const QuantizedForm& form);
Value quantized_max_pool(const QuantizedForm& form);
Value quantized_average_pool(const QuantizedForm& form);
Value quantized_mean(const QuantizedForm& form);
Value quantized_concat(const QuantizedForm& form);
Value quantized_pad(const QuantizedForm& form);
Values quantized_transpose(const QuantizedForm& form);

}  // namespace ferrule::ops
