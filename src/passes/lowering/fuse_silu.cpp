#include "lowering/float_patterns.hpp"

namespace ferrule::passes {
namespace {

void fuse_silu(Pass& pass) {
  if (targets_cpu(pass)) fuse(pass, "Mul(x, Sigmoid(x))", [](Match& m) { return m.op("Swish", {m["x"]}); });
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_silu")
      .doc("Replaces a float32 x * Sigmoid(x) by one Swish.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_FORMULAS)
      .run(fuse_silu)
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value x = graph.add_input("x", {DType::float32, {3, 8}});
        graph.add_output(x * sigmoid(x), "y");
      });
}

}  // namespace ferrule::passes
