// The part of the driver's API that the plugin uses, apart from kernels.
#include <cstring>

#include "machine.hpp"

// NOLINTBEGIN(performance-no-int-to-ptr)

using namespace emulator;

struct CUctx_st {
  int device;
};
struct CUevent_st {
  int device;
  Mark mark;
};
struct CUgraph_st {
  std::vector<Work> work;
};
struct CUgraphExec_st {
  int device;
  std::vector<Work> work;
};

namespace {

CUctx_st contexts[kDevices] = {{0}, {1}};

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

/// The plugin has no use for events in a graph, so any is a mistake.
Stream& uncaptured(CUstream handle) {
  Stream& stream = machine().stream(handle);
  require(!stream.capture, "the stream is being captured", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  return stream;
}

CUresult queue_copy(const char* name, void* to, const void* from, size_t size, CUstream stream,
                    std::initializer_list<const void*> on_device) {
  return call(name, [&] {
    for (const void* end : on_device) machine().require_on_device(end, size);
    machine().enqueue(stream, [=] { std::memcpy(to, from, size); });
  });
}

}  // namespace

/// How often the entry point of this name has been called.
extern "C" int64_t emulator_count(const char* name) {
  const std::scoped_lock lock(machine().mutex);
  return machine().counts[name];
}

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult /*status*/, const char** /*name*/) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuGetErrorString(CUresult /*status*/, const char** /*text*/) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuDeviceGetCount(int* count) { return *count = kDevices, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int index) {
  return *device = index, index < kDevices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = 9, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = 0, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 132, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return *value = 1, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return *context = &contexts[device], CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) {
  return Machine::context_stack().push_back(context->device), CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, [&] {
    *context = &contexts[Machine::current()];
    Machine::context_stack().pop_back();
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call(__func__, [&] {
    require(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE,
            "the pool is not of device memory");
    *pool = reinterpret_cast<CUmemoryPool>(&contexts[properties->location.id]);
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool /*pool*/) { return CUDA_SUCCESS; }
CUresult cuMemPoolSetAttribute(CUmemoryPool /*pool*/, CUmemPool_attribute /*name*/, void* /*value*/) {
  return CUDA_SUCCESS;
}
CUresult cuMemPoolTrimTo(CUmemoryPool /*pool*/, size_t /*kept*/) { return CUDA_SUCCESS; }

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* memory, size_t size, CUmemoryPool pool, CUstream stream) {
  return call(__func__, [&] {
    Machine::forbid_in_capture();
    require(reinterpret_cast<CUcontext>(pool)->device == uncaptured(stream).device, "the pool is another device's");
    *memory = reinterpret_cast<CUdeviceptr>(machine().allocate(size));
  });
}

CUresult cuMemAlloc(CUdeviceptr* memory, size_t size) {
  return call(__func__, [&] { *memory = reinterpret_cast<CUdeviceptr>(machine().allocate(size)); });
}

CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream stream) {
  return call(__func__, [&] {
    Machine::forbid_in_capture();
    machine().reach(uncaptured(stream).end());
    machine().free(pointer(memory));
  });
}

CUresult cuMemHostAlloc(void** memory, size_t size, unsigned /*flags*/) {
  return call(__func__, [&] {
    Machine::current(), Machine::forbid_in_capture();
    machine().pinned[*memory = new char[size]] = size;
  });
}

CUresult cuMemFreeHost(void* memory) {
  return call(__func__, [&] {
    Machine::current();
    require(machine().pinned.erase(memory) == 1, "the memory is not pinned");
    delete[] static_cast<char*>(memory);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return queue_copy(__func__, pointer(to), from, size, stream, {pointer(to)});
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return queue_copy(__func__, to, pointer(from), size, stream, {pointer(from)});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return queue_copy(__func__, pointer(to), pointer(from), size, stream, {pointer(to), pointer(from)});
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
  return call(__func__, [&] {
    machine().require_on_device(pointer(to), size);
    machine().enqueue(stream, [=] { std::memset(pointer(to), byte, size); });
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, [&] { *stream = machine().create_stream(flags == CU_STREAM_DEFAULT); });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call(__func__, [&] { machine().destroy_stream(stream); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, [&] {
    Machine::forbid_in_capture();
    machine().reach(uncaptured(stream).end());
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return call(__func__, [&] {
    uncaptured(stream);
    machine().enqueue(stream, [mark = event->mark] { machine().reach(mark); });
  });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return call(__func__, [&] { *event = new CUevent_st{Machine::current()}; });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, [&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call(__func__, [&] {
    require(event->device == uncaptured(stream).device, "the event is another device's", CUDA_ERROR_INVALID_HANDLE);
    event->mark = uncaptured(stream).end();
  });
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  return call(__func__, [&] {
    require(event->device == context->device && context->device == Machine::current(), "the event is another context's",
            CUDA_ERROR_INVALID_HANDLE);
    event->mark = machine().end_of_all_work();
  });
}

CUresult cuEventQuery(CUevent event) {
  return call(__func__, [&] {
    Machine::forbid_in_capture();
    require(!event->mark.queue || event->mark.queue->done >= event->mark.position, "", CUDA_ERROR_NOT_READY);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, [&] {
    Machine::forbid_in_capture();
    machine().reach(event->mark);
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return call(__func__, [&] {
    *status = machine().stream(stream).capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    require(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, "only thread-local capture is emulated");
    require(stream != nullptr && stream != CU_STREAM_LEGACY, "the legacy stream cannot be captured");
    uncaptured(stream).capture.emplace();
    Machine::is_capturing = true;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call(__func__, [&] {
    auto& capture = machine().stream(stream).capture;
    require(capture && Machine::is_capturing, "this thread is not capturing the stream", CUDA_ERROR_ILLEGAL_STATE);
    *graph = new CUgraph_st{capture.value_or(std::vector<Work>())};
    capture.reset();
    Machine::is_capturing = false;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* ready, CUgraph graph, unsigned long long /*flags*/) {
  return call(__func__, [&] { *ready = new CUgraphExec_st{Machine::current(), graph->work}; });
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  return call(__func__, [&] {
    require(graph->device == Machine::current(), "the graph is another device's");
    for (const Work& work : graph->work) machine().enqueue(stream, work);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] { delete graph; });
}

CUresult cuGraphExecDestroy(CUgraphExec graph) {
  return call(__func__, [&] { delete graph; });
}

// NOLINTEND(performance-no-int-to-ptr)
