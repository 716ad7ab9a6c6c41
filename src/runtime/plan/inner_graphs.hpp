/// Graphs that are rebuilt for each plan, by a kernel's `prepare` or by a decomposition that needs actual sizes.
#pragma once

#include "runtime/plan/plan.hpp"

namespace frl {

/// Returns `graph`, with each pure node using the `NodeSpec` of the equal node at the same position in a graph that an
/// earlier plan built for `owner`. Packed weights are cached by `NodeSpec`, so this lets the plans share them.
GraphPtr reuse_node_specs(Program& program, const NodeSpec& owner, GraphPtr graph);

}  // namespace frl
