// The module's entry point, errors, and contexts with what they have loaded.
#include <cstring>

#include "binding.hpp"

namespace ferrule::python {
namespace {

/// Messages can quote paths and damaged files, so they need not be valid UTF-8.
nb::object to_text(const char* message) {
  return nb::steal(PyUnicode_DecodeUTF8(message, std::strlen(message), "backslashreplace"));
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised = lookup("ferrule._errors", "from_native")(error.code(), to_text(error.what()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

void log_message(void* /*user_data*/, int32_t level, const char* message) {
  with_gil([&] {
    const nb::error_scope pending;
    try {
      lookup("logging", "getLogger")("ferrule").attr("log")(10 * level, to_text(message));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("Ferrule's logger");
    }
  });
}

/// The package's own part of each context, which `plugins()` leaves out.
constexpr const char* kSignalsPlugin = "ferrule.signals";

/// Lets Ctrl-C end loading, compiling and saving, which take no run options.
frl_error* offer_signal_handling(const frl_api* /*table*/, frl_registrar* registrar, void** /*plugin*/) {
  static constexpr frl_poll_v1 kTable{.struct_size = sizeof kTable, .poll = handle_signals};
  const frl_interface offered{.struct_size = sizeof offered, .name = FRL_POLL_V1, .table = &kTable};
  return api().registrar_add_interface(registrar, &offered);
}

Context create_context(const frl_context_options& options) {
  Context context = Context::create(options);
  context.add_plugin({.struct_size = sizeof(frl_plugin_desc),
                      .min_abi = FRL_TARGET_ABI,
                      .name = kSignalsPlugin,
                      .create = offer_signal_handling});
  return context;
}

const char* or_empty(const char* text) { return text != nullptr ? text : ""; }

nb::tuple describe_ports(const frl_port* const* ports, int64_t count) {
  return tuple_of(std::span(ports, count), [](const frl_port* port) {
    return lookup("ferrule._catalog", "port")(or_empty(port->name), or_empty(port->doc), port->dtypes, port->kinds,
                                              port->flags, port->dtype_group);
  });
}

nb::tuple describe_attrs(const frl_attr* const* attrs, int64_t count) {
  return tuple_of(std::span(attrs, count), [](const frl_attr* attr) {
    const bool has_default = (attr->flags & (FRL_ATTR_REQUIRED | FRL_ATTR_OPTIONAL)) == 0;
    return lookup("ferrule._catalog", "attribute")(attr->name, or_empty(attr->doc), attr->type, attr->flags,
                                                   has_default ? to_python(AttrView(attr)) : nb::none());
  });
}

nb::object describe_op(const frl_op_desc* op) {
  return lookup("ferrule", "OpInfo")(
      or_empty(op->domain), op->name, op->version, or_empty(op->doc), op->plugin,
      describe_ports(op->inputs, op->input_count), describe_ports(op->outputs, op->output_count),
      describe_attrs(op->attrs, op->attr_count), (op->flags & FRL_OP_PURE) != 0, op->gradient != nullptr,
      op->decompose != nullptr, (op->flags & FRL_OP_RANDOM) != 0, op->create_state != nullptr);
}

nb::object describe_pass(const frl_pass_desc* pass) {
  return lookup("ferrule", "PassInfo")(pass->name, or_empty(pass->doc), pass->plugin,
                                       describe_attrs(pass->options, pass->option_count),
                                       pass->stage != FRL_STAGE_ON_REQUEST);
}

nb::object describe_format(const frl_format_desc* format) {
  return lookup("ferrule", "FormatInfo")(format->name, or_empty(format->doc), format->plugin,
                                         describe_attrs(format->options, format->option_count),
                                         tuple_of(std::span(format->suffixes, format->suffix_count), to_text));
}

nb::object describe_plugin(const frl_plugin_desc* plugin) {
  return lookup("ferrule", "PluginInfo")(plugin->name, or_empty(plugin->version), to_text(or_empty(plugin->path)));
}

void bind_context(nb::module_& module) {
  using Self = const Context&;
  nb::class_<Context>(module, "Context")
      .def("__init__",
           [](Context* self, int64_t threads, int64_t memory_limit, bool autoload, nb::handle record) {
             // The logger lives as long as the context, and so keeps what Python knows of it.
             const frl_logger logger{sizeof logger, log_message, Py_NewRef(record.ptr()), drop_reference};
             new (self) Context(create_context({.threads = threads,
                                                .memory_limit = memory_limit,
                                                .logger = &logger,
                                                .flags = autoload ? 0 : uint64_t{FRL_CONTEXT_NO_AUTOLOAD}}));
           })
      .def_prop_ro("threads", [](Self self) { return self.info().threads; })
      .def_prop_ro("memory_in_use", [](Self self) { return self.info().memory_in_use; })
      .def_prop_ro("memory_peak", [](Self self) { return self.info().memory_peak; })
      .def_prop_ro("_address", [](Self self) { return reinterpret_cast<uintptr_t>(self.get()); })
      .def("_load_plugin",
           [](Self self, const nb::bytes& library, bool override) {
             const std::string name(library.c_str(), library.size());
             return without_gil([&] { return self.load_plugin(name, override ? FRL_LOAD_OVERRIDE : 0); });
           })
      .def("_unload_plugin", [](Self self, const std::string& name) { without_gil([&] { self.unload_plugin(name); }); })
      .def("holders", [](Self self, const std::string& plugin) { return self.holders(plugin); })
      .def("ops", [](Self self) { return tuple_of(Catalog(self).ops(), describe_op); })
      .def("_find_op",
           [](Self self, const std::string& domain, const std::string& name) {
             const Catalog catalog(self);
             const frl_op_desc* newest = nullptr;
             for (const frl_op_desc* op : catalog.ops()) {
               const bool named = op->name == name && or_empty(op->domain) == domain;
               if (named && (newest == nullptr || op->version > newest->version)) newest = op;
             }
             return newest != nullptr ? describe_op(newest) : nb::none();
           })
      .def("passes", [](Self self) { return tuple_of(Catalog(self).passes(), describe_pass); })
      .def("formats", [](Self self) { return tuple_of(Catalog(self).formats(), describe_format); })
      .def("plugins",
           [](Self self) {
             const Catalog catalog(self);
             std::vector<const frl_plugin_desc*> plugins(catalog.plugins().begin(), catalog.plugins().end());
             std::erase_if(plugins, [](const auto* plugin) { return std::strcmp(plugin->name, kSignalsPlugin) == 0; });
             return tuple_of(plugins, describe_plugin);
           })
      .def("devices", [](Self self) { return tuple_of(Catalog(self).devices(), to_text); });
}

void bind(nb::module_& module) {
  // The package's classes are looked up once and held until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);

  nb::dict dtype_codes;
  for (int32_t code = 1; code < 64; ++code) {
    if (const char* name = api().dtype_name(code)) dtype_codes[name] = code;
  }
  module.attr("DTYPE_CODES") = dtype_codes;
  module.attr("VERSION") = api().version();
  module.def("xla_handler", xla_handler);
  module.def("dtype_bits", api().dtype_bits);

  bind_context(module);
  bind_array(module);
  bind_graph(module);
  bind_editor(module);
  bind_plugin(module);
  bind_run(module);
}

}  // namespace
}  // namespace ferrule::python

NB_MODULE(_native, module) { ferrule::python::bind(module); }  // NOLINT(performance-unnecessary-value-param)
