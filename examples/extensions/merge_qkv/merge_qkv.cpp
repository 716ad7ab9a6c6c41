// A pass whose pattern has three roots: the projections that make attention's queries, keys and values.
#define FRL_TARGET_ABI 2
#include <ferrule/plugin.hpp>

using namespace ferrule;

namespace {

constexpr const char* kPattern = "Add(MatMul(x, #q), #a), Add(MatMul(x, #k), #b), Add(MatMul(x, #v), #c)";

Values merge(Match& m) {
  const Values weights{m["q"], m["k"], m["v"]}, biases{m["a"], m["b"], m["c"]};
  const auto fits = [](Value w, Value bias) { return w.rank() == 2 && bias.shape() == Shape{w.shape()[1]}; };
  if (!std::ranges::equal(weights, biases, fits)) return {m.decline("each needs a matrix, and a bias per column")};
  const Value product = m.op("MatMul", {m["x"], m.op("Concat", weights, {{"axis", 1}})});
  const Value widths = m.ints({m["a"].constant().size(), m["b"].constant().size(), m["c"].constant().size()});
  return m.op("Split", {product + m.op("Concat", biases, {{"axis", 0}}), widths}, {{"axis", -1}}, 3);
}

void example(Editor& graph, uint64_t seed) {
  const Value x = graph.add_input("x", {DType::float32, {graph.symbol("tokens"), 16}});
  for (const auto& [name, width] : {std::pair{"queries", 16}, {"keys", 8}, {"values", 8}}) {
    const Value product = graph.op("MatMul", {x, Sample::random({16, width}).add_to(graph, seed)});
    graph.add_output(product + Sample::random({width}).add_to(graph, seed), name);
  }
}

}  // namespace

FERRULE_PLUGIN(merge_qkv, plugin) {
  plugin.pass("merge_qkv")
      .doc("Makes one product of three that share an input.")
      .rewrite(kPattern, merge)
      .example(example);
}
