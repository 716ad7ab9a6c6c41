/// Choosing the nodes of the main graph that work on bytes under the static method.
#pragma once

#include "settings.hpp"

namespace ferrule::quantize {

enum class Role : uint8_t {
  none,
  weighted,     ///< Conv, Gemm or MatMul with constant weights. These are what quantising is for.
  rescaling,    ///< It computes on bytes, and its result has a scale of its own.
  moving,       ///< It only moves bytes, and so adds no error.
  elementwise,  ///< It stays in float, but can become a lookup table, so it does not end a quantised region.
};

Role role_of(Node node);

/// The inputs that a node with a role takes as bytes, by position.
std::vector<int64_t> data_inputs(Node node);

/// Returns the value whose range is used to quantise `output`: that of a following Relu or Relu6, which saturation then
/// replaces, or else `output` itself.
Value result_of(Value output);

/// The nodes that `wants` accepts and that are worth quantising, in running order: those with weights, and those on a
/// path of bytes from a convolution to one of them.
std::vector<Node> plan_static_nodes(const std::vector<Node>& nodes, const std::function<bool(Node)>& wants);

}  // namespace ferrule::quantize
