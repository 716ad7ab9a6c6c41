/// Notes for the profile that say why a node was decomposed instead of running a kernel.
#pragma once

#include <map>

#include "graph/graph.hpp"

namespace frl {

/// Remarks are keyed by node name. The nodes of a decomposition inherit that name, and keep it when they are fused.
class Remarks {
 public:
  /// Notes that the node is being decomposed, if its op has some kernel for this kind of device.
  void add(const Node& node, std::string_view device);
  /// Returns the remark for a node that runs, or "". The text lives as long as this object.
  const char* find(const NodeSpec& spec) const;

 private:
  struct Remark {
    std::string op, text;
  };

  mutable Mutex mutex_;
  std::map<std::string, Remark> remarks_;
};

}  // namespace frl
