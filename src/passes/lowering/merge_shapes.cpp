// Exported models recompute the same shapes in every layer. Merging the duplicates saves that work in every plan.
#include <map>

#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

void merge_shapes(Pass& pass) {
  std::map<Ints, Value> firsts;  // The first value seen with each combination of dtype, rank, dims and elements.
  for (const Node node : pass.nodes()) {
    const Value value = node.is_pure() && node.output_count() == 1 ? node.output() : Value();
    const std::optional<Shape> elements = value ? value.elements() : std::nullopt;
    if (!elements) continue;
    Ints key{static_cast<int64_t>(value.dtype()), value.rank()};
    for (const Dim dim : value.shape()) key.push_back(dim.get());
    for (const Dim element : *elements) key.push_back(element.get());
    const auto [first, is_new] = firsts.try_emplace(key, value);
    if (is_new) continue;
    pass.replace(node, {first->second});
    pass.count_match();
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("merge_shapes")
      .doc("Merges small integer arrays that inference knows to be equal, however they were computed.")
      .stage(FRL_STAGE_LOWERING, kOrderMergeShapes)
      .run(merge_shapes)
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value x = graph.add_input("x", {DType::float32, {graph.symbol("n"), 2}});
        graph.add_output(apply("Shape", {x}) + apply("Shape", {-x}), "y");
      });
}

}  // namespace ferrule::passes
