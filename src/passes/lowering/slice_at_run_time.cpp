// The bounds of a Slice are part of a plan, so `x[i:i+1]` in a Loop would need a new plan in each iteration.
#include <unordered_set>

#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

/// Returns the iteration number if the graph's inputs look like those of a Loop body, or else an empty Value.
Value iteration_number(const Pass& pass) {
  const Values inputs = pass.inputs();
  const bool is_body =
      pass.depth() > 0 && inputs.size() > 1 && inputs[0].dtype() == DType::int64 && inputs[1].dtype() == DType::boolean;
  return is_body ? inputs[0] : Value();
}

void slice_at_run_time(Pass& pass) {
  const Value iteration = targets_cpu(pass) ? iteration_number(pass) : Value();
  if (!iteration) return;
  std::unordered_set<const frl_value*> varying{iteration.get()};
  const auto varies = [&](Value value) { return varying.contains(value.get()); };
  for (Node node : pass.nodes()) {
    if (node.is("Shape") || std::ranges::none_of(node.inputs(), varies)) continue;
    if (is_replaceable(node, "Slice") && (varies(node.input(1)) || varies(node.input(2))) && is_ranked(node.input()) &&
        kNumbersAndBool.contains(node.input().dtype())) {
      const Node lowered =
          pass.add_node({.op = "ferrule.internal::SliceAtRunTime", .name = node.name()}, node.inputs());
      pass.replace(node, lowered.outputs());
      node = lowered;
      pass.count_match();
    }
    for (const Value output : node.outputs()) {
      if (output) varying.insert(output.get());
    }
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("slice_at_run_time")
      .doc("Lets one plan serve all iterations of a Loop that slices by its iteration number.")
      .stage(FRL_STAGE_LOWERING, kOrderMergeShapes)
      .run(slice_at_run_time);
}

}  // namespace ferrule::passes
