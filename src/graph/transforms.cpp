#include "graph/transforms.hpp"

#include <ranges>
#include <set>

#include "graph/rules.hpp"
#include "graph/signature.hpp"

namespace frl {
namespace {

/// A decomposition may itself use ops that have only a decomposition. Plans deal with whatever is deeper.
constexpr int kDecompositionRounds = 8;

GraphPtr result_of(const Editor& editor, const Graph& base) {
  return editor.changed() ? GraphPtr(editor.finish()) : GraphPtr(&base);
}

/// The node's description with other subgraphs, or null if `transform` changes none.
SpecPtr with_subgraphs(const NodeSpec& spec, int64_t capture_count,
                       const std::function<GraphPtr(const Graph&)>& transform) {
  std::optional<NodeSpec> changed;
  for (const frl_attr* attr : spec.attrs) {
    if (attr->type != FRL_ATTR_GRAPH) continue;
    const Graph& before = *from_handle<Graph>(attr->graph);
    const GraphPtr after = transform(before);
    if (after.get() == &before) continue;
    if (!changed) changed = spec;
    changed->attrs = changed->attrs.with_graph(attr->name, *after);
    changed->capture_count = capture_count;
  }
  return changed ? changed->bound_to(spec.op) : nullptr;
}

/// The most specific type that describes both `a` and `b`.
Type in_common(Type a, const Type& b) {
  if (a.dtype != b.dtype || a.kind != b.kind) return {};
  if (!b.ranked || a.dims.size() != b.dims.size()) return {a.dtype, a.kind};
  std::ranges::transform(a.dims, b.dims, a.dims.begin(), [](Dim x, Dim y) { return x == y ? x : FRL_DIM_UNKNOWN; });
  return a;
}

using InputTypes = std::map<const Value*, Type>;

/// Infers the node, and returns for each input of its subgraphs a type that covers all those that inference gave it. A
/// loop infers its body until the carried types settle, so these hold in every iteration, unlike a file's declarations.
InputTypes observe_input_types(Editor& editor, Node& node) {
  const auto has_own_inputs = [&](const Graph* body) { return std::ssize(body->inputs) > node.spec->capture_count; };
  if (std::ranges::none_of(node.spec->subgraphs(), has_own_inputs)) return {};
  InputTypes types;
  editor.observe_subgraph = [&](const Graph& body, std::span<Value* const> given) {
    for (size_t i = 0; i < given.size(); ++i) {
      const Type type = given[i]->type.without_symbols();
      Type& common = types.try_emplace(body.inputs[i], type).first->second;
      common = in_common(common, type);
    }
  };
  editor.infer(node);
  editor.observe_subgraph = nullptr;
  const auto is_typed = [](const Value* output) {
    return output != nullptr && output->type.dtype != FRL_DTYPE_UNKNOWN;
  };
  return std::ranges::any_of(node.outputs, is_typed) ? types : InputTypes();  // Inference may have failed halfway.
}

/// `body` with its captures bound to `captures`, of which only those that are `kept` stay inputs. Its own inputs get
/// the `observed` shapes, or none.
GraphPtr bind_body(const Graph& body, std::span<Value* const> captures, const std::vector<bool>& kept,
                   const InputTypes& observed) {
  const size_t own = body.inputs.size() - captures.size();
  const auto wanted_type = [&](size_t i) {
    if (i >= own) return captures[i - own]->type.without_symbols();
    const Type& declared = body.inputs[i]->type;
    const Type shapeless{declared.dtype, declared.kind};
    const auto found = observed.find(body.inputs[i]);
    const bool is_usable = found != observed.end() && found->second.is_plain() && !conflict(shapeless, found->second);
    return is_usable ? found->second : shapeless;
  };
  const auto is_bound = [&](size_t i) {
    return (i < own || kept[i - own]) && body.inputs[i]->type.without_symbols() == wanted_type(i);
  };
  if (body.defers_errors && std::ranges::all_of(std::views::iota(size_t{0}, body.inputs.size()), is_bound)) {
    return bind_captures(body);
  }

  Editor editor(body.environment);
  editor.graph().defers_errors = true;
  editor.graph().metadata_keys = body.metadata_keys;
  editor.graph().metadata_values = body.metadata_values;
  std::vector<Value*> inputs(body.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i < own || kept[i - own]) {
      inputs[i] = &editor.add_input(body.inputs[i]->name, wanted_type(i));
    } else if (const Value& capture = *captures[i - own]; capture.constant) {
      inputs[i] = &editor.add_constant(capture.name, *capture.constant);
    }
  }
  const std::vector<Value*> outputs = editor.copy_graph(body, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) editor.add_output(body.output_names[i], *outputs[i]);
  return bind_captures(*editor.finish());
}

void bind_captures_of(Editor& editor, Node& node) {
  const std::vector<const Graph*> bodies = node.spec->subgraphs();
  const auto captures = node.captures();
  std::vector<Value*> inputs(node.arguments().begin(), node.arguments().end());
  std::vector<bool> kept(captures.size());
  for (size_t i = 0; i < captures.size(); ++i) {
    const auto uses = [&](const Graph* body) { return std::span(body->inputs).last(captures.size())[i]->is_used(); };
    kept[i] = !captures[i]->constant && std::ranges::any_of(bodies, uses);
    if (kept[i]) inputs.push_back(captures[i]);
  }
  const InputTypes observed = observe_input_types(editor, node);
  const auto bind = [&](const Graph& body) { return bind_body(body, captures, kept, observed); };
  if (SpecPtr spec = with_subgraphs(*node.spec, std::ranges::count(kept, true), bind)) {
    editor.reshape_node(node, std::move(spec), std::move(inputs));
  }
}

/// Puts `results` in the place of the node's outputs.
void substitute(Editor& editor, Node& node, const std::vector<Value*>& results) {
  for (Value* output : node.outputs) {
    if (output != nullptr) editor.replace(*output, *results[output->output_index]);
  }
  editor.remove(node);
}

Type narrowed(const Value& input, Type given) {
  const Type& declared = input.type;
  if (conflict(declared, given)) {
    invalid("input ", quote(input.name), " is ", describe(declared, input.graph->dims.get()), ", not ",
            describe(given));
  }
  if (given.dtype == FRL_DTYPE_UNKNOWN) {
    given.dtype = declared.dtype;
    given.kind = declared.kind;
  }
  if (!given.ranked) {
    given.ranked = declared.ranked;
    given.dims = declared.dims;
  }
  for (size_t axis = 0; axis < declared.dims.size(); ++axis) {
    if (given.dims[axis] == FRL_DIM_UNKNOWN) given.dims[axis] = declared.dims[axis];
  }
  return given;
}

}  // namespace

void transform_subgraphs(Editor& editor, const std::function<GraphPtr(const Graph&)>& transform) {
  for (Node* node : editor.graph().nodes) {
    if (node->removed) continue;
    SpecPtr spec = within([&] { return node->label(); },
                          [&] { return with_subgraphs(*node->spec, node->spec->capture_count, transform); });
    if (spec) editor.reshape_node(*node, std::move(spec), node->inputs);
  }
}

GraphPtr rebind(const Graph& graph) {
  const auto newer_op = [&](const Node& node) {
    const NodeSpec& spec = *node.spec;
    auto op = spec.op ? graph.environment->registry()->find_op(spec.domain, spec.op_name, spec.version)
                      : graph.environment->find_op(spec.domain, spec.op_name, spec.version);
    return op && (!spec.op || &op->schema != &spec.op->schema || op->plugins != spec.op->plugins) ? op : nullptr;
  };
  bool stale = false;
  graph.for_each_node([&](const Node& node) { stale = stale || newer_op(node); });
  if (!stale) return &graph;

  Editor editor(graph);
  transform_subgraphs(editor, rebind);
  for (Node* node : editor.graph().nodes) {
    if (auto op = newer_op(*node)) {
      within([&] { return node->label(); },
             [&] { editor.reshape_node(*node, node->spec->bound_to(op), node->inputs); });
    }
  }
  return editor.finish();
}

GraphPtr bind_captures(const Graph& graph) {
  if (graph.nesting == 0) return &graph;
  Editor editor(graph);
  for (Node* node : editor.graph().nodes) {
    // What an unknown op does with its subgraphs is unknown too.
    if (node->spec->op && !node->spec->subgraphs().empty()) bind_captures_of(editor, *node);
  }
  return result_of(editor, graph);
}

GraphPtr decompose_for(const Graph& graph, const Target& target) {
  const auto qualifies = [&](const Node& node) {
    // New nodes go to the end of the graph, which would change the order of effects.
    const bool may_move = node.spec->pure && node.spec->op->decomposition != nullptr;
    return may_move && can_apply_rules(node) && !target.has_kernel(node);
  };
  GraphPtr current = &graph;
  for (int round = 0; round < kDecompositionRounds; ++round) {
    if (current->nesting == 0 && std::ranges::none_of(current->nodes, [&](Node* node) { return qualifies(*node); }))
      break;
    Editor editor(*current);
    if (round == 0) transform_subgraphs(editor, [&](const Graph& body) { return decompose_for(body, target); });
    for (Node* node : std::vector(editor.graph().nodes)) {
      if (!qualifies(*node)) continue;
      try {
        const Expansion expansion(*node, Expansion::Errors::thrown);
        if (!expansion || !target.gains(*node, expansion.graph())) continue;
        target.on_decomposing(*node);
        substitute(editor, *node, expansion.add_to(editor, node->inputs));
      } catch (const Error& error) {
        // A plan tries again with numbers and constants, and reports the error if the node is really to run.
        if (error.code() == FRL_ERROR_OUT_OF_MEMORY) throw;
      }
    }
    if (!editor.changed()) break;
    current = editor.finish();
  }
  return current;
}

GraphPtr with_outputs(const Graph& graph, std::span<const char* const> names) {
  if (names.empty()) return &graph;
  Editor editor(graph);
  editor.clear_outputs();
  for (const char* name : names) {
    editor.add_output(name, editor.graph().values[graph.find_value(required_text(name, "an output's name")).id]);
  }
  for (const Value* input : graph.inputs) {
    if (input->update < 0) continue;
    editor.update_parameter(editor.graph().values[input->id], editor.graph().values[graph.outputs[input->update]->id]);
  }
  for (Node* node : editor.graph().nodes | std::views::reverse) {
    const auto needed = [](const Value* output) { return output != nullptr && output->is_used(); };
    // Asking for an earlier value is how one runs a model whose later ops are missing.
    if ((node->spec->pure || !node->spec->op) && std::ranges::none_of(node->outputs, needed)) editor.remove(*node);
  }
  return editor.finish();
}

GraphPtr with_input_types(const Graph& graph, std::span<const frl_type* const> types) {
  if (types.size() != graph.inputs.size()) {
    invalid("the graph has ", counted(graph.inputs.size(), "input"), ", but ", types.size(), " types were given");
  }
  Editor editor(graph);
  for (size_t i = 0; i < types.size(); ++i) {
    Value& input = *editor.graph().inputs[i];
    if (types[i] != nullptr) retype_input(editor, input, narrowed(input, Type::read(types[i], nullptr)));
  }
  return result_of(editor, graph);
}

void require_ops(const Graph& graph) {
  std::set<std::string> missing, names;
  graph.for_each_node([&](const Node& node) {
    const NodeSpec& spec = *node.spec;
    if (spec.op) return;
    names.insert(spec.qualified_op());
    missing.insert(spec.qualified_op() + (spec.version != 0 ? concat(" (version ", spec.version, ")") : ""));
  });
  if (missing.empty()) return;
  fail(FRL_ERROR_NOT_FOUND, "model needs ", listed(missing), ", which no loaded plugin provides",
       graph.environment->advice(names));
}

}  // namespace frl
