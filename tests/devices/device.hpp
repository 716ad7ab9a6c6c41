/// A fixture with a device's plugin loaded, and its table at hand.
#pragma once

#include <dlfcn.h>

#include "fixture.hpp"

namespace ferrule::test {

class DeviceTest : public ApiTest {
 protected:
  explicit DeviceTest(const char* path) {
    // The host keeps a device's table to itself, so the plugin gets an API that notes what it offers.
    static frl_api listening = *frl_get_api();
    listening.registrar_add_interface = [](frl_registrar* registrar, const frl_interface* raw) {
      if (raw->name == std::string_view(FRL_DEVICE_V1)) offered = *raw;
      return frl_registrar_add_interface(registrar, raw);
    };
    void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) fail(dlerror());
    static const frl_plugin_desc* original;
    original = reinterpret_cast<decltype(&frl_plugin_init)>(dlsym(library, "frl_plugin_init"))();
    frl_plugin_desc desc = *original;
    desc.create = [](const frl_api*, frl_registrar* registrar, void** instance) {
      return original->create(&listening, registrar, instance);
    };
    context.add_plugin(desc);
    plugin_name = desc.name;
    table = *static_cast<const frl_device_v1*>(offered.table);
  }

  Array upload(const Numbers& values) const { return vector(values).copy(context, table.name); }
  CachedOp on_device(const Graph& graph) const { return compile(graph, {.device = table.name}); }

  /// Writes into an array on the device, which stays where it is.
  void overwrite(const Array& source, Array& target) const {
    on_device(graph_of([](Value x) { return x; })).run_into({&source, 1}, {&target, 1});
  }

  /// What the device's `open` gave the host. It lasts while an array or an op uses the device.
  void* opened_by_host() const {
    static void* device;
    add_plugin([](Plugin& plugin) {
      const auto note = [](Prepare& prepare) {
        device = prepare.get()->device;
        return [](Call&) {};
      };
      unary(plugin, "FindDevice").kernel(note, {.device = table.name});
    });
    run(on_device(graph_of([](Value x) { return apply("test::FindDevice", {x}); })), {0});
    return device;
  }

  /// "Op@device" for each kernel that a run calls.
  Strings placement(const CachedOp& op, const std::vector<Array>& inputs) const {
    Strings places;
    const auto note = [](void* list, const frl_trace_event* event) {
      return guard([&] { static_cast<Strings*>(list)->push_back(concat(event->op_name, "@", event->device)); });
    };
    op.run(inputs, {.trace = note, .trace_data = &places});
    return places;
  }

  static inline frl_interface offered;
  std::string plugin_name;
  static inline frl_device_v1 table{};
};

}  // namespace ferrule::test
