// Switches images to the layout [batch, spatial..., channels] wherever the speed-up outweighs the added transposes.
#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

void choose_layouts(Pass& pass) {
  const auto has_tile = [](Node node) { return static_cast<bool>(Tile::of(node)); };
  if (targets_cpu(pass))
    move_channels_last(pass, {.device = "cpu", .may_replace = has_own_kernels, .is_elementwise = has_tile});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("channels_last")
      .doc("Runs convolutions, and the ops between them, with the channels as the last axis where that pays.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_LAYOUT)
      .run(choose_layouts)
      .example([](Editor& graph, uint64_t seed) {
        const auto conv = [&](Value x) {
          return apply("Conv", {x, Sample::random({16, 16, 3, 3}, -0.2, 0.2).add_to(graph, seed)},
                       {{"pads", {1, 1, 1, 1}}});
        };
        const Value pooled = apply("MaxPool", {conv(graph.add_input("x", {DType::float32, {1, 16, 16, 18}}))},
                                   {{"kernel_shape", {2, 2}}});
        graph.add_output(conv(pooled) + pooled, "y");
      });
}

}  // namespace ferrule::passes
