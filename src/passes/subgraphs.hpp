/// Reading the graphs that nodes hold.
#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::passes {

inline std::vector<Graph> subgraphs_of(Node node) {
  std::vector<Graph> graphs;
  for (const AttrView attr : node.attrs()) {
    if (attr.type() == FRL_ATTR_GRAPH) graphs.push_back(attr.as<Graph>());
  }
  return graphs;
}

/// These nodes, and then those within their subgraphs.
inline std::vector<Node> nodes_at_any_depth(std::vector<Node> nodes) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Graph& graph : subgraphs_of(nodes[i])) std::ranges::copy(graph.nodes(), std::back_inserter(nodes));
  }
  return nodes;
}

}  // namespace ferrule::passes
