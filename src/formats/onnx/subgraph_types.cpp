#include "onnx/subgraph_types.hpp"

namespace ferrule::formats::onnx {
namespace {

/// Gives a loop-carried input the type of the node's matching output, which holds for every iteration.
void set_carried(Type& type, Value output) {
  if (output && output.type().kind == Kind::dense && type.kind == Kind::dense) type = output.type();
}

void set_loop_types(std::span<Type> types, Node loop) {
  for (size_t i = 0; i < types.size(); ++i) {
    if (i >= 2) {
      set_carried(types[i], loop.output(static_cast<int64_t>(i) - 2));
    } else if (!types[i].ranked) {
      types[i] = {i == 0 ? DType::int64 : DType::boolean, Shape()};
    }
  }
}

void set_scan_types(std::span<Type> types, Node scan) {
  const int64_t count = std::ssize(types), states = count - scan.attr<int64_t>("num_scan_inputs");
  const Ints axes = scan.attr_or("scan_input_axes", Ints());
  for (int64_t i = 0; i < count; ++i) {
    if (i < states) {
      set_carried(types[i], scan.output(i));
    } else if (Type item = scan.input(i).type(); !item.shape.empty()) {
      const int64_t axis = i - states < std::ssize(axes) ? axes[i - states] : 0;
      item.shape.erase(item.shape.begin() + normalize_axis(axis, std::ssize(item.shape)));
      types[i] = item;
    }
  }
}

}  // namespace

Graph with_input_types(const Graph& subgraph, Node node) {
  const Values inputs = subgraph.inputs(), given = node.inputs();
  const int64_t captures = node.info().capture_count;
  require(captures <= std::ssize(inputs), "a subgraph has fewer inputs than its node has captures");
  std::vector<Type> types(inputs.size());
  std::ranges::transform(inputs, types.begin(), &Value::type);
  std::ranges::transform(std::span(given).last(captures), types.end() - captures, &Value::type);

  // If inference failed for the node, its outputs have no types, and its inputs may not match its subgraph.
  if (node.output() && node.output().dtype() != DType::unknown) {
    const std::span own = std::span(types).first(types.size() - captures);
    if (node.is("Loop")) set_loop_types(own, node);
    if (node.is("Scan")) set_scan_types(own, node);
  }
  for (Type& type : types) std::ranges::replace_if(type.shape, std::not_fn(&Dim::known), Dim());
  return subgraph.infer(types);
}

}  // namespace ferrule::formats::onnx
