// Fuses elementwise nodes, including custom ops, into loops over tiles that stay in the cache.
#include "lowering/tile_groups.hpp"

namespace ferrule::passes {
namespace {

void fuse_elementwise(Pass& pass) {
  if (!targets_cpu(pass)) return;
  const auto min_size = static_cast<double>(pass.option<int64_t>("min_size"));
  for_each_group(pass, tile_groups(), [&](const Group& group) {
    double size = 1;
    for (const Dim dim : group.front().output().shape())
      size *= dim.known() ? static_cast<double>(dim.value()) : min_size;
    if (group.size() > 1 && size >= min_size) outline_group(pass, group, "ferrule.internal::FusedElementwise");
  });
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_elementwise")
      .doc("Runs connected elementwise nodes that give float32, those of plugins too, as one loop over small tiles.")
      .option("min_size", 8192, "Results that are sure to have fewer elements stay in the cache anyway.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_ELEMENTWISE)
      .run(fuse_elementwise)
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {100, 90}});
        const Value shifted = x + Sample::random({90}).add_to(graph, seed);
        graph.add_output(tanh(shifted) * shifted - 1, "y");
      });
}

}  // namespace ferrule::passes
