/// The table OrtApi as custom-op libraries get it, and the way to call into those.
#pragma once

#include "catcher.hpp"
#include "handles.hpp"

namespace ferrule::ort_ops {

const OrtApi& ort_api();
const OrtApiBase& ort_api_base();

/// Each fills in the functions of one subject.
void serve_tensors(OrtApi& api);
void serve_kernels(OrtApi& api);

/// Never null, even if memory has run out.
OrtStatus* make_status(OrtErrorCode code, const char* message) noexcept;

/// Installs a captureless function in an OrtApi `slot`, converting its exceptions to an OrtStatus.
template <class Slot, class Function>
void serve(Slot& slot, Function /*function*/) {
  slot = [](auto... arguments) noexcept -> OrtStatus* {
    frl_error* error = guard([&] { Function()(arguments...); });
    if (error == nullptr) return nullptr;
    OrtStatus* status =
        make_status(api().error_code(error) == FRL_ERROR_INVALID_ARGUMENT ? ORT_INVALID_ARGUMENT : ORT_FAIL,
                    api().error_message(error));
    api().error_release(error);
    return status;
  };
}

/// Makes `slot` the function that deletes a handle.
template <class Slot>
void serve_release(Slot& slot) {
  slot = [](auto* handle) noexcept { delete handle; };
}

/// Dereferences a pointer from a library, and throws if it is null.
template <class T>
T& given(T* pointer) {
  require(pointer != nullptr, "a function of OrtApi was given NULL");
  return *pointer;
}

/// Runs `body`, which calls a library and returns its status. A failed status or a library exception becomes an Error.
template <class Body>
void call_library(Body body) {
  OrtStatus* status = nullptr;
  auto run = [&] { status = body(); };
  char thrown[1024];
  if (!ferrule_try([](void* data) { (*static_cast<decltype(run)*>(data))(); }, &run, thrown, sizeof thrown))
    throw Error(FRL_ERROR_FAILED, thrown);
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, void (*)(OrtStatus*)> owner(status, ort_api().ReleaseStatus);
  throw Error(status->code == ORT_INVALID_ARGUMENT  ? FRL_ERROR_INVALID_ARGUMENT
              : status->code == ORT_NOT_IMPLEMENTED ? FRL_ERROR_UNSUPPORTED
                                                    : FRL_ERROR_FAILED,
              status->message);
}

}  // namespace ferrule::ort_ops
