// Marks the convolutions that may use Winograd's method. Their kernel decides, once it knows the sizes.
#include "lowering/image_convs.hpp"

namespace ferrule::passes {
namespace {

void allow_winograd(Pass& pass) {
  for (const Node node : pass.nodes()) {
    if (!targets_cpu(pass) || !is_image_conv(node)) continue;
    const Shape weights = node.input(1).shape();
    const bool dense = node.attr_or("strides", Ints{1, 1}) == Ints{1, 1} && weights[1] != 1;
    if (weights[2] != 3 || weights[3] != 3 || !dense || node.attr_or("winograd", false)) continue;
    const NodeDesc desc{.op = kFusedConv, .attrs = attrs_with(node, {{"winograd", 1}}), .name = node.name()};
    pass.replace(node, pass.add_node(desc, node.inputs()).outputs());
    pass.count_match();
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("winograd")
      .doc("Lets 3x3 convolutions use Winograd's method where that is faster. It takes more memory, and rounds more.")
      .stage(FRL_STAGE_LOWERING, 40)
      .run(allow_winograd)
      .example(add_two_convs);
}

}  // namespace ferrule::passes
