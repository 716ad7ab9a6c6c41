#include "graph/signature.hpp"

#include <ranges>
#include <set>

namespace frl {
namespace {

void check_output_index(const Graph& graph, int64_t output) {
  if (output < 0 || output >= std::ssize(graph.outputs)) invalid("the graph has no output ", output);
}

/// What computes some outputs from some inputs.
struct Part {
  Part(const Graph& graph, const std::vector<Value*>& inputs, std::vector<Value*> waiting)
      : has_node(graph.nodes.size()) {
    std::set<const Value*> seen(inputs.begin(), inputs.end());
    if (seen.size() != inputs.size()) invalid("a value is listed twice among the inputs");
    while (!waiting.empty()) {
      Value* const value = waiting.back();
      waiting.pop_back();
      if (value == nullptr || !seen.insert(value).second) continue;
      if (value->is_input) {
        if (!value->initial) invalid("the outputs also depend on the input ", quote(value->name), ", so list it too");
        parameters.push_back(value);
      } else if (const Node* producer = value->producer) {
        has_node[producer->id] = true;
        waiting.insert(waiting.end(), producer->inputs.begin(), producer->inputs.end());
      }
    }
    std::ranges::sort(parameters, {}, &Value::id);
  }

  std::vector<bool> has_node;  // By id.
  std::vector<Value*> parameters;
};

/// The type with a new symbol for each expression, since the sizes that those are made of may be cut away.
Type with_own_symbols(Type type, DimTable& table, std::map<Dim, Dim>& symbols) {
  for (Dim& dim : type.dims) {
    if (is_number(dim)) continue;
    const auto [entry, is_new] = symbols.try_emplace(dim);
    if (is_new) entry->second = table.create_symbol(table.has_name(dim) ? table.format(dim) : "");
    dim = entry->second;
  }
  return type;
}

/// The name that the signature gives a value, or else its own.
std::string name_as_output(const Value& value) {
  const Graph& graph = *value.graph;
  const size_t index = std::ranges::find(graph.outputs, &value) - graph.outputs.begin();
  return index < graph.outputs.size() ? graph.output_names[index] : value.name;
}

[[noreturn]] void fail_for_change(const std::string& change) {
  fail(FRL_ERROR_PLUGIN, "it ", change, ", without declaring that it changes the signature");
}

}  // namespace

void retype_input(Editor& editor, Value& input, const Type& type) {
  const auto is_kept = [&](Dim dim) { return is_number(dim) || std::ranges::count(type.dims, dim) > 0; };
  if (!std::ranges::all_of(input.type.dims, is_kept)) editor.graph().declared_outputs.clear();
  editor.set_input_type(input, type);
}

void set_outputs(Editor& editor, const NamedValues& outputs) {
  Graph& graph = editor.graph();
  std::map<std::string, const Value*> by_name;
  for (const auto& [name, value] : outputs) {
    if (!name.empty() && by_name.try_emplace(name, value).first->second != value)
      invalid("there are two outputs named ", quote(name));
  }
  // What was declared of an output holds for a new one of the same name and shape.
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const auto successor = by_name.find(graph.output_names[i]);
    if (successor == by_name.end() || successor->second->type.dims != graph.outputs[i]->type.dims)
      graph.declared_outputs.erase(graph.output_names[i]);
  }
  std::vector<std::pair<Value*, Value*>> updates;
  std::set<std::string> update_names;
  for (Value* input : graph.inputs) {
    if (input->update < 0) continue;
    updates.emplace_back(input, graph.outputs[input->update]);
    update_names.insert(graph.output_names[input->update]);
  }

  editor.clear_outputs();
  for (const auto& [name, value] : outputs) {
    if (!update_names.contains(name)) editor.add_output(name, *value);
  }
  for (const auto& [parameter, value] : updates) editor.update_parameter(*parameter, *value);
}

void cut(Editor& editor, const std::vector<Value*>& inputs, const std::vector<Value*>& outputs) {
  Graph& graph = editor.graph();
  const Part part(graph, inputs, outputs);
  const std::vector<Node*> order = running_order(graph);
  std::vector<std::string> names;
  std::ranges::transform(outputs, std::back_inserter(names), [](const Value* value) { return name_as_output(*value); });
  editor.clear_outputs();
  for (size_t i = 0; i < outputs.size(); ++i) editor.add_output(names[i], *outputs[i]);

  std::vector<Value*> kept = inputs;
  std::map<Dim, Dim> symbols;
  for (Value*& value : kept) {
    if (value->is_input) continue;
    Value& input = editor.add_input(value->name, with_own_symbols(value->type, *graph.dims, symbols));
    editor.replace(*std::exchange(value, &input), input);
  }
  for (Node* node : order | std::views::reverse) {
    if (!part.has_node[node->id]) editor.remove(*node);
  }
  kept.insert(kept.end(), part.parameters.begin(), part.parameters.end());
  editor.set_inputs(kept);
  for (Value* constant : graph.constants) {
    if (!constant->is_used()) constant->fed_type = nullptr;
  }
}

void declare_output(Editor& editor, int64_t output, Type type) {
  Graph& graph = editor.graph();
  check_output_index(graph, output);
  graph.declared_outputs[graph.output_names[output]] = std::move(type);
  editor.mark_changed();
}

Type declared_type(const Graph& graph, int64_t output) {
  check_output_index(graph, output);
  Type type = graph.outputs[output]->type;
  const auto declared = graph.declared_outputs.find(graph.output_names[output]);
  if (declared == graph.declared_outputs.end() || declared->second.dims.size() != type.dims.size()) return type;
  const auto choose = [&](Dim inferred, Dim wanted) {
    // Exporters often declare the size that they traced, for a dim that follows an open one of an input.
    if (is_number(wanted)) return graph.dims->has_name(inferred) ? inferred : wanted;
    return graph.dims->has_name(wanted) ? wanted : inferred;
  };
  std::ranges::transform(type.dims, declared->second.dims, type.dims.begin(), choose);
  return type;
}

void require_same_signature(const Graph& before, const Graph& after, bool may_extend) {
  if (after.inputs.size() < before.inputs.size() || after.outputs.size() < before.outputs.size())
    fail_for_change("removed inputs or outputs");
  if (!may_extend && (after.inputs.size() != before.inputs.size() || after.outputs.size() != before.outputs.size())) {
    fail(FRL_ERROR_PLUGIN, "it added inputs or outputs, without declaring that it extends the signature");
  }
  const auto compare = [&](const char* noun, std::string_view name, std::string_view new_name, const Value& was,
                           const Value& is, bool has_changed_type) {
    if (name != new_name) fail_for_change(concat("put ", quote(new_name), " in the place of the ", noun, quote(name)));
    if (!has_changed_type) return;
    fail_for_change(concat("changed the ", noun, quote(name), " from ", describe(was.type, before.dims.get()), " to ",
                           describe(is.type, after.dims.get())));
  };
  for (size_t i = 0; i < before.inputs.size(); ++i) {
    const Value &was = *before.inputs[i], &is = *after.inputs[i];
    compare("input ", was.name, is.name, was, is, was.type != is.type);
  }
  for (size_t i = 0; i < before.outputs.size(); ++i) {
    const Value &was = *before.outputs[i], &is = *after.outputs[i];
    compare("output ", before.output_names[i], after.output_names[i], was, is, conflict(was.type, is.type));
  }
}

}  // namespace frl
