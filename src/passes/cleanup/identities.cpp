#include <ferrule/plugin.hpp>

namespace ferrule::passes {
namespace {

bool returns_its_input(Node node) {
  if (node.is("Identity")) return true;
  if (node.is("Cast") || node.is("CastLike")) {
    return node.input().dtype() != DType::unknown && node.input().dtype() == node.output().dtype();
  }
  return false;
}

void remove_identities(Pass& pass) {
  for (const Node node : pass.nodes()) {
    if (!returns_its_input(node)) continue;
    pass.replace(node, {node.input()});
    pass.count_match();
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("remove_identities")
      .doc("Removes Identity nodes, and casts to the dtype that a value already has.")
      .stage(FRL_STAGE_CLEAN_UP, 10)
      .run(remove_identities)
      .example([](Editor& graph, uint64_t) {
        const Value x = graph.add_input("x", {DType::float32, {3}});
        graph.add_output(-apply("Cast", {apply("Identity", {x})}, {{"to", DType::float32}}), "y");
      });
}

}  // namespace ferrule::passes
