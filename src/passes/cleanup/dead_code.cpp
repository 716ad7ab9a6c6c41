#include <ferrule/plugin.hpp>
#include <ranges>

namespace ferrule::passes {
namespace {

void remove_dead_code(Pass& pass) {
  // Backwards, so that removing a node exposes those that only fed it.
  for (const Node node : pass.nodes() | std::views::reverse) {
    const auto needed = [](Value output) { return output && output.is_used(); };
    if (!node.is_pure() || std::ranges::any_of(node.outputs(), needed)) continue;
    pass.remove(node);
    pass.count_match();
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("remove_dead_code")
      .doc("Removes pure nodes whose outputs nothing uses.")
      .stage(FRL_STAGE_CLEAN_UP, 90)
      .run(remove_dead_code)
      .example([](Editor& graph, uint64_t) {
        const Value x = graph.add_input("x", {DType::float32, {3}});
        exp(abs(x));
        graph.add_output(-x, "y");
      });
}

}  // namespace ferrule::passes
