#pragma once

#include "lowering/chain.hpp"

namespace ferrule::passes {

inline bool is_float32(Node node, std::string_view op) {
  return is_replaceable(node, op) && is_dense_float32(node.input(0)) && is_dense_float32(node.input(1)) &&
         is_dense_float32(node.output());
}

/// Calls `rewrite` on each float32 node of `op`.
inline void rewrite_each(const Pass& pass, const char* op, void (*rewrite)(const Pass&, Node)) {
  for (const Node node : pass.nodes()) {
    if (!node.is_removed() && is_float32(node, op)) rewrite(pass, node);
  }
}

inline Value example_conv(const Editor& graph, Value x, uint64_t& seed) {
  return apply("Conv", {x, Sample::random({2, 2, 3, 3}).add_to(graph, seed)}, {{"pads", {1, 1, 1, 1}}});
}

}  // namespace ferrule::passes
