#include "runtime/plan/segment.hpp"

#include "runtime/execute/executable.hpp"

namespace frl {

Segment::Segment(Program& program, const Graph& graph, std::span<const Node* const> nodes,
                 std::span<Value* const> results, const Names& names) {
  // Planning reads only the structure of a graph, so this one needs neither inference nor finishing.
  Editor editor(graph.environment, graph.dims);
  ValueMap map(graph.values.size());
  const auto bring = [&](std::span<Value* const> values) {
    for (const Value* value : values) {
      if (value == nullptr || value->constant || map[value->id] != nullptr) continue;
      map[value->id] = &editor.add_input_like(*inputs.emplace_back(value));
      map[value->id]->update = value->update;
    }
    return editor.mapped(values, map);
  };
  for (const Node* original : nodes) {
    for (Value* output : editor.add_stand_in(*original, bring(original->inputs)).outputs) {
      if (output != nullptr) map[original->outputs[output->output_index]->id] = output;
    }
  }
  editor.graph().outputs = bring(results);
  editor.graph().output_names = names;
  executable = std::make_shared<Executable>(program, &editor.graph());
}

}  // namespace frl
