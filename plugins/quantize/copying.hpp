/// Copying nodes with their names.
#pragma once

#include <ferrule/plugin.hpp>
#include <ranges>
#include <unordered_map>

namespace ferrule::quantize {

/// Describes a node that is to take the place of this one.
inline NodeDesc same_node(Node node) {
  NodeDesc desc = NodeDesc::like(node);
  for (int64_t i = 0; i < node.output_count(); ++i) desc.output_names[i] = node.output(i) ? node.output(i).name() : "";
  return desc;
}

/// Replaces all of the editor's nodes by those of `graph`, which has the same signature.
inline void replace_contents(const Editor& editor, const Graph& graph) {
  const std::vector<Node> old_nodes = editor.nodes();
  const Values inputs = editor.inputs(), outputs = editor.outputs();
  std::unordered_map<const frl_value*, Value> copies{{nullptr, Value()}};
  for (size_t i = 0; const Value input : graph.inputs()) copies[input.get()] = inputs[i++];
  for (const Value constant : graph.constants())
    copies[constant.get()] = editor.constant(constant.constant(), constant.name());
  for (const Node node : graph.nodes()) {
    Values arguments = node.inputs();
    for (Value& argument : arguments) argument = copies.at(argument.get());
    const Node copy = editor.add_node(same_node(node), arguments);
    for (int64_t i = 0; i < node.output_count(); ++i) {
      if (!node.output(i)) continue;
      copies[node.output(i).get()] = copy.output(i);
      if (node.info().op == nullptr) editor.set_hint(copy.output(i), node.output(i).type());
    }
  }
  for (size_t i = 0; const Value output : graph.outputs()) editor.replace(outputs[i++], copies.at(output.get()));
  for (const Node node : old_nodes | std::views::reverse) editor.remove(node);
}

}  // namespace ferrule::quantize
