#include <ferrule/plugin.hpp>

namespace ferrule::passes {
namespace {

bool never_trains(Node dropout) {
  if (!dropout.input(2)) return true;
  const Array training = dropout.input(2).constant();
  return training && training.size() == 1 && training.data<const uint8_t>()[0] == 0;
}

void remove_dropout(Pass& pass) {
  for (const Node node : pass.nodes()) {
    if (!node.is("Dropout") || !never_trains(node)) continue;
    Values replacements{node.input()};
    if (node.output(1) && node.output(1).is_used()) {
      replacements.push_back(pass.op("Expand", {pass.scalar(1, DType::boolean), pass.op("Shape", {node.input()})}));
    }
    pass.replace(node, replacements);
    pass.count_match();
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("remove_dropout")
      .doc("Removes Dropout nodes that are never in training mode.")
      .stage(FRL_STAGE_CLEAN_UP, 30)
      .run(remove_dropout)
      .example([](Editor& graph, uint64_t) {
        const Value x = graph.add_input("x", {DType::float32, {3}});
        graph.add_output(-apply("Dropout", {x}), "y");
      });
}

}  // namespace ferrule::passes
