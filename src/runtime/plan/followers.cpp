#include "runtime/plan/followers.hpp"

#include <ferrule/epilogue.h>

namespace frl {
namespace {

bool may_absorb(const Node& node, const Node& follower, const std::vector<int64_t>& uses) {
  const Value& result = *follower.inputs[0];
  const auto is_unused = [&](const Value* output) { return output == nullptr || uses[output->id] == 0; };
  return node.spec->pure && result.output_index == 0 && uses[result.id] == 1 && result.type.is_plain() &&
         result.type.is_resolved() && result.type == follower.outputs[0]->type &&
         std::all_of(node.outputs.begin() + 1, node.outputs.end(), is_unused) &&
         node.spec->op->find_interface(FRL_EPILOGUE_V1) != nullptr && mutated_input(node.spec->op->schema, 0) < 0;
}

/// Returns the node whose kernel could also compute `follower`, or null.
const Node* leader_of(const Node& follower, const std::vector<int64_t>& uses) {
  if (!follower.spec->pure || follower.outputs.size() != 1 || follower.outputs[0] == nullptr) return nullptr;
  const Value* first = follower.inputs.empty() ? nullptr : follower.inputs[0];
  const Node* producer = first != nullptr && !first->constant ? first->producer : nullptr;
  return producer != nullptr && may_absorb(*producer, follower, uses) ? producer : nullptr;
}

}  // namespace

Followers pair_with_followers(std::vector<const Node*>& nodes, const std::vector<int64_t>& uses) {
  Followers followers;
  std::map<const Node*, const Node*> leaders;
  for (const Node* node : nodes) {
    // An op that can take an epilogue never becomes a follower itself, so no node is in two pairs.
    const Node* leader = leader_of(*node, uses);
    if (leader == nullptr || node->spec->op->find_interface(FRL_EPILOGUE_V1) != nullptr) continue;
    followers.emplace(leader, node);
    leaders.emplace(node, leader);
  }
  for (const Node* node : std::exchange(nodes, {})) {
    if (const auto found = leaders.find(node); found != leaders.end()) nodes.push_back(found->second);
    if (!followers.contains(node)) nodes.push_back(node);
  }
  return followers;
}

}  // namespace frl
