// Gathers the elementwise nodes after each op that offers `frl_epilogue_v1` into one Epilogue node. The planner then
// offers that epilogue to the op's kernel.
#include "lowering/tile_groups.hpp"

namespace ferrule::passes {
namespace {

bool hosts_epilogue(Node node) {
  const frl_interface* offered = node ? node.find_interface(FRL_EPILOGUE_V1) : nullptr;
  if (offered == nullptr || !node.is_pure() || !is_dense_float32(node.output()) || !has_own_kernels(node)) return false;
  const auto accepts = static_cast<const frl_epilogue_v1*>(offered->table)->accepts;
  int32_t accepted = 1;
  if (accepts != nullptr) check(accepts(offered->user_data, node.get(), &accepted));
  return accepted != 0;
}

/// The group's inputs whose producers could run it as an epilogue.
/// Each is read only by the group, and is not broadcast.
Values hosted_inputs(const Group& group) {
  const auto is_inside = [&](Node node) { return std::ranges::count(group, node) > 0; };
  Values found;
  for (const Node node : group) {
    for (const Value input : node.inputs()) {
      if (!input || !hosts_epilogue(input.producer()) || input != input.producer().output() || input.is_output())
        continue;
      const Value result = group.front().output();
      if (std::ranges::all_of(input.users(), is_inside) && input.rank() == result.rank() && !is_smaller(input, result))
        found.push_back(input);
    }
  }
  return found;
}

void fuse_epilogues(Pass& pass) {
  if (!targets_cpu(pass)) return;
  std::unordered_map<const frl_node*, size_t> positions;
  for (const Node node : pass.nodes()) positions.emplace(node.get(), positions.size());
  for_each_group(pass, tile_groups(), [&](const Group& group) {
    const Values hosted = hosted_inputs(group);
    if (hosted.empty()) return;
    // The epilogue goes to the producer that runs last, since the results of the others are ready by then.
    const Value last = std::ranges::max(hosted, {}, [&](Value input) { return positions.at(input.producer().get()); });
    outline_group(pass, group, "ferrule.internal::Epilogue", last);
  });
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_epilogues")
      .doc("Lets a convolution, a product, a normalisation or a plugin's op run the elementwise nodes after it.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_EPILOGUES)
      .run(fuse_epilogues)
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {5, 4}});
        const Value product = apply("MatMul", {x, Sample::random({4, 4}).add_to(graph, seed)});
        graph.add_output(tanh(product + Sample::random({4}).add_to(graph, seed)) + x, "y");
      });
}

}  // namespace ferrule::passes
