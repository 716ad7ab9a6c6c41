#include "graph/defaults.hpp"

#include <map>

#include "graph/inference.hpp"

namespace frl {

void declare_default(Editor& editor, Value& constant, Type type) {
  Graph& graph = editor.graph();
  if (!constant.constant || constant.name.empty()) invalid("only a constant with a name can be a default");
  if (conflict(constant.type, type)) {
    invalid("the default of ", quote(constant.name), " is ", describe(constant.type), ", but the input is ",
            describe(type, graph.dims.get()));
  }
  name_unknown_dims(type.dims, *graph.dims, true);
  constant.fed_type = std::make_shared<Type>(std::move(type));
  editor.mark_changed();
}

GraphPtr with_fed_defaults(const Graph& graph, std::span<const char* const> names) {
  const auto is_default = [](const Value* constant) { return constant->fed_type != nullptr; };
  if (names.empty() && std::ranges::none_of(graph.constants, is_default)) return &graph;

  Editor editor(graph);
  std::map<std::string_view, Value*> defaults;
  for (Value* constant : editor.graph().constants) {
    if (is_default(constant)) defaults.emplace(constant->name, constant);
  }
  for (const char* name : names) {
    const auto found = defaults.find(required_text(name, "a default's name"));
    if (found == defaults.end()) fail(FRL_ERROR_NOT_FOUND, "the graph has no input ", quote(name), " with a default");
    Value& constant = *found->second;
    if (!is_default(&constant)) invalid("the default ", quote(name), " is listed twice");
    editor.replace(constant, editor.add_input(name, *constant.fed_type));
    editor.graph().declared_outputs.clear();  // They may hold only for the default's contents.
  }
  for (const auto& [name, constant] : defaults) constant->fed_type = nullptr;
  return editor.finish();
}

}  // namespace frl
