/* Ops with every kind of callback: Scale, Square, Positives and Count. */
#define NAME "v1_ops"
#include "plugin.h"

static frl_error* infer_same(void* user_data, frl_infer* infer) {
  (void)user_data;
  *infer->outputs[0] = *infer->inputs[0];
  return NULL;
}

/* Scale packs its factor, uses the pool, joins fused loops and has a gradient. */

static frl_error* scale_tile(void* factor, const void* const* inputs, void* output, int64_t count) {
  for (int64_t i = 0; i < count; ++i) ((float*)output)[i] = (float)*(double*)factor * ((const float*)inputs[0])[i];
  return NULL;
}

typedef struct {
  void* factor;
  const frl_call* call;
} scale_job;

static void scale_task(void* user_data, int64_t begin, int64_t end, int32_t worker) {
  const scale_job* job = user_data;
  const void* x = (const float*)job->call->inputs[0]->data + begin;
  (void)worker;
  scale_tile(job->factor, &x, (float*)job->call->outputs[0]->data + begin, end - begin);
}

static frl_error* scale_run(void* factor, const frl_call* call) {
  scale_job job = {factor, call};
  return api->call_parallel_for(call, call->outputs[0]->element_count, 1, scale_task, &job);
}

static frl_error* read_factor(void* node, void* factor) {
  const frl_attr* attr = NULL;
  TRY(api->node_find_attr(node, "factor", &attr));
  *(double*)factor = attr->f;
  return NULL;
}

static frl_error* scale_prepare(void* user_data, frl_prepare* prepare) {
  const frl_pack_desc pack = {sizeof pack, 0, 0, sizeof(double), read_factor, (void*)prepare->node};
  const void* packed = NULL;
  (void)user_data;
  TRY(api->prepare_pack(prepare, &pack, &packed));
  prepare->run = scale_run, prepare->data = (void*)packed, prepare->operations = 7;
  return NULL;
}

static frl_error* scale_bind(void* user_data, const frl_node* node, frl_tile* tile) {
  (void)user_data;
  tile->run = scale_tile, tile->data = malloc(sizeof(double)), tile->destroy_data = free;
  return read_factor((void*)node, tile->data);
}

static frl_error* scale_gradient(void* user_data, const frl_gradient* gradient) {
  const frl_attr* factor = NULL;
  (void)user_data;
  TRY(api->node_find_attr(gradient->node, "factor", &factor));
  return apply_scale(gradient->editor, factor, gradient->output_grads[0], &gradient->input_grads[0]);
}

static frl_error* square_decompose(void* user_data, const frl_decomposition* decomposition) {
  const frl_node_desc multiply = {sizeof multiply, .op_name = "Mul"};
  frl_node_info node = {sizeof node};
  (void)user_data;
  TRY(api->node_get_info(decomposition->node, &node));
  return apply(decomposition->editor, &multiply, node.inputs[0], 2, &decomposition->outputs[0]);
}

/* Positives gives those elements, so its size depends on data. */
static frl_error* positives_run(void* user_data, const frl_call* call) {
  const float* x = call->inputs[0]->data;
  int64_t count = 0;
  (void)user_data;
  for (int64_t i = 0; i < call->inputs[0]->element_count; ++i) count += x[i] > 0;
  TRY(api->call_allocate(call, 0, FRL_DTYPE_FLOAT32, &count, 1));
  for (float* y = call->outputs[0]->data; count > 0; ++x) {
    if (*x > 0) *y++ = *x, --count;
  }
  return NULL;
}

/* Count adds the number of its calls, and fails from the fourth on. */

static frl_error* count_create(void* user_data, const frl_node* node, const void* source, void** out_state) {
  (void)user_data, (void)node;
  *out_state = calloc(1, sizeof(float));
  if (source) memcpy(*out_state, source, sizeof(float));
  return NULL;
}

static void count_destroy(void* user_data, void* state) { (void)user_data, free(state); }

static frl_error* count_run(void* user_data, const frl_call* call) {
  const float calls = ++*(float*)call->state, *x = call->inputs[0]->data;
  (void)user_data;
  if (calls > 3) return api->error_create(FRL_ERROR_UNSUPPORTED, "too many calls", NULL);
  for (int64_t i = 0; i < call->inputs[0]->element_count; ++i) ((float*)call->outputs[0]->data)[i] = x[i] + calls;
  return NULL;
}

static frl_error* add_op(frl_registrar* registrar, frl_op_desc op, const frl_kernel_desc* kernel) {
  const frl_port x = {sizeof x, "X", FRL_BIT(FRL_DTYPE_FLOAT32)}, y = {sizeof y, "Y", FRL_BIT(FRL_DTYPE_FLOAT32)};
  op.struct_size = sizeof op, op.domain = "v1";
  op.inputs = (const frl_port*[]){&x}, op.input_count = 1;
  op.outputs = (const frl_port*[]){&y}, op.output_count = 1;
  op.kernels = &kernel, op.kernel_count = kernel != NULL;
  return api->registrar_add_op(registrar, &op);
}

static frl_error* add_all(frl_registrar* registrar) {
  static const frl_elementwise_v1 elementwise = {sizeof elementwise, scale_bind};
  const frl_interface fusable = {sizeof fusable, FRL_ELEMENTWISE_V1, &elementwise};
  const frl_attr factor = {sizeof factor, "factor", FRL_ATTR_FLOAT, .f = 3};
  frl_op_desc op = {.name = "Scale", .flags = FRL_OP_PURE, .infer = infer_same, .gradient = scale_gradient};
  op.attrs = (const frl_attr*[]){&factor}, op.attr_count = 1;
  op.interfaces = (const frl_interface*[]){&fusable}, op.interface_count = 1;
  TRY(add_op(registrar, op, &(frl_kernel_desc){sizeof(frl_kernel_desc), .prepare = scale_prepare, .in_place = 1}));

  op = (frl_op_desc){.name = "Square", .flags = FRL_OP_PURE, .decompose = square_decompose};
  TRY(add_op(registrar, op, NULL));
  op = (frl_op_desc){.name = "Positives", .flags = FRL_OP_PURE};
  TRY(add_op(registrar, op, &(frl_kernel_desc){sizeof(frl_kernel_desc), positives_run}));
  op =
      (frl_op_desc){.name = "Count", .infer = infer_same, .create_state = count_create, .destroy_state = count_destroy};
  return add_op(registrar, op, &(frl_kernel_desc){sizeof(frl_kernel_desc), count_run});
}
