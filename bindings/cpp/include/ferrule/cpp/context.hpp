/// The context and its plugins.
#pragma once

#include <ferrule/cpp/api.hpp>

namespace ferrule {

/// Owns the loaded plugins, the thread pool, the devices and the memory limit. Copies refer to the same context.
class Context : public detail::Handle<Context, frl_context, &frl_api::context_retain, &frl_api::context_release> {
 public:
  /// Makes a context that has the built-in ops, passes and formats.
  static Context create(frl_context_options options = {}) {
    options.struct_size = sizeof options;
    return adopt(detail::get<frl_context*>(api().context_create, &options));
  }

  /// The number of threads, and the present and peak use of memory.
  frl_context_info info() const { return detail::get<frl_context_info>(api().context_get_info, get()); }

  /// Sends a message to the context's logger, if it has one. `level` is one of FRL_LOG_*.
  void log(int32_t level, const std::string& message) const { check(api().context_log(get(), level, message.c_str())); }

  /// Loads a plugin by path or name, with FRL_LOAD_* flags, and returns the name that it gives itself.
  std::string load_plugin(const std::string& library, uint64_t flags = 0) const {
    const frl_plugin_options options{sizeof options, flags};
    return detail::get<const char*>(api().context_load_plugin, get(), library.c_str(), &options);
  }

  /// Adds a plugin that is part of the program, as `Plugin::describe` makes one.
  void add_plugin(const frl_plugin_desc& desc, uint64_t flags = 0) const {
    const frl_plugin_options options{sizeof options, flags};
    check(api().context_add_plugin(get(), &desc, &options));
  }

  /// Unregisters what a plugin provides. Graphs and cached ops that already use the plugin keep working.
  void unload_plugin(const std::string& name) const { check(api().context_unload_plugin(get(), name.c_str())); }

  /// Describes the live objects that keep a plugin's library loaded.
  Strings holders(const std::string& plugin) const {
    Strings result;
    const auto visit = [](void* list, const char* holder) {
      return guard([&] { static_cast<Strings*>(list)->emplace_back(holder); });
    };
    check(api().context_visit_holders(get(), plugin.c_str(), visit, &result));
    return result;
  }
};

}  // namespace ferrule
