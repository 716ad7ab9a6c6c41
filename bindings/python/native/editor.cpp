// Editors. Nodes, values and dims cross as plain numbers, which the package wraps and keeps with their editor.
#include "editor.hpp"

namespace ferrule::python {
namespace {

// NOLINTBEGIN(performance-no-int-to-ptr)
Node node_at(Address address) { return Node(reinterpret_cast<const frl_node*>(address)); }
Value value_at(Address address) { return Value(reinterpret_cast<const frl_value*>(address)); }
// NOLINTEND(performance-no-int-to-ptr)

Values values_at(const std::vector<Address>& addresses) {
  Values values(addresses.size());
  std::ranges::transform(addresses, values.begin(), value_at);
  return values;
}

template <class Handles>
nb::tuple addresses_of(const Handles& handles) {
  return tuple_of(handles, [](auto handle) { return address_of(handle.get()); });
}

/// Adds the nodes of `graph`, and returns what stands for its outputs.
Values splice(const Editor& editor, const Graph& graph, const Values& inputs) {
  std::unordered_map<const frl_value*, Value> copies{{nullptr, Value()}};
  const auto map = [&](const Values& originals, const Values& values) {
    for (size_t i = 0; i < originals.size(); ++i) copies.try_emplace(originals[i].get(), values.at(i));
  };
  const auto mapped = [&](Values values) {
    for (Value& value : values) value = copies.at(value.get());
    return values;
  };
  map(graph.inputs(), inputs);
  for (const Value constant : graph.constants())
    map({constant}, {editor.constant(constant.constant(), constant.name())});
  for (const Node node : graph.nodes()) {
    map(node.outputs(), editor.add_node(NodeDesc::like(node), mapped(node.inputs())).outputs());
  }
  return mapped(graph.outputs());
}

/// `replace` takes the addresses of the matched values by name, and returns that of the replacement, or 0.
void rewrite(const Loan& loan, const std::string& pattern, nb::handle replace) {
  const frl_rewrite_fn relay = [](void* function, frl_match* match) {
    return call_python([&] {
      nb::dict values;
      for (int64_t i = 0; i < match->name_count; ++i) values[match->names[i]] = address_of(match->values[i]);
      match->replacement = value_at(nb::cast<Address>(call_back(static_cast<PyObject*>(function), values))).get();
    });
  };
  check(api().editor_rewrite(loan.editor().get(), pattern.c_str(), relay, replace.ptr()));
}

}  // namespace

nb::object to_python(const frl_type& type) {
  const std::span dims(type.dims, std::max<int64_t>(type.rank, 0));
  const nb::object shape = type.rank < 0 ? nb::none() : nb::object(tuple_of(dims, std::identity()));
  return nb::make_tuple(type.dtype, type.kind, shape);
}

Type to_type(nb::handle type) {
  const DType dtype{nb::cast<int32_t>(type[0])};
  const Kind kind{nb::cast<int32_t>(type[1])};
  return type[2].is_none() ? Type(dtype, kind) : Type(dtype, to_shape(nb::cast<Ints>(type[2])), kind);
}

void deliver(nb::handle addresses, const frl_value** slots) {
  for (const nb::handle address : addresses) *slots++ = value_at(nb::cast<Address>(address)).get();
}

void bind_editor(nb::module_& module) {
  using Self = const Loan&;
  using Addresses = const std::vector<Address>&;
  using Text = const std::string&;
  nb::class_<Loan>(module, "Loan")
      .def(nb::init<const Context&>())
      .def("end", &Loan::end)
      .def("dim_apply", [](Self self, int32_t operation, frl_dim a,
                           frl_dim b) { return detail::get<frl_dim>(api().dim_apply, self.dims(), operation, a, b); })
      .def("dim_text", [](Self self, frl_dim dim) { return to_string(Dim(dim, self.dims())); })
      .def("dim_symbol",
           [](Self self, Text label) {
             return detail::get<frl_dim>(api().dim_create_symbol, self.dims(), detail::or_null(label));
           })
      .def("context", [](Self self) { return to_python(self.editor().context()); })
      .def("inputs", [](Self self) { return addresses_of(self.editor().inputs()); })
      .def("outputs", [](Self self) { return addresses_of(self.editor().outputs()); })
      .def("nodes", [](Self self) { return addresses_of(self.editor().nodes()); })
      .def("value_type",
           [](Self self, Address address) {
             self.editor();
             return to_python(detail::get<frl_type>(api().value_get_type, value_at(address).get()));
           })
      .def("value_info",
           [](Self self, Address address) {
             self.editor();
             const Value value = value_at(address);
             return nb::make_tuple(value.name(), to_python(value.constant()), address_of(value.producer().get()),
                                   addresses_of(value.users()));
           })
      .def("node_info",
           [](Self self, Address address) {
             self.editor();
             const Node node = node_at(address);
             return nb::make_tuple(node.name(), node.op(), addresses_of(node.inputs()), addresses_of(node.outputs()),
                                   to_python(node.attrs()));
           })
      .def("add_input", [](Self self, Text name,
                           nb::handle type) { return address_of(self.editor().add_input(name, to_type(type)).get()); })
      .def("add_output", [](Self self, Text name, Address value) { self.editor().add_output(value_at(value), name); })
      .def("add_constant",
           [](Self self, Text name, const ArrayObject& array) {
             return address_of(self.editor().constant(array.ready(), name).get());
           })
      .def("add_node",
           [](Self self, Text op, Addresses inputs, const nb::dict& attrs, int64_t outputs, int64_t captures) {
             const NodeDesc desc{
                 .op = op, .attrs = to_attrs(attrs), .output_count = outputs, .capture_count = captures};
             return addresses_of(self.editor().add_node(desc, values_at(inputs)).outputs());
           })
      .def("splice", [](Self self, const Graph& graph,
                        Addresses inputs) { return addresses_of(splice(self.editor(), graph, values_at(inputs))); })
      .def("replace", [](Self self, Address old, Address now) { self.editor().replace(value_at(old), value_at(now)); })
      .def("set_input", [](Self self, Address node, int64_t index,
                           Address value) { self.editor().set_input(node_at(node), index, value_at(value)); })
      .def("remove", [](Self self, Address node) { self.editor().remove(node_at(node)); })
      .def("rewrite", rewrite)
      .def("finish", [](Self self) {
        return to_python(Graph::adopt(detail::get<frl_graph*>(api().editor_finish, self.editor().get())));
      });
}

}  // namespace ferrule::python
