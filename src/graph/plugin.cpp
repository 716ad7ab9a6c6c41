#include "graph/plugin.hpp"

#include "core/dtype.hpp"
#include "graph/op_interfaces.hpp"

namespace frl {
namespace {

constexpr uint64_t kAllKinds = FRL_BIT(FRL_KIND_STRING_MAP + 1) - 1;

uint64_t or_dense(uint64_t kinds) {
  check_flags(kinds, kAllKinds, "a set of kinds");
  return kinds != 0 ? kinds : FRL_BIT(FRL_KIND_DENSE);
}

template <class Desc>
void check_examples(const Desc& desc) {
  if (desc.example_count < 0 || (desc.example_count > 0 && desc.example == nullptr)) {
    invalid("example_count is ", desc.example_count, " with no example function");
  }
}

frl_kernel_desc read_kernel(const frl_kernel_desc* raw, const Plugin& owner) {
  frl_kernel_desc kernel = read_struct(raw, "a kernel");
  check_flags(kernel.flags, FRL_KERNEL_CAPTURE_SAFE | FRL_KERNEL_IGNORES_SIZES, "a kernel");
  if (kernel.run == nullptr && kernel.prepare == nullptr) invalid("a kernel has neither run nor prepare");
  kernel.kinds = or_dense(kernel.kinds);
  kernel.plugin = owner.name.c_str();
  kernel.destroy = nullptr;
  return kernel;
}

/// Runs `add`, naming the descriptor in any error.
template <class Desc, class Add>
void add_named(const char* noun, const Desc* raw, Add add) {
  // The name is copied first, because a failure destroys the user data, which may own the descriptor's text.
  const char* given = peek(raw, &Desc::name);
  const std::optional<std::string> name = given != nullptr ? std::optional<std::string>(given) : std::nullopt;
  within([&] { return name ? concat(noun, " ", quote(*name)) : noun; }, add);
}

}  // namespace

template <class Desc>
void Entry::keep_common(Desc& desc, uint64_t known_flags) {
  check_flags(desc.flags, known_flags, "its descriptor");
  desc.name = keep(required_text(desc.name, "its name").c_str());
  desc.doc = keep(desc.doc);
  desc.plugin = plugin.name.c_str();
  desc.destroy = nullptr;
}

OpEntry::OpEntry(const Plugin& plugin, const frl_op_desc* raw, std::vector<UserData> user_data)
    : Entry(plugin), user_data_(std::move(user_data)), desc(read_struct(raw, "its descriptor")) {
  keep_common(desc, FRL_OP_PURE | FRL_OP_VIEW | FRL_OP_RANDOM | FRL_OP_COMMUTATIVE | FRL_OP_PARTIAL_TYPES |
                        FRL_OP_ATTACH | FRL_OP_YIELDS | FRL_OP_OPEN_ATTRS);
  check_examples(desc);
  desc.domain = keep(desc.domain);
  if (desc.version < 0) invalid("its version is negative");
  if (desc.version == 0) desc.version = *desc.domain == '\0' ? FRL_ONNX_OPSET : 1;

  attrs = Attrs::declare(desc.attrs, desc.attr_count);
  desc.attrs = attrs.data();

  inputs = read_ports(desc.inputs, desc.input_count, FRL_PORT_OPTIONAL | FRL_PORT_VARIADIC);
  outputs = read_ports(desc.outputs, desc.output_count, FRL_PORT_OPTIONAL | FRL_PORT_VARIADIC | FRL_PORT_MUTATES);
  for (const frl_port& port : inputs) port_list_.push_back(&port);
  for (const frl_port& port : outputs) port_list_.push_back(&port);
  desc.inputs = port_list_.data();
  desc.outputs = port_list_.data() + inputs.size();

  for (const frl_kernel_desc* kernel : list(desc.kernels, desc.kernel_count, "kernels")) {
    frl_kernel_desc& kept = kernels.emplace_back(read_kernel(kernel, plugin));
    kept.device = keep(kept.device != nullptr ? kept.device : "cpu");
    if (kept.dtypes == 0 && is_attachment()) kept.dtypes = FRL_DTYPES_DEFAULT;
  }
  for (const frl_interface* offered : list(desc.interfaces, desc.interface_count, "interfaces")) {
    frl_interface& interface = interfaces.emplace_back(read_struct(offered, "an interface"));
    interface.name = keep(required_text(interface.name, "an interface's name").c_str());
    interface.destroy = nullptr;
    check_op_interface(interface);
  }
  // The registry fills these lists in, after merging them with those of any attachments.
  desc.kernels = nullptr, desc.kernel_count = 0;
  desc.interfaces = nullptr, desc.interface_count = 0;
  check_schema();
}

std::vector<frl_port> OpEntry::read_ports(const frl_port* const* raw, int64_t count, uint64_t known_flags) {
  std::vector<frl_port> ports;
  for (const frl_port* entry : list(raw, count, "ports")) {
    frl_port& port = ports.emplace_back(read_struct(entry, "a port"));
    check_flags(port.flags, known_flags, "a port");
    port.name = keep(required_text(port.name, "a port's name").c_str());
    port.doc = keep(port.doc);
    port.kinds = or_dense(port.kinds);
    if (port.dtypes == 0) port.dtypes = FRL_DTYPES_DEFAULT;
    if ((port.flags & FRL_PORT_VARIADIC) != 0 && std::ssize(ports) != count) {
      invalid("the port ", quote(port.name), " is variadic but not the last");
    }
  }
  return ports;
}

void OpEntry::check_schema() const {
  if (is_attachment()) {
    const bool has_schema = !inputs.empty() || !outputs.empty() || attrs.size() > 0 || desc.infer != nullptr ||
                            desc.create_state != nullptr || desc.flags != FRL_OP_ATTACH;
    if (has_schema) invalid("an attachment cannot have ports, attributes, traits, state or inference");
    return;
  }
  if (outputs.empty()) invalid("it has no outputs");
  if ((desc.create_state == nullptr) != (desc.destroy_state == nullptr)) {
    invalid("it needs both create_state and destroy_state");
  }
  if ((desc.flags & FRL_OP_PURE) != 0 && ((desc.flags & FRL_OP_RANDOM) != 0 || desc.create_state != nullptr)) {
    invalid("it cannot be pure if it is random or keeps state");
  }
  if ((desc.flags & FRL_OP_VIEW) != 0 && (inputs.empty() || outputs.size() != 1)) {
    invalid("a view needs an input and has one output");
  }
  for (const frl_port& port : outputs) {
    if ((port.flags & FRL_PORT_MUTATES) != 0 && (port.mutated_input < 0 || port.mutated_input >= std::ssize(inputs))) {
      invalid("the output ", quote(port.name), " mutates input ", port.mutated_input, ", which it does not have");
    }
  }
}

PassEntry::PassEntry(const Plugin& plugin, const frl_pass_desc* raw, UserData user_data)
    : Entry(plugin), user_data(std::move(user_data)), desc(read_struct(raw, "its descriptor")) {
  keep_common(desc, FRL_PASS_MAIN_GRAPH_ONLY | FRL_PASS_EXTENDS_SIGNATURE | FRL_PASS_BEFORE_CLEAN_UP |
                        FRL_PASS_BEFORE_DECOMPOSING | FRL_PASS_CHANGES_SIGNATURE);
  check_examples(desc);
  if (desc.run == nullptr) invalid("it has no run function");
  if (desc.stage < FRL_STAGE_ON_REQUEST || desc.stage > FRL_STAGE_LOWERING) invalid("there is no stage ", desc.stage);
  options = Attrs::declare(desc.options, desc.option_count);
  desc.options = options.data();
  // A default pass runs without options, so this fails if the pass requires any.
  if (desc.stage != FRL_STAGE_ON_REQUEST) Attrs().resolve(options, "option");
}

FormatEntry::FormatEntry(const Plugin& plugin, const frl_format_desc* raw, UserData user_data)
    : Entry(plugin), user_data(std::move(user_data)), desc(read_struct(raw, "its descriptor")) {
  keep_common(desc, FRL_FORMAT_ARRAYS);
  options = Attrs::declare(desc.options, desc.option_count);
  desc.options = options.data();
  for (const char* suffix : list(desc.suffixes, desc.suffix_count, "suffixes")) {
    suffixes.push_back(keep(required_text(suffix, "a suffix").c_str()));
  }
  desc.suffixes = suffixes.data();
}

DeviceEntry::DeviceEntry(const Plugin& plugin, const frl_device_v1* raw, UserData user_data)
    : Entry(plugin),
      user_data(std::move(user_data)),
      desc(read_struct(raw, "its table")),
      general_data(UserData::of(desc.general_kernel)) {
  desc.name = keep(required_text(desc.name, "its name").c_str());
  if (std::string_view(desc.name) == "cpu" || desc.device_type <= kDLCPU) invalid("it cannot stand for the CPU");
  const bool complete = desc.open && desc.close && desc.allocate && desc.deallocate && desc.copy &&
                        desc.create_stream && desc.destroy_stream && desc.synchronize && desc.create_event &&
                        desc.destroy_event && desc.record_event && desc.wait_event;
  const bool paired =
      !desc.enter == !desc.leave && !desc.record == !desc.replay && !desc.record == !desc.destroy_recording;
  if (!complete || !paired) invalid("its table lacks a function");
  if (desc.alignment == 0) desc.alignment = 1;
  if (desc.alignment < 0 || 64 % desc.alignment != 0)
    invalid("its alignment is ", desc.alignment, ", which does not divide 64");
  if (desc.general_kernel == nullptr) return;
  general_kernel = read_kernel(desc.general_kernel, plugin);
  general_kernel.device = desc.name;
  if (general_kernel.dtypes == 0) general_kernel.dtypes = FRL_DTYPES_DEFAULT;
  desc.general_kernel = &general_kernel;
}

LoaderEntry::LoaderEntry(const Plugin& plugin, const frl_loader_v1* raw, UserData user_data)
    : Entry(plugin), user_data(std::move(user_data)), desc(read_struct(raw, "the loader's table")) {
  desc.symbol = keep(required_text(desc.symbol, "the loader's symbol").c_str());
  if (desc.create == nullptr) invalid("the loader's table has no create function");
}

Plugin::Plugin(const frl_plugin_desc& raw, std::string path, std::shared_ptr<const void> library, bool may_override)
    : library(std::move(library)),
      name(required_text(raw.name, "the plugin's name")),
      version(text_or_empty(raw.version)),
      path(std::move(path)),
      may_override(may_override),
      desc(raw) {
  desc.name = name.c_str();
  desc.version = version.c_str();
  desc.path = this->path.c_str();
}

void Plugin::add_op(const frl_op_desc* raw, std::vector<UserData> user_data) {
  add_named("op", raw, [&] { ops.emplace_back(*this, raw, std::move(user_data)); });
}

void Plugin::add_pass(const frl_pass_desc* raw, UserData user_data) {
  add_named("pass", raw, [&] { passes.emplace_back(*this, raw, std::move(user_data)); });
}

void Plugin::add_format(const frl_format_desc* raw, UserData user_data) {
  add_named("format", raw, [&] { formats.emplace_back(*this, raw, std::move(user_data)); });
}

void Plugin::add_interface(const frl_interface* raw, UserData user_data) {
  const frl_interface offered = read_struct(raw, "the interface");
  const std::string kind = required_text(offered.name, "the interface's name");
  if (kind == FRL_LOADER_V1) {
    loaders.emplace_back(*this, static_cast<const frl_loader_v1*>(offered.table), std::move(user_data));
    return;
  }
  if (kind == FRL_POLL_V1) {
    const auto poll = read_struct(static_cast<const frl_poll_v1*>(offered.table), "the interface's table").poll;
    if (poll == nullptr) invalid("the interface's table has no poll function");
    polls.push_back({poll, std::move(user_data)});
    return;
  }
  if (kind == kHostKernelsInterface && library == nullptr) {
    host_kernels = static_cast<const frl_host_kernels_v1*>(offered.table);
    return;
  }
  if (kind != FRL_DEVICE_V1) {
    fail(FRL_ERROR_UNSUPPORTED, "this version of Ferrule does not know the interface ", quote(offered.name));
  }
  const auto* table = static_cast<const frl_device_v1*>(offered.table);
  add_named("device", table, [&] { devices.emplace_back(*this, table, std::move(user_data)); });
}

std::shared_ptr<const void> Plugin::hold(std::string holder) const {
  struct Hold {
    Hold(std::shared_ptr<const Plugin> held, std::string holder) : plugin(std::move(held)) {
      const std::scoped_lock lock(plugin->mutex_);
      position = plugin->holders_.insert(plugin->holders_.end(), std::move(holder));
    }
    Hold(const Hold&) = delete;
    ~Hold() {
      const std::scoped_lock lock(plugin->mutex_);
      plugin->holders_.erase(position);
    }

    std::shared_ptr<const Plugin> plugin;
    std::list<std::string>::iterator position;
  };
  return std::make_shared<Hold>(shared_from_this(), std::move(holder));
}

std::vector<std::string> Plugin::holders() const {
  const std::scoped_lock lock(mutex_);
  return {holders_.begin(), holders_.end()};
}

}  // namespace frl
