/// What is to be quantised, and how.
#pragma once

#include <ferrule/plugin.hpp>
#include <set>

namespace ferrule::quantize {

enum class Method : uint8_t { static_int8, dynamic_int8, weights_4_bit };

struct Settings {
  /// Whether the user wants the node left in float.
  bool keeps(Node node) const {
    return std::ranges::any_of(kept, [&](const std::string& entry) { return names(entry, node); });
  }

  /// Whether an entry of the option `keep` means this node.
  static bool names(const std::string& entry, Node node) {
    return entry == node.op() || entry == node.name() || (node.output() && entry == node.output().name());
  }

  Method method = Method::static_int8;
  int weight_limit = 127;  ///< The largest magnitude of an int8 weight.
  int64_t block_size = 32;
  Strings kept;
};

/// A node that may be quantised, and then adds some error.
struct Candidate {
  static Candidate of(Node node, const std::string& scope = {}) {
    return {scope + node.output().name(), node.name().empty() ? node.output().name() : node.name(), node.op()};
  }

  /// The name of the node's first output. In a subgraph, it is prefixed with the path to that subgraph.
  std::string id;
  std::string name, op;
  double error = 0;
};

/// The ids of the candidates that are to be quantised.
using Selection = std::set<std::string>;

}  // namespace ferrule::quantize
