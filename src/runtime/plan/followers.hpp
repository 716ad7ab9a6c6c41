/// Pairing nodes for epilogue fusion. A node's follower is the only reader of its output, and the node's kernel may
/// choose to compute both. See `frl_prepare.follower`.
#pragma once

#include <map>

#include "graph/graph.hpp"

namespace frl {

using Followers = std::map<const Node*, const Node*>;

/// Returns the follower of each node that has one. It also moves each such node to just before its follower, where all
/// of the follower's other inputs are ready. `nodes` are in running order, and `uses` counts the reads of each value.
Followers pair_with_followers(std::vector<const Node*>& nodes, const std::vector<int64_t>& uses);

}  // namespace frl
