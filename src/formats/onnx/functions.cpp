#include "onnx/functions.hpp"

#include "onnx/order.hpp"

namespace ferrule::formats::onnx {
namespace {

constexpr int64_t kMaxGrowth = int64_t{512} << 20;
constexpr int64_t kReservation = 1 << 20;
/// The estimated bytes that each node, value or attribute takes, in addition to its text and numbers.
constexpr size_t kPerItem = 256;

}  // namespace

Functions::Functions(const onnx_ModelProto* model) {
  for (const auto* function : list(onnx_ModelProto_functions, model)) {
    const std::array key{domain_of(onnx_FunctionProto_domain(function)), view(onnx_FunctionProto_name(function)),
                         view(onnx_FunctionProto_overload(function))};
    require(functions_.emplace(key, function).second, "function \"", checked_text(key[1]), "\" is defined twice");
  }
  count_inlined(list(onnx_GraphProto_node, onnx_ModelProto_graph(model)), 0);
}

const onnx_FunctionProto* Functions::callee(const onnx_NodeProto* node) const {
  const auto found = functions_.find({domain_of(onnx_NodeProto_domain(node)), view(onnx_NodeProto_op_type(node)),
                                      view(onnx_NodeProto_overload(node))});
  return found != functions_.end() ? found->second : nullptr;
}

int64_t Functions::count_inlined(std::span<const onnx_NodeProto* const> nodes, int depth) {
  require(depth <= kMaxNesting, "subgraphs and function calls are nested more than ", kMaxNesting, " deep");
  int64_t count = std::ssize(nodes);
  for (const auto* node : nodes) {
    if (const auto* function = callee(node)) count += count_inlined(function, depth + 1);
    for (const auto* attribute : list(onnx_NodeProto_attribute, node)) {
      if (const auto* graph = onnx_AttributeProto_g(attribute)) {
        count += count_inlined(list(onnx_GraphProto_node, graph), depth + 1);
      }
    }
    require(count <= kMaxNodes, functions_.empty() ? "" : "with its functions inlined, ", "the model has more than ",
            kMaxNodes, " nodes");
  }
  return count;
}

int64_t Functions::count_inlined(const onnx_FunctionProto* function, int depth) {
  const auto [entry, is_new] = counts_.try_emplace(function);
  std::optional<int64_t>& count = entry->second;
  if (is_new) count = count_inlined(list(onnx_FunctionProto_node, function), depth);
  if (!count) fail("function \"", checked_text(view(onnx_FunctionProto_name(function))), "\" calls itself");
  return *count;
}

void Growth::add(const onnx_NodeProto* node, size_t prefix) {
  add(std::array{onnx_NodeProto_name(node)}, prefix);
  add(list(onnx_NodeProto_input, node));
  add(list(onnx_NodeProto_output, node), prefix);
  add_bytes(onnx_NodeProto_op_type(node).size + onnx_NodeProto_domain(node).size);
  for (const auto* attribute : list(onnx_NodeProto_attribute, node))
    add(std::array{onnx_AttributeProto_name(attribute)});
}

void Growth::add(const onnx_AttributeProto* attribute, size_t prefix) {
  const size_t numbers =
      list(onnx_AttributeProto_ints, attribute).size() + list(onnx_AttributeProto_floats, attribute).size();
  add_bytes(numbers * sizeof(int64_t) + onnx_AttributeProto_s(attribute).size);
  add(list(onnx_AttributeProto_strings, attribute));
  if (const auto* graph = onnx_AttributeProto_g(attribute)) add(graph, prefix);
}

void Growth::add(const onnx_FunctionProto* function) {
  add(list(onnx_FunctionProto_input, function));
  add(list(onnx_FunctionProto_value_info, function));
  add_bytes(kPerItem * (list(onnx_FunctionProto_opset_import, function).size() +
                        list(onnx_FunctionProto_attribute_proto, function).size()));
}

void Growth::add(const onnx_GraphProto* graph, size_t prefix) {
  for (const auto field : {onnx_GraphProto_input, onnx_GraphProto_output, onnx_GraphProto_value_info}) {
    add(list(field, graph));
  }
  for (const auto* tensor : list(onnx_GraphProto_initializer, graph)) {
    add_bytes(kPerItem + prefix + onnx_TensorProto_name(tensor).size);
  }
  for (const auto* tensor : list(onnx_GraphProto_sparse_initializer, graph)) {
    add_bytes(kPerItem + prefix + name_of(tensor).size());
  }
}

void Growth::add(std::span<const upb_StringView> names, size_t prefix) {
  for (const upb_StringView name : names) add_bytes(kPerItem + prefix + name.size);
}

void Growth::add(std::span<const onnx_ValueInfoProto* const> declarations) {
  for (const auto* declared : declarations) add(std::array{onnx_ValueInfoProto_name(declared)});
}

void Growth::add_bytes(size_t bytes) {
  bytes_ += static_cast<int64_t>(bytes);
  require(bytes_ <= kMaxGrowth, "inlining the model's functions takes more than ", kMaxGrowth >> 20, " MiB");
  // Graphs live on the C++ heap, which the context's memory limit does not see. Allocating as much from the context,
  // without touching it, makes them count against that limit.
  while (std::ssize(reservations_) < bytes_ / kReservation) {
    reservations_.push_back(Array::create(context_, DType::uint8, {kReservation}));
  }
}

}  // namespace ferrule::formats::onnx
