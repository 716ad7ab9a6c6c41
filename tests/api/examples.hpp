/// The examples of the built-in ops, as calls whose results can be compared.
#pragma once

#include "fixture.hpp"

namespace ferrule::test {

/// All that an array holds, as text.
inline std::string contents_of(const Array& array) {
  if (!array) return {};
  std::string text = concat(array.type());
  if (array.data() != nullptr) text.append(array.data<const char>(), array.byte_size());
  for (const Array& part : array.parts()) text += contents_of(part);
  return text;
}

inline std::string contents_of(const std::vector<Array>& arrays) {
  std::string text;
  for (const Array& array : arrays) text += contents_of(array);
  return text;
}

/// Calls `visit(label, Editor, Node)` for each example. The node is on constants, in an editor of its own.
template <class Visit>
void for_each_example(const Context& context, Visit visit) {
  for (const Catalog catalog(context); const frl_op_desc* op : catalog.ops()) {
    for (int64_t index = 0; index < op->example_count; ++index) {
      const GraphBuilder builder(context);
      check(op->example(op->user_data, builder.get(), index, 1));
      visit(concat(op->name, " ", index), builder, builder.nodes().back());
    }
  }
}

/// Makes a graph of an example, whose first input is the caller's. `inputs` gets the array for that.
inline Graph example_graph(const GraphBuilder& builder, Node node, std::vector<Array>& inputs) {
  if (const Value first = node.input()) {
    inputs.push_back(first.constant());
    builder.set_input(node, 0, builder.add_input("x", first.type()));
  }
  for (const Value output : node.outputs()) {
    if (output) builder.add_output(output);
  }
  return builder.finish();
}

}  // namespace ferrule::test
