/// The entry points through which ONNX Runtime finds the execution provider.
#include "provider.hpp"

namespace ferrule::ort {
namespace {

/// The provider works on the CPU in ordinary memory, so it brings no allocator, stream or means of copying.
template <class Result>
OrtStatus* offer_none(Result** out) noexcept {
  *out = nullptr;
  return nullptr;
}

class Factory : public OrtEpFactory {
 public:
  explicit Factory(const char* name) : OrtEpFactory{.ort_version_supported = ORT_API_VERSION}, name_(name) {
    GetName = [](const OrtEpFactory* self) noexcept { return static_cast<const Factory*>(self)->name_.c_str(); };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Ferrule"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return api().version(); };
    GetSupportedDevices = offer_on_the_cpu;
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                  const OrtSessionOptions* options, const OrtLogger* logger, OrtEp** provider) noexcept {
      return status_of([&] {
        *provider =
            std::make_unique<Provider>(static_cast<Factory*>(self)->name_, Ort::ConstSessionOptions(options), logger)
                .release();
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*, OrtAllocator** out) noexcept {
      return offer_none(out);
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** out) noexcept { return offer_none(out); };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                   OrtSyncStreamImpl** out) noexcept { return offer_none(out); };
  }

 private:
  static OrtStatus* offer_on_the_cpu(OrtEpFactory* self, const OrtHardwareDevice* const* hardware,
                                     size_t hardware_count, OrtEpDevice** devices, size_t room,
                                     size_t* count) noexcept {
    *count = 0;
    for (const OrtHardwareDevice* device : std::span(hardware, hardware_count)) {
      if (room == 0 || Ort::GetApi().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
      *count = 1;
      return Ort::GetEpApi().CreateEpDevice(self, device, nullptr, nullptr, devices);
    }
    return nullptr;
  }

  std::string name_;
};

}  // namespace
}  // namespace ferrule::ort

extern "C" FRL_EXPORT OrtStatus* CreateEpFactories(const char* name, const OrtApiBase* host,
                                                   const OrtLogger* /*logger*/, OrtEpFactory** factories, size_t room,
                                                   size_t* count) {
  using namespace ferrule;
  if (OrtStatus* too_old = ort::connect(*host)) return too_old;
  return ort::status_of([&] {
    require(room > 0, "there is no room for a factory");
    factories[0] = new ort::Factory(name);
    *count = 1;
  });
}

extern "C" FRL_EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<ferrule::ort::Factory*>(factory);
  return nullptr;
}
