// The ops that ONNX Runtime's quantiser writes in its QOperator form. Each is spelt out here as DequantizeLinear, the
// float op and QuantizeLinear, which lowering then runs on the bytes, just as it does for a model in the QDQ form.
#include <numeric>

#include "op_vocabulary.hpp"

namespace ferrule::contrib {
namespace {

/// Declares an array of bytes, its scale and its zero point.
OpBuilder& with_quantized_input(OpBuilder& op, const char* name, const char* prefix) {
  return op.input(name, same(kBytes))
      .input(concat(prefix, "_scale"), DType::float32)
      .optional_input(concat(prefix, "_zero_point"), same(kBytes));
}

/// Declares the inputs that say how the result is quantised, and the result.
OpBuilder& with_quantized_output(OpBuilder& op, const char* name, const char* prefix) {
  return op.input(concat(prefix, "_scale"), DType::float32)
      .optional_input(concat(prefix, "_zero_point"), same(kBytes))
      .output(name, same(kBytes));
}

OpBuilder& quantized_unary_op(Plugin& plugin, const char* name) {
  return with_quantized_output(with_quantized_input(microsoft_op(plugin, name), "X", "X"), "Y", "Y");
}

Value single_number(const Decomposition& d, int64_t input) {
  const Value value = d.input(input);
  require(!value || !conflict(product(value.shape()), 1), "input ", input, " is ", value ? value.shape() : Shape(),
          ", not a scalar");
  return value && value.rank() > 0 ? apply("Reshape", {value, d.ints({})}) : value;
}

/// Dequantises input `first`, using the scale and zero point in the next two inputs.
Value real_input(const Decomposition& d, int64_t first) {
  return d.op("DequantizeLinear", {d.input(first), single_number(d, first + 1), single_number(d, first + 2)});
}

/// Quantises the result by the scale at `first` and the zero point after it, to the dtype of the input `like`.
Value quantized_result(const Decomposition& d, Value real, int64_t first, int64_t like = 0) {
  return d.op("QuantizeLinear", {real, single_number(d, first), single_number(d, first + 1)},
              {{"output_dtype", d.input(like).dtype()}});
}

Attrs attrs_other_than(const Decomposition& d, std::string_view name) {
  Attrs attrs = d.attrs().given();
  std::erase_if(attrs, [&](const Attr& attr) { return attr.name() == name; });
  return attrs;
}

Value pool_quantized(const Decomposition& d, const char* op) {
  const auto pool = [&](Value x) { return apply(op, {x}, attrs_other_than(d, "channels_last")); };
  if (!d.attr<bool>("channels_last")) return quantized_result(d, pool(real_input(d, 0)), 3);
  require(d.input().rank() > 2, "the input ", d.input().shape(), " is not [batch,spatial...,channels]");
  Ints to_first(d.input().rank());
  std::iota(to_first.begin(), to_first.end(), 0);
  Ints to_last = to_first;
  std::rotate(to_first.begin() + 1, to_first.end() - 1, to_first.end());
  std::rotate(to_last.begin() + 1, to_last.begin() + 2, to_last.end());
  return permuted(quantized_result(d, pool(permuted(real_input(d, 0), to_first)), 3), to_last);
}

Value softmax_quantized(Decomposition& d) {
  const Value x = real_input(d, 0);
  const Attrs axis{{"axis", d.attr("axis")}};
  if (d.attr<int64_t>("opset") >= 13) return quantized_result(d, apply("Softmax", {x}, axis), 3);
  // Before opset 13, Softmax ran over all axes from the given one.
  const Value rows = apply("Softmax", {apply("Flatten", {x}, axis)});
  return quantized_result(d, apply("Reshape", {rows, apply("Shape", {x})}, {{"allowzero", 1}}), 3);
}

Value concat_quantized(Decomposition& d) {
  require(d.input_count() % 3 == 2, "the inputs after the first two are not arrays with a scale and a zero point each");
  Values parts;
  for (int64_t first = 2; first < d.input_count(); first += 3) parts.push_back(real_input(d, first));
  return quantized_result(d, d.op("Concat", parts, d.attrs().given()), 0, 1);
}

Value gemm_quantized(Decomposition& d) {
  const int64_t filter_axis = d.attr<bool>("transB") ? 0 : 1;
  const Value b = d.op("DequantizeLinear", {d.input(3), d.input(4), d.input(5)}, {{"axis", filter_axis}});
  // C is added to the integer sums, and so has their scale.
  const Value c = d.input(6) ? cast(d.input(6), DType::float32) * (d.input(1) * d.input(4) * d.attr("alpha")) : Value();
  const Value y = d.op("Gemm", {real_input(d, 0), b, c}, d.attrs().given());
  require(!d.input(7) == !d.input(8), "y_scale and y_zero_point must be given together");
  return d.input(7) ? quantized_result(d, y, 7, 8) : y;
}

Values lstm_quantized(Decomposition& d) {
  // The weights are [directions, inputs, gates], with a scale for each direction, or for each of its gates.
  const auto real_weights = [&](int64_t weights, int64_t scale) {
    const auto spread = [&](Value x) { return unsqueezed(x, x.rank() == 1 ? Ints{1, 2} : Ints{1}); };
    const Value centred = cast(d.input(weights), DType::float32) - spread(cast(d.input(scale + 1), DType::float32));
    return permuted(centred * spread(d.input(scale)), {0, 2, 1});
  };
  Values inputs = d.inputs();
  inputs[1] = real_weights(1, 8);
  inputs[2] = real_weights(2, 10);
  inputs.resize(8);
  NodeDesc lstm = NodeDesc::like(d.node());
  lstm.op = "LSTM";
  lstm.version = 0;
  return d.add_node(lstm, inputs).outputs();
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const auto bytes = [](Ints dims) { return S::random(std::move(dims), 0, 255, DType::uint8); };
  const auto signed_bytes = [](Ints dims) { return S::random(std::move(dims), -100, 100, DType::int8); };
  const S scale = S::random({}, 0.02, 0.04), zero = bytes({});

  for (const char* op : {"Add", "Mul"}) {
    OpBuilder& binary = microsoft_op(plugin, concat("QLinear", op).c_str());
    with_quantized_output(with_quantized_input(with_quantized_input(binary, "A", "A"), "B", "B"), "C", "C")
        .doc(concat(op, " of two quantised arrays, with broadcasting, quantised again."))
        .decompose(
            [op](Decomposition& d) { return quantized_result(d, d.op(op, {real_input(d, 0), real_input(d, 3)}), 6); })
        .example({bytes({3, 1}), scale, zero, bytes({4}), scale, {}, S::scalar(0.1), zero});
  }

  const auto activation = [](const char* op) {
    return [op](Decomposition& d) { return quantized_result(d, d.op(op, {real_input(d, 0)}, d.attrs().given()), 3); };
  };
  const std::vector<S> image{bytes({1, 2, 4, 5}), scale, zero, scale, zero};
  quantized_unary_op(plugin, "QLinearSigmoid")
      .doc("Sigmoid of a quantised array, quantised again.")
      .decompose(activation("Sigmoid"))
      .example(image);

  quantized_unary_op(plugin, "QLinearLeakyRelu")
      .doc("LeakyRelu of a quantised array, quantised again.")
      .attr("alpha", 0.01F)
      .decompose(activation("LeakyRelu"))
      .example(image, {{"alpha", 0.2}});

  quantized_unary_op(plugin, "QLinearSoftmax")
      .doc("Softmax of a quantised array, quantised again.")
      .attr("axis", -1)
      .required_attr<int64_t>("opset", "That of the Softmax which it stands for.")
      .decompose(softmax_quantized)
      .example(image, {{"opset", 13}})
      .example(image, {{"opset", 11}, {"axis", 2}});

  quantized_unary_op(plugin, "QLinearGlobalAveragePool")
      .doc("GlobalAveragePool of a quantised array, quantised again.")
      .attr("channels_last", 0)
      .decompose([](Decomposition& d) { return pool_quantized(d, "GlobalAveragePool"); })
      .example(image, {{"channels_last", 1}});

  quantized_unary_op(plugin, "QLinearAveragePool")
      .doc("AveragePool of a quantised array, quantised again.")
      .attr("auto_pad", "NOTSET")
      .attr("ceil_mode", 0)
      .attr("channels_last", 0)
      .attr("count_include_pad", 0)
      .required_attr<Ints>("kernel_shape")
      .optional_attr<Ints>("pads")
      .optional_attr<Ints>("strides")
      .decompose([](Decomposition& d) { return pool_quantized(d, "AveragePool"); })
      .example(image, {{"kernel_shape", {2, 3}}});

  OpBuilder& where = microsoft_op(plugin, "QLinearWhere").input("condition", DType::boolean);
  with_quantized_output(with_quantized_input(with_quantized_input(where, "X", "x"), "Y", "y"), "Z", "z")
      .doc("Where of two quantised arrays, quantised again.")
      .decompose([](Decomposition& d) {
        const auto side = [&](int64_t first) { return quantized_result(d, real_input(d, first), 7, 1); };
        return d.op("Where", {d.input(0), side(1), side(4)});
      })
      .example({S::random({2, 3}, DType::boolean), bytes({2, 3}), scale, zero, bytes({3}), scale, zero, scale, zero});

  microsoft_op(plugin, "QLinearConcat")
      .doc("Joins quantised arrays, each followed by its scale and zero point, and quantises them again.")
      .input("Y_scale", DType::float32)
      .input("Y_zero_point", same(kBytes))
      .variadic_input("inputs", kBytes | DType::float32)
      .output("Y", same(kBytes))
      .required_attr<int64_t>("axis")
      .decompose(concat_quantized)
      .example({scale, zero, bytes({2, 3}), scale, zero, bytes({2, 1}), scale, zero}, {{"axis", 1}});

  microsoft_op(plugin, "QGemm")
      .doc("Gemm of two quantised matrices and an int32 C. With a y_scale, the result is quantised again.")
      .input("A", same(kBytes, 1))
      .input("a_scale", DType::float32)
      .input("a_zero_point", same(kBytes, 1))
      .input("B", same(kBytes, 2))
      .input("b_scale", DType::float32)
      .input("b_zero_point", same(kBytes, 2))
      .optional_input("C", DType::int32)
      .optional_input("y_scale", DType::float32)
      .optional_input("y_zero_point", kBytes)
      .output("Y", kBytes | DType::float32)
      .attr("alpha", 1.0F)
      .attr("transA", 0)
      .attr("transB", 0)
      .decompose(gemm_quantized)
      .example({bytes({3, 4}), scale, zero, signed_bytes({5, 4}), S::random({5}, 0.01, 0.02), signed_bytes({5}),
                S::random({5}, -999, 999, DType::int32)},
               {{"transB", 1}});

  const S one_scale = S::random({1}, 0.002, 0.004);
  microsoft_op(plugin, "DynamicQuantizeLSTM")
      .doc("An LSTM whose weights are quantised and transposed. It computes in float32, and rounds no activation.")
      .input("X", DType::float32)
      .input("W", same(kBytes))
      .input("R", same(kBytes))
      .optional_input("B", DType::float32)
      .optional_input("sequence_lens", DType::int32)
      .optional_input("initial_h", DType::float32)
      .optional_input("initial_c", DType::float32)
      .optional_input("P", DType::float32)
      .input("W_scale", DType::float32)
      .input("W_zero_point", same(kBytes))
      .input("R_scale", DType::float32)
      .input("R_zero_point", same(kBytes))
      .optional_output("Y", DType::float32)
      .optional_output("Y_h", DType::float32)
      .optional_output("Y_c", DType::float32)
      .optional_attr<Floats>("activation_alpha")
      .optional_attr<Floats>("activation_beta")
      .optional_attr<Strings>("activations")
      .optional_attr<float>("clip")
      .attr("direction", "forward")
      .optional_attr<int64_t>("hidden_size")
      .attr("input_forget", 0)
      .decompose(lstm_quantized)
      .example({S::random({3, 1, 2}),
                signed_bytes({1, 2, 12}),
                signed_bytes({1, 3, 12}),
                {},
                {},
                {},
                {},
                {},
                one_scale,
                signed_bytes({1}),
                one_scale,
                signed_bytes({1})},
               {{"hidden_size", 3}}, 3);

  constexpr DTypes kCodes = kBytes | DType::int16 | DType::uint16 | DType::int4 | DType::uint4;
  const auto standard = [](const char* op) {
    return [op](Decomposition& d) { return d.op(op, d.inputs(), d.attrs().given()); };
  };
  microsoft_op(plugin, "QuantizeLinear")
      .doc("ONNX's QuantizeLinear, which models of older opsets use for integers of 4 and 16 bits.")
      .input("x", kSingleOrHalf)
      .input("y_scale", kSingleOrHalf)
      .optional_input("y_zero_point", kCodes)
      .output("y", kCodes)
      .attr("axis", 1)
      .decompose(standard("QuantizeLinear"))
      .example({S::random({2, 3}), scale, S::scalar(5, DType::int16)});

  microsoft_op(plugin, "DequantizeLinear")
      .doc("ONNX's DequantizeLinear, which models of older opsets use for integers of 4 and 16 bits.")
      .input("x", same(kCodes | DType::int32, 2))
      .input("x_scale", kSingleOrHalf)
      .optional_input("x_zero_point", same(kCodes | DType::int32, 2))
      .output("y", kSingleOrHalf)
      .attr("axis", 1)
      .decompose(standard("DequantizeLinear"))
      .example({bytes({2, 3}), scale, zero});
}

}  // namespace ferrule::contrib
