#include "forest.hpp"

#include <cmath>
#include <map>
#include <numeric>

namespace ferrule::ml {
namespace {

/// A list of int64 with an entry for each of `count` nodes or votes, without a copy.
std::span<const int64_t> column(Node node, const char* name, int64_t count) {
  require(length_of(node, name) == count, name, " has ", length_of(node, name), " entries, not ", count);
  return count > 0 ? std::span(node.attr(name).get()->ints, count) : std::span<const int64_t>();
}

Floats number_column(Node node, const char* name, int64_t count) {
  Floats values = numbers_in(node, name);
  require(std::ssize(values) == count, name, " has ", values.size(), " entries, not ", count);
  return values;
}

/// Reads the branches' features, thresholds and rules for NaN, which both encodings store in the same way.
void read_tests(Node node, const char* thresholds_name, std::span<TreeNode> nodes) {
  constexpr const char* kMissing = "nodes_missing_value_tracks_true";
  const int64_t count = std::ssize(nodes);
  const auto features = column(node, "nodes_featureids", count);
  const auto missing = column(node, kMissing, length_of(node, kMissing) > 0 ? count : 0);
  const Floats thresholds = number_column(node, thresholds_name, count);
  for (int64_t i = 0; i < count; ++i) {
    nodes[i].feature = features[i];
    nodes[i].threshold = thresholds[i];
    nodes[i].missing_is_true = !missing.empty() && missing[i] != 0;
  }
}

/// Fills in `bottom_up`, by a walk on a stack of its own, since a tree can be deeper than the thread's stack.
/// `describe(position)` names a node as the file does.
template <class Describe>
void sort_bottom_up(Forest& forest, Describe describe) {
  enum class Mark : uint8_t { unseen, open, done };
  std::vector<Mark> marks(forest.nodes.size(), Mark::unseen);
  for (Ints stack(forest.roots.rbegin(), forest.roots.rend()); !stack.empty();) {
    const int64_t position = stack.back();
    const TreeNode& node = forest.nodes[position];
    if (marks[position] != Mark::unseen || node.is_leaf()) {
      if (std::exchange(marks[position], Mark::done) != Mark::done) forest.bottom_up.push_back(position);
      stack.pop_back();
      continue;
    }
    marks[position] = Mark::open;
    if (node.feature < 0) fail(describe(position), " tests the feature ", node.feature);
    for (const int64_t child : {node.if_true, node.if_false}) {
      if (marks[child] == Mark::open)
        fail(describe(position), " leads back to ", describe(child), ", which makes a cycle");
      if (marks[child] == Mark::unseen) stack.push_back(child);
    }
  }
}

Comparison comparison_named(std::string_view name) {
  constexpr std::string_view kNames[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                         "BRANCH_EQ",  "BRANCH_NEQ", "",           "LEAF"};
  const auto* found = std::ranges::find(kNames, name);
  require(!name.empty() && found != std::end(kNames), "nodes_modes has the unknown mode \"", name, "\"");
  return static_cast<Comparison>(found - kNames);
}

/// Finds nodes by the ids of their trees and their own.
class NodeIds {
 public:
  NodeIds(std::span<const int64_t> trees, std::span<const int64_t> nodes)
      : trees_(trees), nodes_(nodes), order_(trees.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    const auto ids = [this](int64_t position) { return ids_of(position); };
    if (!std::ranges::is_sorted(order_, {}, ids)) std::ranges::sort(order_, {}, ids);
    const auto twice = std::ranges::adjacent_find(order_, {}, ids);
    if (twice != order_.end()) fail(describe(*twice), " is listed twice");
  }

  std::optional<int64_t> find(int64_t tree, int64_t node) const {
    const std::pair wanted(tree, node);
    const auto found =
        std::ranges::lower_bound(order_, wanted, {}, [this](int64_t position) { return ids_of(position); });
    return found != order_.end() && ids_of(*found) == wanted ? std::optional(*found) : std::nullopt;
  }
  std::string describe(int64_t position) const {
    return concat("node ", nodes_[position], " of tree ", trees_[position]);
  }

 private:
  std::pair<int64_t, int64_t> ids_of(int64_t position) const { return {trees_[position], nodes_[position]}; }

  std::span<const int64_t> trees_, nodes_;
  Ints order_;
};

/// As in ONNX Runtime, a weight on a node that is not a leaf is ignored. Old exporters wrote such weights.
void read_votes(Node node, const NodeIds& ids, Forest& forest) {
  const int64_t count = length_of(node, "target_ids");
  const auto targets = column(node, "target_ids", count), trees = column(node, "target_treeids", count),
             leaves = column(node, "target_nodeids", count);
  const Floats weights = number_column(node, "target_weights", count);
  std::vector<std::pair<int64_t, int64_t>> votes;  // The leaf, and the place in the lists.
  for (int64_t i = 0; i < count; ++i) {
    const auto leaf = ids.find(trees[i], leaves[i]);
    if (!leaf) fail("a weight belongs to node ", leaves[i], " of tree ", trees[i], ", which does not exist");
    if (forest.nodes[*leaf].is_leaf()) votes.emplace_back(*leaf, i);
  }
  if (!std::ranges::is_sorted(votes)) std::ranges::sort(votes);
  for (const auto& [position, i] : votes) {
    TreeNode& leaf = forest.nodes[position];
    if (leaf.count++ == 0) leaf.first = std::ssize(forest.votes);
    forest.votes.push_back({targets[i], weights[i]});
  }
}

/// The older encoding lists branches and leaves together, by ids. The first node of each tree is its root.
Forest read_by_ids(Node node) {
  const int64_t count = length_of(node, "nodes_modes");
  const auto trees = column(node, "nodes_treeids", count);
  const auto if_true = column(node, "nodes_truenodeids", count), if_false = column(node, "nodes_falsenodeids", count);
  const NodeIds ids(trees, column(node, "nodes_nodeids", count));
  const char* const* modes = count > 0 ? node.attr("nodes_modes").get()->strings : nullptr;
  Forest forest{.nodes = std::vector<TreeNode>(count)};
  read_tests(node, "nodes_values", forest.nodes);
  std::map<int64_t, int64_t> roots;
  for (int64_t i = 0; i < count; ++i) {
    if (roots.try_emplace(trees[i], i).second) forest.roots.push_back(i);
    TreeNode& branch = forest.nodes[i];
    branch.comparison = comparison_named(modes[i]);
    if (branch.is_leaf()) continue;
    const auto child = [&](int64_t id) {
      const auto found = ids.find(trees[i], id);
      if (!found) fail(ids.describe(i), " has the child ", id, ", which does not exist");
      return *found;
    };
    branch.if_true = child(if_true[i]), branch.if_false = child(if_false[i]);
  }
  read_votes(node, ids, forest);
  sort_bottom_up(forest, [&](int64_t position) { return ids.describe(position); });
  return forest;
}

/// The sets follow each other in the order of their nodes, and each ends with NaN.
void read_members(Node node, Forest& forest) {
  forest.members = numbers_in(node, "membership_values");
  auto next = forest.members.begin();
  for (TreeNode& branch : forest.nodes) {
    if (branch.comparison != Comparison::member) continue;
    require(next != forest.members.end(), "membership_values has no set for node ", &branch - forest.nodes.data());
    const auto end = std::find_if(next, forest.members.end(), [](double member) { return std::isnan(member); });
    branch.first = next - forest.members.begin(), branch.count = end - next;
    next = end != forest.members.end() ? end + 1 : end;
  }
}

/// The encoding of TreeEnsemble lists branches and leaves apart, by position. Here the leaves follow the branches.
Forest read_by_position(Node node) {
  const int64_t branches = length_of(node, "nodes_featureids"), leaves = length_of(node, "leaf_targetids");
  Forest forest{.nodes = std::vector<TreeNode>(branches + leaves), .roots = node.attr<Ints>("tree_roots")};
  for (const int64_t root : forest.roots)
    require(0 <= root && root < branches, "the root ", root, " is none of the ", branches, " nodes");
  read_tests(node, "nodes_splits", std::span(forest.nodes).first(branches));
  const Floats modes = number_column(node, "nodes_modes", branches);
  for (int64_t i = 0; i < branches; ++i) {
    require(0 <= modes[i] && modes[i] < static_cast<double>(Comparison::none), "node ", i, " has the unknown mode ",
            modes[i]);
    forest.nodes[i].comparison = static_cast<Comparison>(static_cast<int>(modes[i]));
  }
  const auto link = [&](const char* ids_name, const char* leaves_name, int64_t TreeNode::* side) {
    const auto ids = column(node, ids_name, branches), is_leaf = column(node, leaves_name, branches);
    for (int64_t i = 0; i < branches; ++i) {
      require(0 <= ids[i] && ids[i] < (is_leaf[i] != 0 ? leaves : branches), "node ", i, " has the child ",
              is_leaf[i] != 0 ? "leaf " : "node ", ids[i], ", which does not exist");
      forest.nodes[i].*side = ids[i] + (is_leaf[i] != 0 ? branches : 0);
    }
  };
  link("nodes_truenodeids", "nodes_trueleafs", &TreeNode::if_true);
  link("nodes_falsenodeids", "nodes_falseleafs", &TreeNode::if_false);
  read_members(node, forest);

  const auto targets = column(node, "leaf_targetids", leaves);
  const Floats weights = number_column(node, "leaf_weights", leaves);
  for (int64_t i = 0; i < leaves; ++i) {
    forest.nodes[branches + i] = {.first = i, .count = 1};
    forest.votes.push_back({targets[i], weights[i]});
  }
  sort_bottom_up(forest, [](int64_t position) { return concat("node ", position); });
  return forest;
}

}  // namespace

Forest read_forest(Node node) {
  Forest forest = node.has_attr("tree_roots") ? read_by_position(node) : read_by_ids(node);
  const auto targets = node.attr<int64_t>("n_targets");
  for (const Vote& vote : forest.votes)
    require(0 <= vote.target && vote.target < targets, "a leaf has a weight for target or class ", vote.target,
            ", but there are ", targets);
  return forest;
}

Aggregate aggregate_of(Node node) {
  constexpr std::string_view kNames[] = {"AVERAGE", "SUM", "MIN", "MAX"};
  const AttrView given = node.attr("aggregate_function");
  const int64_t number =
      given.type() == FRL_ATTR_INT ? given.as<int64_t>() : std::ranges::find(kNames, given.as<std::string>()) - kNames;
  require(0 <= number && number < std::ssize(kNames), "aggregate_function must be AVERAGE, SUM, MIN or MAX");
  return static_cast<Aggregate>(number);
}

Floats numbers_in(Node node, const std::string& name) {
  const std::string given = node.has_attr(name + "_as_tensor") ? name + "_as_tensor" : name;
  if (!node.has_attr(given)) return {};
  if (node.attr(given).type() == FRL_ATTR_FLOATS) return node.attr<Floats>(given);
  const auto tensor = node.attr<Array>(given);
  return (kNative.contains(tensor.dtype()) ? tensor : tensor.cast(node.input().context(), DType::float64))
      .to_vector<double>();
}

}  // namespace ferrule::ml
