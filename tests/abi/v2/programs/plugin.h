/* What the plugins of version 2 share. Each is one file, which defines NAME and then `add_all`. */
#include <ferrule/ferrule.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TRY(call)                   \
  do {                              \
    frl_error* const error_ = call; \
    if (error_) return error_;      \
  } while (0)

/* Fails unless the host has kept a promise of the headers. */
#define REQUIRE(condition) TRY((condition) ? NULL : api->error_create(FRL_ERROR_FAILED, "not " #condition, NULL))

static const frl_api* api;
static frl_context* context;

static frl_error* add_all(frl_registrar* registrar);

static frl_error* create(const frl_api* table, frl_registrar* registrar, void** instance) {
  (void)instance;
  api = table;
  TRY(api->registrar_get_context(registrar, &context));
  return add_all(registrar);
}

const frl_plugin_desc* frl_plugin_init(void) {
  static const frl_plugin_desc plugin = {sizeof plugin, FRL_TARGET_ABI, FRL_ONNX_OPSET, NAME, "2.0", create};
  return &plugin;
}

/* Tells the client that a callback was reached. The text is "topic: event". */
static inline frl_error* note(const char* text) { return api->context_log(context, FRL_LOG_INFO, text); }

/* Each op has one int attribute, "mode", whose meaning is its own. */
static inline int64_t mode_of(const frl_node* node) {
  const frl_attr* mode = NULL;
  api->error_release(api->node_find_attr(node, "mode", &mode));
  return mode ? mode->i : -1;
}

static inline int is_op(const frl_node* node, const char* op_name) {
  frl_node_info info = {sizeof info};
  api->error_release(api->node_get_info(node, &info));
  return info.op_name && strcmp(info.op_name, op_name) == 0;
}

static inline const frl_value* input_of(const frl_node* node, int64_t index) {
  frl_node_info info = {sizeof info};
  api->error_release(api->node_get_info(node, &info));
  return index < info.input_count ? info.inputs[index] : NULL;
}

static inline frl_error* view_constant(const frl_value* value, frl_view* out_view) {
  frl_value_info info = {sizeof info};
  TRY(api->value_get_info(value, &info));
  return api->array_get_view(info.constant, out_view);
}

/* Adds a node on one to three inputs, of which the last may be NULL. `attr` may be NULL too. */
static inline frl_error* apply(frl_editor* editor, const char* domain, const char* op_name, const frl_attr* attr,
                               const frl_value* a, const frl_value* b, const frl_value* c, const frl_value** out) {
  const frl_node_desc desc = {sizeof desc, domain, op_name, .attrs = &attr, .attr_count = attr != NULL};
  const frl_node* node = NULL;
  frl_node_info info = {sizeof info};
  TRY(api->editor_add_node(editor, &desc, (const frl_value*[]){a, b, c}, 1 + (b != NULL) + (c != NULL), &node));
  TRY(api->node_get_info(node, &info));
  *out = info.outputs[0];
  return NULL;
}

/* The output is a dense array with the dtype and shape of the first input. */
static inline frl_error* infer_like_first(void* user_data, frl_infer* infer) {
  frl_type* output = infer->outputs[0];
  (void)user_data;
  output->dtype = infer->inputs[0]->dtype, output->kind = FRL_KIND_DENSE, output->rank = infer->inputs[0]->rank;
  memcpy(output->dims, infer->inputs[0]->dims, sizeof output->dims);
  return NULL;
}

/* Registers an op of the domain "v2" with up to three inputs. `kernel` and `offered` may be NULL. */
static inline frl_error* add_op(frl_registrar* registrar, frl_op_desc op, const frl_kernel_desc* kernel,
                                const frl_interface* offered) {
  const frl_port a = {sizeof a, "A", FRL_DTYPES_FLOAT, kernel ? kernel->kinds : 0};
  const frl_port b = {sizeof b, "B", FRL_DTYPES_FLOAT}, c = {sizeof c, "C", FRL_DTYPES_FLOAT};
  const frl_port y = {sizeof y, "Y", FRL_DTYPES_FLOAT};
  const frl_attr mode = {sizeof mode, "mode", FRL_ATTR_INT};
  op.struct_size = sizeof op, op.domain = "v2", op.infer = infer_like_first;
  op.inputs = (const frl_port*[]){&a, &b, &c};
  op.outputs = (const frl_port*[]){&y}, op.output_count = 1;
  op.attrs = (const frl_attr*[]){&mode}, op.attr_count = 1;
  op.kernels = &kernel, op.kernel_count = kernel != NULL;
  op.interfaces = &offered, op.interface_count = offered != NULL;
  return api->registrar_add_op(registrar, &op);
}

static inline frl_op_desc pure_op(const char* name, int64_t input_count) {
  return (frl_op_desc){.name = name, .input_count = input_count, .flags = FRL_OP_PURE};
}

#define KERNEL(...) (&(frl_kernel_desc){sizeof(frl_kernel_desc), .dtypes = FRL_BIT(FRL_DTYPE_FLOAT32), __VA_ARGS__})
#define INTERFACE(...) (&(frl_interface){sizeof(frl_interface), __VA_ARGS__})

/* What `prepare_step` hands to a kernel's `run`. */
typedef struct {
  int64_t mode;
} step;

static inline frl_error* prepare_step(void* user_data, frl_prepare* prepare) {
  step* made = malloc(sizeof *made);
  (void)user_data;
  REQUIRE(made != NULL);
  made->mode = mode_of(prepare->node);
  prepare->data = made, prepare->destroy_data = free;
  return NULL;
}

/* A `visit` for `graph_find`, which notes its user data. */
static inline frl_error* note_match(void* text, const frl_match* match) { return (void)match, note(text); }

static inline frl_error* note_if_found(const frl_pass_call* call, const char* pattern, const char* text) {
  const frl_graph* graph = NULL;
  TRY(api->editor_get_graph(call->editor, &graph));
  return api->graph_find(graph, pattern, note_match, (void*)text);
}
