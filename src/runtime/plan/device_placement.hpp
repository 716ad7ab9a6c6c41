/// Where the nodes of a graph would run, found without opening the device.
#pragma once

#include <ferrule/run.h>

#include <functional>

#include "graph/graph.hpp"

namespace frl {

/// Lowers the graph as compiling would, and calls `visit` with the placement of each node of the result.
void visit_device_placement(const Graph& graph, const frl_compile_options* options,
                            const std::function<void(const frl_placement&)>& visit);

}  // namespace frl
