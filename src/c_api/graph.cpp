/// The entry points that graph.h and format.h declare.
#include "c_api/entry.hpp"
#include "graph/parameters.hpp"
#include "graph/signature.hpp"
#include "runtime/context/files.hpp"
#include "runtime/io/sink.hpp"

using namespace frl;

void frl_graph_retain(frl_graph* graph) { retain<Graph>(graph); }

void frl_graph_release(frl_graph* graph) { release<Graph>(graph); }

frl_error* frl_graph_get_info(const frl_graph* handle, frl_graph_info* out_info) {
  return guard([&] {
    const Graph& graph = object<Graph>(handle, "graph");
    write_struct(out_info,
                 {.context = to_handle<frl_context>(graph.environment.get()),
                  .dim_table = to_handle<frl_dim_table>(graph.dims.get()),
                  .inputs = handles<frl_value>(graph.inputs),
                  .input_count = std::ssize(graph.inputs),
                  .outputs = handles<frl_value>(graph.outputs),
                  .output_names = graph.output_names.data(),
                  .output_count = std::ssize(graph.outputs),
                  .nodes = handles<frl_node>(graph.nodes),
                  .node_count = std::ssize(graph.nodes),
                  .constants = handles<frl_value>(graph.constants),
                  .constant_count = std::ssize(graph.constants),
                  .metadata_keys = graph.metadata_keys.data(),
                  .metadata_values = graph.metadata_values.data(),
                  .metadata_count = std::ssize(graph.metadata_keys)},
                 "out_info");
  });
}

frl_error* frl_graph_find_value(const frl_graph* graph, const char* name, const frl_value** out_value) {
  return answer(out_value, [&] {
    return to_handle<frl_value>(&object<Graph>(graph, "graph").find_value(&not_null(name, "name")));
  });
}

frl_error* frl_graph_get_declared_type(const frl_graph* graph, int64_t output, frl_type* out_type) {
  return guard([&] { declared_type(object<Graph>(graph, "graph"), output).write(out_type); });
}

frl_error* frl_graph_infer(const frl_graph* graph, const frl_type* const* input_types, int64_t input_count,
                           frl_graph** out_graph) {
  return create(out_graph, [&] {
    return work_on(graph, [&](const Graph& source) {
      return with_input_types(*rebind(source), list(input_types, input_count, "input_types"));
    });
  });
}

frl_error* frl_node_get_info(const frl_node* handle, frl_node_info* out_info) {
  return guard([&] {
    const Node& node = object<Node>(handle, "node");
    const NodeSpec& spec = *node.spec;
    uint64_t flags = 0;
    if (spec.pure) flags |= FRL_NODE_PURE;
    if (spec.op && spec.op->overridden) flags |= FRL_NODE_OVERRIDDEN;
    if (node.removed) flags |= FRL_NODE_REMOVED;
    write_struct(out_info,
                 {.name = spec.name.c_str(),
                  .domain = spec.domain.c_str(),
                  .op_name = spec.op_name.c_str(),
                  .version = spec.version,
                  .op = spec.op ? &spec.op->desc : nullptr,
                  .inputs = handles<frl_value>(node.inputs),
                  .input_count = std::ssize(node.inputs),
                  .capture_count = spec.capture_count,
                  .outputs = handles<frl_value>(node.outputs),
                  .output_count = std::ssize(node.outputs),
                  .attrs = spec.attrs.data(),
                  .attr_count = spec.attrs.size(),
                  .flags = flags},
                 "out_info");
  });
}

frl_error* frl_node_find_attr(const frl_node* node, const char* name, const frl_attr** out_attr) {
  return answer(out_attr, [&] {
    const frl_attr* attr = object<Node>(node, "node").spec->attrs.find(&not_null(name, "name"));
    if (attr == nullptr) fail(FRL_ERROR_NOT_FOUND, "the attribute ", quote(name), " is not set");
    return attr;
  });
}

frl_error* frl_value_get_info(const frl_value* handle, frl_value_info* out_info) {
  return guard([&] {
    // An empty list of elements needs a pointer that is not NULL, because NULL means that the elements are unknown.
    static constexpr Dim kNoElements = 0;
    const Value& value = object<Value>(handle, "value");
    uint64_t flags = 0;
    if (value.is_input) flags |= FRL_VALUE_INPUT;
    if (value.output_uses > 0) flags |= FRL_VALUE_OUTPUT;
    if (value.initial) flags |= FRL_VALUE_PARAMETER;
    if (value.fed_type) flags |= FRL_VALUE_DEFAULT;
    write_struct(out_info,
                 {.name = value.name.c_str(),
                  .graph = to_handle<frl_graph>(value.graph),
                  .editor = to_handle<frl_editor>(value.graph->editor),
                  .producer = to_handle<frl_node>(value.producer),
                  .output_index = value.output_index,
                  .users = handles<frl_node>(value.users),
                  .user_count = std::ssize(value.users),
                  .constant = to_handle<frl_array>(value.constant.get()),
                  .elements = !value.elements           ? nullptr
                              : value.elements->empty() ? &kNoElements
                                                        : value.elements->data(),
                  .element_count = value.elements ? std::ssize(*value.elements) : 0,
                  .flags = flags},
                 "out_info");
  });
}

frl_error* frl_value_get_type(const frl_value* value, frl_type* out_type) {
  return guard([&] { object<Value>(value, "value").type.write(out_type); });
}

frl_error* frl_value_get_fed_type(const frl_value* handle, frl_type* out_type) {
  return guard([&] {
    const Value& value = object<Value>(handle, "value");
    if (!value.fed_type) invalid(quote(value.name), " is not the default of an input");
    value.fed_type->write(out_type);
  });
}

frl_error* frl_sink_write(frl_sink* sink, const char* suffix, const void* data, int64_t size) {
  return guard([&] {
    object_around<Sink>(sink, "sink").write(text_or_empty(suffix), list(static_cast<const char*>(data), size, "data"));
  });
}

frl_error* frl_graph_load(frl_context* context, const char* path, const frl_file_options* options,
                          frl_graph** out_graph) {
  return create(out_graph, [&] { return load_graph(context_of(context), required_text(path, "the path"), options); });
}

frl_error* frl_graph_load_bytes(frl_context* context, const void* data, int64_t size, const frl_file_options* options,
                                frl_graph** out_graph) {
  return create(out_graph, [&] {
    return load_graph(context_of(context), list(static_cast<const char*>(data), size, "data"), options);
  });
}

frl_error* frl_graph_save(const frl_graph* graph, const char* path, const frl_file_options* options) {
  return guard([&] {
    work_on(graph, [&](const Graph& source) {
      save_graph(*without_parameters(source), required_text(path, "the path"), options);
    });
  });
}

frl_error* frl_array_load(frl_context* context, const char* path, const char* name, const frl_file_options* options,
                          frl_array** out_array) {
  return create(out_array,
                [&] { return load_array(context_of(context), required_text(path, "the path"), name, options); });
}

frl_error* frl_array_save(frl_context* handle, const char* path, const char* const* names, frl_array* const* arrays,
                          int64_t count, const frl_file_options* options) {
  return guard([&] {
    Context& context = context_of(handle);
    Editor editor(&context);
    list(names, count, "names");
    for (int64_t i = 0; frl_array* given : list(arrays, count, "arrays")) {
      Ref<Array> array = &object<Array>(given, "an array");
      if (!on_host(array->view())) array = context.copy(array->view(), nullptr);
      editor.add_output(&not_null(names[i++], "a name"), editor.add_constant({}, *array));
    }
    context.interruptibly([&] { save_graph(*editor.finish(), required_text(path, "the path"), options); });
  });
}
