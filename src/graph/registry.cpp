#include "graph/registry.hpp"

#include <ranges>

namespace frl {
namespace {

/// Makes `entry` the owner of a name, and returns whether it replaced another. Throws if it may not replace that one.
template <class T>
bool claim(const T*& owner, const T& entry, const char* noun, std::string_view name) {
  if (owner != nullptr && &owner->plugin == &entry.plugin) {
    fail(FRL_ERROR_ALREADY_EXISTS, "it registers the ", noun, " ", name, " twice");
  }
  if (owner != nullptr && !entry.plugin.may_override) {
    fail(FRL_ERROR_ALREADY_EXISTS, "the ", noun, " ", name, " already belongs to the plugin ",
         quote(owner->plugin.name), "; to replace it, load this one as an override");
  }
  return std::exchange(owner, &entry) != nullptr;
}

template <class T>
void claim_all(Registry::ByName<T>& owners, const std::deque<T>& entries, const char* noun) {
  for (const T& entry : entries) claim(owners[entry.desc.name], entry, noun, entry.desc.name);
}

}  // namespace

Op::Op(const OpEntry& schema, std::span<const OpEntry* const> attachments, bool overridden)
    : schema(schema), overridden(overridden), desc(schema.desc) {
  const auto merge = [&](const OpEntry& entry) {
    plugins.push_back(entry.plugin.shared_from_this());
    if (gradient == nullptr && entry.desc.gradient != nullptr) gradient = &entry;
    if (decomposition == nullptr && entry.desc.decompose != nullptr) decomposition = &entry;
    for (const frl_kernel_desc& kernel : entry.kernels) kernels.push_back(&kernel);
    for (const frl_interface& interface : entry.interfaces) interfaces.push_back(&interface);
  };
  // The latest attachment takes precedence. The op's owner comes last, regardless of when it was loaded.
  for (const OpEntry* attachment : attachments | std::views::reverse) merge(*attachment);
  merge(schema);
  std::ranges::stable_sort(kernels, std::greater(), &frl_kernel_desc::priority);

  desc.kernels = kernels.data(), desc.kernel_count = std::ssize(kernels);
  desc.interfaces = interfaces.data(), desc.interface_count = std::ssize(interfaces);
  if (gradient != nullptr) desc.gradient = gradient->desc.gradient;
  if (decomposition != nullptr) desc.decompose = decomposition->desc.decompose;
}

const frl_interface* Op::find_interface(std::string_view name) const {
  const auto found = std::ranges::find(interfaces, name, &frl_interface::name);
  return found != interfaces.end() ? *found : nullptr;
}

Registry::Registry(Plugins loaded) : plugins(std::move(loaded)) {
  struct Parts {
    const OpEntry* schema = nullptr;
    std::vector<const OpEntry*> attachments;
    bool overridden = false;
  };
  std::map<OpKey, Parts> found;
  for (const auto& plugin : plugins) {
    for (const OpEntry& entry : plugin->ops) {
      Parts& parts = found[{entry.desc.domain, entry.desc.name, entry.desc.version}];
      if (entry.is_attachment()) {
        parts.attachments.push_back(&entry);
      } else if (parts.schema != nullptr && parts.schema->yields() != entry.yields()) {
        if (parts.schema->yields()) parts.schema = &entry;
        parts.overridden = parts.overridden || parts.schema->plugin.may_override;
      } else {
        parts.overridden = claim(parts.schema, entry, "op", qualified_name(entry.desc.domain, entry.desc.name));
      }
    }
    claim_all(passes, plugin->passes, "pass");
    claim_all(formats, plugin->formats, "format");
    claim_all(devices, plugin->devices, "device");
  }
  for (auto& [key, parts] : found) {
    if (parts.schema == nullptr) continue;
    // Attachments were written for the original op, so they do not apply to an override.
    if (parts.overridden) parts.attachments.clear();
    ops.emplace_hint(ops.end(), key, std::make_shared<Op>(*parts.schema, parts.attachments, parts.overridden));
  }
}

std::shared_ptr<const Op> Registry::find_op(std::string_view domain, std::string_view name, int64_t version) const {
  const auto first = ops.lower_bound({domain, name, 0});
  const auto last = ops.upper_bound({domain, name, version != 0 ? std::max<int64_t>(version, 0) : INT64_MAX});
  std::shared_ptr<const Op> found;
  for (const auto& [key, op] : std::ranges::subrange(first, last)) {
    if (!found || found->schema.yields() || !op->schema.yields()) found = op;
  }
  return found;
}

const Plugin* Registry::find_plugin(std::string_view name) const {
  const auto found = std::ranges::find(plugins, name, &Plugin::name);
  return found != plugins.end() ? found->get() : nullptr;
}

}  // namespace frl
