/// The C++ layer for plugins. It is header-only and calls the host through the function table, so a plugin links
/// against nothing of Ferrule's and may be built with any C++20 compiler and standard library.
#pragma once

#include <ferrule/cpp/format_builder.hpp>
#include <ferrule/cpp/op_builder.hpp>
#include <ferrule/cpp/pass_builder.hpp>
#include <ferrule/cpp/run_op.hpp>

namespace ferrule {

/// Collects what a plugin offers. It is all registered together, once the plugin's body has returned.
class Plugin {
 public:
  explicit Plugin(frl_registrar* registrar) : registrar_(registrar) {}

  /// The C registrar.
  frl_registrar* get() const { return registrar_; }

  /// Declares an op of `domain`.
  OpBuilder& op(std::string domain, std::string name) { return add<OpBuilder>(std::move(domain), std::move(name)); }
  /// Declares an op of ONNX's default domain.
  OpBuilder& op(std::string name) { return op("", std::move(name)); }
  /// Adds kernels, a gradient, a decomposition or interfaces to an op that another plugin owns.
  OpBuilder& attach(std::string domain, std::string name) {
    return op(std::move(domain), std::move(name)).flags(FRL_OP_ATTACH);
  }
  /// Declares a graph pass.
  PassBuilder& pass(std::string name) { return add<PassBuilder>(std::move(name)); }
  /// Declares a file format.
  FormatBuilder& format(std::string name) { return add<FormatBuilder>(std::move(name)); }

  /// Offers an interface to the host, such as FRL_DEVICE_V1. `table` must be static.
  void offer(const char* name, const void* table) const {
    const frl_interface offered{.struct_size = sizeof offered, .name = name, .table = table};
    check(api().registrar_add_interface(registrar_, &offered));
  }

  /// The function that declares what a plugin offers.
  using Body = void(Plugin&);
  /// The descriptor of a plugin that is part of the program, for `Context::add_plugin`. `body` must outlive the
  /// plugin's registration.
  static frl_plugin_desc describe(const char* name, Body* body, const char* version = nullptr, uint64_t flags = 0) {
    return {.struct_size = sizeof(frl_plugin_desc),
            .min_abi = FRL_TARGET_ABI,
            .onnx_opset = FRL_ONNX_OPSET,
            .name = name,
            .version = version,
            .create = create,
            .user_data = reinterpret_cast<void*>(body),
            .flags = flags};
  }

 private:
  template <class Builder, class... Args>
  Builder& add(Args... args) {
    return static_cast<Builder&>(*builders_.emplace_back(std::make_unique<Builder>(std::move(args)...)));
  }

  // Hidden, or all libraries that are built with default visibility would share its static.
  [[gnu::visibility("hidden")]] static frl_error* create(const frl_api* table, frl_registrar* registrar, void** body) {
    [[maybe_unused]] static const frl_api* const once = detail::table ? nullptr : (detail::table = table);
    return guard([&] {
      Plugin plugin(registrar);
      reinterpret_cast<Body*>(*body)(plugin);
      for (auto& builder : plugin.builders_) builder.release()->hand_over(registrar);
    });
  }

  frl_registrar* registrar_;
  std::vector<std::unique_ptr<detail::Builder>> builders_;
};

/// One file's share of a plugin. See FERRULE_PLUGIN_PART.
class [[gnu::visibility("hidden")]] PluginPart {
 public:
  explicit PluginPart(Plugin::Body* body) noexcept : body_(body), next_(std::exchange(first_, this)) {}

  /// Runs the body of every part in this library. FERRULE_PLUGIN makes this the plugin's body.
  static void register_all(Plugin& plugin) {
    for (const PluginPart* part = first_; part != nullptr; part = part->next_) part->body_(plugin);
  }

 private:
  static inline const PluginPart* first_ = nullptr;
  Plugin::Body* body_;
  const PluginPart* next_;
};

}  // namespace ferrule

// NOLINTBEGIN(bugprone-macro-parentheses): `plugin` names a parameter.

/// Starts a block that registers more for the FERRULE_PLUGIN of the same library, so that a plugin of many files needs
/// no central list.
#define FERRULE_PLUGIN_PART(plugin) FERRULE_EXPANDED_PART(plugin, __COUNTER__)
#define FERRULE_EXPANDED_PART(plugin, number) FERRULE_NUMBERED_PART(plugin, number)
#define FERRULE_NUMBERED_PART(plugin, number)                                      \
  [[gnu::cold]] static void ferrule_part_##number(::ferrule::Plugin& plugin);      \
  static const ::ferrule::PluginPart ferrule_link_##number(ferrule_part_##number); \
  static void ferrule_part_##number([[maybe_unused]] ::ferrule::Plugin& plugin)

/// Defines the library's entry point and starts the block that registers the plugin. A version string, and then
/// FRL_PLUGIN_* flags, may follow the two arguments.
#define FERRULE_PLUGIN(name, plugin, ...)                                                                   \
  extern "C" FRL_EXPORT const frl_plugin_desc* frl_plugin_init() {                                          \
    static const frl_plugin_desc desc =                                                                     \
        ::ferrule::Plugin::describe(#name, ::ferrule::PluginPart::register_all __VA_OPT__(, ) __VA_ARGS__); \
    return &desc;                                                                                           \
  }                                                                                                         \
  FERRULE_PLUGIN_PART(plugin)

// NOLINTEND(bugprone-macro-parentheses)
