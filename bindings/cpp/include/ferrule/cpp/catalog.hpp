/// Listing what a context has loaded.
#pragma once

#include <ferrule/cpp/context.hpp>

namespace ferrule {

/// A snapshot of what a context has loaded. It keeps those plugins loaded for as long as it lives.
class Catalog {
 public:
  explicit Catalog(const Context& context)
      : owner_(detail::get<frl_catalog*>(api().catalog_create, context.get()), api().catalog_release),
        info_(detail::get<frl_catalog_info>(api().catalog_get_info, owner_.get())) {}

  /// Each of these four returns a span of pointers to C descriptors, which live as long as the catalog.
  auto plugins() const { return std::span(info_.plugins, info_.plugin_count); }
  auto ops() const { return std::span(info_.ops, info_.op_count); }
  auto passes() const { return std::span(info_.passes, info_.pass_count); }
  auto formats() const { return std::span(info_.formats, info_.format_count); }
  /// The names of the devices.
  auto devices() const { return std::span(info_.devices, info_.device_count); }

 private:
  std::unique_ptr<frl_catalog, void (*)(frl_catalog*)> owner_;
  frl_catalog_info info_;
};

}  // namespace ferrule
