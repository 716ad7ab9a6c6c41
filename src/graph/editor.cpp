#include "graph/editor.hpp"

#include "core/stopper.hpp"
#include "graph/inference.hpp"
#include "graph/naming.hpp"

namespace frl {
namespace {

constexpr int64_t kMaxOutputs = 1 << 20;

std::shared_ptr<DimTable> unfrozen_copy(const DimTable& table) {
  auto copy = std::make_shared<DimTable>(table);
  copy->frozen = false;
  return copy;
}

std::vector<bool> presence(std::span<Value* const> values) { return {values.begin(), values.end()}; }

void check_structure(const Node& node) {
  if (node.spec->capture_count > std::ssize(node.inputs)) invalid("it has more captures than inputs");
  if (std::ranges::count(node.captures(), nullptr) > 0) invalid("a capture is left out");
  if (!node.spec->op) return;
  check_arity(node.spec->op->schema.inputs, presence(node.arguments()), "input");
  check_arity(node.spec->op->schema.outputs, presence(node.outputs), "output");
}

/// Finds `item`, which must be in the list, by searching outwards from `last`, where the previous search ended. Passes
/// walk a graph in order, forwards or backwards, so the search is short even in a list as long as the graph.
template <class T>
T*& find_near(std::vector<T*>& list, const T* item, size_t& last) {
  const size_t start = std::min(last, list.size() - 1);
  for (size_t distance = 0;; ++distance) {
    for (const size_t place : {start + distance, start - distance}) {
      // An index below 0 wraps around, and so fails the bounds check too.
      if (place < list.size() && list[place] == item) return list[last = place];
    }
  }
}

void drop_use(Value* value, const Node& user) {
  if (value == nullptr) return;
  find_near(value->users, &user, value->last_edit) = value->users.back();
  value->users.pop_back();
}

void copy_inferred(const Value& from, Value& to) {
  to.type = from.type;
  to.constant = from.constant;
  to.elements = from.elements;
}

}  // namespace

Editor::Editor(Ref<Environment> environment, std::shared_ptr<DimTable> dims)
    : graph_(make_ref<Graph>(std::move(environment), std::move(dims))) {
  graph_->editor = this;
}

Editor::Editor(const Graph& base) : Editor(base.environment, unfrozen_copy(*base.dims)) {
  Graph& copy = *graph_;
  copy.values = base.values;
  copy.node_storage = base.node_storage;
  const auto moved = [&]<class T>(T* original) -> T* {
    if constexpr (std::same_as<T, Value>) {
      return original != nullptr ? &copy.values[original->id] : nullptr;
    } else {
      return original != nullptr ? &copy.node_storage[original->id] : nullptr;
    }
  };
  const auto move_all = [&](auto& pointers) { std::ranges::transform(pointers, pointers.begin(), moved); };
  for (Value& value : copy.values) {
    value.graph = &copy;
    value.producer = moved(value.producer);
    move_all(value.users);
  }
  for (Node& node : copy.node_storage) {
    node.graph = &copy;
    move_all(node.inputs);
    move_all(node.outputs);
  }
  move_all(copy.nodes = base.nodes);
  move_all(copy.inputs = base.inputs);
  move_all(copy.constants = base.constants);
  move_all(copy.outputs = base.outputs);
  copy.output_names = base.output_names;
  copy.metadata_keys = base.metadata_keys;
  copy.metadata_values = base.metadata_values;
  copy.declared_outputs = base.declared_outputs;
  copy.defers_errors = base.defers_errors;
  first_added_node_ = base.nodes.size();
  for (const Value* input : copy.inputs) input_names_.insert(input->name);
  output_names_.insert(base.output_names.begin(), base.output_names.end());
}

Value& Editor::own(const frl_value* handle) const {
  auto& value = object<Value>(handle, "value");
  if (value.graph != graph_.get()) invalid("the value ", quote(value.name), " belongs to another graph");
  if (value.removed) invalid("the input ", quote(value.name), " has been removed");
  if (value.producer != nullptr && value.producer->removed) {
    invalid("the value ", quote(value.name), " is an output of a removed node");
  }
  return value;
}

Node& Editor::own(const frl_node* handle) const {
  auto& node = object<Node>(handle, "node");
  if (node.graph != graph_.get()) invalid(node.label(), " belongs to another graph");
  if (node.removed) invalid(node.label(), " has been removed");
  return node;
}

Value& Editor::new_value(std::string name) {
  changed_ = true;
  Value& value = graph_->values.emplace_back();
  value.graph = graph_.get();
  value.id = graph_->values.size() - 1;
  value.name = std::move(name);
  return value;
}

Value& Editor::add_input(std::string name, Type type) {
  if (!name.empty() && !input_names_.insert(name).second) invalid("there are two inputs named ", quote(name));
  Value& input = *graph_->inputs.emplace_back(&new_value(std::move(name)));
  input.is_input = true;
  set_input_type(input, std::move(type));
  return input;
}

Value& Editor::add_input_like(const Value& original) {
  Value& input = add_input({}, {});
  input.name = original.name;
  copy_inferred(original, input);
  return input;
}

void Editor::set_input_type(Value& input, Type type) {
  changed_ = true;
  input.type = std::move(type);
  name_unknown_dims(input.type.dims, *graph_->dims, true);
}

void Editor::set_hint(Value& value, const Type& type) {
  if (value.producer == nullptr || value.producer->spec->op) return;
  value.hint = std::make_shared<Type>(type.without_symbols());
  infer(*value.producer);
}

Value& Editor::add_constant(std::string name, Array& array) {
  check_for_stop();
  Ref<Array> constant = array.as_constant(graph_->environment->host_memory());
  Value& value = *graph_->constants.emplace_back(&new_value(std::move(name)));
  value.set_constant(std::move(constant));
  return value;
}

void Editor::add_output(std::string name, Value& value) {
  if (name.empty()) name = value.name;
  // An output may be listed twice, but one name cannot mean two values.
  if (!name.empty() && !output_names_.insert(name).second && &graph_->find_value(name) != &value) {
    invalid("there are two outputs named ", quote(name));
  }
  changed_ = true;
  graph_->output_names.push_back(std::move(name));
  graph_->outputs.push_back(&value);
  ++value.output_uses;
}

Value& Editor::add_parameter(std::string name, Array& initial) {
  if (!is_plain(initial.view())) {
    invalid("parameter ", quote(name), " must be a dense array of numbers, not ", describe(initial.view()));
  }
  Ref<Array> shared = initial.as_constant(graph_->environment->host_memory());
  Value& parameter = add_input(std::move(name), Type::of(shared->view()));
  parameter.initial = std::move(shared);
  return parameter;
}

void Editor::update_parameter(Value& parameter, Value& value) {
  if (!parameter.initial) invalid(quote(parameter.name), " is not a parameter");
  if (parameter.update >= 0) invalid("parameter ", quote(parameter.name), " has an update already");
  if (conflict(parameter.type, value.type)) {
    invalid("parameter ", quote(parameter.name), " is ", describe(parameter.type), ", but its update is ",
            describe(value.type, graph_->dims.get()));
  }
  add_output(parameter.name + ":next", value);
  parameter.update = std::ssize(graph_->outputs) - 1;
}

void Editor::rename_input(Value& input, const std::string& name) {
  if (name == input.name) return;
  if (!input_names_.insert(name).second) invalid("there are two inputs named ", quote(name));
  changed_ = true;
  input_names_.erase(std::exchange(input.name, name));
}

void Editor::set_inputs(std::vector<Value*> inputs) {
  std::unordered_set<const Value*> kept;
  for (const Value* input : inputs) {
    if (!input->is_input) invalid(quote(input->name), " is no input");
    if (!kept.insert(input).second) invalid("the input ", quote(input->name), " is listed twice");
  }
  for (const Value* input : graph_->inputs) {
    if (kept.contains(input) || !(input->is_used() || input->update >= 0)) continue;
    invalid("the input ", quote(input->name), " cannot be removed: it is ",
            !input->users.empty() ? "used by " + input->users.front()->label()
            : input->update >= 0  ? "a parameter with an update"
                                  : "an output of the graph");
  }
  changed_ = true;
  for (Value* input : std::exchange(graph_->inputs, std::move(inputs))) {
    input->removed = !kept.contains(input);
    if (input->removed) input_names_.erase(input->name);
  }
}

void Editor::clear_outputs() {
  changed_ = true;
  for (Value* input : graph_->inputs) input->update = -1;
  for (Value* output : std::exchange(graph_->outputs, {})) output->output_uses = 0;
  graph_->output_names = {};
  output_names_.clear();
}

void Editor::set_metadata(const std::string& key, const char* value) {
  changed_ = true;
  if (std::ranges::count(graph_->metadata_keys, key) > 0) {
    const Names keys = std::exchange(graph_->metadata_keys, {});
    const Names values = std::exchange(graph_->metadata_values, {});
    for (size_t i = 0; i < keys.size(); ++i) {
      if (keys[i] == key) continue;
      graph_->metadata_values.push_back(values[i]);
      graph_->metadata_keys.push_back(keys[i]);
    }
  }
  if (value == nullptr) return;
  graph_->metadata_values.push_back(value);  // Before the key, since the number of keys is the count.
  graph_->metadata_keys.push_back(key);
}

SpecPtr Editor::bind(const NodeSpec& spec) const {
  for (const Graph* subgraph : spec.subgraphs()) {
    if (subgraph->environment.get() != graph_->environment.get()) invalid("a subgraph belongs to another context");
  }
  Environment& environment = *graph_->environment;
  std::shared_ptr<const Op> op;
  if (home != nullptr && environment.registry()->find_plugin(home->name) != home) {
    op = Registry({home->shared_from_this()}).find_op(spec.domain, spec.op_name, spec.version);
  }
  return spec.bound_to(op ? op : environment.find_op(spec.domain, spec.op_name, spec.version));
}

Node& Editor::new_node(SpecPtr spec, std::vector<Value*> inputs) {
  changed_ = true;
  Node& node = graph_->node_storage.emplace_back();
  node.graph = graph_.get();
  node.id = graph_->nodes.size();
  reshape_node(node, std::move(spec), std::move(inputs));
  graph_->nodes.push_back(&node);
  return node;
}

Value& Editor::new_output(Node& node, std::string name) {
  Value& output = new_value(std::move(name));
  output.producer = &node;
  output.output_index = std::ssize(node.outputs);
  return *node.outputs.emplace_back(&output);
}

Node& Editor::new_node_like(const Node& original, SpecPtr spec, std::vector<Value*> inputs) {
  Node& node = new_node(std::move(spec), std::move(inputs));
  for (const Value* output : original.outputs) {
    if (output != nullptr) {
      new_output(node, output->name).hint = output->hint;
    } else {
      node.outputs.push_back(nullptr);
    }
  }
  return node;
}

/// Checks and infers a new node, and takes it out again if that fails.
Node& Editor::admit(Node& node) {
  try {
    within([&] { return node.label(); }, [&] { check_structure(node); });
    infer(node);
    return node;
  } catch (...) {
    unlink(node);
    throw;
  }
}

Node& Editor::add_node(const frl_node_desc& desc, const NodeSpec& spec, std::vector<Value*> inputs) {
  const bool named = desc.output_names != nullptr && desc.output_count > 0;
  const auto where = [&] { return spec.label(named ? text_or_empty(desc.output_names[0]) : ""); };
  if (desc.output_count < 0 || desc.output_count > kMaxOutputs)
    invalid(where(), ": it cannot have ", desc.output_count, " outputs");
  const auto bind_with_name = [&] {
    if (!spec.name.empty() || default_node_name.empty()) return bind(spec);
    NodeSpec renamed = spec;
    renamed.name = default_node_name;
    return bind(renamed);
  };
  try {
    return add_bound_node(desc, within(where, bind_with_name), inputs);
  } catch (const Error& error) {
    // The user may yet load an op of this name that does take the node. If not, compiling reports this error.
    const auto op = graph_->environment->registry()->find_op(spec.domain, spec.op_name, spec.version);
    const bool is_mismatch = error.code() == FRL_ERROR_INVALID_ARGUMENT || error.code() == FRL_ERROR_UNSUPPORTED;
    if (!is_mismatch || !op || !op->schema.plugin.is_automatic || home != nullptr || log != nullptr) throw;
    return add_bound_node(desc, within(where, [&] { return spec.bound_to(nullptr); }), std::move(inputs));
  }
}

Node& Editor::add_bound_node(const frl_node_desc& desc, SpecPtr spec, std::vector<Value*> inputs) {
  const bool named = desc.output_names != nullptr && desc.output_count > 0;
  const int64_t count = desc.output_count != 0 ? desc.output_count : default_output_count(*spec, std::ssize(inputs));
  Node& node = new_node(std::move(spec), std::move(inputs));
  for (int64_t i = 0; i < count; ++i) {
    const char* name = named ? desc.output_names[i] : nullptr;
    if (name != nullptr && *name == '\0') {
      node.outputs.push_back(nullptr);
    } else {
      new_output(node, text_or_empty(name));
    }
  }
  return admit(node);
}

Node& Editor::add_node_like(const Node& original, std::vector<Value*> inputs) {
  return admit(new_node_like(original, original.spec, std::move(inputs)));
}

Node& Editor::add_stand_in(const Node& original, std::vector<Value*> inputs) {
  Node& node = new_node_like(original, original.spec, std::move(inputs));
  for (Value* output : node.outputs) {
    if (output != nullptr) output->type = original.outputs[output->output_index]->type;
  }
  return node;
}

Value* Editor::mapped(const Value* original, ValueMap& map) {
  if (original == nullptr) return nullptr;
  Value*& value = map[original->id];
  if (value == nullptr) value = &add_constant(original->name, *original->constant);
  return value;
}

std::vector<Value*> Editor::mapped(std::span<Value* const> originals, ValueMap& map) {
  std::vector<Value*> values;
  values.reserve(originals.size());
  for (const Value* original : originals) values.push_back(mapped(original, map));
  return values;
}

Node& Editor::copy_node(const Node& original, ValueMap& map) {
  Node& node = add_node_like(original, mapped(original.inputs, map));
  for (const Value* output : original.outputs) {
    if (output != nullptr) map[output->id] = node.outputs[output->output_index];
  }
  return node;
}

std::vector<Value*> Editor::copy_graph(const Graph& source, std::span<Value* const> inputs) {
  if (source.editor != nullptr) source.editor->require_whole();
  ValueMap map(source.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) map[source.inputs[i]->id] = inputs[i];
  for (const Node* node : source.editor != nullptr ? running_order(source) : source.nodes) copy_node(*node, map);
  return mapped(source.outputs, map);
}

std::vector<Value*> Editor::add_graph(const Graph& source, std::span<Value* const> inputs) {
  if (inputs.size() != source.inputs.size())
    invalid("the graph has ", counted(source.inputs.size(), "input"), ", but was given ", inputs.size());
  ValueMap map(source.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) map[source.inputs[i]->id] = inputs[i];
  for (const Node* original : source.nodes) {
    const Node& node = admit(new_node_like(*original, bind(*original->spec), mapped(original->inputs, map)));
    for (Value* output : node.outputs) {
      if (output == nullptr) continue;
      map[original->outputs[output->output_index]->id] = output;
      output->name += '\'';  // Keeps it from taking the name of an existing value.
    }
  }
  return mapped(source.outputs, map);
}

void Editor::set_input(Node& node, size_t index, Value* value) {
  changed_ = true;
  if (value != nullptr) value->users.push_back(&node);
  drop_use(std::exchange(node.inputs[index], value), node);
}

void Editor::reshape_node(Node& node, SpecPtr spec, std::vector<Value*> inputs) {
  changed_ = true;
  node.spec = std::move(spec);
  for (Value* input : inputs) {
    if (input != nullptr) input->users.push_back(&node);
  }
  for (Value* input : std::exchange(node.inputs, std::move(inputs))) drop_use(input, node);
}

void Editor::set_attrs(Node& node, Attrs attrs) {
  NodeSpec wanted = *node.spec;
  wanted.attrs = std::move(attrs);
  SpecPtr before = std::exchange(node.spec, within([&] { return node.label(); }, [&] { return bind(wanted); }));
  changed_ = true;
  try {
    infer(node);
  } catch (const Error&) {
    node.spec = std::move(before);
    infer(node);
    throw;
  }
}

/// The added nodes that lead to `replacement`, as far back as the first of them that could use `value`. Nodes are added
/// after their inputs, which keeps this search short.
std::unordered_set<const Node*> Editor::added_nodes_between(const Value& value, const Value& replacement) const {
  size_t first_user = SIZE_MAX;
  for (const Node* user : value.users) {
    if (user->id >= first_added_node_) first_user = std::min(first_user, user->id);
  }
  std::unordered_set<const Node*> found;
  if (first_user == SIZE_MAX) return found;
  for (std::vector<const Value*> waiting{&replacement}; !waiting.empty();) {
    const Node* node = waiting.back() != nullptr ? waiting.back()->producer : nullptr;
    waiting.pop_back();
    if (node != nullptr && node->id >= first_user && found.insert(node).second)
      waiting.insert(waiting.end(), node->inputs.begin(), node->inputs.end());
  }
  return found;
}

void Editor::replace(Value& value, Value& replacement) {
  if (&value == &replacement) return;
  changed_ = true;
  const std::unordered_set<const Node*> inserted = added_nodes_between(value, replacement);
  for (Node* user : std::exchange(value.users, {})) {
    Value& used = user == replacement.producer || inserted.contains(user) ? value : replacement;
    used.users.push_back(user);
    if (&used != &value) find_near(user->inputs, &value, user->last_edit) = &replacement;
  }
  for (int64_t i = 0; i < value.output_uses; ++i) find_near(graph_->outputs, &value, last_output_edit_) = &replacement;
  replacement.output_uses += std::exchange(value.output_uses, 0);
  if (!value.is_used()) value.fed_type = nullptr;  // Feeding it would now change nothing.
  if (replacement.id > value.id) value.successor = &replacement;
  if (replacement.name.empty() && !value.is_input) replacement.name = value.name;
}

void Editor::unlink(Node& node) {
  for (Value* input : node.inputs) drop_use(input, node);
  node.removed = true;
}

void Editor::remove(Node& node) {
  for (const Value* output : node.outputs) {
    if (output == nullptr || !output->is_used()) continue;
    invalid(node.label(), " cannot be removed: its output ", quote(output->name), " is ",
            output->users.empty() ? "an output of the graph" : "used by " + output->users.front()->label());
  }
  changed_ = true;
  unlink(node);
}

void Editor::infer(Node& node) {
  check_for_stop();
  try {
    within([&] { return node.label(); }, [&] { infer_node(*this, node); });
  } catch (const Error& error) {
    const bool is_fatal = std::exchange(inference_gave_up, false) || error.code() == FRL_ERROR_OUT_OF_MEMORY;
    if (is_fatal || !graph_->defers_errors) throw;
    for (Value* output : node.outputs) {
      if (output != nullptr) copy_inferred({}, *output);
    }
  }
}

Ref<Graph> Editor::finish() const {
  const Graph& source = *graph_;
  Editor target(source.environment, unfrozen_copy(*source.dims));
  Graph& graph = target.graph();
  graph.defers_errors = source.defers_errors;
  graph.metadata_keys = source.metadata_keys;
  graph.metadata_values = source.metadata_values;
  graph.declared_outputs = source.declared_outputs;
  ValueMap map(source.values.size());
  for (const Value* input : source.inputs) {
    Value& copy = target.add_input(input->name, input->type);
    map[input->id] = &copy;
    copy.initial = input->initial;
    copy.update = input->update;
  }
  for (const Value* constant : source.constants) {
    if (constant->fed_type) target.mapped(constant, map)->fed_type = constant->fed_type;
  }
  require_whole();
  for (const Node* node : running_order(source)) target.copy_node(*node, map);
  for (Value* output : target.mapped(source.outputs, map)) {
    graph.outputs.push_back(output);
    ++output->output_uses;
  }
  assign_names(graph, source.output_names);

  for (const Node* node : graph.nodes) {
    graph.pure = graph.pure && node->spec->pure;
    for (const Graph* subgraph : node->spec->subgraphs())
      graph.nesting = std::max(graph.nesting, subgraph->nesting + 1);
  }
  graph.dims->frozen = true;
  return &graph;
}

}  // namespace frl
