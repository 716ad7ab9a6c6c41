#include "graph/parameters.hpp"

#include <unordered_map>

#include "graph/transforms.hpp"

namespace frl {

GraphPtr with_parameters(const Graph& graph, std::span<const char* const> names) {
  if (names.empty()) return &graph;
  Editor editor(graph);
  std::unordered_map<std::string_view, Value*> candidates;
  for (Value& value : editor.graph().values) {
    if (value.constant || value.initial) candidates.emplace(value.name, &value);
  }
  for (const char* name : names) {
    const auto found = candidates.find(required_text(name, "a parameter's name"));
    if (found == candidates.end()) {
      fail(FRL_ERROR_NOT_FOUND, "the main graph has no constant named ", quote(name), " to make a parameter of");
    }
    Value*& value = found->second;
    if (value->initial) continue;
    Value& parameter = editor.add_parameter(name, *value->constant);
    editor.replace(*std::exchange(value, &parameter), parameter);
  }
  return editor.finish();
}

GraphPtr without_parameters(const Graph& graph) {
  if (!graph.has_parameters()) return &graph;
  Editor editor(graph);
  for (Value* input : editor.graph().inputs) {
    if (input->initial) freeze(*input, input->initial);
  }
  std::erase_if(editor.graph().inputs, [](const Value* input) { return !input->is_input; });
  return editor.finish();
}

GraphPtr with_values(const Graph& graph, const std::function<Ref<Array>(const std::string&)>& find) {
  Editor editor(graph);
  std::unordered_set<std::string_view> replaced;
  for (Value& value : editor.graph().values) {
    const Ref<Array> array = value.constant || value.initial ? find(value.name) : nullptr;
    if (!array) continue;
    replaced.insert(value.name);
    check_replacement(value, *array);
    (value.initial ? value.initial : value.constant) = array->as_constant(graph.environment->host_memory());
  }
  // A pass may have made a parameter of a subgraph's constant, as training does of running statistics.
  transform_subgraphs(editor, [&](const Graph& body) {
    return with_values(body, [&](const std::string& name) { return replaced.contains(name) ? nullptr : find(name); });
  });
  return editor.finish();
}

void check_replacement(const Value& value, const Array& array) {
  if (Type::of(array.view()) == value.type) return;
  invalid("parameter ", quote(value.name), " must be ", describe(value.type), ", not ", describe(array.view()));
}

void freeze(Value& parameter, Ref<Array> array) {
  parameter.is_input = false;
  parameter.initial = nullptr;
  parameter.set_constant(std::move(array));
}

}  // namespace frl
