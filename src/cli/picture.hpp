/// A graph, or a part of it, as a picture.
#pragma once

#include "setup.hpp"

namespace ferrule::cli {

/// Some nodes of a main graph.
struct Excerpt {
  static Excerpt whole(const Graph& graph) { return {graph, graph.nodes()}; }
  /// `marked`, and the nodes that are at most `steps` above or below one of them.
  static Excerpt around(const Graph& graph, const std::vector<Node>& marked, int64_t steps);

  Graph graph;
  std::vector<Node> nodes;  ///< In running order.
  std::vector<Node> marked;
  const char* colour = "gold";  ///< Of the marked nodes.
  std::string title;
};

/// A picture with more marked nodes than this is too large to read.
constexpr size_t kMostMarkedNodes = 24;

/// Has Graphviz draw the excerpts side by side.
std::string draw_svg(const std::vector<Excerpt>& excerpts);

}  // namespace ferrule::cli
