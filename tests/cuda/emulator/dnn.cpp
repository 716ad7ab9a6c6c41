// The real cuDNN checks every descriptor, chooses engines and builds plans, for an H100 that is only described to it.
// The emulator takes notes on the way, from which it runs the graph itself.
#include "dnn.hpp"

#include <set>

using namespace emulator;

struct cudnnContext {
  int device;
  cudaStream_t stream = nullptr;
};

namespace {

constexpr std::string_view kH100 = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0,
  "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
  "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64], "regsPerBlock": 65536,
  "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "totalGlobalMem": 85000000000, "l2CacheSize": 52428800,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "isTccDriver": 0, "supportCoopLaunch": 1})";

std::map<cudnnBackendDescriptor_t, std::shared_ptr<Record>> records;
std::set<cudnnBackendDescriptor_t> unloaded_plans;

cudnnBackendDescriptor_t described_device() {
  static void* const device = [] {
    // The engines that compile kernels do not offer themselves unless some driver is loaded.
    dlopen(DRIVER_STUB, RTLD_NOW | RTLD_LOCAL);
    cudnnBackendDescriptor_t made = nullptr;
    EMULATOR_REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made);
    EMULATOR_REAL(cudnnBackendSetAttribute)(made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                            kH100.size() + 1, kH100.data());
    EMULATOR_REAL(cudnnBackendFinalize)(made);
    return made;
  }();
  return device;
}

size_t size_of(cudnnBackendAttributeType_t type) {
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR;
  return is_wide ? 8 : type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
}

cudnnStatus_t dnn_call(const char* name, const Work& body) {
  return call(name, body) == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

}  // namespace

/// FERRULE_EMULATED_CUDNN makes it pass for another version.
size_t cudnnGetVersion() {
  const char* claimed = std::getenv("FERRULE_EMULATED_CUDNN");
  return claimed != nullptr ? std::stoul(claimed) : EMULATOR_REAL(cudnnGetVersion)();
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return dnn_call(__func__, [&] {
    Machine::forbid_in_capture();
    *handle = new cudnnContext{Machine::current()};
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return dnn_call(__func__, [&] { delete handle; });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return handle->stream = stream, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* made) {
  const std::scoped_lock lock(machine().mutex);
  described_device();
  const cudnnStatus_t status = EMULATOR_REAL(cudnnBackendCreateDescriptor)(type, made);
  records[*made] = std::make_shared<Record>(type);
  return status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  const std::scoped_lock lock(machine().mutex);
  records.erase(descriptor), unloaded_plans.erase(descriptor);
  return EMULATOR_REAL(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* items) {
  const std::scoped_lock lock(machine().mutex);
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;  // The described device stands in for it.
  Record& record = *records.at(descriptor);
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (int64_t i = 0; i < count; ++i)
      record.children[name].push_back(records.at(static_cast<void* const*>(items)[i]));
  } else {
    record.values[name].assign(static_cast<const char*>(items), count * size_of(type));
  }
  return EMULATOR_REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, items);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  const std::scoped_lock lock(machine().mutex);
  const cudnnBackendDescriptorType_t type = records.at(descriptor)->type;
  const bool is_plan = type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
  if (void* device = described_device(); is_plan || type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    EMULATOR_REAL(cudnnBackendSetAttribute)(
        descriptor, is_plan ? CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &device);
  }
  const cudnnStatus_t status = EMULATOR_REAL(cudnnBackendFinalize)(descriptor);
  if (!is_plan || status != CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER) return status;
  // cuDNN has compiled its kernel, and only the stub has refused to load it.
  unloaded_plans.insert(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted, int64_t* count, void* items) {
  const std::scoped_lock lock(machine().mutex);
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && unloaded_plans.contains(descriptor)) {
    return *count = 1, *static_cast<int64_t*>(items) = 0, CUDNN_STATUS_SUCCESS;
  }
  for (int64_t i = 0; name == CUDNN_ATTR_ENGINEHEUR_RESULTS && i < wanted; ++i) {
    records.at(static_cast<void**>(items)[i])->children =
        records.at(descriptor)->children;  // A configuration learns its graph.
  }
  return EMULATOR_REAL(cudnnBackendGetAttribute)(descriptor, name, type, wanted, count, items);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  return dnn_call(__func__, [&] {
    require(handle->device == Machine::current(), "the handle is another device's");
    int64_t count = 0, size = 0;
    cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count, &size);
    const auto workspace = records.at(pack)->one<CUdeviceptr>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    require(cuMemsetD8Async(workspace, 0xFF, size, handle->stream) == CUDA_SUCCESS, "the workspace is unusable");
    const Record& config = records.at(plan)->child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    machine().enqueue(handle->stream,
                      bind_graph(config.children.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).at(0), *records.at(pack)));
  });
}
