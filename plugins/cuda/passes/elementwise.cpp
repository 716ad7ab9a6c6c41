// Fuses elementwise nodes, including custom ops, into subgraphs that each become one generated kernel.
#include "ops/elementwise.hpp"

#include "passes/replacing.hpp"

namespace ferrule::cuda {
namespace {

/// Shape arithmetic is left to the plan, which does it on the host, node by node.
bool is_fusable(Node node) {
  if (!is_ours(node) || !has_expression(node)) return false;
  const Type type = node.output().type();
  return !(kIntegers.contains(type.dtype) && type.shape.size() <= 1 && known(type.shape) &&
           product(type.shape).value() <= FRL_MAX_RANK);
}

/// Whether adding `node` keeps the group within a kernel's operand limit. Unlike on the CPU, a broadcast node may join,
/// because recomputing it costs less than a kernel launch.
bool has_room_for(Group group, Node node) {
  group.push_back(node);
  std::unordered_set<const frl_value*> operands;
  for (const Node member : group) {
    for (const Value input : member.inputs()) {
      if (input && !is_literal(input) && std::ranges::count(group, input.producer()) == 0) operands.insert(input.get());
    }
  }
  return operands.size() <= Formula::kMaxOperands;
}

void fuse_elementwise(Pass& pass) {
  for_each_group(pass, {.is_elementwise = is_fusable, .max_nodes = 48, .may_join = has_room_for},
                 [&](const Group& group) {
                   if (group.size() > 1) outline_group(pass, group, "ferrule.cuda::Elementwise");
                 });
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  lowering_pass(plugin, "cuda_elementwise", FRL_ORDER_ELEMENTWISE, fuse_elementwise)
      .doc("Runs connected elementwise nodes, those of plugins too, as one kernel that is compiled for them.")
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value x = graph.add_input("x", {DType::float32, {5, 4}});
        graph.add_output(x * sigmoid(x * 2) + 1, "y");
      });
}

}  // namespace ferrule::cuda
