// How the built-in ops work on quantised inputs without turning them into floats.
#include "conv/window.hpp"
#include "quantized/integer_ops.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

/// Returns a per-tensor quantised input as unsigned bytes, or an empty result for any other input.
Quantized activation(const QuantizedForm& form, int64_t index) {
  const Quantized x = form.quantized_input(index);
  if (!x.per_tensor()) return {};
  if (x.bytes.dtype() == DType::uint8) return x;
  return {as_bytes_of(DType::uint8, x.bytes), x.scale, form.scalar(x.zero_point_number() + 128, DType::uint8)};
}

/// Returns the operands for an integer product of the node's first two inputs. The weights must be quantised per tensor
/// or along `filter_axis`.
std::optional<IntegerInputs> product_inputs(const QuantizedForm& form, int64_t filter_axis) {
  const Quantized w = form.quantized_input(1), y = form.quantized_output();
  if (!w || (!w.per_tensor() && w.axis != filter_axis)) return std::nullopt;
  const Quantized x = activation(form, 0);
  if (!x) return std::nullopt;
  return IntegerInputs{x.bytes, x.scale, x.zero_point, w.bytes, w.scale, w.zero_point, y.scale, y.zero_point};
}

/// Converts an integer product's result to the node's float output. The result is bytes only if that output is going to
/// be quantised.
Value as_output(const QuantizedForm& form, Value result) {
  return result.dtype() == DType::uint8 ? form.quantized_output().with(result).dequantize() : result;
}

void add_quantization(Attrs& attrs, const char* name, const Quantized& array) {
  attrs.emplace_back(concat(name, "_scale"), array.scale_number());
  attrs.emplace_back(concat(name, "_zero_point"), array.zero_point_number());
}

Value binary_form(const QuantizedForm& form, bool multiplies) {
  const Quantized a = activation(form, 0), b = activation(form, 1), y = form.quantized_output();
  if (!a || !b || !y) return {};
  Attrs attrs{{"multiplies", multiplies}};
  add_quantization(attrs, "a", a);
  add_quantization(attrs, "b", b);
  add_quantization(attrs, "y", y);
  return y.with(apply("ferrule.internal::QuantizedBinary", {a.bytes, b.bytes}, attrs)).dequantize();
}

/// A QuantizedPool of images whose channels come first.
Value pool_bytes(Value x, const Attrs& attrs) {
  const Value pixels = apply("Transpose", {x}, {{"perm", {0, 2, 3, 1}}});
  return apply("Transpose", {apply("ferrule.internal::QuantizedPool", {pixels}, attrs)}, {{"perm", {0, 3, 1, 2}}});
}

Value average_bytes(const Quantized& x, const Quantized& y, Attrs attrs) {
  attrs.emplace_back("average", 1);
  add_quantization(attrs, "x", x);
  add_quantization(attrs, "y", y);
  return pool_bytes(x.bytes, attrs);
}

/// Whether a window might lie wholly in the padding, where no byte stands for its maximum.
bool may_miss_image(Node pool) {
  const Ints kernel = window_attr(pool, "kernel_shape", 2, 1), pads = window_attr(pool, "pads", 4, 0);
  const bool padded = pads != Ints(4) || pool.attr<std::string>("auto_pad").starts_with("SAME");
  return (padded && window_attr(pool, "dilations", 2, 1) != Ints{1, 1}) || std::max(pads[0], pads[2]) >= kernel[0] ||
         std::max(pads[1], pads[3]) >= kernel[1];
}

}  // namespace

Value quantized_conv(const QuantizedForm& form) {
  std::optional<IntegerInputs> inputs = product_inputs(form, 0);
  if (!inputs) return {};
  inputs->bias = form.input(2);
  return as_output(form, integer_conv(*inputs, form.attrs().given()));
}

Value quantized_product(const QuantizedForm& form) {
  const bool transposed = form.attr_or("transB", false);
  const Shape w = form.input(1).shape();
  if (w.size() < 2 || form.attr_or("transA", false)) return {};
  const int64_t filter_axis = transposed ? 0 : std::ssize(w) - 1;
  std::optional<IntegerInputs> inputs = product_inputs(form, filter_axis);
  if (!inputs) return {};
  if (const auto alpha = form.attr_or("alpha", 1.0); alpha != 1) inputs->x_scale = inputs->x_scale * alpha;

  const auto beta = form.attr_or("beta", 1.0);
  Value addend = !form.input(2) || beta == 0 ? Value() : beta == 1 ? form.input(2) : form.input(2) * beta;
  if (addend && addend.shape() == Shape{w[filter_axis]}) inputs->bias = std::exchange(addend, {});
  if (addend) inputs->y_scale = inputs->y_zero_point = {};
  const Value result = apply("ferrule.internal::IntegerMatMul", inputs->list(), {{"transB", transposed}});
  return addend ? result + addend : as_output(form, result);
}

Value quantized_add(const QuantizedForm& form) { return binary_form(form, false); }
Value quantized_mul(const QuantizedForm& form) { return binary_form(form, true); }

Value quantized_max_pool(const QuantizedForm& form) {
  const Quantized x = activation(form, 0);
  if (!x || x.bytes.rank() != 4 || form.node().output(1) || may_miss_image(form.node())) return {};
  return x.with(pool_bytes(x.bytes, attrs_without(form.node(), {"storage_order"}))).dequantize();
}

Value quantized_average_pool(const QuantizedForm& form) {
  const Quantized x = activation(form, 0), y = form.quantized_output();
  if (!x || !y || x.bytes.rank() != 4) return {};
  return y.with(average_bytes(x, y, form.attrs().given())).dequantize();
}

Value quantized_mean(const QuantizedForm& form) {
  const Quantized x = activation(form, 0), y = form.quantized_output();
  const Array given = form.input(1) ? form.input(1).constant() : Array();
  if (!x || !y || x.bytes.rank() != 4 || !given) return {};
  Ints axes = given.to_vector<int64_t>();
  for (int64_t& axis : axes) axis = normalize_axis(axis, 4);
  if (!std::ranges::is_permutation(axes, Ints{2, 3})) return {};
  const Value means = average_bytes(x, y, {});
  return y.with(form.attr<bool>("keepdims") ? means : apply("Squeeze", {means, form.ints(axes)})).dequantize();
}

Value quantized_concat(const QuantizedForm& form) {
  // Each part is quantised with the output's scale and zero point, which is free for parts that already have them.
  const Quantized y = form.quantized_output();
  if (!y) return {};
  Values parts = form.inputs();
  for (Value& part : parts) part = y.quantize(part);
  return y.with(form.op("Concat", parts, form.attrs().given())).dequantize();
}

Value quantized_pad(const QuantizedForm& form) {
  const Quantized x = form.quantized_input();
  const Array filler = form.input(2) ? form.input(2).constant() : Array();
  const bool pads_with_zero = !form.input(2) || (filler && filler.to_vector<float>() == std::vector<float>{0});
  if (!x.per_tensor() || !pads_with_zero) return {};
  return x.with(form.op("Pad", {x.bytes, form.input(1), x.zero_point, form.input(3)}, form.attrs().given()))
      .dequantize();
}

Values quantized_transpose(const QuantizedForm& form) {
  Quantized x = form.quantized_input();
  if (x.per_tensor()) return on_bytes(form);
  // Per-axis scales must follow their axis to its new position.
  const int64_t rank = x.bytes.rank();
  const Ints order = form.attr_or("perm", Ints());
  const auto is_source = [&](int64_t axis) { return normalize_axis(axis, rank) == x.axis; };
  x.axis = order.empty() ? rank - 1 - x.axis : std::ranges::find_if(order, is_source) - order.begin();
  return {x.with(apply("Transpose", {x.bytes}, form.attrs().given())).dequantize()};
}

}  // namespace ferrule::ops
