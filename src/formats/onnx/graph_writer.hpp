/// From a graph to ONNX's message for it.
#pragma once

#include <map>

#include "onnx/proto.hpp"

namespace ferrule::formats::onnx {

/// One attempt to express a model in an opset, and what all of its graphs share.
struct Export {
  struct Initializer {
    /// Null for the model's own graph.
    onnx_GraphProto* subgraph;
    std::string name;
    Array array;
  };

  Arena arena;
  int64_t opset;
  /// An op that is newer than this is written as its decomposition.
  int64_t newest_op;

  /// The names in use. They are unique in the whole file, so that no subgraph shadows an outer name.
  std::set<std::string> value_names, node_names;
  /// The versions of the other domains, and of their ops.
  std::map<std::string, int64_t> imports, op_versions;
  /// The initializers are added to the messages last, because their total size decides where they are stored.
  std::vector<Initializer> initializers;
  /// Keeps alive the arrays that the messages point into.
  std::vector<Array> arrays;
};

/// It may throw `NeedsOpset`.
onnx_GraphProto* write_graph(Export& model, const Graph& graph);

}  // namespace ferrule::formats::onnx
