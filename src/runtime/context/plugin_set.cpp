#include "runtime/context/plugin_set.hpp"

namespace frl {
namespace {

const Library* library_of(const Plugin& plugin) { return static_cast<const Library*>(plugin.library.get()); }

/// Validates a plugin's descriptor. The ABI version is checked first, because a newer plugin would otherwise be
/// rejected with a less helpful error about one of its fields.
frl_plugin_desc negotiate(const frl_plugin_desc* raw) {
  if (peek(raw, &frl_plugin_desc::min_abi) > FRL_ABI_VERSION) {
    fail(FRL_ERROR_PLUGIN, "it needs ABI ", raw->min_abi, ", but this version of Ferrule has ABI ", FRL_ABI_VERSION,
         "; upgrade Ferrule, or build the plugin with FRL_TARGET_ABI=", FRL_ABI_VERSION);
  }
  const frl_plugin_desc desc = read_struct(raw, "the plugin's descriptor");
  check_flags(desc.flags, FRL_PLUGIN_RESIDENT, "the plugin's descriptor");
  if (desc.onnx_opset != 0 && desc.onnx_opset != FRL_ONNX_OPSET) {
    fail(FRL_ERROR_PLUGIN, "it expects ONNX opset ", desc.onnx_opset, ", but graphs are held in opset ",
         FRL_ONNX_OPSET);
  }
  if (desc.create == nullptr) fail(FRL_ERROR_PLUGIN, "its descriptor has no create function");
  return desc;
}

}  // namespace

std::shared_ptr<const Registry> PluginSet::registry() const {
  const std::scoped_lock lock(mutex_);
  return registry_;
}

const char* PluginSet::intern(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return names_.insert(name).first->c_str();
}

const char* PluginSet::load(const std::string& library, Loading loading) {
  const bool may_override = loading == Loading::overriding;
  const std::filesystem::path path = find_library(library);
  InputFile file(path);
  const auto current = registry();
  for (const auto& plugin : current->plugins) {
    if (plugin->path != path || library_of(*plugin)->identity() != Library::identify(file)) continue;
    if (loading != Loading::automatic) plugin->is_automatic = false;
    return intern(plugin->name);
  }
  std::vector<const LoaderEntry*> loaders;
  std::vector<const char*> symbols;
  for (const auto& plugin : current->plugins) {
    for (const LoaderEntry& loader : plugin->loaders) loaders.push_back(&loader), symbols.push_back(loader.desc.symbol);
  }
  return within([&] { return "cannot load the plugin " + quote(path.native()); },
                [&] {
                  const auto opened = std::make_shared<Library>(path, file, symbols);
                  const auto foreign = opened->foreign_symbol();
                  const auto plugin = foreign ? adopt(*loaders[*foreign], path, opened, may_override)
                                              : create(opened->descriptor(), path, opened, may_override);
                  const char* name = intern(plugin->name);
                  plugin->is_automatic = loading == Loading::automatic;
                  install(plugin);
                  return name;
                });
}

void PluginSet::add(const frl_plugin_desc* raw, bool may_override) {
  const frl_plugin_desc desc = within([] { return "cannot add the plugin"; }, [&] { return negotiate(raw); });
  const std::string name = required_text(desc.name, "the plugin's name");
  const auto current = registry();
  const Plugin* loaded = current->find_plugin(name);
  if (loaded != nullptr && loaded->desc.create == desc.create && loaded->desc.user_data == desc.user_data) return;
  within([&] { return "cannot add the plugin " + quote(name); },
         [&] { install(create(raw, {}, nullptr, may_override)); });
}

std::shared_ptr<const Plugin> PluginSet::create(const frl_plugin_desc* raw, std::string path,
                                                const std::shared_ptr<Library>& library, bool may_override) const {
  const frl_plugin_desc desc = negotiate(raw);
  if (library && (desc.flags & FRL_PLUGIN_RESIDENT) != 0) library->keep_resident();
  auto plugin = std::make_shared<Plugin>(desc, std::move(path), library, may_override);
  Registrar registrar{{}, context_, plugin.get()};
  void* instance = desc.user_data;
  check(desc.create(api_, to_handle<frl_registrar>(&registrar), &instance));
  plugin->instance = {instance, desc.destroy};
  return plugin;
}

std::shared_ptr<const Plugin> PluginSet::adopt(const LoaderEntry& loader, const std::filesystem::path& path,
                                               const std::shared_ptr<Library>& library, bool may_override) const {
  std::string name = path.filename();
  name = name.substr(0, name.find(".so"));
  if (name.size() > 3 && name.starts_with("lib")) name.erase(0, 3);
  const frl_plugin_desc desc{.struct_size = sizeof desc,
                             .min_abi = loader.plugin.desc.min_abi,
                             .name = name.c_str(),
                             .flags = FRL_PLUGIN_RESIDENT};
  library->loader = loader.plugin.hold("the library " + quote(path.native()));
  auto plugin = std::make_shared<Plugin>(desc, path, library, may_override);
  Registrar registrar{{}, context_, plugin.get()};
  check(loader.desc.create(loader.user_data.get(), library->keep_resident(), path.c_str(),
                           to_handle<frl_registrar>(&registrar)));
  return plugin;
}

void PluginSet::install(const std::shared_ptr<const Plugin>& plugin) {
  // This is declared before the lock so that it is released after it, since releasing it may destroy a plugin.
  std::shared_ptr<const Registry> replaced;
  const std::scoped_lock lock(mutex_);
  Registry::Plugins plugins = registry_->plugins;
  const auto namesake = std::ranges::find(plugins, plugin->name, &Plugin::name);
  if (namesake == plugins.end()) {
    plugins.push_back(plugin);
  } else if ((*namesake)->is_automatic || (!plugin->path.empty() && (*namesake)->path == plugin->path)) {
    *namesake = plugin;
  } else {
    fail(FRL_ERROR_ALREADY_EXISTS, "a plugin named ", quote(plugin->name), " is already loaded",
         (*namesake)->path.empty() ? "" : " from " + quote((*namesake)->path), "; unload it, or use another context");
  }
  auto next = std::make_shared<const Registry>(std::move(plugins));
  std::erase_if(known_, [](const Known& known) { return known.plugin.expired(); });
  known_.push_back({plugin, plugin->name, plugin->library ? library_of(*plugin)->code() : AddressRange()});
  replaced = std::exchange(registry_, std::move(next));
}

void PluginSet::unload(const std::string& name) {
  std::shared_ptr<const Registry> replaced;
  const std::scoped_lock lock(mutex_);
  Registry::Plugins plugins = registry_->plugins;
  if (std::erase_if(plugins, [&](const auto& plugin) { return plugin->name == name; }) == 0) {
    fail(FRL_ERROR_NOT_FOUND, "no plugin named ", quote(name), " is loaded");
  }
  replaced = std::exchange(registry_, std::make_shared<Registry>(std::move(plugins)));
}

std::shared_ptr<const void> PluginSet::hold_code(frl_destroy_fn function, const char* holder) const {
  std::shared_ptr<const Plugin> owner;
  {
    const std::scoped_lock lock(mutex_);
    for (const Known& known : known_) {
      if (!owner && known.code.contains(reinterpret_cast<uintptr_t>(function))) owner = known.plugin.lock();
    }
  }
  return owner ? owner->hold(holder) : nullptr;
}

std::vector<std::string> PluginSet::holders(const std::string& name) const {
  std::vector<Known> known;
  {
    const std::scoped_lock lock(mutex_);
    known = known_;
  }
  const auto current = registry();
  std::vector<std::string> result;
  for (const Known& entry : known) {
    const auto plugin = entry.name == name ? entry.plugin.lock() : nullptr;
    if (!plugin) continue;
    std::vector<std::string> listed = plugin->holders();
    if (current->find_plugin(name) == plugin.get()) listed.emplace_back("the context, in which it is loaded");
    if (listed.empty()) listed.emplace_back("an editor, a plan or a call in progress");
    result.insert(result.end(), listed.begin(), listed.end());
  }
  return result;
}

}  // namespace frl
