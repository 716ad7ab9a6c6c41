// Marks the convolutions that may use Winograd's method. The kernel makes the final choice, once it knows the sizes.
#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

/// Whether the kernel is 3x3, or has at least three taps along one axis alone.
bool has_winograd_window(const Shape& weights) {
  if (weights.size() < 3 || weights.size() > 4 || !known(weights) || weights[1] == 1) return false;
  const Ints window = to_ints(Shape(weights.begin() + 2, weights.end()));
  return window == Ints{3, 3} || (product(window) >= 3 && product(window) == std::ranges::max(window));
}

void allow_winograd(Pass& pass) {
  constexpr const char* kLowered = "ferrule.internal::FusedConv";
  for (const Node node : pass.nodes()) {
    if (!targets_cpu(pass) || !(is_replaceable(node, "Conv") || node.is(kLowered)) || !is_dense_float32(node.input(1)))
      continue;
    const Shape weights = node.input(1).shape();
    const auto is_one = [](int64_t stride) { return stride == 1; };
    if (!has_winograd_window(weights) || !std::ranges::all_of(node.attr_or("strides", Ints()), is_one) ||
        node.attr_or("transposed", false) || node.attr_or("winograd", false))
      continue;
    const NodeDesc desc{.op = kLowered, .attrs = node.attrs().given_with({{"winograd", 1}}), .name = node.name()};
    pass.replace(node, pass.add_node(desc, node.inputs()).outputs());
    pass.count_match();
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("winograd")
      .doc(
          "Lets 3x3 and 1-D convolutions use Winograd's method where that is faster. It takes more memory, and rounds "
          "more.")
      .stage(FRL_STAGE_LOWERING, kOrderWinograd)
      .run(allow_winograd)
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {1, 16, 16, 18}});
        graph.add_output(apply("Conv", {x, Sample::random({16, 16, 3, 3}, -0.2, 0.2).add_to(graph, seed)}), "y");
      });
}

}  // namespace ferrule::passes
