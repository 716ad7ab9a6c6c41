/// Looking up the ops, passes, formats and devices of a set of plugins by name.
#pragma once

#include <map>

#include "graph/plugin.hpp"

namespace frl {

/// An op as nodes see it: its owner's schema, with what other plugins have attached. It keeps them all loaded.
class Op {
 public:
  /// `attachments` are in the order in which they were loaded.
  Op(const OpEntry& schema, std::span<const OpEntry* const> attachments, bool overridden);
  Op(const Op&) = delete;

  bool has(uint64_t trait) const { return (desc.flags & trait) != 0; }
  /// Null if it has none of that name.
  const frl_interface* find_interface(std::string_view name) const;

  const OpEntry& schema;
  const bool overridden;
  const OpEntry* gradient = nullptr;
  const OpEntry* decomposition = nullptr;
  std::vector<const frl_kernel_desc*> kernels;  // In the order to try them.
  std::vector<const frl_interface*> interfaces;
  std::vector<std::shared_ptr<const Plugin>> plugins;
  frl_op_desc desc;
};

/// An immutable snapshot. Loading or unloading makes a new one, so registration is all or nothing.
class Registry {
 public:
  using Plugins = std::vector<std::shared_ptr<const Plugin>>;
  using OpKey = std::tuple<std::string_view, std::string_view, int64_t>;
  template <class T>
  using ByName = std::map<std::string_view, const T*>;

  /// Fails if a name has two owners. `loaded` is in the order of loading.
  explicit Registry(Plugins loaded);

  /// Returns the newest op up to `version` (0 means any version), or null if there is none. An op with FRL_OP_YIELDS is
  /// chosen only if there is no other.
  std::shared_ptr<const Op> find_op(std::string_view domain, std::string_view name, int64_t version) const;
  /// Null if it is not loaded.
  const Plugin* find_plugin(std::string_view name) const;

  const Plugins plugins;
  std::map<OpKey, std::shared_ptr<const Op>> ops;
  ByName<PassEntry> passes;
  ByName<FormatEntry> formats;
  ByName<DeviceEntry> devices;
};

/// The entry called `name`, or an error that lists those there are.
template <class T>
const T& find_named(const Registry::ByName<T>& entries, std::string_view name, const char* noun) {
  if (const auto found = entries.find(name); found != entries.end()) return *found->second;
  std::vector<std::string_view> names;
  for (const auto& entry : entries) names.push_back(entry.first);
  fail(FRL_ERROR_NOT_FOUND, "no loaded plugin provides the ", noun, " ", quote(name), "; loaded are: ", listed(names));
}

}  // namespace frl
