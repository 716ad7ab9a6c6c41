/// Gathering elementwise nodes into groups that have one result, each of which can run as one loop.
#pragma once

#include <ferrule/cpp/lowering/nodes.hpp>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

namespace ferrule::lowering {

/// Elementwise nodes that can run as one loop, each listed before those that it uses. Only the output of the first, the
/// root, is used outside the group.
using Group = std::vector<Node>;

/// The key of the metadata that marks the body of a group, since later passes visit that as they do any subgraph.
inline constexpr const char* kGroupMark = "ferrule.group";

/// What a device tells `for_each_group`.
struct GroupingRules {
  /// Whether the device can run a node in a fused loop.
  NodeTest is_elementwise;
  /// The most nodes that a group may have.
  size_t max_nodes = 32;
  NodeTest may_be_root;  ///< Whether a group may end in a node. By default any node will do.
  /// Whether a node whose result goes nowhere but into the group may join it; by default any may.
  std::function<bool(const Group&, Node)> may_join;
};

/// The values that a plan computes once, from shapes and constants alone. Their nodes should join no group.
inline std::unordered_set<const frl_value*> find_planned_values(const std::vector<Node>& nodes) {
  std::unordered_set<const frl_value*> planned{nullptr};
  const auto is_planned = [&](Value input) {
    return planned.contains(input.get()) || input.constant() || input.elements();
  };
  for (const Node node : nodes) {
    if (!node.is_pure() || !std::ranges::all_of(node.inputs(), is_planned)) continue;
    for (const Value output : node.outputs()) planned.insert(output.get());
  }
  return planned;
}

/// Calls `visit` with the largest group that ends in each elementwise node, from the end of the graph backwards. No
/// node is in two groups, and a group may have only one. `visit` may replace the group.
inline void for_each_group(const Pass& pass, const GroupingRules& rules,
                           const std::function<void(const Group&)>& visit) {
  const auto graph = detail::get<frl_graph_info>(api().graph_get_info, pass.graph());
  if (std::ranges::count(std::span(graph.metadata_keys, graph.metadata_count), std::string_view(kGroupMark)) > 0)
    return;
  const std::vector<Node> nodes = pass.nodes();
  const auto planned = find_planned_values(nodes);
  std::unordered_set<const frl_node*> waiting;
  for (const Node node : nodes) {
    const bool has_one_result = node.is_pure() && node.output_count() == 1 && !planned.contains(node.output().get());
    if (has_one_result && node.output().is_used() && rules.is_elementwise(node)) waiting.insert(node.get());
  }
  for (const Node root : nodes | std::views::reverse) {
    if (waiting.erase(root.get()) == 0 || (rules.may_be_root && !rules.may_be_root(root))) continue;
    Group group{root};
    const auto is_inside = [&](Node node) { return std::ranges::count(group, node) > 0; };
    for (size_t done = 0; done < group.size(); ++done) {
      for (const Value input : group[done].inputs()) {
        const Node producer = input ? input.producer() : Node();
        if (!waiting.contains(producer.get()) || group.size() == rules.max_nodes || input.is_output()) continue;
        // Counting first keeps a value with thousands of users cheap.
        if (input.info().user_count > 8 * std::ssize(group) || !std::ranges::all_of(input.users(), is_inside)) continue;
        if (rules.may_join && !rules.may_join(group, producer)) continue;
        group.push_back(producer);
        waiting.erase(producer.get());
      }
    }
    visit(group);
  }
}

/// Replaces a group by one node of `op` that has it as its "body", and the outer values as its captures, of which
/// `first` comes first if it is given. `Editor::outline` checks the whole graph, which a group has no need of.
inline void outline_group(const Pass& pass, const Group& group, const std::string& op, Value first = {}) {
  const GraphBuilder body(pass.context());
  Values captures;
  std::unordered_map<const frl_value*, Value> inner{{nullptr, Value()}};
  const auto bring = [&](Value outer) {
    const auto [entry, is_new] = inner.try_emplace(outer.get());
    if (!is_new) return entry->second;
    if (outer.constant()) return entry->second = body.constant(outer.constant());
    Type type = captures.emplace_back(outer).type();
    std::ranges::replace_if(type.shape, std::not_fn(&Dim::known), Dim());
    return entry->second = body.add_input({}, type);
  };
  bring(first);
  for (const Node node : group | std::views::reverse) {
    Values inputs = node.inputs();
    std::ranges::transform(inputs, inputs.begin(), bring);
    inner[node.output().get()] = body.add_node(NodeDesc::like(node), inputs).output();
  }
  const Node root = group.front();
  body.set_metadata(kGroupMark, op);
  body.add_output(inner.at(root.output().get()));
  const NodeDesc desc{
      .op = op, .attrs = {{"body", body.finish()}}, .name = root.name(), .capture_count = std::ssize(captures)};
  pass.replace(root.output(), pass.add_node(desc, captures).output());
  for (const Node node : group) pass.remove(node);
  pass.count_match();
}

}  // namespace ferrule::lowering
