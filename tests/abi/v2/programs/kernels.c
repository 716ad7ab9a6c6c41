/* Kernels that use the host's GEMM and maths, epilogues, followers and maps, and the new flags of ops and kernels. */
#define NAME "v2_kernels"
#include "plugin.h"

static const frl_host_kernels_v1* host;

/* The prepared data of both products. Their matrices are all 2 by 2. */
typedef struct {
  const void* packed;
  frl_epilogue* epilogue;
  int shifts;
} product;

static void destroy_product(void* data) { host->release_epilogue(((product*)data)->epilogue), free(data); }

static frl_error* start_product(frl_prepare* prepare, product** out_product) {
  *out_product = calloc(1, sizeof **out_product);
  REQUIRE(*out_product != NULL);
  prepare->data = *out_product, prepare->destroy_data = destroy_product;
  REQUIRE(prepare->absorbs_follower == 0);
  TRY(host->take_epilogue(prepare, &(*out_product)->epilogue));
  REQUIRE(prepare->absorbs_follower == ((*out_product)->epilogue != NULL));
  return (*out_product)->epilogue ? note("epilogue: taken") : NULL;
}

/* Dense is `2 * A * B + C`. It packs B for all nodes, and leaves its epilogue to the GEMM. */

static frl_error* pack_weights(void* node, void* packed) {
  frl_view view = {sizeof view};
  TRY(view_constant(input_of(node, 1), &view));
  const frl_matrix b = {sizeof b, .data = view.data, .row_stride = 2, .column_stride = 1};
  TRY(note("pack: filled"));
  return host->pack(2, 2, &b, packed);
}

static frl_error* dense_prepare(void* user_data, frl_prepare* prepare) {
  frl_pack_desc pack = {sizeof pack, FRL_BIT(1), .fill = pack_weights, (void*)prepare->node,
                        .flags = FRL_PACK_ANY_NODE};
  product* made = NULL;
  (void)user_data;
  TRY(start_product(prepare, &made));
  TRY(host->packed_size(2, 2, &pack.size));
  return api->prepare_pack(prepare, &pack, &made->packed);
}

static frl_error* dense_run(void* data, const frl_call* call) {
  const product* made = data;
  const frl_matrix a = {sizeof a, call->inputs[0]->data, 2, 1};
  frl_gemm gemm = {sizeof gemm, .m = 2, .n = 2, .k = 2, .a = &a, .packed_b = made->packed, .alpha = 2};
  gemm.c = call->outputs[0]->data, gemm.c_row_stride = 2, gemm.bias = call->inputs[2]->data;
  gemm.epilogue = made->epilogue, gemm.flags = FRL_GEMM_THREADED;
  return host->gemm(call, &gemm);
}

/* Gram is `transposed(A) * A + A`. It runs its epilogue column by column, or absorbs a Shift. Mode 1 wants none. */

static frl_error* gram_accepts(void* text, const frl_node* node, int32_t* out_accepted) {
  REQUIRE(*out_accepted == 1);
  *out_accepted = mode_of(node) != 1;
  return note(text);
}

static frl_error* gram_prepare(void* user_data, frl_prepare* prepare) {
  product* made = NULL;
  (void)user_data;
  TRY(start_product(prepare, &made));
  made->shifts = prepare->follower && is_op(prepare->follower, "Shift");
  if (made->shifts) prepare->absorbs_follower = 1;
  return NULL;
}

static frl_error* gram_run(void* data, const frl_call* call) {
  const product* made = data;
  const float* x = call->inputs[0]->data;
  float* y = call->outputs[0]->data;
  const frl_matrix transposed = {sizeof transposed, x, 1, 2}, plain = {sizeof plain, x, 2, 1};
  const frl_gemm gemm = {sizeof gemm, 2, 2, 2, &transposed, .b = &plain, .c = y, 2, .alpha = 1, .addend = x};
  TRY(host->gemm(call, &gemm));
  for (int64_t column = 0; column < 2; ++column) TRY(host->run_epilogue(call, made->epilogue, column, 2, 1, 2));

  REQUIRE((call->follower_inputs != NULL) == (made->shifts || made->epilogue));
  if (!made->shifts) return NULL;
  REQUIRE(call->follower_inputs[0] == NULL);
  for (int i = 0; i < 4; ++i) y[i] += *(const float*)call->follower_inputs[1]->data;
  return note("follower: absorbed");
}

/* Shift adds the first element of B to each element of A. */
static frl_error* shift_run(void* user_data, const frl_call* call) {
  const float *x = call->inputs[0]->data, shift = *(const float*)call->inputs[1]->data;
  (void)user_data;
  for (int64_t i = 0; i < call->outputs[0]->element_count; ++i) ((float*)call->outputs[0]->data)[i] = x[i] + shift;
  return note("follower: ran alone");
}

/* Lift is Shift(A, A). Its kernel declines every node. */

static frl_error* lift_accepts(void* user_data, const frl_node* node, int32_t* out_accepted) {
  return (void)user_data, (void)node, *out_accepted = 0, NULL;
}

static frl_error* lift_decompose(void* user_data, const frl_decomposition* decomposition) {
  const frl_value* x = input_of(decomposition->node, 0);
  (void)user_data;
  return apply(decomposition->editor, "v2", "Shift", NULL, x, x, NULL, &decomposition->outputs[0]);
}

/* Math applies the function that its mode names. */
static frl_error* math_run(void* data, const frl_call* call) {
  const frl_view* x = call->inputs[0];
  return host->map((int32_t)((step*)data)->mode, x->data, call->outputs[0]->data, x->element_count);
}

/* Copy passes each element through the scratch memory. In mode 1 its workers wrongly share that. */

typedef struct {
  const frl_call* call;
  int64_t mode;
} copy_job;

static void copy_task(void* user_data, int64_t begin, int64_t end, int32_t worker) {
  const copy_job* job = user_data;
  volatile float* slot = (float*)job->call->scratch + (job->mode == 1 ? 0 : worker);
  for (int64_t i = begin; i < end; ++i) {
    *slot = ((const float*)job->call->inputs[0]->data)[i];
    ((float*)job->call->outputs[0]->data)[i] = *slot;
  }
}

static frl_error* copy_prepare(void* user_data, frl_prepare* prepare) {
  prepare->scratch_size = prepare->threads * (int64_t)sizeof(float);
  return prepare_step(user_data, prepare);
}

static frl_error* copy_run(void* data, const frl_call* call) {
  copy_job job = {call, ((step*)data)->mode};
  memset(call->scratch, 0, call->threads * sizeof(float));
  return api->call_parallel_for(call, call->outputs[0]->element_count, 1, copy_task, &job);
}

/* Weigh multiplies each value of a map by its key, or by the length of a key that is a string. */
static frl_error* weigh_run(void* user_data, const frl_call* call) {
  const frl_view* map = call->inputs[0];
  frl_view values = {sizeof values}, keys = {sizeof keys};
  (void)user_data;
  REQUIRE(map->part_count == 2);
  TRY(api->array_get_view(map->parts[0], &values));
  TRY(api->array_get_view(map->parts[1], &keys));
  const int64_t key_count = keys.element_count;
  if (map->kind == FRL_KIND_STRING_MAP) TRY(api->array_get_view(keys.parts[0], &keys)); /* Their offsets. */
  for (int64_t i = 0; i < values.element_count; ++i) {
    const int64_t* key = (const int64_t*)keys.data + i % key_count;
    const int64_t weight = map->kind == FRL_KIND_INT_MAP ? key[0] : key[1] - key[0];
    ((float*)call->outputs[0]->data)[i] = ((const float*)values.data)[i] * (float)weight;
  }
  return NULL;
}

static frl_error* add_all(frl_registrar* registrar) {
  static const frl_epilogue_v1 always = {sizeof always}, choosy = {sizeof choosy, .accepts = gram_accepts};
  const uint64_t maps = FRL_BIT(FRL_KIND_INT_MAP) | FRL_BIT(FRL_KIND_STRING_MAP);
  TRY(api->context_get_host_kernels(context, &host));
  TRY(add_op(registrar, pure_op("Dense", 3), KERNEL(.run = dense_run, .prepare = dense_prepare),
             INTERFACE(FRL_EPILOGUE_V1, &always)));
  TRY(add_op(registrar, pure_op("Gram", 1), KERNEL(.run = gram_run, .prepare = gram_prepare),
             INTERFACE(FRL_EPILOGUE_V1, &choosy, "epilogue: asked")));
  TRY(add_op(registrar, pure_op("Shift", 2), KERNEL(.run = shift_run), NULL));
  TRY(add_op(registrar, pure_op("Math", 1), KERNEL(.run = math_run, .prepare = prepare_step), NULL));
  TRY(add_op(registrar, pure_op("Copy", 1), KERNEL(.run = copy_run, .prepare = copy_prepare), NULL));
  TRY(add_op(registrar, pure_op("Weigh", 1), KERNEL(.run = weigh_run, .kinds = maps), NULL));

  frl_op_desc op = pure_op("Lift", 1);
  op.decompose = lift_decompose;
  TRY(add_op(registrar, op, KERNEL(.run = shift_run, .accepts = lift_accepts, .flags = FRL_KERNEL_IGNORES_SIZES),
             NULL));
  TRY(add_op(registrar, (frl_op_desc){.name = "Open", .input_count = 1, .flags = FRL_OP_OPEN_ATTRS}, NULL, NULL));

  /* The plugin v2_forms, which is loaded before this one, has ops of both names. */
  TRY(add_op(registrar, (frl_op_desc){.name = "First", .input_count = 1}, NULL, NULL));
  op = (frl_op_desc){.name = "Second", .version = 2, .input_count = 1, .flags = FRL_OP_YIELDS};
  return add_op(registrar, op, NULL, NULL);
}
