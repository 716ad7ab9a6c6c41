#include <numbers>

#include "lowering/float_patterns.hpp"

namespace ferrule::passes {
namespace {

void fuse_gelu(Pass& pass) {
  // x * (1 + curve) / 2, with the factors in any order.
  const auto gated = [](const std::string& curve) {
    const std::string gate = concat("Add(", curve, ", 1)");
    return concat("Mul(Mul(x, ", gate, "), 0.5) | Mul(Mul(x, 0.5), ", gate, ") | Mul(x, Mul(", gate, ", 0.5))");
  };
  fuse(pass, gated("Erf(Div(x, 1.41421356) | Mul(x, 0.70710678))"), [](Match& m) { return m.op("Gelu", {m["x"]}); });
  fuse(pass, gated("Tanh(Mul(Add(x, Mul(Pow(x, 3) | Mul(x, Mul(x, x)), 0.044715)), 0.79788456))"),
       [](Match& m) { return m.op("Gelu", {m["x"]}, {{"approximate", "tanh"}}); });
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_gelu")
      .doc("Replaces a float32 GELU that is spelt out, with Erf or with Tanh, by one Gelu.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_FORMULAS)
      .run(fuse_gelu)
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value x = graph.add_input("x", {DType::float32, {3, 8}});
        graph.add_output(x * (apply("Erf", {x / std::numbers::sqrt2}) + 1) * 0.5, "y");
      });
}

}  // namespace ferrule::passes
