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

std::vector<Node> nodes_at(const std::vector<Address>& addresses) {
  std::vector<Node> nodes(addresses.size());
  std::ranges::transform(addresses, nodes.begin(), node_at);
  return nodes;
}

nb::object addresses_if_any(const std::optional<Values>& values) {
  return values ? nb::object(addresses_of(*values)) : nb::none();
}

/// `replace` takes what `to_python` makes of a match. It returns the address of each root's replacement, or 0, and the
/// reason if it declines.
void rewrite(const Loan& loan, const std::string& pattern, nb::handle replace) {
  struct Job {
    nb::handle replace;
    std::string reason;
  } job{replace};
  const frl_rewrite_fn relay = [](void* data, frl_match* match) {
    return call_python([&] {
      Job& job = *static_cast<Job*>(data);
      const nb::object answer = call_back(
          job.replace, match_to_python(Occurrence(*match), addresses_of<Values>, addresses_of<std::vector<Node>>));
      deliver(answer[0], match->replacements);
      match->reason = detail::or_null(job.reason = nb::cast<std::string>(answer[1]));
    });
  };
  check(api().editor_rewrite(loan.editor().get(), pattern.c_str(), relay, &job));
}

/// `tests` is the pair of the functions `supports` and `review`, which take addresses.
void partition(const Loan& loan, const std::string& op, const nb::dict& attrs, nb::handle tests) {
  frl_partition_desc desc{.struct_size = sizeof desc, .user_data = tests.ptr()};
  desc.supports = [](void* tests, const frl_node* node, int32_t* supported) {
    return call_python([&] {
      *supported = nb::cast<bool>(call_back(nb::handle(static_cast<PyObject*>(tests))[0], address_of(node)));
    });
  };
  desc.review = [](void* tests, const frl_node* const* nodes, int64_t count, int32_t* accepted) {
    return call_python([&] {
      const nb::tuple region = tuple_of(std::span(nodes, count), address_of);
      *accepted = nb::cast<bool>(call_back(nb::handle(static_cast<PyObject*>(tests))[1], region));
    });
  };
  NodeDesc{op, to_attrs(attrs)}.with_c([&](const frl_node_desc* node) {
    desc.node = node;
    check(api().editor_partition(loan.editor().get(), &desc));
  });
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
      .def(nb::init<const Graph&>())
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
      .def("constants", [](Self self) { return addresses_of(self.editor().constants()); })
      .def("output_names", [](Self self) { return self.editor().output_names(); })
      .def("metadata", [](Self self) { return self.editor().metadata(); })
      .def("value", [](Self self, Text name) { return address_of(self.editor().value(name).get()); })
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
                                   to_python(node.attrs()), given_attr_names(node));
           })
      .def("add_input", [](Self self, Text name,
                           nb::handle type) { return address_of(self.editor().add_input(name, to_type(type)).get()); })
      .def("add_output", [](Self self, Text name, Address value) { self.editor().add_output(value_at(value), name); })
      .def("add_constant",
           [](Self self, Text name, const ArrayObject& array) {
             return address_of(self.editor().constant(array.ready(), name).get());
           })
      .def("add_node",
           [](Self self, Text op, Addresses inputs, const nb::dict& attrs, int64_t outputs, int64_t captures,
              Text name) {
             const NodeDesc desc{
                 .op = op, .attrs = to_attrs(attrs), .output_count = outputs, .name = name, .capture_count = captures};
             return addresses_of(self.editor().add_node(desc, values_at(inputs)).outputs());
           })
      .def("add_graph",
           [](Self self, const Graph& graph, Addresses inputs) {
             return addresses_of(self.editor().add_graph(graph, values_at(inputs)));
           })
      .def("add_parameter",
           [](Self self, Text name, const ArrayObject& array) {
             return address_of(self.editor().add_parameter(name, array.ready()).get());
           })
      .def("update_parameter",
           [](Self self, Address parameter, Address value) {
             self.editor().update_parameter(value_at(parameter), value_at(value));
           })
      .def(
          "set_metadata",
          [](Self self, Text key, const std::optional<std::string>& text) {
            check(api().editor_set_metadata(self.editor().get(), key.c_str(), text ? text->c_str() : nullptr));
          },
          nb::arg(), nb::arg().none())
      .def("rename_input",
           [](Self self, Address input, Text name) { self.editor().rename_input(value_at(input), name); })
      .def("retype_input", [](Self self, Address input,
                              nb::handle type) { self.editor().retype_input(value_at(input), to_type(type)); })
      .def("set_inputs", [](Self self, Addresses inputs) { self.editor().set_inputs(values_at(inputs)); })
      .def("set_outputs", [](Self self, Addresses outputs,
                             const Strings& names) { self.editor().set_outputs(values_at(outputs), names); })
      .def("cut", [](Self self, Addresses inputs,
                     Addresses outputs) { self.editor().cut(values_at(inputs), values_at(outputs)); })
      .def("set_attrs",
           [](Self self, Address node, const nb::dict& values) {
             const Attrs attrs = to_attrs(values);
             check(api().editor_set_attrs(self.editor().get(), node_at(node).get(), detail::unwrap(attrs).data(),
                                          std::ssize(attrs)));
           })
      .def("infer", [](Self self, Address node) { self.editor().infer(node_at(node)); })
      .def("decompose",
           [](Self self, Address node) { return addresses_if_any(self.editor().decompose(node_at(node))); })
      .def("differentiate",
           [](Self self, Address node, Addresses output_grads, const std::vector<uint8_t>& wanted) {
             return addresses_if_any(self.editor().differentiate(node_at(node), values_at(output_grads), wanted));
           })
      .def("outline",
           [](Self self, Addresses nodes, Text op, const nb::dict& attrs) {
             return address_of(self.editor().outline(nodes_at(nodes), {op, to_attrs(attrs)}).get());
           })
      .def("partition", partition)
      .def("find",
           [](Self self, Text pattern) {
             return tuple_of(self.editor().find(pattern), [](const Occurrence& found) {
               return match_to_python(found, addresses_of<Values>, addresses_of<std::vector<Node>>);
             });
           })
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
