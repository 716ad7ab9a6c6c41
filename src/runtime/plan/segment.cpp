#include "runtime/plan/segment.hpp"

namespace frl {

Segment::Segment(GraphPtr whole)
    : graph(std::move(whole)), inputs(graph->inputs), outputs(graph->outputs), output_names(graph->output_names) {
  require_ops(*graph);
}

Segment::Segment(GraphPtr graph, std::vector<bool> chosen, std::vector<Value*> results, const Names& names)
    : graph(std::move(graph)), chosen(std::move(chosen)), outputs(std::move(results)), output_names(names) {
  std::vector<bool> is_input(this->graph->values.size());
  const auto add_outside_values = [&](std::span<Value* const> values) {
    for (Value* value : values) {
      if (value == nullptr || value->constant || is_input[value->id]) continue;
      if (value->producer != nullptr && contains(*value->producer)) continue;
      inputs.push_back(value);
      is_input[value->id] = true;
    }
  };
  for (const Node* node : this->graph->nodes) {
    if (contains(*node)) add_outside_values(node->inputs);
  }
  add_outside_values(outputs);
}

}  // namespace frl
