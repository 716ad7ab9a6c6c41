/// One open GPU.
#pragma once

#include <atomic>
#include <functional>

#include "runtime/faults.hpp"

namespace ferrule::cuda {

class DnnPlan;

/// Makes a context the thread's current one while it lives.
class Current {
 public:
  explicit Current(CUcontext context) { driver().cuCtxPushCurrent(context); }
  Current(const Current&) = delete;
  ~Current() { defer(guard(pop)); }

  static void pop() {
    CUcontext popped = nullptr;
    driver().cuCtxPopCurrent(&popped);
  }
};

/// It works in the device's primary context, as the CUDA runtime does, so other libraries' streams and memory are valid
/// here. That context must be current for every call, and for the destructor.
class Gpu {
 public:
  /// Starts the driver, and finds the device and its primary context, which is never released.
  static std::pair<CUdevice, CUcontext> find(int index);

  Gpu(CUdevice device, CUcontext context);
  ~Gpu();

  CUstream create_stream();
  void destroy_stream(CUstream stream);
  void synchronize(CUstream stream);
  void copy(CUstream stream, int32_t direction, void* target, const void* source, int64_t size);

  /// A CUDA graph.
  struct Recording {
    Owned<CUgraphExec> graph;
    std::shared_ptr<Faults::Word> word;
  };
  Recording record(const std::function<void(CUstream)>& queue);
  void replay(const Recording& recording, CUstream stream);

  /// The function `run` of `source`, which is compiled once.
  CUfunction function(const std::string& source);
  /// A copy of `size` bytes on the device, complete on return.
  std::shared_ptr<const void> constant(const void* bytes, int64_t size);

  cublasLtHandle_t blas_handle();
  /// The caller must hold `dnn_mutex`. This always sets the handle's stream, because the previous one may be destroyed.
  cudnnHandle_t dnn_handle(CUstream stream = nullptr);

  CUcontext context;
  const int architecture;  ///< The compute capability, such as 90.
  const int multiprocessors;
  Pool pool;
  Faults faults;

  /// cuDNN's handle and plans serve one thread at a time. A graph capture holds this lock throughout, because cuDNN may
  /// add its own streams to the capture.
  std::recursive_mutex dnn_mutex;
  std::map<std::string, std::weak_ptr<const DnnPlan>> dnn_plans;

 private:
  struct Module {
    Owned<CUmodule> module;
    CUfunction function = nullptr;
  };

  Uploader uploader_;
  std::mutex mutex_, compiling_;
  std::map<std::string, Module> modules_;
  Owned<cublasLtHandle_t, cublasStatus_t> blas_;
  Owned<cudnnHandle_t, cudnnStatus_t> dnn_;
  std::atomic<CUstream> capturing_ = nullptr;
};

}  // namespace ferrule::cuda
