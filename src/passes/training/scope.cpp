#include "training/scope.hpp"

namespace ferrule::passes {

std::string label(Node node) {
  const bool by_output = node.name().empty() && node.output();
  return concat(by_output ? "node for \"" : "node \"", by_output ? node.output().name() : node.name(), "\" (",
                node.op(), ")");
}

std::optional<std::string> metadata_of(const Editor& editor, std::string_view key) {
  for (const auto& [name, text] : editor.metadata()) {
    if (name == key) return text;
  }
  return std::nullopt;
}

Scope::Scope(const Editor& editor) {
  const Strings output_names = editor.output_names();
  const Values outputs = editor.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) values_.emplace(output_names[i], outputs[i]);
  enter(editor.inputs());
  enter(editor.constants());
  for (const Node node : editor.nodes()) {
    enter(node.outputs());
    enter_subgraphs(node);
  }
}

Value Scope::find(const std::string& name) const {
  const auto found = values_.find(name);
  return found != values_.end() ? found->second : Value();
}

Value Scope::at(const std::string& name) const {
  const Value value = find(name);
  // The host moves a constant into the subgraphs that capture it, where its uses would be missed.
  if ((!value || value.constant()) && inner_constants_.contains(name)) {
    throw Error(FRL_ERROR_UNSUPPORTED,
                concat("the constant \"", name, "\" is used inside a subgraph; name it as a parameter"));
  }
  const auto [first, last] = inner_constants_.equal_range(name);
  const auto is_copy = [&](const auto& entry) { return entry.second.type().shape == value.type().shape; };
  if (value && value.is_parameter() && std::any_of(first, last, is_copy)) {
    throw Error(FRL_ERROR_UNSUPPORTED, concat("a subgraph has its own copy of the parameter \"", name,
                                              "\"; name it as a parameter before the graph is first optimised"));
  }
  if (!value) throw Error(FRL_ERROR_NOT_FOUND, concat("the graph has no value named \"", name, "\""));
  return value;
}

std::string Scope::add(const std::string& stem, Value value) {
  std::string name = stem;
  for (int suffix = 2; !values_.emplace(name, value).second; ++suffix) name = concat(stem, "_", suffix);
  return name;
}

void Scope::enter(const Values& values) {
  for (const Value value : values) {
    if (value) values_.emplace(value.name(), value);
  }
}

void Scope::enter_subgraphs(Node node) {
  for (const Graph& subgraph : subgraphs_of(node)) {
    for (const Value constant : subgraph.constants()) inner_constants_.emplace(constant.name(), constant.constant());
    for (const Node inner : subgraph.nodes()) enter_subgraphs(inner);
  }
}

}  // namespace ferrule::passes
