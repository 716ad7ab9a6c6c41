/* An application of version 2. It loads the plugins that its arguments name, uses them, and prints what it sees. The
 * comment before each part works out the numbers of expected.txt. All that are printed are exact in float32. */
#include <ferrule/ferrule.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(list) ((int64_t)(sizeof(list) / sizeof *(list)))
#define DIMS(...) (const int64_t[]){__VA_ARGS__}, COUNT(((const int64_t[]){__VA_ARGS__}))
#define SCALAR NULL, 0
#define FLOATS(...) FRL_DTYPE_FLOAT32, ((const float[]){__VA_ARGS__})
#define INT_ATTR(name, value) (&(frl_attr){sizeof(frl_attr), name, FRL_ATTR_INT, .i = value})
#define FLOAT_ATTR(name, value) (&(frl_attr){sizeof(frl_attr), name, FRL_ATTR_FLOAT, .f = value})

static frl_context* context;
static frl_editor* editor; /* The graph that is being built. */

static void check(frl_error* error) {
  if (!error) return;
  fprintf(stderr, "%s\n", frl_error_message(error));
  exit(1);
}

/* Also releases the error. */
static int code_of(frl_error* error) {
  const int code = error ? (int)frl_error_code(error) : 0;
  frl_error_release(error);
  return code;
}

/* Notes: what the plugins' callbacks have logged since `begin`, each text once and in the order of first arrival. */

static struct {
  char text[100];
  int count;
} notes[100];
static int note_count;

static void take_note(void* user_data, int32_t level, const char* message) {
  int i = 0;
  (void)user_data;
  if (level != FRL_LOG_INFO) return;
  while (i < note_count && strcmp(notes[i].text, message) != 0) ++i;
  if (i == COUNT(notes)) return;
  if (i == note_count) snprintf(notes[i].text, sizeof notes[i].text, "%s", message), notes[note_count++].count = 0;
  ++notes[i].count;
}

static int times_noted(const char* text) {
  for (int i = 0; i < note_count; ++i) {
    if (strcmp(notes[i].text, text) == 0) return notes[i].count;
  }
  return 0;
}

/* `topic` ends in its colon. */
static void print_notes(const char* topic) {
  const char* separator = "";
  printf("  %s", topic);
  for (int i = 0; i < note_count; ++i) {
    if (strncmp(notes[i].text, topic, strlen(topic)) != 0) continue;
    printf("%s%s", separator, notes[i].text + strlen(topic));
    separator = ",";
  }
  printf("%s\n", *separator ? "" : " none");
}

/* Building graphs. */

static frl_array* array_of(const int64_t* dims, int64_t rank, int32_t dtype, const void* data) {
  frl_array* array = NULL;
  check(frl_array_create(context, dtype, dims, rank, data, &array));
  return array;
}

static frl_type type_of(const int64_t* dims, int64_t rank, int32_t dtype) {
  frl_type type = {sizeof type, dtype, FRL_KIND_DENSE, rank};
  for (int64_t i = 0; i < rank; ++i) type.dims[i] = dims[i];
  return type;
}

static void begin(void) {
  note_count = 0;
  check(frl_editor_create(context, NULL, 0, &editor));
}

static const frl_value* typed_input(const char* name, frl_type type) {
  const frl_value* value = NULL;
  check(frl_editor_add_input(editor, name, &type, &value));
  return value;
}

static const frl_value* input(const char* name, const int64_t* dims, int64_t rank) {
  return typed_input(name, type_of(dims, rank, FRL_DTYPE_FLOAT32));
}

static const frl_value* constant(const char* name, const int64_t* dims, int64_t rank, int32_t dtype, const void* data) {
  frl_array* array = array_of(dims, rank, dtype, data);
  const frl_value* value = NULL;
  check(frl_editor_add_constant(editor, name, array, &value));
  frl_array_release(array);
  return value;
}

static frl_node_info info_of(const frl_node* node) {
  frl_node_info info = {sizeof info};
  check(frl_node_get_info(node, &info));
  return info;
}

static frl_value_info about(const frl_value* value) {
  frl_value_info info = {sizeof info};
  check(frl_value_get_info(value, &info));
  return info;
}

static frl_graph_info contents_of(const frl_graph* graph) {
  frl_graph_info info = {sizeof info};
  check(frl_graph_get_info(graph, &info));
  return info;
}

/* Adds a node of an op such as "Add" or "v2::Dense". `attr` may be NULL, as may the last inputs. */
static const frl_value* apply(const char* op, const frl_attr* attr, const frl_value* a, const frl_value* b,
                              const frl_value* c) {
  const int own = strncmp(op, "v2::", 4) == 0;
  frl_node_desc desc = {sizeof desc, own ? "v2" : NULL, own ? op + 4 : op, .name = op};
  const frl_node* node = NULL;
  desc.attrs = &attr, desc.attr_count = attr != NULL;
  check(frl_editor_add_node(editor, &desc, (const frl_value*[]){a, b, c}, 1 + (b != NULL) + (c != NULL), &node));
  return info_of(node).outputs[0];
}

static const frl_value* unary(const char* op, const frl_value* x) { return apply(op, NULL, x, NULL, NULL); }

static const frl_value* binary(const char* op, const frl_value* a, const frl_value* b) {
  return apply(op, NULL, a, b, NULL);
}

/* Ends the graph. `y`, unless it is NULL, becomes its last output. */
static frl_graph* finish(const frl_value* y) {
  frl_graph* graph = NULL;
  if (y) check(frl_editor_add_output(editor, "y", y));
  check(frl_editor_finish(editor, &graph));
  frl_editor_release(editor);
  return graph;
}

/* Optimising and running. Each function releases the graph, the op or the arrays that it is given. */

static frl_error* try_pass(frl_graph* graph, const char* name, frl_graph** out_graph) {
  const frl_pass_request request = {sizeof request, name};
  frl_optimize_options options = {sizeof options, (const frl_pass_request*[]){&request}, 1};
  options.flags = FRL_OPTIMIZE_NO_DEFAULT_PASSES;
  frl_error* error = frl_graph_optimize(graph, &options, out_graph);
  frl_graph_release(graph);
  return error;
}

static frl_graph* after_pass(frl_graph* graph, const char* name) {
  frl_graph* result = NULL;
  check(try_pass(graph, name, &result));
  return result;
}

static frl_cached_op* compile(frl_graph* graph, const frl_optimize_options* optimize) {
  frl_cached_op* op = NULL;
  check(frl_graph_compile(graph, &(frl_compile_options){sizeof(frl_compile_options), NULL, 2, optimize}, &op));
  frl_graph_release(graph);
  return op;
}

static const float* floats_of(const frl_array* array, int64_t* out_count) {
  frl_view view = {sizeof view};
  check(frl_array_get_view(array, &view));
  *out_count = view.element_count;
  return view.data;
}

static void print(const char* label, frl_array** arrays, int64_t array_count) {
  printf("%s:", label);
  for (int64_t k = 0, count = 0; k < array_count; ++k) {
    const float* data = floats_of(arrays[k], &count);
    for (int64_t i = 0; i < count; ++i) printf("%s %g", k > 0 && i == 0 ? ";" : "", data[i] + 0.0); /* Never -0. */
    frl_array_release(arrays[k]);
  }
  printf("\n");
}

/* Prints all the outputs. `b` may be NULL. */
static void run(const char* label, frl_cached_op* op, const frl_run_options* options, frl_array* a, frl_array* b) {
  frl_cached_op_info info = {sizeof info};
  frl_array* outputs[3] = {NULL, NULL, NULL};
  check(frl_cached_op_get_info(op, &info));
  const int64_t count = contents_of(info.graph).output_count;
  check(frl_cached_op_run(op, options, (frl_array*[]){a, b}, 1 + (b != NULL), outputs, count));
  print(label, outputs, count);
  frl_array_release(a), frl_array_release(b), frl_cached_op_release(op);
}

static void run_once(const char* label, const frl_value* y, frl_array* x) {
  run(label, compile(finish(y), NULL), NULL, x, NULL);
}

static frl_error* run_alone(const char* op, int64_t mode, const frl_run_options* options, frl_array* x, frl_array** y) {
  const frl_attr* attr = INT_ATTR("mode", mode);
  const frl_node_desc desc = {sizeof desc, "v2", op, .attrs = &attr, .attr_count = 1};
  frl_error* error = frl_op_run(context, &desc, options, &x, 1, y, 1);
  frl_array_release(x);
  return error;
}

static frl_array* square(void) { return array_of(DIMS(2, 2), FLOATS(1, 2, 3, 4)); }
static frl_array* pair(float a, float b) { return array_of(DIMS(2), FLOATS(a, b)); }

static void print_signature(const frl_graph* graph) {
  const frl_graph_info info = contents_of(graph);
  printf("signature:");
  for (int64_t i = 0; i < info.input_count; ++i) printf(" %s", about(info.inputs[i]).name);
  printf(" ->");
  for (int64_t i = 0; i < info.output_count; ++i) printf(" %s", info.output_names[i]);
  printf("\n");
}

/* Kernels. */

/* With x = [1 2; 3 4], x * w is [1 3; 3 5], so the first Dense gives [3 -4; 7 0] and the Relu [3 0; 7 0]. That times w
 * is [3 -3; 7 -7], so the second Dense gives [7 -16; 15 -24], and adding x gives [8 -14; 18 -20]. */
static void use_gemm(void) {
  begin();
  const frl_value* x = input("x", DIMS(2, 2));
  const frl_value *w = constant("w", DIMS(2, 2), FLOATS(1, -1, 0, 2)), *b = constant("b", DIMS(2), FLOATS(1, -10));
  const frl_value* hidden = unary("Relu", apply("v2::Dense", INT_ATTR("mode", 1), x, w, b));
  run_once("dense", binary("Add", apply("v2::Dense", INT_ATTR("mode", 2), hidden, w, b), x), square());
  print_notes("epilogue:");
  printf("  packed: %d\n", times_noted("pack: filled"));
}

/* transposed(x) * x is [10 14; 14 20], so Gram gives [11 16; 17 24]. Times x, that is [11 32; 51 96]. */
static void use_epilogues(void) {
  for (int64_t mode = 0; mode < 2; ++mode) {
    begin();
    const frl_value* x = input("x", DIMS(2, 2));
    run_once("gram", binary("Mul", apply("v2::Gram", INT_ATTR("mode", mode), x, NULL, NULL), x), square());
    print_notes("epilogue:");
  }
  begin();
  const frl_value* gram = unary("v2::Gram", input("x", DIMS(2, 2)));
  run_once("shifted", binary("v2::Shift", gram, constant(NULL, SCALAR, FLOATS(100))), square());
  print_notes("follower:");
}

/* Each function at 1 and at 2, from its definition. The tolerance still tells the two forms of GELU apart. */
static void use_maths(void) {
  static const struct {
    int32_t function;
    double values[2];
  } known[] = {{FRL_MATH_EXP, {2.718282, 7.389056}},
               {FRL_MATH_LOG, {0, 0.693147}},
               {FRL_MATH_SQRT, {1, 1.414214}},
               {FRL_MATH_TANH, {0.761594, 0.964028}},
               {FRL_MATH_ERF, {0.842701, 0.995322}},
               {FRL_MATH_SIN, {0.841471, 0.909297}},
               {FRL_MATH_COS, {0.540302, -0.416147}},
               {FRL_MATH_SIGMOID, {0.731059, 0.880797}},
               {FRL_MATH_SILU, {0.731059, 1.761594}},
               {FRL_MATH_GELU, {0.841345, 1.954500}},
               {FRL_MATH_GELU_TANH, {0.841192, 1.954598}},
               {FRL_MATH_SOFTPLUS, {1.313262, 2.126928}},
               {FRL_MATH_SOFTMAX, {0.268941, 0.731059}}};
  printf("maths:");
  for (int64_t k = 0, count = 0; k < COUNT(known); ++k) {
    frl_array* result = NULL;
    check(run_alone("Math", known[k].function, NULL, pair(1, 2), &result));
    const float* y = floats_of(result, &count);
    const double first = y[0] - known[k].values[0], second = y[1] - known[k].values[1];
    printf(" %s", first * first + second * second < 1e-5 * 1e-5 ? "ok" : "wrong");
    frl_array_release(result);
  }
  printf("\n  unknown function: error %d\n", code_of(run_alone("Math", -1, NULL, pair(1, 2), &(frl_array*){NULL})));
}

/* These numbers all differ in their highest byte, so each worker that writes one to a shared place changes that byte.
 */
static void check_tasks(void) {
  const frl_run_options options = {sizeof options, .flags = FRL_RUN_CHECK_TASKS};
  frl_array *x = array_of(DIMS(4), FLOATS(1, -2, 32, -512)), *copy = NULL;
  frl_array_retain(x);
  check(run_alone("Copy", 0, &options, x, &copy));
  print("tasks", &copy, 1);
  printf("  shared scratch: error %d\n", code_of(run_alone("Copy", 1, &options, x, &(frl_array*){NULL})));
}

static frl_error* count_remarks(void* count, const frl_trace_event* event) {
  return *(int*)count += event->remark[0] != '\0', NULL;
}

/* Lift adds the first element to each: 1 + 1 and 5 + 1. */
static void use_decomposition(void) {
  const frl_pass_request request = {sizeof request, "v2_option", (const frl_attr*[]){INT_ATTR("on", 1)}, 1};
  const frl_optimize_options optimize = {sizeof optimize, (const frl_pass_request*[]){&request}, 1};
  begin();
  frl_cached_op* op = compile(finish(unary("v2::Lift", input("x", DIMS(FRL_DIM_UNKNOWN)))), &optimize);

  frl_profile* profile = NULL;
  frl_profile_info info = {sizeof info};
  frl_run_options options = {sizeof options};
  check(frl_profile_create(&profile));
  check(frl_profile_attach(profile, &options));
  frl_cached_op_retain(op), run("lift", op, &options, pair(1, 5), NULL);
  print_notes("lift:"), print_notes("option:");
  check(frl_profile_get_info(profile, &info));
  printf("  profile: %s %s a remark, and %s\n", info.rows[0]->op_name, info.rows[0]->remark[0] ? "has" : "lacks",
         info.planning->calls > 0 && info.planning->duration_ns >= 0 ? "planning is counted" : "no planning");
  frl_profile_release(profile);

  int remarks = 0;
  options = (frl_run_options){sizeof options, .trace = count_remarks, .trace_data = &remarks};
  run("traced", op, &options, pair(1, 5), NULL);
  printf("  remarks: %d\n", remarks);
}

/* Releases the parts. */
static frl_array* compose(frl_type type, int32_t kind, frl_array* first, frl_array* second) {
  frl_array* array = NULL;
  type.kind = kind;
  check(frl_array_compose(context, &type, (frl_array*[]){first, second}, 2, &array));
  frl_array_release(first), frl_array_release(second);
  return array;
}

/* The values 5 and 6 have the keys 3 and -2. The rows of [1 2; 3 4] have the keys "a" and "bcd", of lengths 1 and 3. */
static void use_maps(void) {
  frl_array* results[2] = {NULL, NULL};
  frl_array* keys = array_of(DIMS(2), FRL_DTYPE_INT64, (const int64_t[]){3, -2});
  frl_array* map = compose(type_of(DIMS(2), FRL_DTYPE_FLOAT32), FRL_KIND_INT_MAP, pair(5, 6), keys);
  check(run_alone("Weigh", 0, NULL, map, &results[0]));

  frl_array* offsets = array_of(DIMS(3), FRL_DTYPE_INT64, (const int64_t[]){0, 1, 4});
  keys =
      compose(type_of(DIMS(2), FRL_DTYPE_STRING), FRL_KIND_DENSE, offsets, array_of(DIMS(4), FRL_DTYPE_UINT8, "abcd"));
  map = compose(type_of(DIMS(2, 2), FRL_DTYPE_FLOAT32), FRL_KIND_STRING_MAP, square(), keys);
  check(run_alone("Weigh", 0, NULL, map, &results[1]));
  print("maps", results, 2);
}

/* The caller supplies the memory of output 1, and leaves output 0 to the host. */
static frl_error* provide(void* memory, int64_t output, const frl_type* type, frl_array** out_array) {
  const frl_view view = {sizeof view, memory, .rank = type->rank, .dims = type->dims, .dtype = type->dtype};
  return output == 1 && type->dims[0] == 2 ? frl_array_wrap(context, &view, NULL, NULL, out_array) : NULL;
}

static void provide_outputs(void) {
  float memory[2] = {0, 0};
  const frl_run_options options = {sizeof options, .provide_output = provide, .provide_data = memory};
  begin();
  const frl_value* x = input("x", DIMS(FRL_DIM_UNKNOWN));
  check(frl_editor_add_output(editor, "magnitude", unary("Abs", x)));
  run("provided", compile(finish(unary("Neg", x)), NULL), &options, pair(-1, 2), NULL);
  printf("  in the caller's memory: %g %g\n", memory[0], memory[1]);
}

static int64_t count_plugins(void) {
  frl_catalog* catalog = NULL;
  frl_catalog_info info = {sizeof info};
  check(frl_catalog_create(context, &catalog));
  check(frl_catalog_get_info(catalog, &info));
  frl_catalog_release(catalog);
  return info.plugin_count;
}

static void look_up_ops(void) {
  begin();
  const frl_value* x = input("x", DIMS(2));
  printf("owners: %s", info_of(about(unary("v2::First", x)).producer).op->plugin);
  printf(" %s\n", info_of(about(unary("v2::Second", x)).producer).op->plugin);

  const frl_node_info open = info_of(about(apply("v2::Open", INT_ATTR("extra", 7), x, NULL, NULL)).producer);
  printf("open attributes:");
  for (int64_t i = 0; i < open.attr_count; ++i) printf(" %s=%d", open.attrs[i]->name, (int)open.attrs[i]->i);

  /* One of Ferrule's own plugins has this op. */
  const frl_node_desc binarizer = {sizeof binarizer, "ai.onnx.ml", "Binarizer"};
  const int64_t before = count_plugins();
  check(frl_editor_add_node(editor, &binarizer, &x, 1, &(const frl_node*){NULL}));
  printf("\nautoloaded: %d\n", (int)(count_plugins() - before));
  frl_editor_release(editor);
}

/* The forms of ops. */

/* The second channel, which is 4 5 6, gains 10. */
static void use_layout(void) {
  begin();
  run_once("ramp", unary("v2::Ramp", input("x", DIMS(1, 2, 1, 3))),
           array_of(DIMS(1, 2, 1, 3), FLOATS(1, 2, 3, 4, 5, 6)));
  print_notes("layout:"), print_notes("order:");
}

/* A is ([2 -3] - 1) * 0.5 = [0.5 -2], whose zero point is 1 + 128 as uint8. B is [1 2] * [2 4] = [2 8], and C is 1.
 * Their total, [3.5 7], is 14 and 28 steps of 0.25, so quantising it loses nothing. */
static void use_quantized_form(void) {
  begin();
  const frl_value* bytes = typed_input("x", type_of(DIMS(1, 2), FRL_DTYPE_INT8));
  const frl_value* one = constant(NULL, SCALAR, FRL_DTYPE_INT8, &(int8_t){1});
  const frl_value* a = apply("DequantizeLinear", NULL, bytes, constant(NULL, SCALAR, FLOATS(0.5f)), one);
  const frl_value* weights = constant(NULL, DIMS(1, 2), FRL_DTYPE_INT8, (const int8_t[]){1, 2});
  const frl_value* b = binary("DequantizeLinear", weights, constant(NULL, DIMS(2), FLOATS(2, 4)));
  const frl_value* total = apply("v2::Total", NULL, a, b, constant(NULL, SCALAR, FLOATS(1)));

  const frl_value* scale = constant(NULL, SCALAR, FLOATS(0.25f));
  const frl_value* zero_point = constant(NULL, SCALAR, FRL_DTYPE_UINT8, &(uint8_t){10});
  const frl_value* rounded = apply("QuantizeLinear", NULL, total, scale, zero_point);
  run_once("total", apply("DequantizeLinear", NULL, rounded, scale, zero_point),
           array_of(DIMS(1, 2), FRL_DTYPE_INT8, (const int8_t[]){2, -3}));
  print_notes("quantized:");
}

static frl_error* print_dtype(void* user_data, const frl_match* match) {
  frl_type type = {sizeof type};
  (void)user_data;
  check(frl_value_get_type(match->root, &type));
  printf(" %s=%s", info_of(about(match->root).producer).op_name, frl_dtype_name(type.dtype));
  return NULL;
}

static void use_precisions(void) {
  begin();
  const frl_value* narrow = unary("v2::Narrow", unary("v2::AsInputs", input("x", DIMS(2))));
  frl_graph* graph = after_pass(finish(unary("v2::Full", unary("v2::AsInputs", narrow))), "mixed_precision");
  printf("precisions:");
  check(frl_graph_find(graph, "v2::Narrow(x) | v2::AsInputs(x) | v2::Full(x)", print_dtype, NULL));
  printf("\n");
  frl_graph_release(graph);
}

/* With x = [1 2] and the statistic [10 20], Track gives [11 22], and the statistic becomes [10 40]. The loss is that
 * output times w = [1 2], so a step at the rate 0.5 makes w [1 - 5.5, 2 - 11]. */
static void use_training_forms(void) {
  begin();
  frl_graph* branch = finish(unary("v2::Noisy", input("x", DIMS(2))));
  const frl_attr then_branch = {sizeof then_branch, "then_branch", FRL_ATTR_GRAPH, .graph = branch};
  const frl_attr else_branch = {sizeof else_branch, "else_branch", FRL_ATTR_GRAPH, .graph = branch};
  frl_node_desc desc = {sizeof desc, NULL, "If", .output_count = 1, .capture_count = 1};
  desc.attrs = (const frl_attr*[]){&then_branch, &else_branch}, desc.attr_count = 2;

  begin();
  const frl_node* choice = NULL;
  const frl_value *yes = constant(NULL, SCALAR, FRL_DTYPE_BOOL, &(uint8_t){1}), *x = input("x", DIMS(2));
  check(frl_editor_add_node(editor, &desc, (const frl_value*[]){yes, x}, 2, &choice));
  const frl_value* noisy = info_of(choice).outputs[0];
  const frl_value* tracked = binary("v2::Track", noisy, constant("statistic", DIMS(2), FLOATS(10, 20)));
  frl_graph* graph = finish(binary("Mul", tracked, constant("w", DIMS(2), FLOATS(1, 2))));
  frl_graph_release(branch);

  const frl_attr loss = {sizeof loss, "loss", FRL_ATTR_STRING, .s = "y"};
  const frl_attr wrt = {sizeof wrt, "wrt", FRL_ATTR_STRINGS, .count = 1, .strings = (const char*[]){"w"}};
  const frl_attr* settings[] = {&loss, &wrt, FLOAT_ATTR("learning_rate", 0.5)};
  const frl_pass_request train = {sizeof train, "train", settings, COUNT(settings)};
  const frl_optimize_options optimize = {sizeof optimize, (const frl_pass_request*[]){&train}, 1};
  frl_cached_op* op = compile(graph, &optimize);
  frl_run_options options = {sizeof options};
  frl_array* updated[2] = {NULL, NULL};
  check(frl_state_create(op, &options.state));
  run("loss", op, &options, pair(1, 2), NULL);
  check(frl_state_get_value(options.state, "statistic", &updated[0]));
  check(frl_state_get_value(options.state, "w", &updated[1]));
  print("  statistic and w", updated, 2);
  print_notes("training:"), print_notes("noise:");
  frl_state_release(options.state);
}

/* [10 20] is added to the negation of [1 -2], and then to its magnitude. */
static void use_unfolded_inputs(void) {
  for (int i = 0; i < 2; ++i) {
    begin();
    const frl_value* weights = unary(i == 0 ? "Neg" : "Abs", constant("w", DIMS(2), FLOATS(1, -2)));
    run_once("stored", binary("v2::Stored", input("x", DIMS(2)), weights), pair(10, 20));
    print_notes("unfolded:");
  }
}

/* Editing graphs. */

/* Of [-1.5 2.5], Relu is [0 2.5], Sign is [-1 1] and Floor is [-2 2]. */
static void rewrite_roots(void) {
  begin();
  const frl_value* x = input("x", DIMS(2));
  check(frl_editor_add_output(editor, "abs", unary("Abs", x)));
  check(frl_editor_add_output(editor, "neg", unary("Neg", x)));
  run("roots", compile(after_pass(finish(unary("Floor", x)), "v2_roots"), NULL), NULL, pair(-1.5f, 2.5f), NULL);
}

static frl_error* print_root(void* user_data, const frl_match* match) {
  (void)user_data;
  printf(" %s, of %d root, %s", about(match->roots[0]).name, (int)match->root_count,
         match->editor ? "in an editor" : "in a finished graph");
  return NULL;
}

static void find_an_output(void) {
  const frl_attr* halves = INT_ATTR("num_outputs", 2);
  frl_node_desc desc = {sizeof desc, NULL, "Split", .attrs = &halves, .attr_count = 1, .output_count = 2};
  const frl_node* split = NULL;
  desc.output_names = (const char*[]){"front", "back"};
  begin();
  check(frl_editor_add_node(editor, &desc, (const frl_value*[]){input("x", DIMS(4))}, 1, &split));
  frl_graph* graph = finish(unary("Neg", info_of(split).outputs[1]));
  printf("found:");
  check(frl_graph_find(graph, "Split(x)@1", print_root, NULL));
  printf("\n");
  frl_graph_release(graph);
}

/* The slope 0.25 makes [-8 2] into [-2 2]. The inlined graph negates its input and adds 1, which gives [3 -1]. */
static void edit_nodes(void) {
  begin();
  frl_graph* inner = finish(binary("Add", unary("Neg", input("x", DIMS(2))), constant("one", SCALAR, FLOATS(1))));

  begin();
  const frl_value *leaky = apply("LeakyRelu", FLOAT_ATTR("alpha", 0.5), input("x", DIMS(2)), NULL, NULL), *after = NULL;
  const frl_node* node = about(leaky).producer;
  check(frl_editor_set_attrs(editor, node, (const frl_attr*[]){FLOAT_ATTR("alpha", 0.25)}, 1));
  const int code = code_of(frl_editor_set_attrs(editor, node, (const frl_attr*[]){FLOAT_ATTR("beta", 9)}, 1));
  check(frl_editor_add_output(editor, "y", leaky));
  check(frl_editor_add_graph(editor, inner, &leaky, 1, &after));
  check(frl_editor_replace(editor, leaky, after));
  frl_graph_release(inner);
  run_once("edited", NULL, pair(-8, 2));
  printf("  unknown attribute: error %d\n", code);
}

/* The graph computes a - c. The pass makes c = [1 2] the first input and a = [10 20] the second. */
static void change_signature(void) {
  begin();
  const frl_value* a = input("a", DIMS(FRL_DIM_UNKNOWN));
  input("unused", DIMS(2));
  frl_graph* graph = after_pass(finish(binary("Sub", a, input("c", DIMS(2)))), "v2_signature");
  frl_type type = {sizeof type};
  print_signature(graph);
  check(frl_value_get_type(contents_of(graph).inputs[1], &type));
  printf("  size of left: %d\n", (int)type.dims[0]);
  run("  results", compile(graph, NULL), NULL, pair(1, 2), pair(10, 20));
}

/* Of x -> Abs -> Neg -> Relu, only the Neg is left. */
static void cut_graph(void) {
  const frl_node_desc abs = {sizeof abs, NULL, "Abs", .output_count = 1, .output_names = (const char*[]){"middle"}};
  const frl_node* node = NULL;
  begin();
  check(frl_editor_add_node(editor, &abs, (const frl_value*[]){input("x", DIMS(2))}, 1, &node));
  const frl_value *middle = info_of(node).outputs[0], *negated = unary("Neg", middle);
  check(frl_editor_add_output(editor, "negated", negated));
  check(frl_editor_add_output(editor, "y", unary("Relu", negated)));
  const int code = code_of(frl_editor_cut(editor, NULL, 0, &negated, 1));
  check(frl_editor_cut(editor, &middle, 1, &negated, 1));
  frl_graph* graph = finish(NULL);
  print_signature(graph);
  run("  results", compile(graph, NULL), NULL, pair(-3, 4), NULL);
  printf("  missing input: error %d\n", code);
}

/* [1 2] is scaled by the default, [2], and then by [3 5] in its place. */
static void feed_defaults(void) {
  frl_type type = type_of(DIMS(FRL_DIM_UNKNOWN), FRL_DTYPE_FLOAT32), fed = {sizeof fed};
  begin();
  const frl_value* scale = constant("scale", DIMS(1), FLOATS(2));
  check(frl_editor_declare_default(editor, scale, &type));
  frl_graph* graph = finish(binary("Mul", input("x", DIMS(2)), scale));
  check(frl_graph_find_value(graph, "scale", &scale));
  check(frl_value_get_fed_type(scale, &fed));
  printf("default: %s, %s of rank %d and %s size\n", about(scale).flags & FRL_VALUE_DEFAULT ? "marked" : "unmarked",
         frl_dtype_name(fed.dtype), (int)fed.rank, fed.dims[0] < 0 ? "any" : "one");

  frl_optimize_options options = {sizeof options, .fed_defaults = (const char*[]){"x"}, .fed_default_count = 1};
  printf("  no such default: error %d\n", code_of(frl_graph_optimize(graph, &options, &(frl_graph*){NULL})));
  options.fed_defaults = (const char*[]){"scale"};
  frl_graph_retain(graph), run("  not fed", compile(graph, NULL), NULL, pair(1, 2), NULL);
  run("  fed", compile(graph, &options), NULL, pair(1, 2), pair(3, 5));
}

/* With n = 4 and m = 3, n * m + 5 is 17. */
static void use_dims(void) {
  frl_dim_table* table = NULL;
  frl_dim symbols[2], dim, whole, part;
  begin();
  check(frl_editor_get_dim_table(editor, &table));
  check(frl_dim_create_symbol(table, "n", &symbols[0]));
  check(frl_dim_create_symbol(table, "m", &symbols[1]));
  check(frl_dim_apply(table, FRL_DIM_MULTIPLY, symbols[0], symbols[1], &dim));
  check(frl_dim_apply(table, FRL_DIM_ADD, dim, 5, &dim));
  check(frl_dim_evaluate(table, dim, symbols, (const int64_t[]){4, 3}, 2, &whole));
  check(frl_dim_evaluate(table, dim, symbols, (const int64_t[]){4}, 1, &part));
  printf("dims: %d, and without m %s\n", (int)whole, part == FRL_DIM_UNKNOWN ? "unknown" : "known");

  frl_type inferred = {sizeof inferred}, declared = {sizeof declared};
  frl_graph* graph = after_pass(finish(unary("Neg", input("x", DIMS(FRL_DIM_UNKNOWN)))), "v2_declare");
  check(frl_value_get_type(contents_of(graph).outputs[0], &inferred));
  check(frl_graph_get_declared_type(graph, 0, &declared));
  printf("declared: %s[%d], and inferred %s\n", frl_dtype_name(declared.dtype), (int)declared.dims[0],
         inferred.dims[0] < 0 ? "unknown" : "known");
  frl_graph_release(graph);
}

static void stop_a_pass(void) {
  begin();
  frl_graph* graph = finish(unary("Neg", input("x", DIMS(2))));
  printf("polled: error %d\n", code_of(try_pass(graph, "v2_endless", &(frl_graph*){NULL})));
}

int main(int argc, char** argv) {
  const frl_logger logger = {sizeof logger, take_note};
  const frl_context_options options = {sizeof options, 2, .logger = &logger, .flags = FRL_CONTEXT_NO_AUTOLOAD};
  const frl_host_kernels_v1* kernels = NULL;
  printf("host: %d\n", (int)frl_abi_version());
  check(frl_context_create(&options, &context));
  for (int i = 1; i < argc; ++i) check(frl_context_load_plugin(context, argv[i], NULL, NULL));
  check(frl_context_get_host_kernels(context, &kernels));

  use_gemm(), use_epilogues(), use_maths(), check_tasks(), use_decomposition(), use_maps(), provide_outputs();
  look_up_ops();
  use_layout(), use_quantized_form(), use_precisions(), use_training_forms(), use_unfolded_inputs();
  rewrite_roots(), find_an_output(), edit_nodes(), change_signature(), cut_graph(), feed_defaults(), use_dims();
  stop_a_pass();

  frl_context_info info = {sizeof info};
  check(frl_context_get_info(context, &info));
  printf("in use: %d\n", (int)info.memory_in_use);
  frl_context_release(context);

  /* The table outlives the context. */
  float number = 9;
  check(kernels->map(FRL_MATH_SQRT, &number, &number, 1));
  printf("root of 9: %.3f\n", number);
  return 0;
}
