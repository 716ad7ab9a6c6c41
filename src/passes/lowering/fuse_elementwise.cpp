// Joins elementwise nodes, whoever provides their ops, into loops over tiles that stay in the cache.
#include <ranges>

#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

constexpr size_t kMaxFusedNodes = 32;

bool can_join(Node node) {
  const auto is_float32 = [](Value value) { return !value || is_dense_float32(value); };
  return node && node.is_pure() && node.output_count() == 1 && node.find_interface(FRL_ELEMENTWISE_V1) != nullptr &&
         is_replaceable(node) && is_float32(node.output()) && std::ranges::all_of(node.inputs(), is_float32) &&
         Tile::of(node);
}

/// Whether a value is broadcast on its way to `result`, so that the loop would compute its elements many times.
bool is_smaller(const Shape& shape, const Shape& result) {
  Shape padded(result.size() - std::min(shape.size(), result.size()), 1);
  padded.insert(padded.end(), shape.begin(), shape.end());
  return !std::ranges::equal(padded, result, [](Dim own, Dim full) { return own != 1 || full == 1; });
}

/// `root`, and the nodes whose results go nowhere but into it. Each comes before those that it uses.
std::vector<Node> tree_of(Node root) {
  const Shape shape = root.output().shape();
  std::vector<Node> nodes{root};
  const auto is_inside = [&](Node node) { return std::ranges::count(nodes, node) > 0; };
  for (size_t next = 0; next < nodes.size(); ++next) {
    for (const Value input : nodes[next].inputs()) {
      const bool is_private = input && !input.is_output() && input.info().user_count <= 2 * kMaxFusedNodes &&
                              std::ranges::all_of(input.users(), is_inside);
      if (is_private && nodes.size() < kMaxFusedNodes && !is_inside(input.producer()) && can_join(input.producer()) &&
          !is_smaller(input.shape(), shape)) {
        nodes.push_back(input.producer());
      }
    }
  }
  return nodes;
}

void fuse_elementwise(Pass& pass) {
  if (!targets_cpu(pass)) return;
  const auto min_size = static_cast<double>(pass.option<int64_t>("min_size"));
  const std::vector<Node> nodes = pass.nodes();
  for (const Node root : nodes | std::views::reverse) {
    if (root.is_removed() || !can_join(root)) continue;
    double size = 1;
    for (const Dim dim : root.output().shape()) size *= dim.known() ? static_cast<double>(dim.value()) : min_size;
    if (size < min_size) continue;
    if (const std::vector<Node> tree = tree_of(root); tree.size() > 1)
      fuse_tree(pass, tree, "ferrule.internal::FusedElementwise");
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_elementwise")
      .doc("Runs connected float32 elementwise nodes, those of plugins too, as one loop over small tiles.")
      .option("min_size", 8192, "Results that are sure to have fewer elements stay in the cache anyway.")
      .stage(FRL_STAGE_LOWERING, 50)
      .run(fuse_elementwise)
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {100, 90}});
        const Value shifted = x + Sample::random({90}).add_to(graph, seed);
        graph.add_output(tanh(shifted) * shifted - 1, "y");
      });
}

}  // namespace ferrule::passes
