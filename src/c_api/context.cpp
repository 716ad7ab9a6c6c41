/// The entry points that context.h and plugin.h declare.
#include "c_api/entry.hpp"

using namespace frl;

namespace {

bool may_override(const frl_plugin_options* raw) {
  const frl_plugin_options options = read_options(raw, "the plugin options");
  check_flags(options.flags, FRL_LOAD_OVERRIDE, "the plugin options");
  return options.flags != 0;
}

Plugin& plugin_of(frl_registrar* registrar) { return *object<Registrar>(registrar, "registrar").plugin; }

/// Takes over the user data of an op, its kernels and its interfaces. If that fails, it has destroyed them all.
std::vector<UserData> user_data_of(const frl_op_desc* desc) {
  const auto readable = [&](auto items, auto count) {
    const auto* const* first = peek(desc, items);
    return std::span(first, first != nullptr ? std::max<int64_t>(peek(desc, count), 0) : 0);
  };
  const auto kernels = readable(&frl_op_desc::kernels, &frl_op_desc::kernel_count);
  const auto interfaces = readable(&frl_op_desc::interfaces, &frl_op_desc::interface_count);
  const auto take_each = [&](auto take) {
    take(UserData::of(desc));
    for (const frl_kernel_desc* kernel : kernels) take(UserData::of(kernel));
    for (const frl_interface* offered : interfaces) take(UserData::of(offered));
  };
  std::vector<UserData> all;
  try {
    all.reserve(1 + kernels.size() + interfaces.size());
  } catch (const std::bad_alloc&) {
    take_each([](const UserData&) {});
    throw;
  }
  take_each([&](UserData data) { all.push_back(std::move(data)); });
  return all;
}

struct Catalog : TaggedAs<Tag::catalog> {
  explicit Catalog(std::shared_ptr<const Registry> snapshot) : registry(std::move(snapshot)) {
    for (const auto& plugin : registry->plugins) {
      holds.push_back(plugin->hold("a catalog"));
      plugins.push_back(&plugin->desc);
    }
    std::ranges::sort(plugins, {}, [](const frl_plugin_desc* plugin) { return std::string_view(plugin->name); });
    for (const auto& [key, op] : registry->ops) ops.push_back(&op->desc);
    for (const auto& [name, pass] : registry->passes) passes.push_back(&pass->desc);
    for (const auto& [name, format] : registry->formats) formats.push_back(&format->desc);
    for (const auto& [name, device] : registry->devices) devices.push_back(device->desc.name);
  }

  std::shared_ptr<const Registry> registry;
  std::vector<std::shared_ptr<const void>> holds;
  std::vector<const frl_plugin_desc*> plugins;
  std::vector<const frl_op_desc*> ops;
  std::vector<const frl_pass_desc*> passes;
  std::vector<const frl_format_desc*> formats;
  std::vector<const char*> devices{"cpu"};
};

}  // namespace

frl_error* frl_context_create(const frl_context_options* options, frl_context** out_context) {
  UserData logger_data = UserData::of(peek(options, &frl_context_options::logger));
  UserData allocator_data = UserData::of(peek(options, &frl_context_options::allocator));
  return create(out_context, [&] {
    auto context = make_ref<Context>(options, std::move(logger_data), std::move(allocator_data), frl_get_api());
    // The built-in plugin's entry point, which the library does not export.
    context->plugins().add(frl_plugin_init(), false);
    context->host_kernels = context->registry()->plugins.front()->host_kernels;
    return context;
  });
}

void frl_context_retain(frl_context* context) { retain<Context>(context); }

void frl_context_release(frl_context* context) { release<Context>(context); }

frl_error* frl_context_get_info(const frl_context* context, frl_context_info* out_info) {
  return guard([&] { write_struct(out_info, context_of(context).info(), "out_info"); });
}

frl_error* frl_context_get_host_kernels(const frl_context* context, const frl_host_kernels_v1** out_kernels) {
  return answer(out_kernels, [&] { return context_of(context).host_kernels; });
}

frl_error* frl_context_log(const frl_context* context, int32_t level, const char* message) {
  return guard([&] {
    if (level < FRL_LOG_DEBUG || level > FRL_LOG_WARNING) invalid("there is no log level ", level);
    context_of(context).log(level, &not_null(message, "message"));
  });
}

frl_error* frl_registrar_get_context(frl_registrar* registrar, frl_context** out_context) {
  return answer(out_context, [&] { return object<Registrar>(registrar, "registrar").context; });
}

frl_error* frl_registrar_add_op(frl_registrar* registrar, const frl_op_desc* desc) {
  return guard([&] {
    std::vector<UserData> user_data = user_data_of(desc);
    plugin_of(registrar).add_op(desc, std::move(user_data));
  });
}

frl_error* frl_registrar_add_pass(frl_registrar* registrar, const frl_pass_desc* desc) {
  UserData user_data = UserData::of(desc);
  return guard([&] { plugin_of(registrar).add_pass(desc, std::move(user_data)); });
}

frl_error* frl_registrar_add_format(frl_registrar* registrar, const frl_format_desc* desc) {
  UserData user_data = UserData::of(desc);
  return guard([&] { plugin_of(registrar).add_format(desc, std::move(user_data)); });
}

frl_error* frl_registrar_add_interface(frl_registrar* registrar, const frl_interface* offered) {
  UserData user_data = UserData::of(offered);
  return guard([&] { plugin_of(registrar).add_interface(offered, std::move(user_data)); });
}

frl_error* frl_context_load_plugin(frl_context* context, const char* library, const frl_plugin_options* options,
                                   const char** out_name) {
  return guard([&] {
    const Loading loading = may_override(options) ? Loading::overriding : Loading::asked;
    const char* name = context_of(context).plugins().load(required_text(library, "library"), loading);
    if (out_name != nullptr) *out_name = name;
  });
}

frl_error* frl_context_add_plugin(frl_context* context, const frl_plugin_desc* desc,
                                  const frl_plugin_options* options) {
  return guard([&] { context_of(context).plugins().add(desc, may_override(options)); });
}

frl_error* frl_context_unload_plugin(frl_context* context, const char* name) {
  return guard([&] { context_of(context).plugins().unload(required_text(name, "name")); });
}

frl_error* frl_context_visit_holders(frl_context* context, const char* name,
                                     frl_error* (*visit)(void* user_data, const char* holder), void* user_data) {
  return guard([&] {
    if (visit == nullptr) invalid("visit is NULL");
    for (const std::string& holder : context_of(context).plugins().holders(required_text(name, "name"))) {
      check(visit(user_data, holder.c_str()));
    }
  });
}

frl_error* frl_catalog_create(frl_context* context, frl_catalog** out_catalog) {
  return answer(out_catalog, [&] { return to_handle<frl_catalog>(new Catalog(context_of(context).registry())); });
}

void frl_catalog_release(frl_catalog* catalog) { delete if_valid<Catalog>(catalog); }

frl_error* frl_catalog_get_info(const frl_catalog* catalog, frl_catalog_info* out_info) {
  return guard([&] {
    const Catalog& lists = object<Catalog>(catalog, "catalog");
    write_struct(out_info,
                 {.plugins = lists.plugins.data(),
                  .plugin_count = std::ssize(lists.plugins),
                  .ops = lists.ops.data(),
                  .op_count = std::ssize(lists.ops),
                  .passes = lists.passes.data(),
                  .pass_count = std::ssize(lists.passes),
                  .formats = lists.formats.data(),
                  .format_count = std::ssize(lists.formats),
                  .devices = lists.devices.data(),
                  .device_count = std::ssize(lists.devices)},
                 "out_info");
  });
}
