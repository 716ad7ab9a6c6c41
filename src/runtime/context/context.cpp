#include "runtime/context/context.hpp"

#include <unistd.h>

#include <charconv>
#include <random>

#include "runtime/context/op_lists.hpp"

namespace frl {

int64_t thread_count(int64_t requested, int64_t otherwise) {
  if (requested < 0 || requested > kMaxThreads) invalid("threads is ", requested, ", not between 0 and ", kMaxThreads);
  return requested != 0 ? requested : otherwise;
}

Context::Context(const frl_context_options* raw, UserData logger_data, UserData allocator_data, const frl_api* api)
    : logger_data_(std::move(logger_data)), plugins_(handle(), api) {
  const frl_context_options options = read_options(raw, "the context options");
  check_flags(options.flags, FRL_CONTEXT_NO_AUTOLOAD, "the context options");
  may_autoload_ = (options.flags & FRL_CONTEXT_NO_AUTOLOAD) == 0;
  logger_ = read_options(options.logger, "the logger");
  memory_ = std::make_shared<HostMemory>(read_options(options.allocator, "the allocator"), std::move(allocator_data),
                                         options.memory_limit);
  threads_ = thread_count(options.threads, available_threads());
  std::random_device random;
  seed_ = uint64_t{random()} << 32 | random();
}

frl_context_info Context::info() const {
  const auto& memory = static_cast<const HostMemory&>(*memory_);
  return {.threads = threads_, .memory_in_use = memory.in_use(), .memory_peak = memory.peak()};
}

void Context::log(int32_t level, const char* message) const {
  if (logger_.log != nullptr) logger_.log(logger_data_.get(), level, message);
}

frl_error* Context::poll_plugins(void* context) {
  return guard([&] {
    const auto current = static_cast<Context*>(context)->registry();
    for (const auto& plugin : current->plugins) {
      for (const PollEntry& entry : plugin->polls) check(entry.poll(entry.user_data.get()));
    }
  });
}

uint64_t Context::fresh_seed() {
  return seed_.fetch_add(1, std::memory_order_relaxed) ^ static_cast<uint64_t>(getpid()) << 40;
}

Context::NamedDevice Context::find_device(const char* name) {
  const std::string_view text = name != nullptr ? name : "cpu";
  const size_t colon = text.find(':');
  int32_t index = 0;
  if (colon != std::string_view::npos) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, index);
    if (error != std::errc() || stop != end || index < 0) {
      invalid("the device ", quote(text), " is not a name with an optional index, such as \"cuda:1\"");
    }
  }
  const std::string kind(text.substr(0, colon));
  if (kind == "cpu" && index == 0) return {};
  if (const Turns::Turn turn(loading_); !registry()->devices.contains(kind) && is_plugin_name(kind)) {
    plugins_.load(kind, Loading::asked);
  }
  const auto current = registry();
  return {current, &find_named(current->devices, kind, "device"), index};
}

bool Context::autoload(const std::string& op) {
  if (!may_autoload_) return false;
  const Turns::Turn turn(loading_);
  if (!first_party_ops_) first_party_ops_ = first_party_ops();
  const auto owner = first_party_ops_->find(op);
  if (owner == first_party_ops_->end()) return false;
  if (registry()->find_plugin(owner->second) != nullptr) return true;  // Another thread may just have loaded it.
  const auto path = find_first_party_plugin(owner->second);
  if (path) plugins_.load(*path, Loading::automatic);
  return path.has_value();
}

std::string Context::advice(const std::set<std::string>& ops) const {
  std::set<std::string> loaded;
  const auto current = registry();
  for (const auto& plugin : current->plugins) loaded.insert(plugin->name);
  return advice_on(ops, loaded);
}

void Context::load_passes(const frl_optimize_options* raw) {
  const frl_optimize_options options = read_options(raw, "the optimize options");
  for (const frl_pass_request* request : list(options.passes, options.pass_count, "passes")) {
    const std::string name = required_text(read_struct(request, "a pass request").name, "a pass's name");
    const Turns::Turn turn(loading_);
    const auto path = registry()->passes.contains(name) ? std::nullopt : find_first_party_plugin(name);
    if (path) plugins_.load(*path, Loading::asked);
  }
}

std::shared_ptr<Device> Context::device(const char* name) {
  const NamedDevice named = find_device(name);
  return named.entry != nullptr ? open(*named.entry, named.index) : nullptr;
}

std::shared_ptr<Device> Context::device_of(const View& view) {
  if (on_host(view)) return nullptr;
  {
    // Open devices are tried first, because a device's plugin may have been unloaded since it made the array.
    std::vector<std::shared_ptr<Device>> open_devices;
    const std::scoped_lock lock(devices_mutex_);
    for (const auto& [key, weak] : devices_) {
      const auto& device = open_devices.emplace_back(weak.lock());
      if (device && device->holds(view)) return device;
    }
  }
  const auto current = registry();
  for (const auto& [name, entry] : current->devices) {
    if (entry->desc.device_type == view.device_type) return open(*entry, view.device_id);
  }
  if (view.device_type == kDLCUDA) return device(concat("cuda:", view.device_id).c_str());
  fail(FRL_ERROR_NOT_FOUND, "an array is on DLPack's device type ", view.device_type,
       ", which no loaded plugin provides");
}

std::shared_ptr<Device> Context::open(const DeviceEntry& entry, int32_t index) {
  const auto find = [&]() -> std::shared_ptr<Device> {
    const std::scoped_lock lock(devices_mutex_);
    const auto found = devices_.find({&entry, index});
    return found != devices_.end() ? found->second.lock() : nullptr;
  };
  if (auto device = find()) return device;
  const Turns::Turn turn(opening_);
  if (auto device = find()) return device;
  auto device = std::make_shared<Device>(entry, index);

  const std::scoped_lock lock(devices_mutex_);
  std::erase_if(devices_, [](const auto& known) { return known.second.expired(); });
  devices_[{&entry, index}] = device;
  return device;
}

Ref<Array> Context::copy(const View& view, const std::shared_ptr<Device>& target) {
  const std::shared_ptr<Device> source = device_of(view);
  if (!source && !target) return Array::copy_of(memory_, view);
  if (!is_plain(view)) fail(FRL_ERROR_UNSUPPORTED, "a device holds only dense arrays of numbers, not ", describe(view));
  const bool through_host = source ? target && source != target : view.strides != nullptr;
  if (through_host) return copy(copy(view, nullptr)->view(), target);
  Ref<Array> array = Array::allocate(target ? target : memory_, view.dtype, dims_of(view));
  (source ? source : target)->copy_now(view, array->view());
  return array;
}

}  // namespace frl
