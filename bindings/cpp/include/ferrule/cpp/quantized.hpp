/// How an op works on quantised inputs, through FRL_QUANTIZED_V1. Define FRL_TARGET_ABI as 2 or more to see it.
#pragma once

#include <ferrule/cpp/offered.hpp>

#if FRL_TARGET_ABI >= 2
namespace ferrule {

/// A quantised value, which stands for `(bytes - zero_point) * scale`. See `frl_quantized_value`.
struct Quantized {
  Value bytes, scale, zero_point;
  /// The axis that the scales and zero points run along, if there are several.
  int64_t axis = 0;

  /// False for a value that is not quantised.
  explicit operator bool() const { return scale != Value(); }

  /// Whether it is quantised with one scale and zero point for the whole array.
  bool per_tensor() const { return scale && scale.rank() == 0; }
  /// The scale and the zero point as numbers, for a value that is quantised `per_tensor`.
  float scale_number() const { return scale.constant().to_vector<float>().at(0); }
  int32_t zero_point_number() const { return zero_point.constant().to_vector<int32_t>().at(0); }

  /// Other bytes with the same scale, zero point and axis.
  Quantized with(Value other) const { return {other, scale, zero_point, axis}; }

  /// Adds the node that gives the float32 value.
  Value dequantize() const { return apply("DequantizeLinear", {bytes, scale, zero_point}, {{"axis", axis}}); }
  /// Adds the node that quantises a float32 value in this way.
  Value quantize(Value real) const { return apply("QuantizeLinear", {real, scale, zero_point}, {{"axis", axis}}); }
};

/// The argument of an op's quantised form, which returns the value or values for the node's outputs, or none to
/// decline.
class QuantizedForm : public Rule {
 public:
  explicit QuantizedForm(const frl_quantized_form* raw) : Rule(raw->editor, raw->node), raw_(raw) {}

  /// An input of the node in its quantised form. The result is false if the input is not quantised.
  Quantized quantized_input(int64_t index = 0) const {
    const frl_quantized_value* input = 0 <= index && index < input_count() ? raw_->inputs[index] : nullptr;
    if (input == nullptr) return {};
    return {Value(input->bytes), Value(input->scale), Value(input->zero_point), input->axis};
  }

  /// How the first output is going to be quantised, with no bytes yet; false if it is needed as floats.
  Quantized quantized_output() const { return {{}, Value(raw_->output_scale), Value(raw_->output_zero_point)}; }

 private:
  const frl_quantized_form* raw_;
};

/// The quantised form of an op whose outputs are all made of elements of its first input. It runs the op on the bytes,
/// so the op must take uint8 and int8.
inline Values on_bytes(const QuantizedForm& form) {
  const Quantized x = form.quantized_input();
  if (!x.per_tensor()) return {};
  Values inputs = form.inputs();
  inputs[0] = x.bytes;
  Values outputs = form.add_node(NodeDesc::like(form.node()), inputs).outputs();
  for (Value& output : outputs) {
    if (output) output = x.with(output).dequantize();
  }
  return outputs;
}

namespace detail {

template <class Function>
Offered offer_quantized(Function form) {
  const auto expand = [](void* function, const frl_quantized_form* raw) {
    return guard([&] {
      QuantizedForm request(raw);
      deliver(Values{(*static_cast<const Function*>(function))(request)}, raw->outputs, request.output_count());
    });
  };
  return Offered::of(FRL_QUANTIZED_V1, frl_quantized_v1{sizeof(frl_quantized_v1), expand}, std::move(form));
}

}  // namespace detail
}  // namespace ferrule
#endif
