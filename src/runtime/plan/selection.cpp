#include "runtime/plan/selection.hpp"

#include <ranges>

#include "graph/pass_manager.hpp"
#include "runtime/context/context.hpp"

namespace frl {
namespace {

/// The dtype that `frl_kernel_desc.dtypes` is matched against: the first input's, or else the first output's.
DType deciding_dtype(const Node& node) {
  const auto arguments = node.arguments();
  const Value* value = !arguments.empty() && arguments[0] != nullptr ? arguments[0] : node.outputs[0];
  return value != nullptr ? value->type.dtype : FRL_DTYPE_UNKNOWN;
}

bool accepts(const frl_kernel_desc& kernel, const Node& node) {
  if (!takes_types(kernel, node)) return false;
  int32_t accepted = 1;
  if (kernel.accepts != nullptr) check(kernel.accepts(kernel.user_data, to_handle<frl_node>(&node), &accepted));
  return accepted != 0;
}

/// Whether a kernel that declines the node now might accept it once a plan gives numbers for its symbols.
bool may_accept_later(const Node& node, const DeviceEntry* device) {
  const auto is_unresolved = [](const Value* input) { return input != nullptr && !input->type.is_resolved(); };
  const auto looks_at_sizes = [&](const frl_kernel_desc* kernel) {
    return kernel->device == std::string_view(kind_of(device)) && takes_types(*kernel, node) &&
           (kernel->flags & FRL_KERNEL_IGNORES_SIZES) == 0;
  };
  return std::ranges::any_of(node.inputs, is_unresolved) && std::ranges::any_of(node.spec->op->kernels, looks_at_sizes);
}

}  // namespace

GraphPtr lower_for(const Graph& graph, const frl_optimize_options* options, const DeviceEntry* device,
                   const std::function<void(const Node&)>& on_decomposing) {
  Context::of(*graph.environment).load_passes(options);
  PassManager passes(graph, options, kind_of(device));
  passes.optimize();
  const auto may_have_kernel = [&](const Node& node) {
    return !has_typed_inputs(node) || is_view(node) || find_kernel(node, device) != nullptr ||
           may_accept_later(node, device);
  };
  passes.lower(
      {.has_kernel = may_have_kernel,
       .gains = [&](const Node& node, const Graph& parts) { return gains_by_decomposing(node, parts, device); },
       .on_decomposing = on_decomposing});
  return passes.graph();
}

bool takes_types(const frl_kernel_desc& kernel, const Node& node) {
  const auto takes_kind = [&](const Value* input) {
    return input == nullptr || contains(kernel.kinds, input->type.kind);
  };
  return (kernel.dtypes == 0 || contains(kernel.dtypes, deciding_dtype(node))) &&
         std::ranges::all_of(node.inputs, takes_kind);
}

std::string describe_inputs(const Node& node) {
  std::vector<std::string> types;
  for (const Value* input : node.inputs) {
    if (input != nullptr) types.push_back(describe(input->type, node.graph->dims.get()));
  }
  return listed(types);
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
  const auto is_same_op_without_kernel = [&](const Node* part) {
    return !part->removed && part->spec->op && &part->spec->op->schema == &node.spec->op->schema &&
           has_typed_inputs(*part) && find_kernel(*part, device) == nullptr;
  };
  return device == nullptr || std::ranges::none_of(parts.nodes, is_same_op_without_kernel) ||
         find_kernel(node, nullptr) == nullptr;
}

std::vector<bool> find_shape_arithmetic(std::span<const Node* const> nodes, std::set<const Value*> shapes) {
  if (shapes.empty() || nodes.empty()) return {};
  const auto is_shape_sized = [](const Value* value) {
    return value == nullptr || (value->type.is_plain() && value->type.is_resolved() &&
                                value->type.byte_size() <= FRL_MAX_RANK * sizeof(Dim));
  };
  std::vector<bool> found(nodes.front()->graph->nodes.size());
  for (const Node* node : nodes | std::views::reverse) {
    if (std::ranges::none_of(node->outputs, [&](const Value* output) { return shapes.contains(output); }) ||
        !std::ranges::all_of(node->inputs, is_shape_sized) || !std::ranges::all_of(node->outputs, is_shape_sized)) {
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
  const bool sparse = std::ranges::any_of(node.inputs, [](const Value* input) {
    return input != nullptr && (input->type.kind == FRL_KIND_CSR || input->type.kind == FRL_KIND_ROW_SPARSE);
  });
  fail(FRL_ERROR_UNSUPPORTED, "the op has no ", device, " kernel for (", describe_inputs(node), ")",
       sparse ? "; convert the sparse input with ferrule::ToDense" : "");
}

}  // namespace frl
