// Joins convolutions that are bound by memory, so that the images between them stay in the cache.
#include <ranges>

#include "lowering/image_convs.hpp"

namespace ferrule::passes {
namespace {

/// Whether the node does so little for each pixel that moving its images costs as much as computing them.
bool is_memory_bound(Node node) {
  if (!node.is(kFusedConv) || !node.attr<bool>("channels_last") || !is_image_conv(node)) return false;
  const Array weights = node.input(1).constant();
  const Dim height = node.input().shape()[1];
  return weights && weights.size() <= 16 * 1024 && (weights.dim(1) < 8 || weights.dim(2) * weights.dim(3) == 1) &&
         (!height.known() || height.value() >= 24);
}

/// Whether it is an elementwise op of one float32 input, whoever provides it.
bool is_activation(Node node) {
  return node && node.input_count() == 1 && node.output_count() == 1 && node.is_pure() && is_replaceable(node) &&
         is_dense_float32(node.input()) && is_dense_float32(node.output()) && Tile::of(node);
}

/// The longest chain that ends in `last` and starts with a convolution, from its end backwards.
std::vector<Node> chain_ending_in(Node last) {
  constexpr size_t kMostConvs = 6, kMostNodes = 4 * kMostConvs;
  std::vector<Node> chain;
  size_t convs = 0, length = 0;
  for (Node node = last; convs < kMostConvs && chain.size() < kMostNodes; node = node.input().producer()) {
    const bool is_conv = is_memory_bound(node);
    if (!is_conv && !is_activation(node)) break;
    chain.push_back(node);
    if (is_conv) ++convs, length = chain.size();
    if (node.input().users().size() != 1 || node.input().is_output()) break;
  }
  chain.resize(length);
  return chain;
}

void chain_convs(Pass& pass) {
  const std::vector<Node> nodes = pass.nodes();
  if (std::ranges::none_of(nodes, is_memory_bound)) return;
  for (const Node last : nodes | std::views::reverse) {
    if (last.is_removed()) continue;
    if (const auto chain = chain_ending_in(last); chain.size() > 1)
      fuse_tree(pass, chain, "ferrule.internal::ConvChain");
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("chain_convs")
      .doc("Runs chains of pointwise and depthwise convolutions, with their activations, on a few rows at a time.")
      .stage(FRL_STAGE_LOWERING, 45)
      .run(chain_convs)
      .example([](Editor& graph, uint64_t seed) {
        const auto conv = [&](Value x, const Ints& dims) {
          return graph.op(kFusedConv, {x, Sample::random(dims).add_to(graph, seed)}, {{"channels_last", 1}});
        };
        graph.add_output(
            conv(conv(graph.add_input("x", {DType::float32, {1, 40, 40, 2}}), {64, 2, 3, 3}), {3, 64, 1, 1}), "y");
      });
}

}  // namespace ferrule::passes
