// Graphs, attributes and files.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "binding.hpp"

namespace ferrule::python {
namespace {

/// A snapshot as a `ferrule.Value`.
nb::object describe_as(Value value, const std::string& name, const Type& type) {
  const auto describe_dim = [](Dim dim) { return dim.known() ? nb::cast(dim.value()) : nb::cast(to_string(dim)); };
  const nb::object shape = type.ranked ? nb::object(tuple_of(type.shape, describe_dim)) : nb::none();
  return lookup("ferrule", "Value")(name, to_string(type), static_cast<int32_t>(type.dtype), to_string(type.kind),
                                    shape, to_python(value.constant()));
}

/// None for a value that is left out.
nb::object describe(Value value) { return value ? describe_as(value, value.name(), value.type()) : nb::none(); }

nb::tuple describe_values(const Values& values) { return tuple_of(values, describe); }

nb::object describe_node(Node node) {
  const frl_op_desc* op = node.info().op;
  const nb::object attrs = lookup("ferrule._graph", "FrozenAttrs")(to_python(node.attrs()));
  return lookup("ferrule", "Node")(node.name(), node.op(), describe_values(node.inputs()),
                                   describe_values(node.outputs()), attrs, given_attr_names(node),
                                   op != nullptr ? nb::cast(op->plugin) : nb::none());
}

nb::tuple describe_nodes(const std::vector<Node>& nodes) { return tuple_of(nodes, describe_node); }

nb::tuple describe_signature_outputs(const Graph& graph) {
  const Strings names = graph.output_names();
  const std::vector<Type> types = graph.output_types();
  nb::list outputs;
  for (const Value output : graph.outputs())
    outputs.append(describe_as(output, names[outputs.size()], types[outputs.size()]));
  return nb::tuple(outputs);
}

/// For each pass that has run: its name, its count of matches, its closest misses, and the graphs before and after it.
nb::tuple explain(const Graph& graph, const nb::dict& settings) {
  struct Report {
    std::string name;
    int64_t matches;
    Strings misses;
    Graph before, after;
  };
  std::vector<Report> reports;
  OptimizeOptions options = to_optimize_options(settings);
  options.observe = [&](const frl_pass_report& report) {
    reports.push_back({report.name, report.match_count, Strings(report.misses, report.misses + report.miss_count),
                       Graph::share(report.before), Graph::share(report.after)});
  };
  without_gil([&] { optimize(graph, options); });
  return tuple_of(reports, [](const Report& report) {
    return nb::make_tuple(report.name, report.matches, tuple_of(report.misses, std::identity()),
                          to_python(report.before), to_python(report.after));
  });
}

/// A dtype, a kind and a shape, each as far as it is known.
using PartialType = std::tuple<int32_t, int32_t, std::optional<std::vector<std::optional<int64_t>>>>;

nb::object infer(const Graph& graph, const std::vector<PartialType>& inputs) {
  std::vector<Type> types;
  for (const auto& [dtype, kind, dims] : inputs) {
    Type& type = types.emplace_back(DType{dtype}, Kind{kind});
    if (!dims) continue;
    type.ranked = true;
    for (const auto& dim : *dims) type.shape.push_back(dim ? Dim(*dim) : Dim());
  }
  return to_python(without_gil([&] { return graph.infer(types); }));
}

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

}  // namespace

nb::object to_python(AttrView attr) {
  switch (attr.type()) {
    case FRL_ATTR_INT: return nb::cast(attr.as<int64_t>());
    case FRL_ATTR_FLOAT: return nb::cast(attr.as<double>());
    case FRL_ATTR_STRING: return nb::cast(attr.as<std::string>());
    case FRL_ATTR_INTS: return nb::cast(attr.as<Ints>());
    case FRL_ATTR_FLOATS: return nb::cast(attr.as<Floats>());
    case FRL_ATTR_STRINGS: return nb::cast(attr.as<Strings>());
    case FRL_ATTR_ARRAY: return to_python(attr.as<Array>());
    case FRL_ATTR_GRAPH: return to_python(attr.as<Graph>());
    default: return nb::bytes(attr.get()->s, attr.get()->count);
  }
}

nb::object to_python(AttrList attrs) {
  nb::dict values;
  for (const AttrView attr : attrs) values[attr.get()->name] = to_python(attr);
  return values;
}

Attrs to_attrs(const nb::dict& values) {
  using Given = std::variant<int64_t, ArrayObject, Graph, double, std::string, nb::bytes, Ints, Floats, Strings>;
  Attrs attrs;
  for (const auto& [key, value] : values) {
    const auto name = nb::cast<std::string>(key);
    Given given;
    require(nb::try_cast(value, given, false), "\"", name, "\" cannot be ", nb::repr(value).c_str(),
            ": expected a number, a string, a list of either, bytes, an array or a graph");
    const auto make = [&]<class T>(T& held) -> Attr {
      if constexpr (std::same_as<T, ArrayObject>) {
        return {name, held.ready()};
      } else if constexpr (std::same_as<T, nb::bytes>) {
        const std::string_view bytes = view_of(held);
        const frl_attr raw{.type = FRL_ATTR_BYTES, .s = bytes.data(), .count = std::ssize(bytes)};
        return {name, AttrView(&raw)};
      } else {
        return {name, std::move(held)};
      }
    };
    attrs.push_back(std::visit(make, given));
  }
  return attrs;
}

OptimizeOptions to_optimize_options(const nb::dict& settings) {
  OptimizeOptions options{.default_passes = nb::cast<bool>(settings["default_passes"]),
                          .disabled_passes = nb::cast<Strings>(settings["disabled_passes"]),
                          .outputs = nb::cast<Strings>(settings["outputs"]),
                          .parameters = nb::cast<Strings>(settings["parameters"]),
                          .fed_defaults = nb::cast<Strings>(settings["fed_defaults"])};
  for (const nb::handle pass : settings["passes"]) {
    options.passes.push_back({nb::cast<std::string>(pass[0]), to_attrs(nb::cast<nb::dict>(pass[1]))});
  }
  return options;
}

void bind_graph(nb::module_& module) {
  using Self = const Graph&;
  using Path = const nb::bytes&;
  nb::class_<Graph>(module, "Graph")
      .def_prop_ro("context", [](Self self) { return to_python(self.context()); })
      .def_prop_ro("inputs", [](Self self) { return tuple_of(self.inputs(), describe); })
      .def_prop_ro("constants", [](Self self) { return tuple_of(self.constants(), describe); })
      .def_prop_ro("defaults",
                   [](Self self) {
                     return tuple_of(self.defaults(),
                                     [](Value value) { return describe_as(value, value.name(), value.fed_type()); });
                   })
      .def_prop_ro("input_names", [](Self self) { return self.input_names(); })
      .def_prop_ro("output_names", [](Self self) { return self.output_names(); })
      .def("value", [](Self self, const std::string& name) { return describe(self.value(name)); })
      .def("_outputs", [](Self self) { return tuple_of(self.outputs(), describe); })
      .def_prop_ro("outputs", describe_signature_outputs)
      .def("_check_kernels",
           [](Self self) { place(self, {.optimize = {.default_passes = false}}, [](const frl_placement&) {}); })
      .def("_nodes", [](Self self) { return describe_nodes(self.nodes()); })
      .def("_find",
           [](Self self, const std::string& pattern) {
             return tuple_of(self.find(pattern), [](const Occurrence& found) {
               return match_to_python(found, describe_values, describe_nodes);
             });
           })
      .def("_explain", explain)
      .def("_parameter_names",
           [](Self self) {
             Values parameters = self.inputs();
             std::erase_if(parameters, [](Value input) { return !input.is_parameter(); });
             return tuple_of(parameters, [](Value parameter) { return parameter.name(); });
           })
      .def("_metadata", [](Self self) { return self.metadata(); })
      .def("_infer", infer)
      .def("_optimize",
           [](Self self, const nb::dict& settings) {
             const OptimizeOptions options = to_optimize_options(settings);
             return to_python(without_gil([&] { return optimize(self, options); }));
           })
      .def("_save", [](Self self, Path path, const std::string& format, const nb::dict& options) {
        const FileOptions file{format, to_attrs(options)};
        without_gil([&, name = std::string(view_of(path))] { self.save(name, file); });
      });

  module.def("load", [](const Context& context, const nb::bytes& source, bool is_path, const std::string& format,
                        const nb::dict& options) {
    const FileOptions file{format, to_attrs(options)};
    return to_python(without_gil([&, bytes = view_of(source)] {
      return is_path ? Graph::load(context, std::string(bytes), file) : Graph::load_bytes(context, bytes, file);
    }));
  });
  module.def("save_arrays", [](const Context& context, Path path, const Strings& names, const nb::list& arrays,
                               const std::string& format, const nb::dict& options) {
    const std::vector<Array> held = to_arrays(arrays);
    require(names.size() == held.size(), "each array needs one name");
    FileOptions{format, to_attrs(options)}.with_c([&](const frl_file_options* file) {
      check(without_gil([&, name = path.c_str()] {
        return api().array_save(context.get(), name, detail::c_strings(names).data(), detail::unwrap(held).data(),
                                std::ssize(held), file);
      }));
    });
  });
}

}  // namespace ferrule::python
