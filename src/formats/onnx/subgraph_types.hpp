/// The types that a node gives the inputs of its subgraphs.
#pragma once

#include "support/files.hpp"

namespace ferrule::formats::onnx {

/// Returns a subgraph of `node` with its types inferred from what is known of its inputs on every run. ONNX Runtime
/// needs the ranks of a subgraph's values to be declared, and decompositions and downgrades need them too.
Graph with_input_types(const Graph& subgraph, Node node);

}  // namespace ferrule::formats::onnx
