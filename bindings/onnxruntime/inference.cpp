#include "inference.hpp"

#include <atomic>
#include <map>

namespace ferrule::ort {
namespace {

/// Whether a dim's text stands for one size wherever it appears. A "?" is a symbol that has no name.
bool is_named(const std::string& dim) { return !dim.empty() && dim.find('?') == std::string::npos; }

/// `symbols` has those that earlier inputs have named.
Type input_type(Ort::ConstTensorTypeAndShapeInfo given, Editor graph, std::map<std::string, Dim>& symbols) {
  Type type(static_cast<DType>(given.GetElementType()));
  const Ints sizes = given.GetShape();
  const std::vector<const char*> names = given.GetSymbolicDimensions();
  // ONNX Runtime shows an unknown rank as 0.
  type.ranked = !sizes.empty();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] >= 0) {
      type.shape.emplace_back(sizes[axis]);
    } else if (is_named(names[axis])) {
      type.shape.push_back(symbols.try_emplace(names[axis], graph.symbol(names[axis])).first->second);
    } else {
      type.shape.push_back(graph.symbol());
    }
  }
  return type;
}

Ort::TensorTypeAndShapeInfo output_type(const Type& type) {
  // Each dim needs a size or a name, and ONNX Runtime lets values share memory if their dims have equal names.
  static std::atomic<int64_t> unnamed_count = 0;
  Ints sizes;
  Strings names;
  for (const Dim dim : type.shape) {
    const std::string text = to_string(dim);
    sizes.push_back(dim.known() ? dim.value() : -1);
    names.push_back(dim.known() ? "" : is_named(text) ? text : concat("ferrule_", unnamed_count++));
  }
  return Ort::TensorTypeAndShapeInfo(static_cast<ONNXTensorElementDataType>(type.dtype), sizes, &names);
}

}  // namespace

bool can_infer(const Op& op) {
  // It does not say how many outputs a node has.
  return std::ranges::none_of(std::span(op.schema->outputs, op.schema->output_count),
                              [](const frl_port* port) { return (port->flags & FRL_PORT_VARIADIC) != 0; });
}

void infer(const Op& op, OrtShapeInferContext* node) {
  const OrtApi& host = Ort::GetApi();
  const GraphBuilder graph(op.context, {}, FRL_EDITOR_DEFER_ERRORS);
  size_t input_count = 0;
  Ort::ThrowOnError(host.ShapeInferContext_GetInputCount(node, &input_count));
  Values inputs(input_count);
  std::map<std::string, Dim> symbols;
  for (size_t i = 0; i < input_count; ++i) {
    OrtTensorTypeAndShapeInfo* given = nullptr;
    Ort::ThrowOnError(host.ShapeInferContext_GetInputTypeShape(node, i, &given));
    const Type type = input_type(Ort::ConstTensorTypeAndShapeInfo(given), graph, symbols);
    // One that is left out has no dtype.
    if (type.dtype != DType::unknown) inputs[i] = graph.add_input(concat(i), type);
  }

  NodeDesc desc = op.node(read_attrs(op, node), {});
  desc.output_count = op.schema->output_count;
  const Values outputs = graph.add_node(desc, inputs).outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Type type = outputs[i].type();
    if (!type.ranked || type.dtype == DType::unknown || type.kind != Kind::dense) continue;
    Ort::Status status(host.ShapeInferContext_SetOutputTypeShape(node, i, output_type(type)));
    // That fails for an output which the node does not have.
    if ((op.schema->outputs[i]->flags & FRL_PORT_OPTIONAL) == 0) Ort::ThrowOnError(status);
  }
}

}  // namespace ferrule::ort
