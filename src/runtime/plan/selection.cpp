#include "runtime/plan/selection.hpp"

#include <ranges>

#include "graph/pass_manager.hpp"

namespace frl {
namespace {

DType deciding_dtype(const Node& node) {
  const auto arguments = node.arguments();
  const Value* value = !arguments.empty() && arguments[0] != nullptr ? arguments[0] : node.outputs[0];
  return value != nullptr ? value->type.dtype : FRL_DTYPE_UNKNOWN;
}

bool accepts(const frl_kernel_desc& kernel, const Node& node) {
  const auto takes_kind = [&](const Value* input) {
    return input == nullptr || contains(kernel.kinds, input->type.kind);
  };
  if (kernel.dtypes != 0 && !contains(kernel.dtypes, deciding_dtype(node))) return false;
  if (!std::ranges::all_of(node.inputs, takes_kind)) return false;
  int32_t accepted = 1;
  if (kernel.accepts != nullptr) check(kernel.accepts(kernel.user_data, to_handle<frl_node>(&node), &accepted));
  return accepted != 0;
}

}  // namespace

GraphPtr lower_for(const Graph& graph, const frl_optimize_options* options, const DeviceEntry* device) {
  PassManager passes(graph, options, kind_of(device));
  passes.optimize();
  passes.lower(
      {.has_kernel =
           [&](const Node& node) {
             return !has_typed_inputs(node) || is_view(node) || find_kernel(node, device) != nullptr;
           },
       .gains = [&](const Node& node, const Graph& parts) { return gains_by_decomposing(node, parts, device); }});
  return passes.graph();
}

bool has_typed_inputs(const Node& node) {
  return std::ranges::all_of(node.inputs,
                             [](const Value* input) { return input == nullptr || input->type.is_inferable(); });
}

const frl_kernel_desc* find_kernel(const Node& node, const DeviceEntry* device) {
  const std::string_view kind = kind_of(device);
  for (const frl_kernel_desc* kernel : node.spec->op->kernels) {
    if (kernel->device == kind && accepts(*kernel, node)) return kernel;
  }
  const frl_kernel_desc* general = device != nullptr ? device->desc.general_kernel : nullptr;
  return general != nullptr && accepts(*general, node) ? general : nullptr;
}

bool gains_by_decomposing(const Node& node, const Graph& parts, const DeviceEntry* device) {
  const auto has_same_lack = [&](const Node* part) {
    return !part->removed && part->spec->op && &part->spec->op->schema == &node.spec->op->schema &&
           has_typed_inputs(*part) && find_kernel(*part, device) == nullptr;
  };
  return device == nullptr || std::ranges::none_of(parts.nodes, has_same_lack) || find_kernel(node, nullptr) == nullptr;
}

std::vector<bool> find_shape_arithmetic(std::span<const Node* const> nodes, std::set<const Value*> shapes) {
  if (shapes.empty() || nodes.empty()) return {};
  const auto is_few = [](const Value* value) {
    return value == nullptr || (value->type.is_plain() && value->type.is_resolved() &&
                                value->type.byte_size() <= FRL_MAX_RANK * sizeof(Dim));
  };
  std::vector<bool> found(nodes.front()->graph->nodes.size());
  for (const Node* node : nodes | std::views::reverse) {
    if (std::ranges::none_of(node->outputs, [&](const Value* output) { return shapes.contains(output); }) ||
        !std::ranges::all_of(node->inputs, is_few) || !std::ranges::all_of(node->outputs, is_few)) {
      continue;
    }
    found[node->id] = true;
    std::ranges::copy_if(node->inputs, std::inserter(shapes, shapes.end()), std::identity());
  }
  return found;
}

bool is_view(const Node& node) {
  return node.spec->has(FRL_OP_VIEW) && node.inputs[0]->type.is_plain() && node.outputs[0]->type.is_plain();
}

void fail_for_lack_of_kernel(const Node& node, std::string_view device) {
  std::vector<std::string> types;
  bool sparse = false;
  for (const Value* input : node.inputs) {
    if (input == nullptr) continue;
    types.push_back(describe(input->type));
    sparse = sparse || input->type.kind == FRL_KIND_CSR || input->type.kind == FRL_KIND_ROW_SPARSE;
  }
  fail(FRL_ERROR_UNSUPPORTED, "the op has no ", device, " kernel for (", listed(types), ")",
       sparse ? "; convert the sparse input with ferrule::ToDense" : "");
}

}  // namespace frl
