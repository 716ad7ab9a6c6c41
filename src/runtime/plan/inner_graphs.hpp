/// Graphs that are built anew for each plan: by a kernel's `prepare`, or by a decomposition that needs numbers.
#pragma once

#include "runtime/plan/plan.hpp"

namespace frl {

/// Packed weights are shared by the copies of one node. This makes each node of `graph` a copy of the equal one that
/// stood at its place when an earlier plan built a graph for `owner`.
GraphPtr sharing_nodes(Program& program, const NodeSpec& owner, GraphPtr graph);

}  // namespace frl
