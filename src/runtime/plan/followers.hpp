/// Finding the node that each kernel may absorb. See `frl_prepare.follower`.
#pragma once

#include <map>

#include "graph/graph.hpp"

namespace frl {

using Followers = std::map<const Node*, const Node*>;

/// Gives the follower of each node that has one, and delays that node until just before it, when all of the follower's
/// other inputs are ready. `nodes` are in running order, and `uses` has how often each value is read.
Followers pair_with_followers(std::vector<const Node*>& nodes, const std::vector<int64_t>& uses);

}  // namespace frl
