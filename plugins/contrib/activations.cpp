#include "op_vocabulary.hpp"

namespace ferrule::contrib {
namespace {

OpBuilder& activation(Plugin& plugin, const char* name, Value (*function)(const Decomposition&, Value)) {
  return microsoft_op(plugin, name).input("X", kFloat).output("Y", kFloat).decompose([function](Decomposition& d) {
    return cast(function(d, plus(widened(d.input()), widened(d.input(1)))), d.input().dtype());
  });
}

Value exact_gelu(const Decomposition& d, Value x) { return d.op("Gelu", {x}); }
Value tanh_gelu(const Decomposition& d, Value x) { return d.op("Gelu", {x}, {{"approximate", "tanh"}}); }
Value sigmoid_gelu(const Decomposition& d, Value x) { return x * sigmoid(x * d.attr("alpha")); }

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Sample x = Sample::random({3, 4}), bias = Sample::random({4});
  activation(plugin, "Gelu", exact_gelu).doc("The Gaussian error linear unit.").example({x});
  activation(plugin, "BiasGelu", exact_gelu).doc("Gelu of X plus a bias.").input("bias", kFloat).example({x, bias});
  activation(plugin, "FastGelu", tanh_gelu)
      .doc("Gelu of X plus a bias, approximated with tanh.")
      .optional_input("bias", kFloat)
      .example({x, bias});
  activation(plugin, "QuickGelu", sigmoid_gelu)
      .doc("X times the sigmoid of alpha X.")
      .attr("alpha", 1.702F)
      .example({x});
}

}  // namespace ferrule::contrib
