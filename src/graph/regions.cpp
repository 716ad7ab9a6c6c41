#include "graph/regions.hpp"

#include <map>
#include <numeric>
#include <ranges>
#include <unordered_map>

namespace frl {
namespace {

/// Nodes in running order.
using Region = std::vector<Node*>;

template <class Visit>
void for_each_producer(const Node& node, Visit visit) {
  for (const Value* input : node.inputs) {
    if (input != nullptr && input->producer != nullptr) visit(*input->producer);
  }
}

template <class Visit>
void for_each_user(const Node& node, Visit visit) {
  for (const Value* output : node.outputs) {
    if (output == nullptr) continue;
    for (const Node* user : output->users) visit(*user);
  }
}

/// The region's values that are used outside it.
std::vector<Value*> results_of(const Region& region) {
  const std::unordered_set<const Node*> members(region.begin(), region.end());
  const auto is_outside = [&](const Node* user) { return !members.contains(user); };
  std::vector<Value*> results;
  for (const Node* node : region) {
    std::ranges::copy_if(node->outputs, std::back_inserter(results), [&](const Value* output) {
      return output != nullptr && (output->output_uses > 0 || std::ranges::any_of(output->users, is_outside));
    });
  }
  return results;
}

/// A copy of the region as a graph. `captures` gets the outer values that its inputs stand for.
Ref<Graph> body_of(const Region& region, const std::vector<Value*>& results, std::vector<Value*>& captures) {
  const Graph& outer = *region.front()->graph;
  Editor body(outer.environment);
  body.graph().defers_errors = outer.defers_errors;
  std::unordered_map<const Value*, Value*> inner{{nullptr, nullptr}};
  const auto inner_value_for = [&](Value* value) {
    const auto [entry, is_new] = inner.try_emplace(value);
    if (!is_new) return entry->second;
    if (value->constant) return entry->second = &body.add_constant(value->name, *value->constant);
    captures.push_back(value);
    entry->second = &body.add_input({}, value->type.without_symbols());
    entry->second->name = value->name;
    return entry->second;
  };
  for (const Node* node : region) {
    std::vector<Value*> inputs(node->inputs.size());
    std::ranges::transform(node->inputs, inputs.begin(), inner_value_for);
    const Node& copy = body.add_node_like(*node, std::move(inputs));
    for (size_t i = 0; i < copy.outputs.size(); ++i) inner[node->outputs[i]] = copy.outputs[i];
  }
  for (size_t i = 0; i < results.size(); ++i) body.add_output(concat("output_", i), *inner[results[i]]);
  return body.finish();
}

Node& replace_region(Editor& editor, const Region& region, const std::vector<Value*>& results, frl_node_desc desc) {
  std::vector<Value*> captures;
  const Ref<Graph> body = body_of(region, results, captures);
  desc.capture_count = std::ssize(captures);
  desc.output_count = std::ssize(results);
  desc.output_names = nullptr;
  NodeSpec spec = NodeSpec::read(desc);
  spec.attrs = spec.attrs.with_graph("body", *body);
  Node& node = editor.add_node(desc, spec, std::move(captures));
  for (size_t i = 0; i < results.size(); ++i) {
    editor.set_hint(*node.outputs[i], results[i]->type);
    editor.replace(*results[i], *node.outputs[i]);
  }
  for (Node* member : region | std::views::reverse) editor.remove(*member);
  return node;
}

/// Partitions the supported nodes into regions that can each become one node without making a cycle. Each node gets a
/// level that never falls along a path, and that rises wherever the path leaves the supported nodes. So no path can
/// leave and re-enter a connected set of supported nodes of one level, even after other such sets are merged.
class Levels {
 public:
  Levels(std::vector<Node*> order, std::vector<bool> supported)
      : order_(std::move(order)), supported_(std::move(supported)), levels_(supported_.size()) {
    for (const Node* node : order_) {
      int64_t& level = levels_[node->id];
      for_each_producer(*node,
                        [&](const Node& from) { level = std::max(level, levels_[from.id] + rise(from, *node)); });
    }
    std::vector<Region> early = regions();
    std::ranges::stable_sort(early, std::greater(), [&](const Region& region) { return levels_[region.front()->id]; });
    for (const Region& region : early) join_users(region);
  }

  std::vector<Region> regions() const {
    std::vector<size_t> parents(levels_.size());
    std::iota(parents.begin(), parents.end(), 0);
    // Union-find, with path halving.
    const auto leader = [&](size_t id) {
      while (parents[id] != id) {
        parents[id] = parents[parents[id]];
        id = parents[id];
      }
      return id;
    };
    for (const Node* node : order_) {
      for_each_producer(*node, [&](const Node& from) {
        if (supported_[node->id] && are_alike(from, *node)) parents[leader(node->id)] = leader(from.id);
      });
    }
    std::vector<Region> result;
    std::map<size_t, size_t> places;
    for (Node* node : order_) {
      if (!supported_[node->id]) continue;
      const auto [place, is_new] = places.try_emplace(leader(node->id), result.size());
      if (is_new) result.emplace_back();
      result[place->second].push_back(node);
    }
    return result;
  }

 private:
  int64_t rise(const Node& from, const Node& to) const { return supported_[from.id] && !supported_[to.id] ? 1 : 0; }
  bool are_alike(const Node& a, const Node& b) const {
    return supported_[a.id] == supported_[b.id] && levels_[a.id] == levels_[b.id];
  }

  /// Raises a region's level as far as its users allow, which may merge it with one of their regions.
  void join_users(const Region& region) {
    std::optional<int64_t> limit;
    for (const Node* node : region) {
      for_each_user(*node, [&](const Node& user) {
        if (!are_alike(*node, user)) limit = std::min(limit.value_or(INT64_MAX), levels_[user.id] - rise(*node, user));
      });
    }
    for (const Node* node : region) levels_[node->id] = limit.value_or(levels_[node->id]);
  }

  std::vector<Node*> order_;
  std::vector<bool> supported_;  // By a node's id, as are the levels.
  std::vector<int64_t> levels_;
};

}  // namespace

Node& outline(Editor& editor, const std::vector<Node*>& nodes, const frl_node_desc& desc) {
  const std::unordered_set<const Node*> members(nodes.begin(), nodes.end());
  std::vector<bool> follows(editor.graph().nodes.size());  // Whether a path leads to it from a member.
  Region region;
  for (Node* node : running_order(editor.graph())) {
    const bool inside = members.contains(node);
    follows[node->id] = inside;
    for_each_producer(*node, [&](const Node& from) {
      if (!follows[from.id]) return;
      if (inside && !members.contains(&from)) invalid("a path leaves the nodes and returns through ", from.label());
      follows[node->id] = true;
    });
    // The new node goes wherever its users need it, which would change the order of effects.
    if (inside && !node->spec->pure) invalid(node->label(), " is not pure, so it cannot be moved");
    if (inside) region.push_back(node);
  }
  const std::vector<Value*> results = results_of(region);
  if (results.empty()) invalid("the nodes give nothing that is used outside them");
  return replace_region(editor, region, results, desc);
}

void partition(Editor& editor, const frl_partition_desc& desc) {
  const frl_node_desc node_desc = read_struct(desc.node, "the descriptor of a region's node");
  if (desc.supports == nullptr) invalid("supports is NULL");
  std::vector<Node*> order = running_order(editor.graph());
  std::vector<bool> supported(editor.graph().nodes.size());
  for (const Node* node : order) {
    int32_t answer = 0;
    if (node->spec->pure) check(desc.supports(desc.user_data, to_handle<frl_node>(node), &answer));
    supported[node->id] = answer != 0;
  }
  for (const Region& region : Levels(std::move(order), std::move(supported)).regions()) {
    const std::vector<Value*> results = results_of(region);
    if (results.empty()) continue;
    int32_t accepted = 1;
    if (desc.review != nullptr) {
      check(desc.review(desc.user_data, handles<frl_node>(region), std::ssize(region), &accepted));
    }
    if (accepted == 0) continue;
    replace_region(editor, region, results, node_desc);
    if (editor.log != nullptr) ++editor.log->match_count;
  }
}

}  // namespace frl
