/// Changing a graph's inputs and outputs, and what its file declared of them.
#pragma once

#include "graph/editor.hpp"

namespace frl {

using NamedValues = std::vector<std::pair<std::string, Value*>>;

/// Also forgets the declared shapes of the outputs, if the input no longer has all of its open sizes.
void retype_input(Editor& editor, Value& input, const Type& type);

/// Replaces all outputs but the updates of parameters.
void set_outputs(Editor& editor, const NamedValues& outputs);

/// See `frl_editor_cut`.
void cut(Editor& editor, const std::vector<Value*>& inputs, const std::vector<Value*>& outputs);

void declare_output(Editor& editor, int64_t output, Type type);
/// See `frl_graph_get_declared_type`.
Type declared_type(const Graph& graph, int64_t output);

/// Fails unless `after` starts with the inputs and outputs of `before`, and has no others unless it `may_extend` them.
void require_same_signature(const Graph& before, const Graph& after, bool may_extend);

}  // namespace frl
