// The table through which the host uses a GPU.
#include <ferrule/plugin.hpp>

#include "ops/elementwise.hpp"
#include "runtime/gpu.hpp"

namespace ferrule::cuda {
namespace {

/// A GPU stays open as long as the plugin is loaded, since its kernels, its pool and its handles are slow to make.
class Gpus {
 public:
  Gpus() = default;
  Gpus(const Gpus&) = delete;
  ~Gpus() {
    for (auto& entry : open_) {
      // This fails if the driver has already shut down at process exit, in which case nothing is left to free.
      api().error_release(guard([&] {
        Gpu* const closing = entry.second.release();
        const Current current(closing->context);
        delete closing;
      }));
    }
    api().error_release(guard(throw_deferred));
  }

  Gpu* open(int index) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = open_.find(index); found != open_.end()) return found->second.get();
    const auto [device, context] = Gpu::find(index);
    const Current current(context);
    return open_.emplace(index, std::make_unique<Gpu>(device, context)).first->second.get();
  }

 private:
  std::mutex mutex_;
  std::map<int, std::unique_ptr<Gpu>> open_;
};

Gpu& as_gpu(void* device) { return *static_cast<Gpu*>(device); }
CUstream as_stream(void* stream) { return static_cast<CUstream>(stream); }
CUevent as_event(void* event) { return static_cast<CUevent>(event); }

/// Runs `body(Gpu&)` with the GPU's context current, and leaves the thread as it found it.
template <class Body>
frl_error* on(void* device, Body body) {
  return guard([&] {
    const Current current(as_gpu(device).context);
    body(as_gpu(device));
  });
}

frl_error* open_gpu(void* gpus, int32_t index, void** out) {
  return guard([&] { *out = static_cast<Gpus*>(gpus)->open(index); });
}

frl_error* allocate(void* device, int64_t size, void** out) {
  return on(device, [&](Gpu& gpu) { *out = gpu.pool.allocate(size); });
}

void deallocate(void* device, void* memory, int64_t /*size*/) {
  defer(on(device, [&](Gpu& gpu) { gpu.pool.deallocate(memory); }));
}

frl_error* copy(void* device, void* stream, int32_t direction, void* target, const void* source, int64_t size) {
  return on(device, [&](Gpu& gpu) { gpu.copy(as_stream(stream), direction, target, source, size); });
}

frl_error* create_stream(void* device, void** out) {
  return on(device, [&](Gpu& gpu) { *out = gpu.create_stream(); });
}

void destroy_stream(void* device, void* stream) {
  defer(on(device, [&](Gpu& gpu) { gpu.destroy_stream(as_stream(stream)); }));
}

frl_error* synchronize(void* device, void* stream) {
  return on(device, [&](Gpu& gpu) { gpu.synchronize(as_stream(stream)); });
}

frl_error* create_event(void* device, void** out) {
  return on(device, [&](Gpu&) { *out = make_event().release(); });
}

void destroy_event(void* device, void* event) {
  defer(on(device, [&](Gpu&) { driver().cuEventDestroy(as_event(event)); }));
}

frl_error* record_event(void* device, void* event, void* stream) {
  return on(device, [&](Gpu&) { driver().cuEventRecord(as_event(event), as_stream(stream)); });
}

frl_error* wait_event(void* device, void* event, void* stream) {
  return on(device, [&](Gpu&) { driver().cuStreamWaitEvent(as_stream(stream), as_event(event), 0); });
}

/// The context stays current until `leave`, so other plugins' kernels find their device through the CUDA runtime.
frl_error* enter(void* device, void* stream) {
  return on(device, [&](Gpu& gpu) {
    gpu.pool.enter(as_stream(stream));
    driver().cuCtxPushCurrent(gpu.context);
  });
}

frl_error* leave(void* device, void* stream) {
  return on(device, [&](Gpu& gpu) {
    Current::pop();
    gpu.pool.leave(as_stream(stream));
  });
}

frl_error* record(void* device, frl_queue_fn queue, void* user_data, void** out) {
  return on(device, [&](Gpu& gpu) {
    *out = new Gpu::Recording(gpu.record([&](CUstream stream) { check(queue(user_data, stream)); }));
  });
}

frl_error* replay(void* device, void* recording, void* stream) {
  return guard([&] { as_gpu(device).replay(*static_cast<Gpu::Recording*>(recording), as_stream(stream)); });
}

void destroy_recording(void* device, void* recording) {
  defer(on(device, [&](Gpu&) { detail::destroy<Gpu::Recording>(recording); }));
}

constexpr frl_device_v1 kDevice{.struct_size = sizeof kDevice,
                                .name = "cuda",
                                .device_type = kDLCUDA,
                                .open = open_gpu,
                                .close = [](void*) {},
                                .allocate = allocate,
                                .deallocate = deallocate,
                                .copy = copy,
                                .create_stream = create_stream,
                                .destroy_stream = destroy_stream,
                                .synchronize = synchronize,
                                .create_event = create_event,
                                .destroy_event = destroy_event,
                                .record_event = record_event,
                                .wait_event = wait_event,
                                .alignment = kAlignment,
                                .general_kernel = &kExpressionKernel,
                                .enter = enter,
                                .leave = leave,
                                .record = record,
                                .replay = replay,
                                .destroy_recording = destroy_recording};

}  // namespace

FERRULE_PLUGIN(cuda, plugin) {
  const frl_interface device{sizeof device, FRL_DEVICE_V1, &kDevice, new Gpus, detail::destroy<Gpus>};
  check(api().registrar_add_interface(plugin.get(), &device));
}

}  // namespace ferrule::cuda
