#include "claims.hpp"

#include <map>
#include <ranges>
#include <set>

namespace ferrule::ort {
namespace {

/// By the ids of nodes.
using NodeSet = std::set<size_t>;

/// Older releases give a fused node none of the outer values that its subgraphs use.
bool can_fuse_control_flow() { return host_is_at_least("1.27"); }

/// Why Ferrule cannot run the nodes, or nothing if it can.
std::optional<std::string> obstacle(const Context& context, Ort::ConstGraph graph, const Nodes& nodes) {
  ValueInfos outputs;
  for (const Ort::ConstNode& node : nodes) {
    if (!node.GetEpName().empty()) return "another provider has taken it";
    if (!can_fuse_control_flow() && !node.GetSubgraphs().empty()) return "its subgraphs are taken instead";
    std::ranges::copy(values_written_by(node), std::back_inserter(outputs));
  }
  try {
    const Graph imported = import_nodes(context, graph, nodes, outputs, Weights::borrow);
    place(imported, {.optimize = {.default_passes = false}}, [](const frl_placement&) {});
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

/// Usually all the nodes can be run, which one trial shows. Otherwise each half is tried in the same way.
void find_refused(const Context& context, Ort::ConstGraph graph, const Nodes& nodes, NodeSet& refused) {
  const std::optional<std::string> reason = obstacle(context, graph, nodes);
  if (!reason) return;
  if (nodes.size() == 1) {
    context.log(FRL_LOG_INFO, concat("node \"", nodes[0].GetName(), "\" (", nodes[0].GetOperatorType(),
                                     ") is left to ONNX Runtime: ", *reason));
    refused.insert(nodes[0].GetId());
    return;
  }
  const auto middle = nodes.begin() + std::ssize(nodes) / 2;
  find_refused(context, graph, {nodes.begin(), middle}, refused);
  find_refused(context, graph, {middle, nodes.end()}, refused);
}

/// Numbers the turns that the two runtimes take: Ferrule's are the odd ones. No path leaves a turn and comes back to
/// it. `nodes` are in running order.
std::map<size_t, int64_t> assign_turns(const Nodes& nodes, const NodeSet& refused) {
  std::map<std::string, int64_t> turn_of_value;
  std::map<size_t, int64_t> turns;
  for (const Ort::ConstNode& node : nodes) {
    int64_t turn = 0;
    for (const Ort::ConstValueInfo& value : values_read_by(node)) turn = std::max(turn, turn_of_value[value.GetName()]);
    const bool is_ours = !refused.contains(node.GetId());
    if (is_ours != (turn % 2 == 1)) ++turn;
    for (const Ort::ConstValueInfo& value : values_written_by(node)) turn_of_value[value.GetName()] = turn;
    turns[node.GetId()] = turn;
  }
  // Ferrule's nodes wait until they are needed, so that a weight is dequantised in the group that multiplies by it.
  const int64_t last = std::ranges::max(std::views::values(turns)) + 1;
  std::map<std::string, int64_t> first_use;
  for (const Ort::ConstNode& node : std::views::reverse(nodes)) {
    int64_t& turn = turns[node.GetId()];
    if (turn % 2 == 1) {
      int64_t needed = last;
      for (const Ort::ConstValueInfo& value : values_written_by(node))
        needed = std::min(needed, first_use.try_emplace(value.GetName(), last).first->second);
      turn = (needed - 1) | 1;
    }
    for (const Ort::ConstValueInfo& value : values_read_by(node)) {
      int64_t& first = first_use.try_emplace(value.GetName(), turn).first->second;
      first = std::min(first, turn);
    }
  }
  return turns;
}

/// Only tensors can pass between the runtimes. This says whether a sequence, a map or an optional value would.
bool exchanges_other_values(Ort::ConstNode node, const std::map<size_t, int64_t>& turns) {
  const auto is_elsewhere = [&](Ort::ConstNode other) {
    const auto found = other != nullptr ? turns.find(other.GetId()) : turns.end();
    return found == turns.end() || found->second != turns.at(node.GetId());
  };
  const auto comes_in = [&](Ort::ConstValueInfo value) {
    if (is_tensor(value)) return false;
    const bool is_given = value.IsFromOuterScope() || value.IsRequiredGraphInput() || value.IsOptionalGraphInput();
    return is_given || is_elsewhere(value.GetProducerNode().node);
  };
  const auto goes_out = [&](Ort::ConstValueInfo value) {
    if (is_tensor(value)) return false;
    return value.IsGraphOutput() ||
           std::ranges::any_of(value.GetConsumers(), is_elsewhere, &Ort::ValueInfoConsumerProducerInfo::node);
  };
  return std::ranges::any_of(values_read_by(node), comes_in) || std::ranges::any_of(values_written_by(node), goes_out);
}

}  // namespace

std::vector<Nodes> claim_nodes(const Context& context, Ort::ConstGraph graph) {
  const Nodes nodes = graph.GetNodes();
  if (nodes.empty()) return {};
  NodeSet refused;
  find_refused(context, graph, nodes, refused);
  // ONNX Runtime asks about a subgraph before it asks about the node that owns it. Taking that node whole is better.
  if (refused.empty() && graph.GetParentNode() != nullptr && can_fuse_control_flow()) return {};

  while (true) {
    const std::map<size_t, int64_t> turns = assign_turns(nodes, refused);
    const size_t refused_before = refused.size();
    std::map<int64_t, Nodes> by_turn;
    for (const Ort::ConstNode& node : nodes) {
      if (refused.contains(node.GetId())) continue;
      if (exchanges_other_values(node, turns)) refused.insert(node.GetId());
      by_turn[turns.at(node.GetId())].push_back(node);
    }
    if (refused.size() > refused_before) continue;
    const auto groups = std::views::values(by_turn);
    return {groups.begin(), groups.end()};
  }
}

}  // namespace ferrule::ort
