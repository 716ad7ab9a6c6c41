/* The pass "double", which turns x + x into a Scale, and a format that is nothing but a vector's floats. */
#define NAME "v1_graphs"
#include "plugin.h"

static frl_error* rewrite(void* factor, frl_match* match) {
  return apply_scale(match->editor, factor, match->values[0], &match->replacement);
}

static frl_error* run_pass(void* user_data, frl_pass_call* call) {
  (void)user_data;
  return api->editor_rewrite(call->editor, "Add(x, x)", rewrite, (void*)call->options[0]);
}

static frl_error* read_floats(void* context, const frl_source* source, frl_editor* editor) {
  frl_view bytes = {sizeof bytes};
  TRY(api->array_get_view(source->bytes, &bytes));
  const int64_t count = bytes.element_count / (int64_t)sizeof(float);
  frl_array* array = NULL;
  const frl_value* constant = NULL;
  TRY(api->array_create(context, FRL_DTYPE_FLOAT32, &count, 1, bytes.data, &array));
  frl_error* error = api->editor_add_constant(editor, "floats", array, &constant);
  api->array_release(array);
  return error ? error : api->editor_add_output(editor, NULL, constant);
}

static frl_error* write_floats(void* context, const frl_graph* graph, frl_sink* sink) {
  frl_graph_info info = {sizeof info};
  frl_value_info value = {sizeof value};
  frl_view view = {sizeof view};
  (void)context;
  TRY(api->graph_get_info(graph, &info));
  TRY(api->value_get_info(info.outputs[0], &value));
  TRY(api->array_get_view(value.constant, &view));
  return api->sink_write(sink, NULL, view.data, view.element_count * (int64_t)sizeof(float));
}

static frl_error* add_all(frl_registrar* registrar) {
  const frl_attr factor = {sizeof factor, "factor", FRL_ATTR_FLOAT, .f = 2};
  const frl_pass_desc pass = {sizeof pass, "double", NULL, run_pass, (const frl_attr*[]){&factor}, 1};
  TRY(api->registrar_add_pass(registrar, &pass));

  frl_context* context = NULL;
  TRY(api->registrar_get_context(registrar, &context));
  frl_format_desc format = {sizeof format, "floats", NULL, (const char*[]){".floats"}, 1, NULL, read_floats};
  format.write = write_floats, format.flags = FRL_FORMAT_ARRAYS, format.user_data = context;
  return api->registrar_add_format(registrar, &format);
}
