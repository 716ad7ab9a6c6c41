// ShuffleNet shuffles channels by reshaping the channel axis into two axes, transposing them and merging them again. As
// a single node, the shuffle can work in any layout.
#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

Value channel_shuffle(Match& m) {
  const auto is_plain = [](Node node) {
    return is_replaceable(node) && is_ranked(node.input()) && is_ranked(node.output());
  };
  if (!std::ranges::all_of(m.matched_nodes(), is_plain) || !kNumbersAndBool.contains(m["x"].dtype()))
    return m.decline("it is not a plain array");
  const Shape image = m["x"].shape(), parts = m["parts"].shape();
  const bool splits_channels = image.size() == 4 && m.root().shape() == image && parts[0] == image[0] &&
                               parts[3] == image[2] && parts[1].known() && parts[2].known() &&
                               parts[1] * parts[2] == image[1] && image[1] != 0;
  if (!splits_channels) return m.decline("it does not split the channels alone");
  return m.op("ferrule.internal::ChannelShuffle", {m["x"]}, {{"groups", parts[1].value()}});
}

void fuse_channel_shuffle(Pass& pass) {
  if (targets_cpu(pass))
    pass.rewrite("Reshape(Transpose[perm=[0, 2, 1, 3, 4]](parts=Reshape(x, _)), _)", channel_shuffle);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_channel_shuffle")
      .doc("Replaces ShuffleNet's two Reshapes and Transpose by one node.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_LAYOUT - 1)
      .run(fuse_channel_shuffle)
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value parts =
            apply("Reshape", {graph.add_input("x", {DType::float32, {1, 6, 2, 4}}), graph.ints({1, 2, 3, 2, 4})});
        graph.add_output(apply("Reshape", {axes::transposed(parts, {0, 2, 1, 3, 4}), graph.ints({1, 6, 2, 4})}), "y");
      });
}

}  // namespace ferrule::passes
