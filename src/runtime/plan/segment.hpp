/// The part of a graph that has plans of its own: all of it, or the nodes that another plan cannot prepare yet.
#pragma once

#include "runtime/plan/plan.hpp"

namespace frl {

/// It only points into its graph, so that a long chain of segments takes little memory.
struct Segment {
  explicit Segment(GraphPtr whole);
  /// `chosen` is by the id of each node. The inputs are whatever else they and the results need, other than constants.
  Segment(GraphPtr graph, std::vector<bool> chosen, std::vector<Value*> results, const Names& names);

  bool contains(const Node& node) const { return !node.removed && (chosen.empty() || chosen[node.id]); }

  GraphPtr graph;
  std::vector<bool> chosen;  // Empty for all.
  std::vector<Value*> inputs, outputs;
  Names output_names;
  bool is_for_one_length = false;  // Whether these are the nodes that a plan for all lengths had to leave out.
};

/// By the id of each node: plans that defer the same ones share a segment, and with it that segment's plans.
using Segments = WeakCache<std::vector<bool>, Executable>;

}  // namespace frl
