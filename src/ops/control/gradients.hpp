/// The gradients of control flow. A subgraph's values are not kept: its gradient computes them again.
#pragma once

#include "control/iteration.hpp"
#include "control/subgraphs.hpp"

namespace ferrule::ops {

/// An If on the same condition, whose branches are the gradients of this one's.
Values if_gradient(Gradient& g);

/// The gradient of Loop and Scan. The node runs again to record its loop-carried values, and a Scan then goes through
/// that record backwards.
Values iteration_gradient(const Gradient& g, const BodyLayout& layout, const std::vector<Traversal>& reading,
                          const std::vector<Traversal>& stacking);

}  // namespace ferrule::ops
