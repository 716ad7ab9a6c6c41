/// A context's plugins: loading, replacing and unloading them.
#pragma once

#include <set>

#include "graph/registry.hpp"
#include "runtime/context/library.hpp"

namespace frl {

/// The host's object behind an `frl_registrar`.
struct Registrar : TaggedAs<Tag::registrar> {
  frl_context* context;
  Plugin* plugin;
};

/// Why a library is loaded: a user has asked for it, plainly or as an override, or a node needs one of its ops.
enum class Loading : uint8_t { asked, overriding, automatic };

class PluginSet {
 public:
  /// `api` is the table that plugins get.
  PluginSet(frl_context* context, const frl_api* api) : context_(context), api_(api) {}

  std::shared_ptr<const Registry> registry() const;

  /// Returns the plugin's name, which lives as long as this set.
  const char* load(const std::string& library, Loading loading);
  void add(const frl_plugin_desc* desc, bool may_override);
  void unload(const std::string& name);

  /// Keeps loaded the plugin whose library contains `function`, if there is one.
  std::shared_ptr<const void> hold_code(frl_destroy_fn function, const char* holder) const;
  std::vector<std::string> holders(const std::string& name) const;

 private:
  std::shared_ptr<const Plugin> create(const frl_plugin_desc* raw, std::string path,
                                       const std::shared_ptr<Library>& library, bool may_override) const;
  std::shared_ptr<const Plugin> adopt(const LoaderEntry& loader, const std::filesystem::path& path,
                                      const std::shared_ptr<Library>& library, bool may_override) const;
  void install(const std::shared_ptr<const Plugin>& plugin);
  const char* intern(const std::string& name);

  frl_context* context_;
  const frl_api* api_;

  // No plugin code runs under this lock, as it might call back.
  mutable Mutex mutex_;
  std::shared_ptr<const Registry> registry_ = std::make_shared<Registry>(Registry::Plugins());
  struct Known {
    std::weak_ptr<const Plugin> plugin;
    std::string name;
    AddressRange code;
  };
  std::vector<Known> known_;  // This includes unloaded plugins, for as long as anything holds them.
  std::set<std::string> names_;
};

}  // namespace frl
