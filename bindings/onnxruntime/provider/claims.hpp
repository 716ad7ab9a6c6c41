/// Which nodes the provider takes from ONNX Runtime.
#pragma once

#include "import.hpp"

namespace ferrule::ort {

/// Groups of nodes that Ferrule can run, each of which can become one node. Why a node is left is logged.
std::vector<Nodes> claim_nodes(const Context& context, Ort::ConstGraph graph);

}  // namespace ferrule::ort
