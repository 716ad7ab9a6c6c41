// Loads the custom-op libraries that were built for ONNX Runtime.
#include <dlfcn.h>
#include <ferrule/loader.h>

#include <fstream>
#include <map>

#include "custom_op.hpp"

namespace ferrule::ort_ops {
namespace {

constexpr const char* kEntryPoint = "RegisterCustomOps";

/// Whether the custom op library calls the real ONNX Runtime directly. It would pass it Ferrule's tensors, and crash.
bool calls_onnx_runtime_itself(void* library, const char* path) {
  constexpr const char* kGetter = "OrtGetApiBase";
  Dl_info getter, own;
  if (dladdr(dlsym(library, kGetter), &getter) == 0 || dladdr(dlsym(library, kEntryPoint), &own) == 0 ||
      getter.dli_fbase == own.dli_fbase)
    return false;
  std::ifstream file(path, std::ios::binary);
  return std::string(std::istreambuf_iterator<char>(file), {}).find(kGetter) != std::string::npos;
}

void register_library(frl_registrar* registrar, void* library, const char* path) {
  if (calls_onnx_runtime_itself(library, path)) {
    throw Error(FRL_ERROR_UNSUPPORTED,
                "it takes OrtApi from libonnxruntime, not from the host that loads it. Build it with "
                "ORT_API_MANUAL_INIT, and call Ort::InitApi in RegisterCustomOps");
  }
  const auto entry = reinterpret_cast<RegisterCustomOpsFn>(dlsym(library, kEntryPoint));
  OrtSessionOptions options;
  call_library([&] { return entry(&options, &ort_api_base()); });

  std::map<std::pair<std::string, std::string>, std::vector<Overload>> ops;
  for (const OrtCustomOpDomain& domain : options.domains) {
    for (const OrtCustomOp* op : domain.ops) {
      const Overload overload(op);
      if (overload.is_for_cpu) ops[{domain.name == "ai.onnx" ? "" : domain.name, overload.name}].push_back(overload);
    }
  }
  for (auto& [key, overloads] : ops) register_op(registrar, key.first, std::move(overloads));
}

}  // namespace

// The plugin is resident, because a library keeps the OrtApi table and may call it as late as process exit.
FERRULE_PLUGIN(ort_ops, plugin, nullptr, FRL_PLUGIN_RESIDENT) {
  static constexpr frl_loader_v1 kLoader{sizeof kLoader, kEntryPoint,
                                         [](void*, void* library, const char* path, frl_registrar* registrar) {
                                           return guard([&] { register_library(registrar, library, path); });
                                         }};
  plugin.offer(FRL_LOADER_V1, &kLoader);
}

}  // namespace ferrule::ort_ops
