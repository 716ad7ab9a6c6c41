#include "static_plan.hpp"

#include <ranges>
#include <unordered_set>

#include "weights.hpp"

namespace ferrule::quantize {
namespace {

bool is_float_data(Value value) {
  const Type type = value ? value.type() : Type();
  return type.dtype == DType::float32 && type.kind == Kind::dense && !value.constant();
}

bool is_any_of(Node node, std::initializer_list<std::string_view> ops) {
  return std::ranges::any_of(ops, [&](std::string_view op) { return node.is(op); });
}

}  // namespace

// The standard ops here are those that ONNX Runtime has byte kernels for, since the file must run well there too.
Role role_of(Node node) {
  const Values inputs = node.inputs();
  if (!node.is_pure() || !is_float_data(node.output())) return Role::none;
  if (is_float_data(node.input())) {
    if (node.is("Conv") && is_weights(node.input(1))) return Role::weighted;
    if (is_any_of(node, {"Gemm", "MatMul"}) && node.input(1).type().shape.size() == 2 && is_weights(node.input(1))) {
      return Role::weighted;
    }
    if (is_any_of(node, {"Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}) ||
        (node.is("MaxPool") && !node.output(1)) || (node.is("Resize") && node.attr<std::string>("mode") == "nearest")) {
      return Role::moving;
    }
  }
  const bool is_custom = *node.info().domain != '\0' && node.find_interface(FRL_QUANTIZED_V1) != nullptr;
  if (is_custom ||
      is_any_of(node, {"Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid"})) {
    if (std::ranges::all_of(inputs, is_float_data)) return Role::rescaling;
  }
  const auto fits_table = [](Value input) {
    return !input || is_float_data(input) || (input.constant() && input.constant().size() == 1);
  };
  return node.find_interface(FRL_ELEMENTWISE_V1) != nullptr && std::ranges::all_of(inputs, fits_table)
             ? Role::elementwise
             : Role::none;
}

std::vector<int64_t> data_inputs(Node node) {
  if (node.find_interface(FRL_ELEMENTWISE_V1) == nullptr && !node.is("Concat") && *node.info().domain == '\0')
    return {0};
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < node.input_count(); ++i) {
    if (is_float_data(node.input(i))) positions.push_back(i);
  }
  return positions;
}

Value result_of(Value output) {
  const std::vector<Node> users = output.users();
  if (users.size() != 1 || output.is_output()) return output;
  const Node user = users[0];
  const auto bound = [&](int64_t input) {
    const Array array = float_constant(user.input(input));
    return array && array.size() == 1 ? array.data<float>()[0] : -1;
  };
  const bool saturates = user.is("Relu") || (user.is("Clip") && bound(1) == 0 && (!user.input(2) || bound(2) > 0));
  return saturates ? user.output() : output;
}

std::vector<Node> plan_static_nodes(const std::vector<Node>& nodes, const std::function<bool(Node)>& wants) {
  // Only a convolution starts a quantised region, because a matrix product can output floats at no extra cost.
  std::vector<std::pair<Node, Role>> reached;
  std::unordered_set<const frl_value*> after_conv;
  for (const Node node : nodes) {
    const Role role = role_of(node);
    if (role == Role::none || (role != Role::elementwise && !wants(node))) continue;
    const auto follows_conv = [&](int64_t input) { return after_conv.contains(node.input(input).get()); };
    if (role != Role::weighted && !std::ranges::all_of(data_inputs(node), follows_conv)) continue;
    reached.emplace_back(node, role);
    if (role == Role::weighted && !node.is("Conv")) continue;
    for (const Value output : node.outputs()) after_conv.insert(output.get());
  }

  std::vector<Node> planned;
  std::unordered_set<const frl_value*> before_weights;
  for (const auto& [node, role] : reached | std::views::reverse) {
    const auto leads_on = [&](Value output) { return before_weights.contains(output.get()); };
    if (role != Role::weighted && std::ranges::none_of(node.outputs(), leads_on)) continue;
    for (const int64_t input : data_inputs(node)) before_weights.insert(node.input(input).get());
    if (role != Role::elementwise) planned.push_back(node);
  }
  std::ranges::reverse(planned);
  return planned;
}

}  // namespace ferrule::quantize
