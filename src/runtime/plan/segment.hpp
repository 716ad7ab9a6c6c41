/// The part of a graph that has plans of its own: all of it, or the nodes that another plan cannot prepare yet.
#pragma once

#include "runtime/plan/plan.hpp"

namespace frl {

/// A segment refers to the nodes of its graph instead of copying them, so a long chain of segments takes little memory.
struct Segment {
  explicit Segment(GraphPtr whole);
  /// `chosen` is indexed by node id. The inputs are the non-constant values from outside that those nodes or `results`
  /// need.
  Segment(GraphPtr graph, std::vector<bool> chosen, std::vector<Value*> results, const Names& names);

  bool contains(const Node& node) const { return !node.removed && (chosen.empty() || chosen[node.id]); }

  GraphPtr graph;
  std::vector<bool> chosen;  // Empty if the segment is the whole graph.
  std::vector<Value*> inputs, outputs;
  Names output_names;
  bool is_for_one_length = false;  // Whether these are nodes that a plan for all cache lengths postponed.
};

/// Segments, keyed by which nodes they hold. Plans that defer the same nodes share a segment, and so share its plans.
using Segments = WeakCache<std::vector<bool>, Executable>;

}  // namespace frl
