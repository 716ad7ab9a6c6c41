#include "lowering/fuse_layer_norm.hpp"

#include "lowering/float_patterns.hpp"

namespace ferrule::passes {
namespace {

Value layer_norm(Match& m) {
  const Shape x = m["x"].shape();
  const int64_t rank = std::ssize(x);
  for (const char* name : {"axes", "other_axes"}) {
    const auto axis = number_of(m[name], 1);
    if (rank == 0 || (axis != -1 && axis != rank - 1)) return m.decline("a mean is not over the last axis");
  }
  for (const Value operand : {m["scale"], m["bias"]}) {
    if (operand && operand.shape() != Shape{x.back()}) return m.decline("the scale or the bias is ", operand.type());
  }
  const auto epsilon = number_of(m["epsilon"], rank);
  if (!epsilon) return m.decline("epsilon is no number");
  return m.op("LayerNormalization", {m["x"], m["scale"], m["bias"]}, {{"epsilon", *epsilon}});
}

}  // namespace

void fuse_layer_norm(Pass& pass) {
  const std::string centred = "d=Sub(x, ReduceMean[keepdims=1](x, #axes))";
  const std::string variance = "ReduceMean[keepdims=1](Pow(d, 2) | Mul(d, d), #other_axes)";
  fuse(pass, concat("Add?(Mul(Div(", centred, ", Sqrt(Add(", variance, ", #epsilon))), #scale), #bias)"), layer_norm);
}

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_layer_norm")
      .doc("Replaces a float32 layer normalisation that is spelt out by one LayerNormalization.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_FORMULAS)
      .run(fuse_layer_norm)
      .example([](Editor& graph, uint64_t seed) {
        const auto mean = [&](Value x) { return apply("ReduceMean", {x, graph.ints({-1})}); };
        const Value x = graph.add_input("x", {DType::float32, {3, 8}}), centred = x - mean(x);
        const Value scaled = centred / sqrt(mean(pow(centred, 2)) + 1e-5) * Sample::random({8}).add_to(graph, seed);
        graph.add_output(scaled + Sample::random({8}).add_to(graph, seed), "y");
      });
}

}  // namespace ferrule::passes
