/* Passes that match several roots, change the signature and mark their place among the others, and a poll. */
#define NAME "v2_graphs"
#include <time.h>

#include "plugin.h"

/* "v2_roots" turns Abs(x) into Relu(x), and the Neg(x) beside it into Sign(x). The Floor(x) beside both stays. */

static frl_error* replace_roots(void* user_data, frl_match* match) {
  const frl_value* x = match->values[0];
  (void)user_data;
  REQUIRE(match->root_count == 3 && match->roots[0] == match->root && match->roots[1] != match->root);
  TRY(apply(match->editor, NULL, "Relu", NULL, x, NULL, NULL, &match->replacements[0]));
  return apply(match->editor, NULL, "Sign", NULL, x, NULL, NULL, &match->replacements[1]);
}

static frl_error* run_roots(void* user_data, frl_pass_call* call) {
  return api->editor_rewrite(call->editor, "Abs(x), Neg(x), Floor(x)", replace_roots, user_data);
}

/* "v2_signature" drops the second of three inputs, swaps the others, changes the first, and renames the output. */
static frl_error* run_signature(void* user_data, frl_pass_call* call) {
  const frl_type pair = {sizeof pair, FRL_DTYPE_FLOAT32, FRL_KIND_DENSE, 1, {2}};
  const frl_graph* graph = NULL;
  frl_graph_info info = {sizeof info};
  (void)user_data;
  TRY(api->editor_get_graph(call->editor, &graph));
  TRY(api->graph_get_info(graph, &info));
  const frl_value *first = info.inputs[0], *last = info.inputs[2], *result = info.outputs[0];
  TRY(api->editor_change_input(call->editor, first, "left", &pair));
  TRY(api->editor_set_inputs(call->editor, (const frl_value*[]){last, first}, 2));
  return api->editor_set_outputs(call->editor, (const char*[]){"difference", NULL}, (const frl_value*[]){result, last},
                                 2);
}

/* "v2_declare" says that the first output has five elements, and changes nothing else. */
static frl_error* run_declare(void* user_data, frl_pass_call* call) {
  const frl_type five = {sizeof five, .rank = 1, .dims = {5}};
  (void)user_data;
  return api->editor_declare_output(call->editor, 0, &five);
}

/* "v2_endless" works until the poll stops it. It gives up after ten seconds. */

static int should_stop;

static frl_error* poll_flag(void* flag) {
  return *(int*)flag ? api->error_create(FRL_ERROR_CANCELLED, "stopped by the poll", NULL) : NULL;
}

static frl_error* run_endless(void* user_data, frl_pass_call* call) {
  const frl_graph* graph = NULL;
  frl_graph_info info = {sizeof info};
  frl_error* error = NULL;
  (void)user_data;
  TRY(api->editor_get_graph(call->editor, &graph));
  TRY(api->graph_get_info(graph, &info));
  const frl_node* node = info.nodes[0];
  const time_t start = time(NULL);
  should_stop = 1;
  while (!error && difftime(time(NULL), start) < 10) error = api->editor_infer_node(call->editor, node);
  should_stop = 0;
  return error;
}

/* The default passes only take notes. */

static frl_error* run_landmark(void* text, frl_pass_call* call) { return (void)call, note(text); }
static frl_error* find_lift(void* text, frl_pass_call* call) { return note_if_found(call, "v2::Lift(x)", text); }

static frl_error* run_option(void* user_data, frl_pass_call* call) {
  (void)user_data;
  return note(call->options[0]->i ? "option: given" : "option: default");
}

static frl_error* add_pass(frl_registrar* registrar, frl_pass_desc pass) {
  pass.struct_size = sizeof pass;
  return api->registrar_add_pass(registrar, &pass);
}

static frl_error* add_landmarks(frl_registrar* registrar) {
  static const struct {
    const char *name, *text;
    int32_t order;
  } landmarks[] = {{"v2_attention", "order: attention", FRL_ORDER_ATTENTION},
                   {"v2_constants", "order: constants", FRL_ORDER_FOLD_CONSTANTS},
                   {"v2_elementwise", "order: elementwise", FRL_ORDER_ELEMENTWISE},
                   {"v2_epilogues", "order: epilogues", FRL_ORDER_EPILOGUES},
                   {"v2_formulas", "order: formulas", FRL_ORDER_FORMULAS},
                   {"v2_layout", "order: layout", FRL_ORDER_LAYOUT},
                   {"v2_quantized", "order: quantized", FRL_ORDER_QUANTIZED_FORMS},
                   {"v2_weights", "order: weights", FRL_ORDER_FOLD_INTO_WEIGHTS}};
  for (size_t i = 0; i < sizeof landmarks / sizeof *landmarks; ++i) {
    frl_pass_desc pass = {.name = landmarks[i].name, .run = run_landmark, .user_data = (void*)landmarks[i].text};
    pass.stage = landmarks[i].order == FRL_ORDER_FOLD_CONSTANTS ? FRL_STAGE_CLEAN_UP : FRL_STAGE_LOWERING;
    pass.order = landmarks[i].order - 1;
    TRY(add_pass(registrar, pass));
  }
  return NULL;
}

static frl_error* add_all(frl_registrar* registrar) {
  static const frl_poll_v1 poll = {sizeof poll, .poll = poll_flag};
  TRY(api->registrar_add_interface(registrar, INTERFACE(FRL_POLL_V1, &poll, &should_stop)));
  TRY(add_pass(registrar, (frl_pass_desc){.name = "v2_endless", .run = run_endless}));
  TRY(add_pass(registrar, (frl_pass_desc){.name = "v2_roots", .run = run_roots}));
  TRY(add_pass(registrar, (frl_pass_desc){.name = "v2_declare", .run = run_declare}));
  frl_pass_desc pass = {.name = "v2_signature", .run = run_signature, .flags = FRL_PASS_CHANGES_SIGNATURE};
  TRY(add_pass(registrar, pass));

  pass = (frl_pass_desc){.name = "v2_late", .run = find_lift, .stage = FRL_STAGE_LOWERING};
  pass.user_data = "lift: seen after decomposing";
  TRY(add_pass(registrar, pass));
  pass.name = "v2_early", pass.user_data = "lift: seen before decomposing";
  pass.order = 1000, pass.flags = FRL_PASS_BEFORE_DECOMPOSING;
  TRY(add_pass(registrar, pass));

  const frl_attr option = {sizeof option, "on", FRL_ATTR_INT};
  pass = (frl_pass_desc){.name = "v2_option", .run = run_option, .stage = FRL_STAGE_LOWERING};
  pass.options = (const frl_attr*[]){&option}, pass.option_count = 1;
  TRY(add_pass(registrar, pass));
  return add_landmarks(registrar);
}
