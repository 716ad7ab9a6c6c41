#include "overload.hpp"

namespace ferrule::ort_ops {
namespace {

const Overload::Port* port_at(const std::vector<Overload::Port>& ports, int64_t index) {
  if (index < std::ssize(ports)) return &ports[index];
  return !ports.empty() && ports.back().is_variadic ? &ports.back() : nullptr;
}

/// Converts a shape that the library inferred. If any input size was symbolic, the library's numbers are unreliable, so
/// only dims with a known label are kept.
Shape read_shape(const OrtTensorTypeAndShapeInfo& info, const Shape& symbols) {
  Shape shape(info.dims.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (symbols.empty() && info.dims[axis] >= 0) shape[axis] = info.dims[axis];
    for (size_t i = 0; axis < info.labels.size() && i < symbols.size(); ++i) {
      if (info.labels[axis] == concat("dim", i)) shape[axis] = symbols[i];
    }
  }
  return shape;
}

}  // namespace

OrtTensorTypeAndShapeInfo describe(const Type& type, Shape& symbols) {
  OrtTensorTypeAndShapeInfo info{.dtype = type.dtype, .has_shape = type.ranked};
  for (const Dim dim : type.shape) {
    const auto place = std::ranges::find(symbols, dim) - symbols.begin();
    if (!dim.known() && place == std::ssize(symbols)) symbols.push_back(dim);
    info.dims.push_back(dim.known() ? dim.value() : -1);
    info.labels.push_back(dim.known() ? "" : concat("dim", place));
  }
  return info;
}

Overload::Overload(const OrtCustomOp* op) : op(op) {
  const auto read_ports = [op](auto count, auto dtype, auto characteristic) {
    std::vector<Port> ports;
    for (size_t i = 0; i < count(op); ++i) {
      const auto kind = op->version >= kWithOptionalPorts && *characteristic != nullptr ? (*characteristic)(op, i)
                                                                                        : INPUT_OUTPUT_REQUIRED;
      ports.push_back({static_cast<DType>(dtype(op, i)), kind == INPUT_OUTPUT_OPTIONAL,
                       kind == INPUT_OUTPUT_VARIADIC && op->version >= kWithVariadicPorts});
    }
    return ports;
  };
  call_library([&]() -> OrtStatus* {
    name = op->GetName(op);
    const char* provider = op->GetExecutionProviderType != nullptr ? op->GetExecutionProviderType(op) : nullptr;
    is_for_cpu = provider == nullptr || provider == std::string_view("CPUExecutionProvider");
    inputs = read_ports(op->GetInputTypeCount, op->GetInputType, &op->GetInputCharacteristic);
    outputs = read_ports(op->GetOutputTypeCount, op->GetOutputType, &op->GetOutputCharacteristic);
    if (op->version >= kWithInference && op->GetStartVersion != nullptr) first_version = op->GetStartVersion(op);
    if (op->version >= kWithInference && op->GetEndVersion != nullptr) last_version = op->GetEndVersion(op);
    return nullptr;
  });
}

bool Overload::takes(Node node) const {
  const int64_t version = node.info().version;
  if (version < first_version || version > last_version) return false;
  for (int64_t i = 0; i < std::max(node.input_count(), std::ssize(inputs)); ++i) {
    const Port* port = port_at(inputs, i);
    const Value input = node.input(i);
    if (!input ? port != nullptr && !port->is_optional && !port->is_variadic
               : port == nullptr || (port->dtype != DType::unknown && port->dtype != input.dtype())) {
      return false;
    }
  }
  if (inputs.empty() || !inputs.back().is_variadic) return true;
  const Values all = node.inputs(), rest(all.begin() + std::min(inputs.size() - 1, all.size()), all.end());
  const auto differs = [&](Value input) {
    return !input || (op->GetVariadicInputHomogeneity(op) != 0 && input.dtype() != rest[0].dtype());
  };
  return std::ssize(rest) >= op->GetVariadicInputMinArity(op) && std::ranges::none_of(rest, differs);
}

DType Overload::output_dtype(Node node, int64_t index) const {
  const Port* port = port_at(outputs, index);
  require(port != nullptr, "for these inputs, the op has no output ", index);
  if (port->dtype != DType::unknown) return port->dtype;
  const auto open = std::ranges::find(inputs, DType::unknown, &Port::dtype);
  const Value input = open != inputs.end() ? node.input(open - inputs.begin()) : Value();
  return input ? input.dtype() : DType::unknown;
}

void Overload::infer(const Infer& infer) const {
  const Node node = infer.node();
  OrtShapeInferContext context{.outputs = decltype(context.outputs)(infer.output_count())};
  Shape symbols;
  const auto is_ranked = [](Value input) { return !input || input.type().ranked; };
  if (op->version >= kWithInference && op->InferOutputShapeFn != nullptr &&
      std::ranges::all_of(node.inputs(), is_ranked)) {
    for (int64_t i = 0; i < infer.input_count(); ++i)
      context.inputs.push_back(describe(infer.has_input(i) ? infer.type(i) : Type(), symbols));
    for (const Attr& attr : node.attrs().given()) context.attrs.push_back({attr});
    call_library([&] { return op->InferOutputShapeFn(op, &context); });
  }
  for (int64_t i = 0; i < infer.output_count(); ++i) {
    if (!node.output(i)) continue;
    const auto& inferred = context.outputs[i];
    DType dtype = output_dtype(node, i);
    if (dtype == DType::unknown && inferred) dtype = inferred->dtype;
    infer.set_type(i, inferred ? Type(dtype, read_shape(*inferred, symbols)) : Type(dtype));
  }
}

}  // namespace ferrule::ort_ops
