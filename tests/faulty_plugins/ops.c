/* Four ops that between them use every trait. They have no examples, so the checker works from their schemas. */
#include <stdlib.h>
#include <unistd.h>

#include "fault.h"

static frl_error* infer_like_input(void* context, frl_infer* infer) {
  (void)context;
  *infer->outputs[0] = *infer->inputs[0];
  return NULL;
}

/* Product(A, B) = A * B, for equal shapes. It packs a constant B, and computes in scratch. */

static frl_error* infer_product(void* context, frl_infer* infer) {
  const frl_type* a = infer->inputs[0];
  const frl_type* b = infer->inputs[1];
  int differ = a->rank != b->rank;
  for (int64_t axis = 0; axis < a->rank && !differ; ++axis) {
    const int known = PLANTED(infer_refuses_symbols) || (a->dims[axis] >= 0 && b->dims[axis] >= 0);
    differ = known && a->dims[axis] != b->dims[axis];
  }
  if (differ) return api->error_create(FRL_ERROR_INVALID_ARGUMENT, "the shapes differ", NULL);
  TRY(infer_like_input(context, infer));
  if (PLANTED(infer_wrong_symbol) && a->rank > 0 && a->dims[0] < 0) {
    return api->dim_apply(infer->dim_table, FRL_DIM_ADD, a->dims[0], 1, &infer->outputs[0]->dims[0]);
  }
  return NULL;
}

static frl_error* fill_packed(void* constant, void* memory) {
  const frl_view* b = constant;
  float* packed = memory;
  for (int64_t i = 0; i < b->element_count; ++i) {
    packed[PLANTED(packs_wrongly) ? b->element_count - 1 - i : i] = ((const float*)b->data)[i];
  }
  return NULL;
}

static frl_error* prepare_product(void* user_data, frl_prepare* prepare) {
  (void)user_data;
  const frl_value* b = node_info(prepare->node).inputs[1];
  frl_type type = {.struct_size = sizeof type};
  frl_value_info info = {.struct_size = sizeof info};
  TRY(api->value_get_type(b, &type));
  TRY(api->value_get_info(b, &info));
  int64_t size = sizeof(float);
  for (int64_t axis = 0; axis < type.rank; ++axis) size *= type.dims[axis];
  prepare->scratch_size = PLANTED(overruns_scratch) && size < 1024 ? 1 : size;
  if (!info.constant || size == 0) return NULL;

  frl_view view = {.struct_size = sizeof view};
  TRY(api->array_get_view(info.constant, &view));
  const frl_pack_desc pack = {sizeof pack, FRL_BIT(1), 0, size, fill_packed, &view};
  const void* packed = NULL;
  TRY(api->prepare_pack(prepare, &pack, &packed));
  prepare->data = (void*)packed;
  return NULL;
}

static frl_error* misbehave(const frl_call* call) {
  const int64_t rank = call->inputs[0]->rank;
  if (PLANTED(crashes_on_rank_0) && rank == 0) raise(SIGSEGV);
  if (PLANTED(exits) && rank == 1) _exit(3);
  while (PLANTED(hangs) && rank == 3) pause();
  if (PLANTED(rejects_everything)) return api->error_create(FRL_ERROR_INVALID_ARGUMENT, "not these", NULL);
  frl_array* leaked = NULL;
  return PLANTED(leaks_an_array) ? api->array_create(call->context, FRL_DTYPE_FLOAT32, NULL, 0, NULL, &leaked) : NULL;
}

static frl_error* run_product(void* packed, const frl_call* call) {
  static float shared[1 << 15];
  static int calls;
  TRY(misbehave(call));
  const int64_t count = call->outputs[0]->element_count;
  float* a = call->inputs[0]->data;
  const float* b = packed ? packed : call->inputs[1]->data;
  float* y = call->outputs[0]->data;
  float* scratch = PLANTED(shares_a_buffer) ? shared : call->scratch;

  if (PLANTED(wrong_in_place)) memset(y, 0, count * sizeof *y);
  for (int64_t i = 0; i < count; ++i) scratch[i] = a[i] * b[i] + (PLANTED(reads_stale_scratch) ? 0 * scratch[i] : 0);
  if (PLANTED(shares_a_buffer)) usleep(200);
  for (int64_t i = PLANTED(skips_an_element) ? 1 : 0; i < count; ++i) y[i] = scratch[i];

  if (PLANTED(overruns_output)) y[count] = 1;
  if (PLANTED(underruns_output)) y[-1] = 1;
  if (PLANTED(changes_an_input) && a != y) a[0] = 0;
  if (PLANTED(not_pure)) y[0] += (float)++calls;
  return NULL;
}

static frl_error* differentiate_product(void* context, const frl_gradient* gradient) {
  const frl_value* const* inputs = node_info(gradient->node).inputs;
  const frl_value** grads = gradient->input_grads;
  if (PLANTED(gradient_crashes)) raise(SIGSEGV);
  TRY(apply(gradient->editor, "Mul", gradient->output_grads[0], inputs[1], &grads[0]));
  if (PLANTED(gradient_forgets_an_input)) return NULL;
  TRY(apply(gradient->editor, "Mul", gradient->output_grads[0], inputs[PLANTED(gradient_wrong) ? 1 : 0], &grads[1]));
  if (!PLANTED(gradient_one_percent_off)) return NULL;
  return apply_number(context, gradient->editor, "Mul", grads[1], 1.01F, &grads[1]);
}

static frl_error* decompose_product(void* context, const frl_decomposition* decomposition) {
  (void)context;
  const frl_value* const* inputs = node_info(decomposition->node).inputs;
  return apply(decomposition->editor, PLANTED(decomposition_differs) ? "Add" : "Mul", inputs[0], inputs[1],
               decomposition->outputs);
}

/* Noise(X) = X plus a random number below 1. */

static frl_error* run_noise(void* data, const frl_call* call) {
  (void)data;
  static uint32_t own_generator;
  for (int64_t i = 0; i < call->outputs[0]->element_count; ++i) {
    uint32_t word = PLANTED(random_has_its_own_source) ? own_generator += 0x9E3779B9 : 12345;
    if (!PLANTED(random_has_its_own_source) && !PLANTED(random_is_constant)) TRY(api->call_random(call, i, 1, &word));
    ((float*)call->outputs[0]->data)[i] = ((const float*)call->inputs[0]->data)[i] + (float)word * 0x1p-32F;
  }
  return NULL;
}

/* Count(X) = X plus the number of earlier calls. */

static frl_error* create_count(void* context, const frl_node* node, const void* source, void** out_state) {
  (void)context, (void)node;
  float* calls = malloc(sizeof *calls);
  if (!calls) return api->error_create(FRL_ERROR_OUT_OF_MEMORY, "out of memory", NULL);
  *calls = source && !PLANTED(state_is_not_cloned) ? *(const float*)source : 0;
  *out_state = calls;
  return NULL;
}

static void destroy_count(void* context, void* state) {
  (void)context;
  free(state);
}

static frl_error* run_count(void* data, const frl_call* call) {
  (void)data;
  float* calls = call->state;
  for (int64_t i = 0; i < call->outputs[0]->element_count; ++i) {
    ((float*)call->outputs[0]->data)[i] = ((const float*)call->inputs[0]->data)[i] + *calls;
  }
  *calls += 1;
  return NULL;
}

/* Subtract(A, B) changes A to A - B. */

static frl_error* run_subtract(void* data, const frl_call* call) {
  (void)data;
  for (int64_t i = 0; i < call->outputs[0]->element_count; ++i) {
    ((float*)call->outputs[0]->data)[i] -= ((const float*)call->inputs[1]->data)[i];
  }
  return NULL;
}

static frl_error* add_op(frl_registrar* registrar, frl_op_desc op, frl_kernel_desc kernel, uint32_t output_flags) {
  const frl_port a = {.struct_size = sizeof a, .name = "A", .dtypes = FRL_BIT(FRL_DTYPE_FLOAT32)};
  const frl_port b = {.struct_size = sizeof b, .name = "B", .dtypes = a.dtypes};
  const frl_port y = {.struct_size = sizeof y, .name = "Y", .dtypes = a.dtypes, .flags = output_flags};
  kernel.struct_size = sizeof kernel;
  op.struct_size = sizeof op;
  op.domain = "faulty";
  op.inputs = (const frl_port*[]){&a, &b};
  op.outputs = (const frl_port*[]){&y};
  op.kernels = (const frl_kernel_desc*[]){&kernel};
  op.output_count = op.kernel_count = 1;
  frl_context* context = NULL;
  TRY(api->registrar_get_context(registrar, &context));
  op.user_data = context;
  return api->registrar_add_op(registrar, &op);
}

static frl_error* create(const frl_api* table, frl_registrar* registrar, void** instance) {
  (void)instance;
  api = table;
  if (PLANTED(crashes_on_load)) raise(SIGSEGV);
  const frl_op_desc product = {.name = "Product",
                               .input_count = 2,
                               .flags = FRL_OP_PURE | FRL_OP_COMMUTATIVE,
                               .infer = infer_product,
                               .gradient = differentiate_product,
                               .decompose = decompose_product};
  const frl_op_desc noise = {.name = "Noise", .input_count = 1, .flags = FRL_OP_RANDOM, .infer = infer_like_input};
  const frl_op_desc count = {.name = "Count",
                             .input_count = 1,
                             .infer = infer_like_input,
                             .create_state = create_count,
                             .destroy_state = destroy_count};
  const frl_op_desc subtract = {.name = "Subtract",
                                .input_count = 2,
                                .flags = PLANTED(not_commutative) ? FRL_OP_COMMUTATIVE : 0,
                                .infer = infer_product};
  TRY(add_op(registrar, product, (frl_kernel_desc){.run = run_product, .prepare = prepare_product, .in_place = 3}, 0));
  TRY(add_op(registrar, noise, (frl_kernel_desc){.run = run_noise}, 0));
  TRY(add_op(registrar, count, (frl_kernel_desc){.run = run_count}, 0));
  return add_op(registrar, subtract, (frl_kernel_desc){.run = run_subtract}, FRL_PORT_MUTATES);
}

static void destroy(void* instance) {
  (void)instance;
  if (PLANTED(crashes_on_unload)) raise(SIGSEGV);
}

const frl_plugin_desc* frl_plugin_init(void) {
  static const frl_plugin_desc plugin = {
      .struct_size = sizeof plugin, .min_abi = FRL_TARGET_ABI, .name = "faulty", .create = create, .destroy = destroy};
  return &plugin;
}
