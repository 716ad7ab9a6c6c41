// Convolutions and products with what ONNX Runtime's optimisers fold into them. Lowering fuses the parts again.
#include <numeric>

#include "op_vocabulary.hpp"

namespace ferrule::contrib {
namespace {

/// Those of the node's given attributes that do not describe its activation or layout.
Attrs attrs_of_inner_op(const Decomposition& d) {
  Attrs attrs = d.attrs().given();
  std::erase_if(
      attrs, [](const Attr& attr) { return attr.name().starts_with("activation") || attr.name() == "channels_last"; });
  return attrs;
}

/// The attribute "activation" names an op, and `parameters` are that op's attributes.
Value activated(const Decomposition& d, Value x, const Attrs& parameters) {
  constexpr std::string_view kActivations[] = {
      "Elu",     "HardSigmoid", "HardSwish", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh", "Selu",
      "Sigmoid", "Softplus",    "Softsign",  "Tanh",      "ThresholdedRelu"};
  const auto name = d.attr_or<std::string>("activation", "");
  if (name.empty()) return x;
  require(std::ranges::count(kActivations, name) > 0, "there is no activation \"", name, "\"");
  return d.op(name, {x}, parameters);
}

Value decompose_fused_conv(Decomposition& d) {
  const Value y = plus(d.op("Conv", {d.input(0), d.input(1), d.input(2)}, attrs_of_inner_op(d)), d.input(3));
  const auto name = d.attr_or<std::string>("activation", "");
  const auto given = d.attr_or("activation_params", Floats());
  const size_t count = name == "Clip" || name == "HardSigmoid" ? 2 : name == "LeakyRelu" ? 1 : 0;
  require(given.size() >= count, name, " needs ", count, " activation_params, not ", given.size());
  if (name == "Clip") return d.op("Clip", {y, d.scalar(given[0], y), d.scalar(given[1], y)});
  Attrs parameters;
  for (size_t i = 0; i < count; ++i) parameters.emplace_back(i == 0 ? "alpha" : "beta", given[i]);
  return activated(d, y, parameters);
}

Value decompose_fused_gemm(Decomposition& d) {
  Attrs parameters;
  for (const char* name : {"alpha", "beta", "gamma"}) {
    if (const std::string own = concat("activation_", name); d.has_attr(own))
      parameters.emplace_back(name, d.attr(own));
  }
  return activated(d, d.op("Gemm", d.inputs(), attrs_of_inner_op(d)), parameters);
}

/// Runs a standard op on images whose channels come last.
Value with_channels_last(const Decomposition& d, const char* op) {
  Values inputs = d.inputs();
  require(inputs[0].rank() >= 3, "the input must be [batch,spatial...,channels], not ", inputs[0].shape());
  Ints to_first(inputs[0].rank());
  std::iota(to_first.begin(), to_first.end(), 0);
  Ints to_last = to_first;
  std::rotate(to_first.begin() + 1, to_first.end() - 1, to_first.end());
  std::rotate(to_last.begin() + 1, to_last.begin() + 2, to_last.end());
  inputs[0] = permuted(inputs[0], to_first);
  return permuted(d.op(op, inputs, attrs_of_inner_op(d)), to_last);
}

OpBuilder& windowed_op(Plugin& plugin, const char* name) {
  OpBuilder& op = microsoft_op(plugin, name).attr("auto_pad", "NOTSET");
  for (const char* list : {"dilations", "kernel_shape", "pads", "strides"}) op.optional_attr<Ints>(list);
  return op;
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  windowed_op(plugin, "FusedConv")
      .doc("Conv, plus Z, and then an activation.")
      .input("X", kFloat)
      .input("W", kFloat)
      .optional_input("B", kFloat)
      .optional_input("Z", kFloat)
      .output("Y", kFloat)
      .attr("group", 1)
      .optional_attr<std::string>("activation")
      .optional_attr<Floats>("activation_params")
      .decompose(decompose_fused_conv)
      .example({S::random({1, 2, 4, 4}), S::random({3, 2, 2, 2}), S::random({3})}, {{"activation", "Tanh"}});

  microsoft_op(plugin, "FusedGemm")
      .doc("Gemm, and then an activation.")
      .input("A", kFloat)
      .input("B", kFloat)
      .optional_input("C", kFloat)
      .output("Y", kFloat)
      .attr("alpha", 1.0F)
      .attr("beta", 1.0F)
      .attr("transA", 0)
      .attr("transB", 0)
      .optional_attr<std::string>("activation")
      .optional_attr<double>("activation_alpha")
      .optional_attr<double>("activation_beta")
      .optional_attr<double>("activation_gamma")
      .decompose(decompose_fused_gemm)
      .example({S::random({3, 4}), S::random({4, 2}), S::random({2})}, {{"activation", "Sigmoid"}});

  const S bytes = S::random({1, 4, 4, 2}, 0, 255, DType::uint8), zero = S::scalar(128, DType::uint8);
  windowed_op(plugin, "NhwcMaxPool")
      .doc("MaxPool on bytes whose channels come last.")
      .input("x", same(kBytes))
      .output("y", same(kBytes))
      .attr("ceil_mode", 0)
      .decompose([](Decomposition& d) { return with_channels_last(d, "MaxPool"); })
      .example({bytes}, {{"kernel_shape", {2, 2}}});

  windowed_op(plugin, "QLinearConv")
      .doc("ONNX's QLinearConv, whose images may have their channels last.")
      .input("x", same(kBytes))
      .input("x_scale", DType::float32)
      .input("x_zero_point", same(kBytes))
      .input("w", same(kBytes, 2))
      .input("w_scale", DType::float32)
      .input("w_zero_point", same(kBytes, 2))
      .input("y_scale", DType::float32)
      .input("y_zero_point", same(kBytes, 3))
      .optional_input("B", DType::int32)
      .output("y", same(kBytes, 3))
      .attr("channels_last", 0)
      .attr("group", 1)
      .decompose([](Decomposition& d) {
        return d.attr<bool>("channels_last") ? with_channels_last(d, "QLinearConv")
                                             : d.op("QLinearConv", d.inputs(), attrs_of_inner_op(d));
      })
      .example({bytes, S::scalar(0.1), zero, S::random({3, 2, 2, 2}, 0, 255, DType::uint8), S::scalar(0.01), zero,
                S::scalar(0.5), zero},
               {{"channels_last", 1}});
}

}  // namespace ferrule::contrib
