/// NVIDIA's libraries, each opened on first use, so that the plugin loads on any machine. Calling one of their
/// functions checks its status.
#pragma once

#include <cublasLt.h>
#include <cuda.h>
#include <cudnn_graph.h>
#include <nvrtc.h>

#include <ferrule/cpp/api.hpp>

namespace ferrule::cuda {

/// A shared library that is never closed, because NVIDIA's libraries start threads and register exit handlers.
class Library {
 public:
  /// `absence` starts the error if it cannot be opened.
  Library(const std::string& file, const char* absence);

  void* find(const char* function) const;

  /// FERRULE_CUDA_LIBRARY, a library to open in the place of each of NVIDIA's, or "".
  static std::string stand_in();

 private:
  std::string file_;
  void* handle_;
};

// Each throws unless the status is success.
void check_status(CUresult status, const char* function);
void check_status(nvrtcResult status, const char* function);
void check_status(cublasStatus_t status, const char* function);
void check_status(cudnnStatus_t status, const char* function);

/// Saves an error, which may be null, from code that cannot throw. `throw_deferred` throws the first one saved.
void defer(frl_error* error) noexcept;
void throw_deferred();

template <class Signature>
class Function;

template <class Result, class... Args>
class Function<Result(Args...)> {
 public:
  Function(const Library& library, const char* name)
      : raw_(reinterpret_cast<Result (*)(Args...)>(library.find(name))), name_(name) {}

  void operator()(Args... args) const { check_status(raw_(args...), name_); }
  /// For a caller that expects some failures, or a function that returns no status.
  [[nodiscard]] Result unchecked(Args... args) const { return raw_(args...); }
  /// Whether it succeeded. Any failure but `expected` is thrown.
  template <class Status>
  [[nodiscard]] bool succeeds_unless(Status expected, Args... args) const {
    const Status status = raw_(args...);
    if (status != expected) check_status(status, name_);
    return status != expected;
  }

 private:
  Result (*raw_)(Args...);
  const char* name_;
};

template <class Handle, class Destroy>
struct Destroyer {
  void operator()(Handle handle) const noexcept {
    defer(guard([&] { (*destroy)(handle); }));
  }
  const Destroy* destroy = nullptr;
};

/// A library's handle, with the function that destroys it.
template <class Handle, class Status = CUresult>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, Function<Status(Handle)>>>;

/// Calls `create(&handle, args...)`.
template <class Handle, class Status, class Create, class... Args>
Owned<Handle, Status> make_owned(const Function<Status(Handle)>& destroy, const Create& create, Args... args) {
  Handle handle = nullptr;
  create(&handle, args...);
  return {handle, {&destroy}};
}

// The headers define many names as macros for a versioned one, which is the one to look up.
#define FERRULE_IMPORT(name) FERRULE_IMPORT_EXPANDED(name)
#define FERRULE_IMPORT_EXPANDED(name) \
  Function<decltype(::name)> name { library, #name }  // NOLINT(bugprone-macro-parentheses)

struct Driver {
  Library library{"libcuda.so.1", "no NVIDIA driver was found"};
  FERRULE_IMPORT(cuInit);
  FERRULE_IMPORT(cuDriverGetVersion);
  FERRULE_IMPORT(cuGetErrorName);
  FERRULE_IMPORT(cuGetErrorString);
  FERRULE_IMPORT(cuDeviceGet);
  FERRULE_IMPORT(cuDeviceGetCount);
  FERRULE_IMPORT(cuDeviceGetAttribute);
  FERRULE_IMPORT(cuDevicePrimaryCtxRetain);
  FERRULE_IMPORT(cuCtxPushCurrent);
  FERRULE_IMPORT(cuCtxPopCurrent);
  FERRULE_IMPORT(cuCtxRecordEvent);
  FERRULE_IMPORT(cuMemPoolCreate);
  FERRULE_IMPORT(cuMemPoolDestroy);
  FERRULE_IMPORT(cuMemPoolSetAttribute);
  FERRULE_IMPORT(cuMemPoolTrimTo);
  FERRULE_IMPORT(cuMemAllocFromPoolAsync);
  FERRULE_IMPORT(cuMemFreeAsync);
  FERRULE_IMPORT(cuMemHostAlloc);
  FERRULE_IMPORT(cuMemFreeHost);
  FERRULE_IMPORT(cuMemcpyHtoDAsync);
  FERRULE_IMPORT(cuMemcpyDtoHAsync);
  FERRULE_IMPORT(cuMemcpyDtoDAsync);
  FERRULE_IMPORT(cuMemsetD8Async);
  FERRULE_IMPORT(cuStreamCreate);
  FERRULE_IMPORT(cuStreamDestroy);
  FERRULE_IMPORT(cuStreamSynchronize);
  FERRULE_IMPORT(cuStreamWaitEvent);
  FERRULE_IMPORT(cuStreamIsCapturing);
  FERRULE_IMPORT(cuStreamBeginCapture);
  FERRULE_IMPORT(cuStreamEndCapture);
  FERRULE_IMPORT(cuEventCreate);
  FERRULE_IMPORT(cuEventDestroy);
  FERRULE_IMPORT(cuEventRecord);
  FERRULE_IMPORT(cuEventQuery);
  FERRULE_IMPORT(cuEventSynchronize);
  FERRULE_IMPORT(cuGraphDestroy);
  FERRULE_IMPORT(cuGraphInstantiateWithFlags);
  FERRULE_IMPORT(cuGraphLaunch);
  FERRULE_IMPORT(cuGraphExecDestroy);
  FERRULE_IMPORT(cuModuleLoadData);
  FERRULE_IMPORT(cuModuleUnload);
  FERRULE_IMPORT(cuModuleGetFunction);
  FERRULE_IMPORT(cuLaunchKernel);
};

struct Nvrtc {
  Library library{concat("libnvrtc.so.", CUDA_VERSION / 1000), "NVRTC was not found"};
  FERRULE_IMPORT(nvrtcVersion);
  FERRULE_IMPORT(nvrtcGetErrorString);
  FERRULE_IMPORT(nvrtcGetNumSupportedArchs);
  FERRULE_IMPORT(nvrtcGetSupportedArchs);
  FERRULE_IMPORT(nvrtcCreateProgram);
  FERRULE_IMPORT(nvrtcDestroyProgram);
  FERRULE_IMPORT(nvrtcCompileProgram);
  FERRULE_IMPORT(nvrtcGetProgramLogSize);
  FERRULE_IMPORT(nvrtcGetProgramLog);
  FERRULE_IMPORT(nvrtcGetCUBINSize);
  FERRULE_IMPORT(nvrtcGetCUBIN);
  FERRULE_IMPORT(nvrtcGetPTXSize);
  FERRULE_IMPORT(nvrtcGetPTX);
};

struct Blas {
  Library library{concat("libcublasLt.so.", CUBLAS_VER_MAJOR), "cuBLASLt was not found"};
  FERRULE_IMPORT(cublasLtCreate);
  FERRULE_IMPORT(cublasLtDestroy);
  FERRULE_IMPORT(cublasLtGetStatusString);
  FERRULE_IMPORT(cublasLtMatmulDescCreate);
  FERRULE_IMPORT(cublasLtMatmulDescDestroy);
  FERRULE_IMPORT(cublasLtMatmulDescSetAttribute);
  FERRULE_IMPORT(cublasLtMatrixLayoutCreate);
  FERRULE_IMPORT(cublasLtMatrixLayoutDestroy);
  FERRULE_IMPORT(cublasLtMatrixLayoutSetAttribute);
  FERRULE_IMPORT(cublasLtMatmulPreferenceCreate);
  FERRULE_IMPORT(cublasLtMatmulPreferenceDestroy);
  FERRULE_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  FERRULE_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  FERRULE_IMPORT(cublasLtMatmul);
};

struct Dnn {
  Library library{concat("libcudnn.so.", CUDNN_MAJOR), "cuDNN was not found"};
  FERRULE_IMPORT(cudnnGetVersion);
  FERRULE_IMPORT(cudnnCreate);
  FERRULE_IMPORT(cudnnDestroy);
  FERRULE_IMPORT(cudnnSetStream);
  FERRULE_IMPORT(cudnnGetErrorString);
  FERRULE_IMPORT(cudnnGetLastErrorString);
  FERRULE_IMPORT(cudnnBackendCreateDescriptor);
  FERRULE_IMPORT(cudnnBackendDestroyDescriptor);
  FERRULE_IMPORT(cudnnBackendSetAttribute);
  FERRULE_IMPORT(cudnnBackendGetAttribute);
  FERRULE_IMPORT(cudnnBackendFinalize);
  FERRULE_IMPORT(cudnnBackendExecute);
};

const Driver& driver();
const Nvrtc& nvrtc();
const Blas& blas();
const Dnn& dnn();

inline CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace ferrule::cuda
