// Gated linear units: an activation of one input, times the other.
#include "math/rules.hpp"

namespace ferrule::ops::math {
namespace {

void infer_gated(Infer& infer) {
  const Shape gate = infer.shape(0), linear = infer.shape(1);
  require(std::ranges::equal(gate, linear, [](Dim a, Dim b) { return !conflict(a, b); }),
          "A and B must have one shape, but are ", gate, " and ", linear);
  infer.set_shape(0, gate);
}

OpBuilder& gated_unit(Plugin& plugin, const char* name, int64_t opset, Value (*decompose)(Decomposition&)) {
  return added_in(opset, plugin.op(name))
      .pure()
      .input("A", same(kFloats))
      .input("B", same(kFloats))
      .output("Y", same(kFloats))
      .infer(infer_gated)
      .decompose(widened(decompose))
      .example({Sample::random({2, 5}), Sample::random({2, 5})});
}

Value decompose_swiglu(Decomposition& d) { return d.op("Swish", {d.input(0)}, {d.attr("alpha")}) * d.input(1); }
Value decompose_geglu(Decomposition& d) { return d.op("Gelu", {d.input(0)}, {d.attr("approximate")}) * d.input(1); }

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  gated_unit(plugin, "SwiGLU", 28, decompose_swiglu).doc("Multiplies the Swish of A by B.").attr("alpha", 1.0F);
  gated_unit(plugin, "GeGLU", 29, decompose_geglu)
      .doc("Multiplies the Gelu of A by B.")
      .attr("approximate", "none", "none or tanh, as in Gelu.");
}

}  // namespace ferrule::ops::math
