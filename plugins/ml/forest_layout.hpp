/// A forest in the form that the kernel walks, in which every step of every tree is the same few instructions.
///
/// Each feature becomes a key: an unsigned integer that orders as the float does, with 0 for NaN. Every comparison,
/// with its rule for NaN, is then the question whether a key lies in a range, which may wrap around the end. The two
/// children of a branch are neighbours, and a leaf leads to itself. So a step needs no branch that the CPU could
/// mispredict, and many rows, or many trees, can take their steps together.
#pragma once

#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include "forest.hpp"

namespace ferrule::ml {

/// How many tree traversals are interleaved. It takes about this many to hide the latency of a step's two loads.
constexpr int64_t kLanes = 16;

template <class T>
using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class T>
Key<T> key_of(T x) {
  constexpr Key<T> kZero = Key<T>{1} << (8 * sizeof(T) - 1);
  const auto bits = std::bit_cast<Key<T>>(x);
  return std::isnan(x) ? 0 : bits < kZero ? kZero + bits : Key<T>{0} - bits;
}

template <class T>
struct Step {
  /// The range has the keys from `low` to `low + span`. A leaf's has every key, so its `low` is free to hold its
  /// weight, or else the position of its first vote.
  Key<T> low, span;
  uint32_t key;   // Where the feature's key is, among those of a group of rows.
  uint32_t next;  // The next step for a key in the range. For any other key it is `next + 1`.
};

template <class T>
struct LeafVote {
  T weight;
  uint32_t target : 31, is_last : 1;
};

struct Tree {
  uint32_t root;
  uint32_t shortest;  // The steps to its nearest leaf.
  int32_t target;     // The one target that all its leaves add to, or -1 if the leaves have lists of votes.
};

template <class T>
struct ForestLayout {
  std::vector<Step<T>> steps;
  std::vector<LeafVote<T>> votes;
  std::vector<Tree> trees;
  std::vector<int64_t> features;  // The column of X for each key.
};

template <class T>
class ForestLayoutBuilder {
 public:
  /// With `is_sum`, votes of 0 can be left out.
  ForestLayoutBuilder(const Forest& forest, bool is_sum)
      : forest_(forest), is_sum_(is_sum), parts_(forest.nodes.size()) {}

  ForestLayout<T> build() && {
    for (const int64_t position : forest_.bottom_up) find_target(position);
    // Leaves store their weight inline only if every tree has a single target, because trees may share nodes.
    const bool holds_weights =
        is_sum_ && std::ranges::all_of(forest_.roots, [&](int64_t root) { return parts_[root].target != kSeveral; });
    for (const int64_t position : forest_.bottom_up) {
      const TreeNode& node = forest_.nodes[position];
      parts_[position].step = node.is_leaf() ? leaf(node, holds_weights) : branch(node);
    }
    for (const int64_t root : forest_.roots) {
      const Part& part = parts_[root];
      layout_.trees.push_back(
          {place(part.step), part.shortest, holds_weights ? std::max<int32_t>(part.target, 0) : -1});
    }
    if (layout_.features.empty()) layout_.features.push_back(0);  // Even a leaf reads a key.
    return std::move(layout_);
  }

 private:
  static constexpr Key<T> kLastKey = std::numeric_limits<Key<T>>::max();
  static constexpr int32_t kNone = -1, kSeveral = -2;
  static constexpr uint32_t kItself = UINT32_MAX;  // The `next` of a leaf that has no place yet.

  /// What is known of the tree below a node.
  struct Part {
    Step<T> step;
    uint32_t shortest = 0;
    int32_t target = kNone;
  };

  std::span<const Vote> votes_of(const TreeNode& leaf) const {
    return std::span(forest_.votes).subspan(leaf.first, leaf.count);
  }

  void find_target(int64_t position) {
    const TreeNode& node = forest_.nodes[position];
    Part& part = parts_[position];
    if (node.is_leaf()) {
      part.target = node.count == 0   ? kNone
                    : node.count == 1 ? static_cast<int32_t>(votes_of(node)[0].target)
                                      : kSeveral;
      return;
    }
    const Part &a = parts_[node.if_true], &b = parts_[node.if_false];
    part.target = a.target == b.target || b.target == kNone ? a.target : a.target == kNone ? b.target : kSeveral;
    part.shortest = std::min(a.shortest, b.shortest) + 1;
  }

  Step<T> leaf(const TreeNode& node, bool holds_weight) {
    if (holds_weight)
      return {std::bit_cast<Key<T>>(static_cast<T>(node.count > 0 ? votes_of(node)[0].weight : 0)), kLastKey, 0,
              kItself};
    const size_t first = layout_.votes.size();
    for (const Vote& vote : votes_of(node)) {
      if (vote.weight != 0 || !is_sum_)
        layout_.votes.push_back({static_cast<T>(vote.weight), static_cast<uint32_t>(vote.target), 0});
    }
    // A list is never empty. NaN changes no minimum or maximum.
    if (layout_.votes.size() == first)
      layout_.votes.push_back({is_sum_ ? 0 : std::numeric_limits<T>::quiet_NaN(), 0, 0});
    layout_.votes.back().is_last = 1;
    return {static_cast<Key<T>>(first), kLastKey, 0, kItself};
  }

  Step<T> branch(const TreeNode& node) {
    const auto [entry, is_new] = keys_.try_emplace(node.feature, layout_.features.size() * kLanes);
    if (is_new) layout_.features.push_back(node.feature);
    key_ = entry->second;

    const Step<T> yes = parts_[node.if_true].step, no = parts_[node.if_false].step;
    const Key<T> threshold = key_of(static_cast<T>(node.threshold));
    const bool missing = node.missing_is_true;
    const Key<T> lowest = missing ? 0 : 1, highest = missing ? 0 : kLastKey;
    if (node.comparison == Comparison::member) return among(members_of(node), missing, yes, no);
    // NaN differs from everything, whatever the node says of missing values.
    if (node.comparison == Comparison::unequal) return threshold != 0 ? test(threshold, threshold, no, yes) : yes;
    if (threshold == 0) return among({}, missing, yes, no);  // Nothing compares with NaN.
    switch (node.comparison) {
      case Comparison::at_most: return test(lowest, threshold, yes, no);
      case Comparison::less: return test(lowest, threshold - 1, yes, no);
      case Comparison::at_least: return test(threshold, highest, yes, no);
      case Comparison::greater: return test(threshold + 1, highest, yes, no);
      default: return among({threshold}, missing, yes, no);
    }
  }

  std::vector<Key<T>> members_of(const TreeNode& node) const {
    std::vector<Key<T>> keys;
    for (const double member : std::span(forest_.members).subspan(node.first, node.count))
      keys.push_back(key_of(static_cast<T>(member)));
    return keys;
  }

  Step<T> among(std::vector<Key<T>> keys, bool with_nan, Step<T> yes, Step<T> no) {
    if (with_nan) keys.push_back(0);
    std::ranges::sort(keys);
    keys.erase(std::ranges::unique(keys).begin(), keys.end());
    return search(keys, yes, no);
  }

  /// A binary search among sorted keys.
  Step<T> search(std::span<const Key<T>> keys, Step<T> yes, Step<T> no) {
    if (keys.size() <= 1) return keys.empty() ? no : test(keys[0], keys[0], yes, no);
    const size_t half = keys.size() / 2;
    return test(0, keys[half - 1], search(keys.first(half), yes, no), search(keys.subspan(half), yes, no));
  }

  Step<T> test(Key<T> low, Key<T> high, Step<T> inside, Step<T> outside) {
    const uint32_t next = place(inside);
    place(outside);
    return {low, static_cast<Key<T>>(high - low), key_, next};
  }

  /// Each parent gets its own copy of a child's step, so that children can be shared and still be neighbours.
  uint32_t place(Step<T> step) {
    const size_t position = layout_.steps.size();
    require(position < INT32_MAX, "the trees have too many nodes");
    if (step.next == kItself) step.next = position;
    layout_.steps.push_back(step);
    return position;
  }

  const Forest& forest_;
  bool is_sum_;
  std::vector<Part> parts_;
  std::map<int64_t, uint32_t> keys_;  // By feature.
  uint32_t key_ = 0;                  // Of the branch that is being laid out.
  ForestLayout<T> layout_;
};

}  // namespace ferrule::ml
