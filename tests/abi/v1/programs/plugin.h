/* What the plugins of version 1 share. Each is one file, which defines NAME and then `add_all`. */
#include <ferrule/ferrule.h>
#include <stdlib.h>
#include <string.h>

#define TRY(call)                   \
  do {                              \
    frl_error* const error_ = call; \
    if (error_) return error_;      \
  } while (0)

static const frl_api* api;

static frl_error* add_all(frl_registrar* registrar);

static frl_error* create(const frl_api* table, frl_registrar* registrar, void** instance) {
  (void)instance;
  api = table;
  return add_all(registrar);
}

const frl_plugin_desc* frl_plugin_init(void) {
  static const frl_plugin_desc plugin = {sizeof plugin, FRL_TARGET_ABI, FRL_ONNX_OPSET, NAME, "1.0", create};
  return &plugin;
}

/* Adds a node on `x`, which is each of its one or two inputs. */
static inline frl_error* apply(frl_editor* editor, const frl_node_desc* desc, const frl_value* x, int64_t input_count,
                               const frl_value** out_value) {
  const frl_node* node = NULL;
  frl_node_info info = {sizeof info};
  TRY(api->editor_add_node(editor, desc, (const frl_value*[]){x, x}, input_count, &node));
  TRY(api->node_get_info(node, &info));
  *out_value = info.outputs[0];
  return NULL;
}

static inline frl_error* apply_scale(frl_editor* editor, const frl_attr* factor, const frl_value* x,
                                     const frl_value** out_value) {
  const frl_node_desc desc = {sizeof desc, "v1", "Scale", .attrs = &factor, .attr_count = 1};
  return apply(editor, &desc, x, 1, out_value);
}
