// Joins elementwise nodes, whoever provides their ops, into subgraphs that each become one generated kernel.
#include "ops/elementwise.hpp"

#include <ranges>
#include <set>

#include "passes/replacing.hpp"

namespace ferrule::cuda {
namespace {

constexpr size_t kMaxFusedNodes = 48;

/// Those that have an expression, but not shape arithmetic, which a plan does on the host, node by node.
std::set<const frl_node*> find_fusable(const std::vector<Node>& nodes) {
  const auto may_be_shape = [](Value value) {
    const Type type = value.type();
    return kIntegers.contains(type.dtype) && type.shape.size() <= 1 && known(type.shape) &&
           product(type.shape).value() <= FRL_MAX_RANK;
  };
  std::set<const frl_node*> fusable, from_shapes;
  const auto is_planned = [&](Value input) {
    return !input || input.constant() || from_shapes.contains(input.producer().get());
  };
  for (const Node node : nodes) {
    if (node.is("Shape") || node.is("Size") || (node.is_pure() && std::ranges::all_of(node.inputs(), is_planned))) {
      from_shapes.insert(node.get());
    } else if (is_ours(node) && has_expression(node) && !may_be_shape(node.output())) {
      fusable.insert(node.get());
    }
  }
  return fusable;
}

/// An upper bound, since it counts a value once for each use.
int64_t operands_after(int64_t before, Node node) {
  return before + std::ranges::count_if(node.inputs(), [](Value input) { return input && !is_literal(input); });
}

void fuse_elementwise(Pass& pass) {
  const std::vector<Node> nodes = pass.nodes();
  const std::set<const frl_node*> fusable = find_fusable(nodes);
  for (const Node root : nodes | std::views::reverse) {
    if (root.is_removed() || !fusable.contains(root.get()) || !root.output().is_used()) continue;
    // A producer joins once all of its users have. Computing it again for a broadcast costs less than a launch.
    std::vector<Node> group{root};
    int64_t operands = operands_after(0, root);
    const auto has_joined = [&](Node node) { return std::ranges::find(group, node) != group.end(); };
    for (size_t done = 0; done < group.size(); ++done) {
      for (const Value input : group[done].inputs()) {
        const Node producer = input ? input.producer() : Node();
        if (!fusable.contains(producer.get()) || has_joined(producer) || input.is_output() ||
            group.size() == kMaxFusedNodes)
          continue;
        const int64_t then = operands_after(operands - input.info().user_count, producer);
        if (then > Formula::kMaxOperands || !std::ranges::all_of(input.users(), has_joined)) continue;
        group.push_back(producer);
        operands = then;
      }
    }
    if (group.size() == 1) continue;
    pass.outline(group, {.op = "ferrule.cuda::Elementwise", .name = root.name()});
    pass.count_match();
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  lowering(plugin, "cuda_elementwise", 50, fuse_elementwise)
      .doc("Runs connected elementwise nodes, those of plugins too, as one kernel that is compiled for them.")
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value x = graph.add_input("x", {DType::float32, {5, 4}});
        graph.add_output(x * sigmoid(x * 2) + 1, "y");
      });
}

}  // namespace ferrule::cuda
