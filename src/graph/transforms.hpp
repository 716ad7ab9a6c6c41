/// The host's own rewrites of whole graphs. Each returns its argument if there is nothing to change.
#pragma once

#include "graph/editor.hpp"

namespace frl {

using GraphPtr = Ref<const Graph>;

/// Replaces each subgraph of the editor's nodes by what `transform` makes of it.
void transform_subgraphs(Editor& editor, const std::function<GraphPtr(const Graph&)>& transform);

/// Binds every node to what provides its op now. A node whose op has been unloaded keeps the old one.
GraphPtr rebind(const Graph& graph);

/// Propagates what each node knows into its subgraphs. Captures get their types, captured constants move inside, and
/// unused captures are dropped. Other inputs get the shapes that hold in every iteration, whatever the file declared.
GraphPtr bind_captures(const Graph& graph);

/// What decomposing has to know of the device.
struct Target {
  std::function<bool(const Node&)> has_kernel;
  /// Whether the node is better off as this graph, its decomposition.
  std::function<bool(const Node&, const Graph&)> gains;
  /// Called for each node just before its decomposition replaces it.
  std::function<void(const Node&)> on_decomposing;
};

/// Replaces by its decomposition each node that has no kernel, as far as that can be done before a plan.
GraphPtr decompose_for(const Graph& graph, const Target& target);

/// Makes the values of these names the outputs, and drops the pure nodes that they do not need.
GraphPtr with_outputs(const Graph& graph, std::span<const char* const> names);

/// Narrows the types of the inputs, where `types` has one, and infers everything again.
GraphPtr with_input_types(const Graph& graph, std::span<const frl_type* const> types);

/// Fails with a list of the ops that no plugin provides, if there are any.
void require_ops(const Graph& graph);

}  // namespace frl
