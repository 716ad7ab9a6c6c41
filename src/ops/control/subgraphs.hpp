/// Helpers that build subgraphs for decompositions and gradient rules. An empty `Value` stands for an omitted one.
#pragma once

#include "support/op.hpp"

namespace ferrule::ops {

/// `values` without those that are left out.
Values present(Values values);

/// Returns `pattern` with its non-empty entries replaced, in order, by `values`.
Values laid_out(const Values& values, Values pattern);

/// A graph with inputs of the types of `like`, and the outputs that `build(editor, inputs)` makes of them.
Graph make_graph(const Context& context, const Values& like,
                 const std::function<Values(const Editor&, const Values&)>& build);

/// Adds a copy of the nodes of `graph` on `inputs`, and returns its outputs.
Values splice(const Editor& editor, const Graph& graph, const Values& inputs);

/// How a Scan goes through an input, or stacks an output.
struct Traversal {
  int64_t axis = 0;
  bool reversed = false;
};

/// The inputs of a Scan, or those of its body.
struct ScanInputs {
  Values states, scanned, captures;
};

/// Adds a Scan, with one traversal for each scanned input and each stacked output. `step(editor, inputs)` gives the
/// next states and then the items to stack; the result is the last states and then the stacks.
Values add_scan(const Editor& editor, const ScanInputs& inputs, const std::vector<Traversal>& reading,
                const std::vector<Traversal>& stacking,
                const std::function<Values(const Editor&, const ScanInputs&)>& step);

}  // namespace ferrule::ops
