/// A loaded plugin, and the host's checked copies of what it registered.
#pragma once

#include <ferrule/device.h>
#include <ferrule/host_kernels.h>
#include <ferrule/loader.h>
#include <ferrule/plugin.h>
#include <ferrule/poll.h>

#include <deque>
#include <list>
#include <mutex>
#include <string>

#include "core/boundary.hpp"
#include "core/locks.hpp"
#include "graph/attrs.hpp"

namespace frl {

class Plugin;

/// Owns the storage that a copied descriptor points into, so an entry is never copied or moved.
class Entry {
 public:
  Entry(const Entry&) = delete;

  const Plugin& plugin;

 protected:
  explicit Entry(const Plugin& plugin) : plugin(plugin) {}

  const char* keep(const char* text) { return texts_.emplace_back(text_or_empty(text)).c_str(); }

  /// Fills in what ops, passes and formats have in common.
  template <class Desc>
  void keep_common(Desc& desc, uint64_t known_flags);

 private:
  std::list<std::string> texts_;
};

class OpEntry : public Entry {
 public:
  /// `user_data` owns the user data of the descriptor, of its kernels and of its interfaces.
  OpEntry(const Plugin& plugin, const frl_op_desc* raw, std::vector<UserData> user_data);

  bool is_attachment() const { return (desc.flags & FRL_OP_ATTACH) != 0; }
  bool yields() const { return (desc.flags & FRL_OP_YIELDS) != 0; }

 private:
  std::vector<UserData> user_data_;

 public:
  frl_op_desc desc;
  Attrs attrs;
  std::vector<frl_port> inputs, outputs;
  std::vector<frl_kernel_desc> kernels;
  std::vector<frl_interface> interfaces;

 private:
  std::vector<frl_port> read_ports(const frl_port* const* raw, int64_t count, uint64_t known_flags);
  void check_schema() const;

  std::vector<const frl_port*> port_list_;
};

struct PassEntry : Entry {
  PassEntry(const Plugin& plugin, const frl_pass_desc* raw, UserData user_data);

  UserData user_data;
  frl_pass_desc desc;
  Attrs options;
};

struct FormatEntry : Entry {
  FormatEntry(const Plugin& plugin, const frl_format_desc* raw, UserData user_data);

  UserData user_data;
  frl_format_desc desc;
  Attrs options;
  std::vector<const char*> suffixes;
};

struct DeviceEntry : Entry {
  DeviceEntry(const Plugin& plugin, const frl_device_v1* raw, UserData user_data);

  UserData user_data;
  frl_device_v1 desc;
  UserData general_data;
  frl_kernel_desc general_kernel{};  // `desc.general_kernel` points at this copy, if the device has one.
};

struct LoaderEntry : Entry {
  LoaderEntry(const Plugin& plugin, const frl_loader_v1* raw, UserData user_data);

  UserData user_data;
  frl_loader_v1 desc;
};

/// The name under which the built-in plugin hands its `frl_host_kernels_v1` to the host. It is no part of the ABI.
constexpr std::string_view kHostKernelsInterface = "ferrule.host_kernels/1";

struct PollEntry {
  frl_error* (*poll)(void* user_data);
  UserData user_data;
};

/// Anything that may call a plugin's code shares ownership of its Plugin. The order of the members matters: the
/// entries' user data is destroyed first, then the plugin's instance, and last its library.
class Plugin : public std::enable_shared_from_this<Plugin> {
 public:
  Plugin(const frl_plugin_desc& raw, std::string path, std::shared_ptr<const void> library, bool may_override);

  /// The caller has taken over the descriptor's `user_data`.
  void add_op(const frl_op_desc* raw, std::vector<UserData> user_data);
  void add_pass(const frl_pass_desc* raw, UserData user_data);
  void add_format(const frl_format_desc* raw, UserData user_data);
  void add_interface(const frl_interface* raw, UserData user_data);

  /// Returns a reference that keeps the plugin loaded. `holders()` lists `holder` until that reference is dropped.
  std::shared_ptr<const void> hold(std::string holder) const;
  std::vector<std::string> holders() const;

  const std::shared_ptr<const void> library;
  UserData instance;
  const std::string name, version, path;
  const bool may_override;
  /// Whether the plugin was autoloaded for one of its ops, and has not been loaded explicitly since.
  mutable std::atomic<bool> is_automatic{false};
  frl_plugin_desc desc;
  std::deque<OpEntry> ops;
  std::deque<PassEntry> passes;
  std::deque<FormatEntry> formats;
  std::deque<DeviceEntry> devices;
  std::deque<LoaderEntry> loaders;
  std::vector<PollEntry> polls;
  const frl_host_kernels_v1* host_kernels = nullptr;  // Only the built-in plugin sets this, to a static table.

 private:
  mutable Mutex mutex_;
  mutable std::list<std::string> holders_;
};

/// Such as "Relu" or "com.example::Swish".
inline std::string qualified_name(std::string_view domain, std::string_view name) {
  return domain.empty() ? std::string(name) : concat(domain, "::", name);
}

}  // namespace frl
