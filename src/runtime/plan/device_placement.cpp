#include "runtime/plan/device_placement.hpp"

#include "runtime/context/context.hpp"
#include "runtime/plan/selection.hpp"

namespace frl {
namespace {

/// Predicts where the planner will put the node, as far as that can be known while sizes are still symbols.
frl_placement place(const Node& node, const DeviceEntry* device) {
  const auto at = [&](int32_t place, const frl_kernel_desc* kernel = nullptr) {
    return frl_placement{.struct_size = sizeof(frl_placement),
                         .node = to_handle<frl_node>(&node),
                         .place = place,
                         .plugin = kernel != nullptr ? kernel->plugin : ""};
  };
  const auto follows_from_shapes = [](const Value* output) { return output == nullptr || output->elements; };
  if (node.spec->pure && std::ranges::all_of(node.outputs, follows_from_shapes)) return at(FRL_PLACE_SHAPES);
  if (!has_typed_inputs(node)) return at(FRL_PLACE_UNDECIDED);
  if (is_view(node)) return at(FRL_PLACE_VIEW);
  if (const frl_kernel_desc* kernel = find_kernel(node, device)) return at(FRL_PLACE_DEVICE, kernel);
  const frl_kernel_desc* fallback = find_kernel(node, nullptr);
  return fallback != nullptr ? at(FRL_PLACE_FALLBACK, fallback) : at(FRL_PLACE_UNDECIDED);
}

void visit_all(const Graph& graph, const DeviceEntry* device, const std::function<void(const frl_placement&)>& visit) {
  for (const Node* node : graph.nodes) {
    const frl_placement placement = place(*node, device);
    visit(placement);
    // A capture-safe kernel only queues device work. It never calls its subgraphs, so their nodes are not reported.
    if (placement.place == FRL_PLACE_DEVICE && (find_kernel(*node, device)->flags & FRL_KERNEL_CAPTURE_SAFE) != 0)
      continue;
    for (const Graph* subgraph : node->spec->subgraphs()) visit_all(*subgraph, device, visit);
  }
}

}  // namespace

void visit_device_placement(const Graph& graph, const frl_compile_options* raw,
                            const std::function<void(const frl_placement&)>& visit) {
  const frl_compile_options options = read_options(raw, "the compile options");
  check_flags(options.flags, FRL_COMPILE_NO_CPU_FALLBACK | FRL_COMPILE_NO_REPLAY, "the compile options");
  const Context::NamedDevice named = Context::of(*graph.environment).find_device(options.device);
  const GraphPtr lowered = lower_for(graph, options.optimize, named.entry, [](const Node&) {});
  require_ops(*lowered);
  lowered->publish();
  visit_all(*lowered, named.entry, visit);
}

}  // namespace frl
