#include "runtime/libraries.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>

namespace ferrule::cuda {
namespace {

std::atomic<frl_error*> deferred{nullptr};

/// If opening it fails, the next call tries again.
template <class Functions>
const Functions& opened() {
  static const Functions functions;
  return functions;
}

[[noreturn]] void fail_in(const char* function, bool lacks_memory, const std::string& reason) {
  throw Error(lacks_memory ? FRL_ERROR_OUT_OF_MEMORY : FRL_ERROR_FAILED, concat(function, " failed: ", reason));
}

}  // namespace

std::string Library::stand_in() {
  const char* path = std::getenv("FERRULE_CUDA_LIBRARY");
  return path != nullptr ? path : "";
}

Library::Library(const std::string& file, const char* absence)
    : file_(stand_in().empty() ? file : stand_in()), handle_(dlopen(file_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw Error(FRL_ERROR_NOT_FOUND, concat(absence, " (", dlerror(), ")"));
}

void* Library::find(const char* function) const {
  void* found = dlsym(handle_, function);
  if (found == nullptr) throw Error(FRL_ERROR_UNSUPPORTED, concat(file_, " is too old: it lacks ", function));
  return found;
}

const Driver& driver() { return opened<Driver>(); }
const Nvrtc& nvrtc() { return opened<Nvrtc>(); }
const Blas& blas() { return opened<Blas>(); }
const Dnn& dnn() { return opened<Dnn>(); }

void check_status(CUresult status, const char* function) {
  if (status == CUDA_SUCCESS) return;
  const char *name = nullptr, *text = nullptr;
  const bool is_known = driver().cuGetErrorName.unchecked(status, &name) == CUDA_SUCCESS &&
                        driver().cuGetErrorString.unchecked(status, &text) == CUDA_SUCCESS;
  fail_in(function, status == CUDA_ERROR_OUT_OF_MEMORY,
          is_known ? concat(text, " (", name, ")") : concat("error ", +status));
}

void check_status(nvrtcResult status, const char* function) {
  if (status == NVRTC_SUCCESS) return;
  fail_in(function, status == NVRTC_ERROR_OUT_OF_MEMORY, nvrtc().nvrtcGetErrorString.unchecked(status));
}

void check_status(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail_in(function, status == CUBLAS_STATUS_ALLOC_FAILED, blas().cublasLtGetStatusString.unchecked(status));
}

void check_status(cudnnStatus_t status, const char* function) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char detail[512] = {};
  dnn().cudnnGetLastErrorString.unchecked(detail, sizeof detail);
  const bool lacks_memory = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                            status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  fail_in(function, lacks_memory, concat(dnn().cudnnGetErrorString.unchecked(status), " (", detail, ")"));
}

void defer(frl_error* error) noexcept {
  if (frl_error* none = nullptr; error != nullptr && !deferred.compare_exchange_strong(none, error)) {
    api().error_release(error);
  }
}

void throw_deferred() {
  if (deferred.load() == nullptr) return;
  if (frl_error* error = deferred.exchange(nullptr)) throw Error(error).within("an earlier clean-up");
}

}  // namespace ferrule::cuda
