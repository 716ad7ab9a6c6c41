/* An application of version 1. It loads the plugins that its arguments name, uses them, and prints what it sees. */
#include <ferrule/ferrule.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static frl_context* context;
static frl_array* x;

static void check(frl_error* error) {
  if (!error) return;
  fprintf(stderr, "%s\n", frl_error_message(error));
  exit(1);
}

/* Also releases the array. */
static void print(const char* label, frl_array* array) {
  frl_array* copy = NULL;
  DLManagedTensorVersioned* tensor = NULL;
  check(frl_array_copy(context, array, "cpu", &copy));
  check(frl_array_to_dlpack(copy, &tensor));
  printf("%s:", label);
  for (int64_t i = 0; i < tensor->dl_tensor.shape[0]; ++i) printf(" %g", ((float*)tensor->dl_tensor.data)[i]);
  printf("\n");
  tensor->deleter(tensor);
  frl_array_release(copy), frl_array_release(array);
}

/* Compiles a chain of ops, such as "Add" and "v1::Scale", from "x" to "y". Add takes its input twice. */
static frl_cached_op* chain(const char* const* ops, const char* device, const frl_pass_request* pass) {
  frl_editor* editor = NULL;
  frl_dim_table* dims = NULL;
  frl_type type = {sizeof type, FRL_DTYPE_FLOAT32, FRL_KIND_DENSE, 1};
  const frl_value* value = NULL;
  check(frl_editor_create(context, NULL, 0, &editor));
  check(frl_editor_get_dim_table(editor, &dims));
  check(frl_dim_create_symbol(dims, "n", &type.dims[0]));
  check(frl_editor_add_input(editor, "x", &type, &value));
  for (; *ops; ++ops) {
    const int own = strncmp(*ops, "v1::", 4) == 0;
    const frl_node_desc desc = {sizeof desc, own ? "v1" : NULL, own ? *ops + 4 : *ops};
    const frl_node* node = NULL;
    frl_node_info info = {sizeof info};
    check(frl_editor_add_node(editor, &desc, (const frl_value*[]){value, value}, strcmp(*ops, "Add") ? 1 : 2, &node));
    check(frl_node_get_info(node, &info));
    value = info.outputs[0];
  }
  check(frl_editor_add_output(editor, "y", value));

  frl_graph* graph = NULL;
  frl_cached_op* op = NULL;
  const frl_optimize_options optimize = {sizeof optimize, &pass, pass != NULL};
  check(frl_editor_finish(editor, &graph));
  check(frl_graph_compile(graph, &(frl_compile_options){sizeof(frl_compile_options), device, 2, &optimize}, &op));
  frl_graph_release(graph), frl_editor_release(editor);
  return op;
}

/* Prints the op's last output, and releases the op. */
static void run(const char* label, frl_cached_op* op, const frl_run_options* options) {
  frl_cached_op_info info = {sizeof info};
  frl_graph_info graph = {sizeof graph};
  frl_array* outputs[2] = {NULL, NULL};
  check(frl_cached_op_get_info(op, &info));
  check(frl_graph_get_info(info.graph, &graph));
  check(frl_cached_op_run(op, options, &x, 1, outputs, graph.output_count));
  print(label, outputs[graph.output_count - 1]);
  if (graph.output_count > 1) frl_array_release(outputs[0]);
  frl_cached_op_release(op);
}

static void run_with_profile(const char* label, frl_cached_op* op) {
  frl_profile* profile = NULL;
  frl_run_options options = {sizeof options};
  frl_profile_info info = {sizeof info};
  check(frl_profile_create(&profile));
  check(frl_profile_attach(profile, &options));
  run(label, op, &options);
  check(frl_profile_get_info(profile, &info));
  for (int64_t i = 0; i < info.row_count; ++i) {
    const frl_profile_row* row = info.rows[i];
    printf("  %s of %s on %s, %g operations\n", row->op_name, row->plugin, row->device, row->operations);
  }
  frl_profile_release(profile);
}

static void run_with_state(frl_cached_op* op) {
  frl_state *first = NULL, *second = NULL;
  check(frl_state_create(op, &first));
  frl_run_options options = {sizeof options, first};
  frl_cached_op_retain(op), run("count", op, &options);
  check(frl_state_clone(first, &second));
  options.state = second;
  for (int i = 0; i < 2; ++i) frl_cached_op_retain(op), run("count", op, &options);

  frl_error* error = frl_cached_op_run(op, &options, &x, 1, &(frl_array*){NULL}, 1);
  const frl_error* cause = error;
  while (frl_error_cause(cause)) cause = frl_error_cause(cause);
  printf("error %d: %s\n", (int)frl_error_code(error), frl_error_message(cause));
  frl_error_release(error), frl_state_release(first), frl_state_release(second), frl_cached_op_release(op);
}

static void list_ops(void) {
  frl_catalog* catalog = NULL;
  /* The host must leave alone what follows a struct. */
  struct {
    frl_catalog_info info;
    int64_t after;
  } guarded = {{sizeof(frl_catalog_info)}, 12345};
  check(frl_catalog_create(context, &catalog));
  check(frl_catalog_get_info(catalog, &guarded.info));
  printf("ops:");
  for (int64_t i = 0; i < guarded.info.op_count; ++i) {
    const frl_op_desc* op = guarded.info.ops[i];
    if (strcmp(op->plugin, "v1_ops") == 0) printf(" %s(%s)", op->name, op->inputs[0]->name);
  }
  printf("\nafter: %d\n", (int)guarded.after);
  frl_catalog_release(catalog);
}

static void log_line(void* prefix, int32_t level, const char* message) {
  if (level == FRL_LOG_WARNING) printf("%s: %s\n", (const char*)prefix, message);
}

int main(int argc, char** argv) {
  const frl_logger logger = {sizeof logger, log_line, "log"};
  printf("host: %d\n", (int)frl_abi_version());
  check(frl_context_create(&(frl_context_options){sizeof(frl_context_options), 2, 1 << 20, &logger}, &context));
  for (int i = 1; i < argc; ++i) check(frl_context_load_plugin(context, argv[i], NULL, NULL));
  check(frl_context_log(context, FRL_LOG_WARNING, "loaded"));
  list_ops();

  float numbers[] = {1, -2, 3};
  const frl_view view = {sizeof view, numbers, .rank = 1, .dims = &(int64_t){3}, .dtype = FRL_DTYPE_FLOAT32};
  check(frl_array_wrap(context, &view, NULL, NULL, &x));

  const frl_attr of = {sizeof of, "of", FRL_ATTR_STRING, .s = "y"};
  const frl_attr wrt = {sizeof wrt, "wrt", FRL_ATTR_STRINGS, .count = 1, .strings = (const char*[]){"x"}};
  const frl_pass_request gradient = {sizeof gradient, "gradient", (const frl_attr*[]){&of, &wrt}, 2};
  const frl_pass_request doubling = {sizeof doubling, "double"};
  run("fused", chain((const char*[]){"Abs", "v1::Scale", "v1::Square", NULL}, NULL, NULL), NULL);
  run("positives", chain((const char*[]){"v1::Positives", "Neg", NULL}, NULL, NULL), NULL);
  run("gradient", chain((const char*[]){"v1::Scale", "v1::Square", NULL}, NULL, &gradient), NULL);
  run_with_profile("pass", chain((const char*[]){"Add", NULL}, NULL, &doubling));
  run_with_profile("device", chain((const char*[]){"Neg", "v1::Positives", NULL}, "v1", NULL));
  run_with_state(chain((const char*[]){"v1::Count", NULL}, NULL, NULL));

  frl_array* loaded = NULL;
  check(frl_array_save(context, "x.floats", (const char*[]){"x"}, &x, 1, NULL));
  check(frl_array_load(context, "x.floats", NULL, &(frl_file_options){sizeof(frl_file_options), "floats"}, &loaded));
  print("file", loaded);

  frl_context_info info = {sizeof info};
  frl_array_release(x);
  check(frl_context_get_info(context, &info));
  printf("in use: %d\n", (int)info.memory_in_use);
  frl_context_release(context);
  return 0;
}
