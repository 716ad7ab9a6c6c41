// The table itself, with the functions for statuses and for registering ops.
#include "api.hpp"

#include <cstring>

namespace ferrule::ort_ops {
namespace {

/// Its message is short enough to need no allocation.
OrtStatus out_of_memory{ORT_FAIL, "out of memory"};  // NOLINT(bugprone-throwing-static-initialization)

/// OrtApi with extra slots, because a library built with newer headers may read beyond the end of the known table.
struct LongTable {
  OrtApi api;
  OrtStatus* (*later[1024])();
};

void refuse_all(LongTable& table) {
  // The few functions that return no status give 0 or NULL. Most of those release a handle that is never made here.
  void* (*const nothing)() = []() -> void* { return nullptr; };
  for (size_t offset = 0; offset < sizeof table.api; offset += sizeof nothing)
    std::memcpy(reinterpret_cast<char*>(&table.api) + offset, static_cast<const void*>(&nothing), sizeof nothing);
#define REFUSE(name)                                                                    \
  table.api.name = [](auto...) noexcept {                                               \
    return make_status(ORT_NOT_IMPLEMENTED, "Ferrule does not provide OrtApi::" #name); \
  };
#include "ort_functions.inc"
#undef REFUSE
  std::ranges::fill(
      table.later, +[] {
        return make_status(
            ORT_NOT_IMPLEMENTED,
            "Ferrule does not provide this function of OrtApi, which is newer than the headers that it was built with");
      });
}

void serve_statuses(OrtApi& api) {
  api.CreateStatus = make_status;
  api.GetErrorCode = [](const OrtStatus* status) noexcept { return status != nullptr ? status->code : ORT_OK; };
  api.GetErrorMessage = [](const OrtStatus* status) noexcept {
    return status != nullptr ? status->message.c_str() : "";
  };
  api.ReleaseStatus = [](OrtStatus* status) noexcept {
    if (status != &out_of_memory) delete status;
  };
  api.GetBuildInfoString = []() noexcept { return "Ferrule's plugin ort_ops"; };
}

void serve_registration(OrtApi& api) {
  serve(api.CreateCustomOpDomain,
        [](const char* name, OrtCustomOpDomain** out) { given(out) = new OrtCustomOpDomain{&given(name)}; });
  serve(api.CustomOpDomain_Add,
        [](OrtCustomOpDomain* domain, const OrtCustomOp* op) { given(domain).ops.push_back(&given(op)); });
  serve(api.AddCustomOpDomain,
        [](OrtSessionOptions* options, OrtCustomOpDomain* domain) { given(options).domains.push_back(given(domain)); });
  serve_release(api.ReleaseCustomOpDomain);
  serve(api.HasSessionConfigEntry, [](const OrtSessionOptions*, const char*, int* out) { given(out) = 0; });
}

}  // namespace

OrtStatus* make_status(OrtErrorCode code, const char* message) noexcept {
  try {
    return new OrtStatus{code, message != nullptr ? message : ""};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

const OrtApi& ort_api() {
  static const LongTable table = [] {
    LongTable made;
    refuse_all(made);
    serve_statuses(made.api);
    serve_registration(made.api);
    serve_tensors(made.api);
    serve_kernels(made.api);
    return made;
  }();
  return table.api;
}

const OrtApiBase& ort_api_base() {
  static const std::string version = concat("1.", ORT_API_VERSION, ".0");
  static const OrtApiBase base{[](uint32_t /*version*/) noexcept { return &ort_api(); },
                               []() noexcept { return version.c_str(); }};
  return base;
}

}  // namespace ferrule::ort_ops
