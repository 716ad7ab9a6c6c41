/// Why decompositions run in the place of kernels, for the profile.
#pragma once

#include <map>

#include "graph/graph.hpp"

namespace frl {

/// A remark goes by the name of its node, which the nodes of the decomposition inherit, and keep when they are fused.
class Remarks {
 public:
  /// Notes that the node is being decomposed, if its op has some kernel for this kind of device.
  void add(const Node& node, std::string_view device);
  /// The remark on a node that runs, or "". It lives as long as this.
  const char* find(const NodeSpec& spec) const;

 private:
  struct Remark {
    std::string op, text;
  };

  mutable Mutex mutex_;
  std::map<std::string, Remark> remarks_;
};

}  // namespace frl
