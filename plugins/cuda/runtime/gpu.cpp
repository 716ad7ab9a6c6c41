#include "runtime/gpu.hpp"

#include "runtime/compiler.hpp"

namespace ferrule::cuda {
namespace {

int attribute(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  driver().cuDeviceGetAttribute(&value, which, device);
  return value;
}

/// Runs `body`, and then `afterwards` even if that failed.
template <class Body, class Afterwards>
void run_then(Body body, Afterwards afterwards) {
  frl_error* first = guard(body);
  frl_error* second = guard(afterwards);
  if (first != nullptr) api().error_release(std::exchange(second, first));
  check(second);
}

}  // namespace

std::pair<CUdevice, CUcontext> Gpu::find(int index) {
  const CUresult status = driver().cuInit.unchecked(0);
  if (status == CUDA_ERROR_STUB_LIBRARY)
    throw Error(FRL_ERROR_NOT_FOUND, "no NVIDIA driver was found, only the toolkit's stub");
  if (status == CUDA_ERROR_NO_DEVICE) throw Error(FRL_ERROR_NOT_FOUND, "the NVIDIA driver sees no GPU");
  check_status(status, "cuInit");

  int version = 0, count = 0;
  driver().cuDriverGetVersion(&version);
  if (version / 1000 < CUDA_VERSION / 1000) {
    throw Error(FRL_ERROR_UNSUPPORTED, concat("the NVIDIA driver supports CUDA ", version / 1000,
                                              ", but the plugin needs CUDA ", CUDA_VERSION / 1000));
  }
  driver().cuDeviceGetCount(&count);
  if (index >= count)
    throw Error(FRL_ERROR_NOT_FOUND, concat("the NVIDIA driver sees ", count, count == 1 ? " GPU" : " GPUs"));

  CUdevice device = 0;
  CUcontext context = nullptr;
  driver().cuDeviceGet(&device, index);
  if (attribute(device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0) {
    throw Error(FRL_ERROR_UNSUPPORTED, "the GPU does not support stream-ordered allocation");
  }
  driver().cuDevicePrimaryCtxRetain(&context, device);
  return {device, context};
}

Gpu::Gpu(CUdevice device, CUcontext context)
    : context(context),
      architecture(10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
      multiprocessors(attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)),
      pool(device, context) {}

Gpu::~Gpu() {
  defer(guard([&] {
    pool.drain();
    if (dnn_) dnn_handle();
  }));
}

CUstream Gpu::create_stream() {
  Owned<CUstream> stream = make_stream();
  faults.attach(stream.get());
  return stream.release();
}

void Gpu::destroy_stream(CUstream stream) {
  Faults::Word* word = faults.word_of(stream);
  faults.detach(stream);
  faults.give_back(word);
  driver().cuStreamDestroy(stream);
}

void Gpu::synchronize(CUstream stream) {
  driver().cuStreamSynchronize(stream);
  faults.check(stream);
  throw_deferred();
}

void Gpu::copy(CUstream stream, int32_t direction, void* target, const void* source, int64_t size) {
  if (direction == FRL_COPY_TO_HOST) {
    driver().cuMemcpyDtoHAsync(target, address(source), size, stream);
    return driver().cuStreamSynchronize(stream);
  }
  const auto queue = [&] {
    if (direction == FRL_COPY_TO_DEVICE) return uploader_.upload(target, source, size, stream);
    driver().cuMemcpyDtoDAsync(address(target), address(source), size, stream);
  };
  // The pool must not wait on a stream that is being captured, or its own stream would become part of the CUDA graph.
  if (stream != nullptr && stream == capturing_) return queue();
  pool.enter(stream);
  run_then(queue, [&] { pool.leave(stream); });
}

Gpu::Recording Gpu::record(const std::function<void(CUstream)>& queue) {
  const std::scoped_lock lock(dnn_mutex);
  const auto undisturbed = pool.postpone_reuse();
  // The capture uses its own stream, because the caller's may be the legacy default stream, which cannot be captured.
  const Owned<CUstream> stream = make_side_stream();
  Recording recording{.word = {faults.attach(stream.get()), [this](Faults::Word* word) { faults.give_back(word); }}};
  CUgraph captured = nullptr;
  const auto capture = [&] {
    // In this mode, other threads may go on allocating and waiting.
    driver().cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    capturing_ = stream.get();
    run_then([&] { queue(stream.get()); }, [&] { driver().cuStreamEndCapture(stream.get(), &captured); });
  };
  frl_error* error = guard(capture);
  const Owned<CUgraph> graph(captured, {&driver().cuGraphDestroy});
  capturing_ = nullptr;
  faults.detach(stream.get());
  check(error);
  recording.graph = make_owned(driver().cuGraphExecDestroy, driver().cuGraphInstantiateWithFlags, graph.get(), 0);
  return recording;
}

void Gpu::replay(const Recording& recording, CUstream stream) {
  faults.watch(stream, recording.word.get());
  driver().cuGraphLaunch(recording.graph.get(), stream);
}

CUfunction Gpu::function(const std::string& source) {
  const std::scoped_lock lock(compiling_);
  if (const auto found = modules_.find(source); found != modules_.end()) return found->second.function;
  const std::string image = compile_kernel(source, architecture);
  Module made{make_owned(driver().cuModuleUnload, driver().cuModuleLoadData, image.c_str())};
  driver().cuModuleGetFunction(&made.function, made.module.get(), "run");
  return modules_.emplace(source, std::move(made)).first->second.function;
}

std::shared_ptr<const void> Gpu::constant(const void* bytes, int64_t size) {
  const auto free = [this](void* memory) {
    defer(guard([&] {
      const Current current(context);
      pool.deallocate(memory);
    }));
  };
  const std::shared_ptr<void> memory(pool.allocate(std::max<int64_t>(size, 1)), free);
  const Owned<CUstream> stream = make_stream();
  copy(stream.get(), FRL_COPY_TO_DEVICE, memory.get(), bytes, size);
  driver().cuStreamSynchronize(stream.get());
  return memory;
}

cublasLtHandle_t Gpu::blas_handle() {
  const std::scoped_lock lock(mutex_);
  if (!blas_) blas_ = make_owned(blas().cublasLtDestroy, blas().cublasLtCreate);
  return blas_.get();
}

cudnnHandle_t Gpu::dnn_handle(CUstream stream) {
  if (!dnn_) dnn_ = make_owned(dnn().cudnnDestroy, dnn().cudnnCreate);
  dnn().cudnnSetStream(dnn_.get(), stream);
  return dnn_.get();
}

}  // namespace ferrule::cuda
