/// Some of ONNX Runtime's nodes as a graph of Ferrule's.
#pragma once

#include <map>

#include "convert.hpp"

namespace ferrule::ort {

using Nodes = std::vector<Ort::ConstNode>;
using ValueInfos = std::vector<Ort::ConstValueInfo>;

/// What a node reads: its inputs, and the outer values that its subgraphs use. None of them is null.
ValueInfos values_read_by(Ort::ConstNode node);
/// Those of a node's outputs that are not left out.
ValueInfos values_written_by(Ort::ConstNode node);

bool is_tensor(Ort::ConstValueInfo value);

enum class Weights : uint8_t { borrow, copy };

/// A graph of `nodes`, which belong to `owner`. Its inputs are the values that they read and that are not constant,
/// under ONNX Runtime's names.
Graph import_nodes(const Context& context, Ort::ConstGraph owner, const Nodes& nodes, const ValueInfos& outputs,
                   Weights weights);

/// A copy of `base` in which the named inputs are constants.
Graph with_constants(const Graph& base, const std::map<std::string, Array>& constants);

}  // namespace ferrule::ort
