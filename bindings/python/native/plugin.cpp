// Plugins that are written in Python. Each descriptor's `user_data` is an object of `ferrule._plugin`.
#include <ferrule/cpp/kernel.hpp>

#include "editor.hpp"

namespace ferrule::python {
namespace {

nb::handle definition_at(void* user_data) { return static_cast<PyObject*>(user_data); }

/// Calls a method of a definition, with a loan of `lent` before the other arguments.
template <class Lent, class... Args>
nb::object lend(void* definition, const char* method, Lent* lent, const Args&... args) {
  const nb::object loan = nb::cast(Loan(lent));
  const auto end = [](Loan* held) { held->end(); };
  const std::unique_ptr<Loan, decltype(end)> ending(nb::inst_ptr<Loan>(loan));
  return call_back(definition_at(definition).attr(method), loan, args...);
}

frl_error* infer_in_python(void* definition, frl_infer* infer) {
  return call_python([&] {
    const auto convert = [](const frl_type* type) { return type != nullptr ? to_python(*type) : nb::none(); };
    const nb::tuple inputs = tuple_of(std::span(infer->inputs, infer->input_count), convert);
    frl_type* const* output = infer->outputs;
    for (const nb::handle type :
         lend(definition, "infer", infer->dim_table, inputs, to_python(Node(infer->node).attrs()))) {
      to_type(type).write(**output++);
    }
  });
}

/// Python gets copies and gives copies, since it may keep either beyond the call.
frl_error* prepare_python_kernel(void* definition, frl_prepare* raw) {
  return guard([&] {
    const Prepare prepare(raw);
    const Attrs attrs(prepare.attrs().begin(), prepare.attrs().end());
    prepare.run([definition, attrs](Call& call) {
      const Context context = call.context();
      check(call_python([&] {
        const auto copy = [&](View view) { return to_python(view ? Array::from_view(context, view) : Array()); };
        const nb::tuple inputs = tuple_of(std::span(call.get()->inputs, call.input_count()), copy);
        const nb::object values = to_python(AttrList(detail::unwrap(attrs).data(), std::ssize(attrs)));
        const nb::list results(call_back(definition_at(definition).attr("run"), to_python(context), inputs, values));
        for (int64_t index = 0; const Array& result : to_arrays(results)) call.set_output(index++, result);
      }));
    });
  });
}

frl_error* differentiate_in_python(void* definition, const frl_gradient* gradient) {
  return call_python([&] {
    const auto grads = tuple_of(std::span(gradient->output_grads, Node(gradient->node).output_count()), address_of);
    deliver(lend(definition, "differentiate", gradient->editor, address_of(gradient->node), grads),
            gradient->input_grads);
  });
}

frl_error* decompose_in_python(void* definition, const frl_decomposition* call) {
  return call_python(
      [&] { deliver(lend(definition, "decompose", call->editor, address_of(call->node)), call->outputs); });
}

frl_error* run_python_pass(void* definition, frl_pass_call* call) {
  return call_python([&] {
    const nb::object options = to_python(AttrList(call->options, call->option_count));
    const nb::object device = call->device != nullptr ? nb::cast(call->device) : nb::none();
    call->match_count += nb::cast<int64_t>(lend(definition, "run", call->editor, options, call->depth, device));
  });
}

/// For an op that has a kernel, and nothing else to infer by.
frl_error* leave_all_to_kernel(void* /*definition*/, frl_infer* /*infer*/) { return nullptr; }

/// The text lives as long as the definition.
const char* text_of(nb::handle owner, const char* name) { return nb::cast<const char*>(owner.attr(name)); }

Attrs declared_attrs(nb::handle definition) {
  Attrs attrs = to_attrs(nb::cast<nb::dict>(definition.attr("defaults")));
  for (const nb::handle attr : definition.attr("without_default")) {
    attrs.emplace_back(nb::cast<std::string>(attr[0]), nb::cast<int32_t>(attr[1]), nb::cast<uint32_t>(attr[2]));
  }
  return attrs;
}

std::vector<frl_port> declared_ports(nb::handle ports) {
  std::vector<frl_port> result;
  for (const nb::handle port : ports) {
    result.push_back({sizeof(frl_port), nb::cast<const char*>(port[0]), nb::cast<uint64_t>(port[1]),
                      nb::cast<uint64_t>(port[2]), nb::cast<int32_t>(port[3]), nb::cast<uint32_t>(port[4])});
  }
  return result;
}

void register_op(frl_registrar* registrar, nb::handle definition) {
  const auto has = [&](const char* rule) { return !definition.attr(rule).is_none(); };
  const auto inputs = declared_ports(definition.attr("inputs")), outputs = declared_ports(definition.attr("outputs"));
  const auto input_list = detail::addresses(inputs), output_list = detail::addresses(outputs);
  const Attrs attrs = declared_attrs(definition);
  const auto attr_list = detail::unwrap(attrs);
  const frl_kernel_desc kernel{.struct_size = sizeof kernel,
                               .prepare = prepare_python_kernel,
                               .kinds = outputs.at(0).kinds,
                               .user_data = definition.ptr()};
  const frl_kernel_desc* const kernels[] = {&kernel};
  const frl_op_desc desc{.struct_size = sizeof desc,
                         .domain = text_of(definition, "domain"),
                         .name = text_of(definition, "name"),
                         .doc = text_of(definition, "doc"),
                         .inputs = input_list.data(),
                         .input_count = std::ssize(inputs),
                         .outputs = output_list.data(),
                         .output_count = std::ssize(outputs),
                         .attrs = attr_list.data(),
                         .attr_count = std::ssize(attrs),
                         .flags = nb::cast<bool>(definition.attr("pure")) ? uint64_t{FRL_OP_PURE} : 0,
                         .infer = has("inference") ? infer_in_python
                                  : has("kernel")  ? leave_all_to_kernel
                                                   : nullptr,
                         .kernels = kernels,
                         .kernel_count = has("kernel"),
                         .gradient = has("gradient") ? differentiate_in_python : nullptr,
                         .decompose = has("decomposition") ? decompose_in_python : nullptr,
                         .user_data = Py_NewRef(definition.ptr()),
                         .destroy = drop_reference};
  check(api().registrar_add_op(registrar, &desc));
}

void register_pass(frl_registrar* registrar, nb::handle definition) {
  const Attrs options = declared_attrs(definition);
  const auto option_list = detail::unwrap(options);
  const frl_pass_desc desc{.struct_size = sizeof desc,
                           .name = text_of(definition, "name"),
                           .doc = text_of(definition, "doc"),
                           .run = run_python_pass,
                           .options = option_list.data(),
                           .option_count = std::ssize(options),
                           .stage = nb::cast<int32_t>(definition.attr("stage")),
                           .order = nb::cast<int32_t>(definition.attr("order")),
                           .flags = nb::cast<uint64_t>(definition.attr("flags")),
                           .user_data = Py_NewRef(definition.ptr()),
                           .destroy = drop_reference};
  check(api().registrar_add_pass(registrar, &desc));
}

frl_error* create_python_plugin(const frl_api* /*table*/, frl_registrar* registrar, void** plugin) {
  return call_python([&] {
    for (const nb::handle op : definition_at(*plugin).attr("_ops").attr("values")()) register_op(registrar, op);
    for (const nb::handle pass : definition_at(*plugin).attr("_passes").attr("values")())
      register_pass(registrar, pass);
  });
}

}  // namespace

void bind_plugin(nb::module_& module) {
  module.def("add_plugin", [](const Context& context, nb::handle plugin, bool override) {
    const frl_plugin_desc desc{.struct_size = sizeof desc,
                               .min_abi = FRL_TARGET_ABI,
                               .name = text_of(plugin, "name"),
                               .create = create_python_plugin,
                               .user_data = plugin.ptr()};
    context.add_plugin(desc, override ? FRL_LOAD_OVERRIDE : 0);
  });
}

}  // namespace ferrule::python
