/// The entry points that editor.h declares.
#include "c_api/entry.hpp"
#include "graph/defaults.hpp"
#include "graph/rules.hpp"
#include "graph/signature.hpp"

using namespace frl;

namespace {

void store(const std::vector<Value*>& values, const frl_value** out) {
  std::ranges::transform(values, out, to_handle<frl_value>);
}

/// The editor's own values behind a list of handles, none of which may be NULL.
std::vector<Value*> present_values(const Editor& editor, const frl_value* const* handles, int64_t count,
                                   const char* what) {
  std::vector<Value*> values;
  for (const frl_value* handle : list(handles, count, what)) values.push_back(&editor.own(handle));
  return values;
}

}  // namespace

frl_error* frl_editor_create(frl_context* context, const frl_graph* graph, uint64_t flags, frl_editor** out_editor) {
  return answer(out_editor, [&] {
    check_flags(flags, FRL_EDITOR_DEFER_ERRORS, "the editor");
    Context& owner = context_of(context);
    if (graph != nullptr && finished_graph(graph).environment.get() != &owner)
      invalid("the graph belongs to another context");
    auto editor = graph != nullptr ? std::make_unique<Editor>(finished_graph(graph)) : std::make_unique<Editor>(&owner);
    if (flags != 0) editor->graph().defers_errors = true;
    return to_handle<frl_editor>(editor.release());
  });
}

void frl_editor_release(frl_editor* editor) { delete if_valid<Editor>(editor); }

frl_error* frl_editor_finish(frl_editor* editor, frl_graph** out_graph) {
  return create(out_graph, [&] { return editor_of(editor).finish(); });
}

frl_error* frl_editor_get_graph(frl_editor* editor, const frl_graph** out_graph) {
  return answer(out_graph, [&] { return to_handle<frl_graph>(&editor_of(editor).graph()); });
}

frl_error* frl_editor_get_dim_table(frl_editor* editor, frl_dim_table** out_table) {
  return answer(out_table, [&] { return to_handle<frl_dim_table>(editor_of(editor).graph().dims.get()); });
}

frl_error* frl_editor_add_input(frl_editor* handle, const char* name, const frl_type* type,
                                const frl_value** out_value) {
  return edit(handle, out_value, [&](Editor& editor) {
    const std::string text = &not_null(name, "name");
    const auto read = [&] { return type != nullptr ? Type::read(type, editor.graph().dims.get()) : Type(); };
    return to_handle<frl_value>(&editor.add_input(text, within([&] { return "input " + quote(text); }, read)));
  });
}

frl_error* frl_editor_add_constant(frl_editor* handle, const char* name, frl_array* array,
                                   const frl_value** out_value) {
  return edit(handle, out_value, [&](Editor& editor) {
    return to_handle<frl_value>(&editor.add_constant(text_or_empty(name), object<Array>(array, "array")));
  });
}

frl_error* frl_editor_add_parameter(frl_editor* handle, const char* name, frl_array* array,
                                    const frl_value** out_value) {
  return edit(handle, out_value, [&](Editor& editor) {
    return to_handle<frl_value>(
        &editor.add_parameter(required_text(name, "the parameter's name"), object<Array>(array, "array")));
  });
}

frl_error* frl_editor_update_parameter(frl_editor* handle, const frl_value* parameter, const frl_value* value) {
  return edit(handle, [&](Editor& editor) { editor.update_parameter(editor.own(parameter), editor.own(value)); });
}

frl_error* frl_editor_add_node(frl_editor* handle, const frl_node_desc* raw, const frl_value* const* inputs,
                               int64_t input_count, const frl_node** out_node) {
  return edit(handle, out_node, [&](Editor& editor) {
    const frl_node_desc desc = read_struct(raw, "the node's descriptor");
    return to_handle<frl_node>(
        &editor.add_node(desc, NodeSpec::read(desc), values_of(editor, list(inputs, input_count, "inputs"))));
  });
}

frl_error* frl_editor_add_output(frl_editor* handle, const char* name, const frl_value* value) {
  return edit(handle, [&](Editor& editor) { editor.add_output(text_or_empty(name), editor.own(value)); });
}

frl_error* frl_editor_set_metadata(frl_editor* handle, const char* key, const char* value) {
  return edit(handle, [&](Editor& editor) { editor.set_metadata(&not_null(key, "key"), value); });
}

frl_error* frl_editor_set_type_hint(frl_editor* handle, const frl_value* value, const frl_type* type) {
  return edit(handle,
              [&](Editor& editor) { editor.set_hint(editor.own(value), Type::read(type, editor.graph().dims.get())); });
}

frl_error* frl_editor_replace(frl_editor* handle, const frl_value* value, const frl_value* replacement) {
  return edit(handle, [&](Editor& editor) { editor.replace(editor.own(value), editor.own(replacement)); });
}

frl_error* frl_editor_set_input(frl_editor* handle, const frl_node* node, int64_t index, const frl_value* value) {
  return edit(handle, [&](Editor& editor) {
    Node& user = editor.own(node);
    if (index < 0 || index >= std::ssize(user.inputs)) invalid(user.label(), " has no input ", index);
    editor.set_input(user, index, &editor.own(value));
  });
}

frl_error* frl_editor_remove_node(frl_editor* handle, const frl_node* node) {
  return edit(handle, [&](Editor& editor) { editor.remove(editor.own(node)); });
}

frl_error* frl_editor_infer_node(frl_editor* handle, const frl_node* node) {
  return edit(handle, [&](Editor& editor) { editor.infer(editor.own(node)); });
}

frl_error* frl_editor_decompose(frl_editor* handle, const frl_node* raw, const frl_value** out_values,
                                int32_t* out_done) {
  return edit(handle, out_done, [&](Editor& editor) {
    const Node& node = editor.own(raw);
    not_null(out_values, "out_values");
    return within([&] { return node.label(); },
                  [&] {
                    const Expansion expansion(node, Expansion::Errors::while_symbolic_decline);
                    if (expansion) store(expansion.add_to(editor, node.inputs), out_values);
                    return static_cast<bool>(expansion);
                  });
  });
}

frl_error* frl_editor_differentiate(frl_editor* handle, const frl_node* raw, const frl_value* const* output_grads,
                                    const uint8_t* wanted, const frl_value** out_input_grads, int32_t* out_done) {
  return edit(handle, out_done, [&](Editor& editor) {
    const Node& node = editor.own(raw);
    list(out_input_grads, std::ssize(node.inputs), "out_input_grads");
    const auto grads =
        differentiate(editor, node, values_of(editor, list(output_grads, std::ssize(node.outputs), "output_grads")),
                      list(wanted, std::ssize(node.inputs), "wanted"));
    if (grads) store(*grads, out_input_grads);
    return grads.has_value();
  });
}

frl_error* frl_editor_set_attrs(frl_editor* handle, const frl_node* raw, const frl_attr* const* attrs,
                                int64_t attr_count) {
  return edit(handle, [&](Editor& editor) { editor.set_attrs(editor.own(raw), Attrs::read(attrs, attr_count)); });
}

frl_error* frl_editor_add_graph(frl_editor* handle, const frl_graph* raw, const frl_value* const* inputs,
                                int64_t input_count, const frl_value** out_values) {
  return edit(handle, [&](Editor& editor) {
    const Graph& graph = finished_graph(raw);
    list(out_values, std::ssize(graph.outputs), "out_values");
    store(editor.add_graph(graph, present_values(editor, inputs, input_count, "inputs")), out_values);
  });
}

frl_error* frl_editor_change_input(frl_editor* handle, const frl_value* raw, const char* name, const frl_type* type) {
  return edit(handle, [&](Editor& editor) {
    Value& input = editor.own(raw);
    if (!input.is_input || input.initial)
      invalid(quote(input.name), input.initial ? " is a parameter" : " is no input");
    const Type new_type = type != nullptr ? Type::read(type, editor.graph().dims.get()) : input.type;
    if (name != nullptr) editor.rename_input(input, required_text(name, "the input's name"));
    retype_input(editor, input, new_type);
  });
}

frl_error* frl_editor_set_inputs(frl_editor* handle, const frl_value* const* inputs, int64_t input_count) {
  return edit(handle,
              [&](Editor& editor) { editor.set_inputs(present_values(editor, inputs, input_count, "inputs")); });
}

frl_error* frl_editor_set_outputs(frl_editor* handle, const char* const* names, const frl_value* const* values,
                                  int64_t output_count) {
  return edit(handle, [&](Editor& editor) {
    NamedValues outputs;
    for (Value* value : present_values(editor, values, output_count, "values")) {
      const char* name = names != nullptr ? names[outputs.size()] : nullptr;
      outputs.emplace_back(name != nullptr ? name : value->name, value);
    }
    set_outputs(editor, outputs);
  });
}

frl_error* frl_editor_cut(frl_editor* handle, const frl_value* const* inputs, int64_t input_count,
                          const frl_value* const* outputs, int64_t output_count) {
  return edit(handle, [&](Editor& editor) {
    cut(editor, present_values(editor, inputs, input_count, "inputs"),
        present_values(editor, outputs, output_count, "outputs"));
  });
}

frl_error* frl_editor_declare_output(frl_editor* handle, int64_t output, const frl_type* type) {
  return edit(handle,
              [&](Editor& editor) { declare_output(editor, output, Type::read(type, editor.graph().dims.get())); });
}

frl_error* frl_editor_declare_default(frl_editor* handle, const frl_value* constant, const frl_type* type) {
  return edit(handle, [&](Editor& editor) {
    declare_default(editor, editor.own(constant), Type::read(type, editor.graph().dims.get()));
  });
}
