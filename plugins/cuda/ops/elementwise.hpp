/// Elementwise ops, each of which is an expression in a generated kernel.
#pragma once

#include "ops/formula.hpp"

namespace ferrule::cuda {

/// Whether the node has an expression: from this plugin for one of ONNX's ops, or else from its op's interface.
bool has_expression(Node node);

/// The device's general kernel, which takes any node that has an expression.
extern const frl_kernel_desc kExpressionKernel;

/// Whether the value is a constant that is written into a fused kernel's source instead of being passed as an operand.
inline bool is_literal(Value value) { return value.constant() && value.constant().size() == 1; }

}  // namespace ferrule::cuda
