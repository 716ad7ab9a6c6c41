// Fuses memory-bound convolutions into chains, so that their intermediate images stay in the cache.
#include <ranges>

#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

constexpr const char* kFusedConv = "ferrule.internal::FusedConv";

/// Whether the node is a channels-last convolution with so little arithmetic that memory traffic limits its speed.
bool is_memory_bound(Node node) {
  if (!node.is(kFusedConv) || !node.attr<bool>("channels_last") || node.attr<bool>("transposed") ||
      node.input().type().shape.size() != 4)
    return false;
  // A chain reads every stage's weights for each row, so they must be small.
  constexpr int64_t kMostWeights = 16 * 1024;
  constexpr int64_t kFewChannels = 8;  // With fewer input channels in a group, even a large window is little work.
  constexpr int64_t kLeastRows = 24;   // ConvChain's kernel declines short images too, once it knows their sizes.
  const Array weights = node.input(1).constant();
  const Dim height = node.input().shape()[1];
  if (!weights || weights.size() > kMostWeights) return false;
  const bool is_cheap_per_output = weights.dim(1) < kFewChannels || weights.dim(2) * weights.dim(3) == 1;
  return is_cheap_per_output && (!height.known() || height.value() >= kLeastRows);
}

/// The longest chain of such convolutions and their epilogues that ends in `last`, from its end backwards.
Group chain_ending_in(Node last) {
  constexpr size_t kMostConvs = 6;  // Each stage adds weights and rows that must stay in the cache together.
  Group chain;
  size_t convs = 0, length = 0;
  for (Node node = last; convs < kMostConvs; node = node.input().producer()) {
    const bool is_conv = is_memory_bound(node);
    if (!is_conv &&
        !(node.is("ferrule.internal::Epilogue") && node.input_count() > 0 && is_memory_bound(node.input().producer())))
      break;
    chain.push_back(node);
    if (is_conv) {
      ++convs;
      length = chain.size();  // The chain must start with a convolution, not with an epilogue.
    }
    if (node.input().users().size() != 1 || node.input().is_output()) break;
  }
  chain.resize(convs > 1 ? length : 0);
  return chain;
}

void chain_convs(Pass& pass) {
  const std::vector<Node> nodes = pass.nodes();
  if (std::ranges::none_of(nodes, is_memory_bound)) return;
  for (const Node last : nodes | std::views::reverse) {
    if (last.is_removed()) continue;
    if (const Group chain = chain_ending_in(last); !chain.empty())
      outline_group(pass, chain, "ferrule.internal::ConvChain");
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("chain_convs")
      .doc("Runs chains of pointwise and depthwise convolutions, with their epilogues, on a few rows at a time.")
      .stage(FRL_STAGE_LOWERING, kOrderConvChains)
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
