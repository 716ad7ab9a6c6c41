/// Nodes that a plan cannot prepare yet, as a graph with plans of its own.
#pragma once

#include "runtime/plan/plan.hpp"

namespace frl {

struct Segment {
  /// `nodes` are in running order. `results` are values of their graph, and become outputs with `names`.
  Segment(Program& program, const Graph& graph, std::span<const Node* const> nodes, std::span<Value* const> results,
          const Names& names);

  std::shared_ptr<Executable> executable;
  std::vector<const Value*> inputs;  // In the graph that it was cut from.
};

/// By the id of each node: plans that defer the same ones share a segment, and with it that segment's plans.
using Segments = WeakCache<std::vector<bool>, const Segment>;

}  // namespace frl
