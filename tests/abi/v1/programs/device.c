/* The device "v1", whose memory is the heap and whose work is done at once. It has a kernel for Neg. */
#define NAME "v1_device"
#include "plugin.h"

static frl_error* make(void* device, void** out_handle) { return *out_handle = device, NULL; }
static frl_error* open_device(void* user_data, int32_t index, void** out) { return (void)index, make(user_data, out); }
static void close_device(void* device) { (void)device; }
static void drop(void* device, void* handle) { (void)device, (void)handle; }
static frl_error* finish(void* device, void* stream) { return drop(device, stream), NULL; }
static frl_error* order(void* device, void* event, void* stream) { return (void)event, finish(device, stream); }

static frl_error* allocate(void* device, int64_t size, void** out_memory) {
  (void)device;
  return posix_memalign(out_memory, 64, size) == 0 ? NULL : api->error_create(FRL_ERROR_OUT_OF_MEMORY, "full", NULL);
}

static void deallocate(void* device, void* memory, int64_t size) { (void)device, (void)size, free(memory); }

static frl_error* copy(void* device, void* stream, int32_t direction, void* target, const void* source, int64_t size) {
  (void)direction;
  memcpy(target, source, size);
  return finish(device, stream);
}

static frl_error* negate(void* user_data, const frl_call* call) {
  const float* x = call->inputs[0]->data;
  (void)user_data;
  for (int64_t i = 0; i < call->inputs[0]->element_count; ++i) ((float*)call->outputs[0]->data)[i] = -x[i];
  return NULL;
}

static frl_error* add_all(frl_registrar* registrar) {
  static frl_device_v1 device = {sizeof device, "v1", kDLExtDev, open_device, close_device, allocate, deallocate, copy};
  device.create_stream = device.create_event = make;
  device.destroy_stream = device.destroy_event = drop;
  device.record_event = device.wait_event = order;
  device.synchronize = finish;
  TRY(api->registrar_add_interface(registrar,
                                   &(frl_interface){sizeof(frl_interface), FRL_DEVICE_V1, &device, &device}));

  const frl_kernel_desc kernel = {sizeof kernel, negate, .device = "v1", .dtypes = FRL_BIT(FRL_DTYPE_FLOAT32)};
  frl_op_desc op = {sizeof op, .name = "Neg", .flags = FRL_OP_ATTACH};
  op.kernels = (const frl_kernel_desc*[]){&kernel}, op.kernel_count = 1;
  return api->registrar_add_op(registrar, &op);
}
