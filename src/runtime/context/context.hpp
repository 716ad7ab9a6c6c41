/// The context, which holds the plugins, threads, devices and memory that graphs and cached ops use.
#pragma once

#include "core/array.hpp"
#include "core/stopper.hpp"
#include "graph/environment.hpp"
#include "runtime/context/device.hpp"
#include "runtime/context/library.hpp"
#include "runtime/context/plugin_set.hpp"
#include "runtime/context/thread_pool.hpp"

namespace frl {

class Context final : public Environment {
 public:
  /// The context takes ownership of the user data of the logger and the allocator in `options`.
  Context(const frl_context_options* options, UserData logger_data, UserData allocator_data, const frl_api* api);

  /// Every environment is a context.
  static Context& of(Environment& environment) { return static_cast<Context&>(environment); }
  frl_context* handle() const { return to_handle<frl_context>(this); }

  std::shared_ptr<const Registry> registry() const override { return plugins_.registry(); }
  const std::shared_ptr<Memory>& host_memory() const override { return memory_; }
  bool autoload(const std::string& op) override;
  std::string advice(const std::set<std::string>& ops) const override;

  frl_context_info info() const;
  int64_t threads() const { return threads_; }
  void log(int32_t level, const char* message) const;
  PluginSet& plugins() { return plugins_; }
  ThreadPool& pool() { return pool_; }

  /// Runs `body` so that a plugin that offers `frl_poll_v1` can cancel it. Use this for work that has no run options.
  template <class Body>
  auto interruptibly(Body body) {
    const frl_run_options options{.poll = poll_plugins, .poll_data = this};
    Stopper stopper(options);
    return stoppable(stopper, body);
  }

  /// Returns a different random seed on each call. A forked child gets different seeds from its parent.
  uint64_t fresh_seed();

  struct NamedDevice {
    std::shared_ptr<const Registry> registry;  // It keeps the entry alive.
    const DeviceEntry* entry = nullptr;        // Null for the CPU.
    int32_t index = 0;
  };
  /// Looks up a name such as "cuda:1". If no plugin provides that kind of device, it loads the plugin of that name.
  NamedDevice find_device(const char* name);
  /// Opens a device such as "cuda:1", or shares it if it is open. Null stands for the CPU.
  std::shared_ptr<Device> device(const char* name);
  /// The device that the view's elements are on.
  std::shared_ptr<Device> device_of(const View& view);

  /// A new contiguous array on `target`, complete on return.
  Ref<Array> copy(const View& view, const std::shared_ptr<Device>& target);

  /// For each requested pass that no loaded plugin provides, loads the first-party plugin of the same name, if any.
  void load_passes(const frl_optimize_options* options);

  const frl_host_kernels_v1* host_kernels = nullptr;

 private:
  static frl_error* poll_plugins(void* context);
  std::shared_ptr<Device> open(const DeviceEntry& entry, int32_t index);

  // The logger outlives the plugins, and the pool's threads are gone before either.
  UserData logger_data_;
  frl_logger logger_{};
  std::shared_ptr<Memory> memory_;
  int64_t threads_ = 1;
  std::atomic<uint64_t> seed_;
  PluginSet plugins_;
  // These locks ensure that concurrent requests for a device load its plugin once and open it once.
  Turns loading_, opening_;
  bool may_autoload_ = true;
  // Maps each first-party op to its plugin. It is read on first use, under `loading_`.
  std::optional<std::map<std::string, std::string>> first_party_ops_;
  Mutex devices_mutex_;
  std::map<std::pair<const DeviceEntry*, int32_t>, std::weak_ptr<Device>> devices_;
  ThreadPool pool_;
};

/// Validates a requested thread count and returns it, or `otherwise` if it is 0.
int64_t thread_count(int64_t requested, int64_t otherwise);

}  // namespace frl
