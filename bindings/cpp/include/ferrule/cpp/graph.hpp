/// Graphs, and borrowed handles to their nodes and values.
#pragma once

#include <ferrule/cpp/attr.hpp>

namespace ferrule {

class Node;

/// A borrowed value of a graph: an input, a constant or a node's output. It lives as long as its graph or editor.
class Value {
 public:
  Value() = default;
  explicit Value(const frl_value* raw) : raw_(raw) {}

  /// The C handle.
  const frl_value* get() const { return raw_; }
  /// False if it stands for an input or output that is left out, or for a gradient that is zero.
  explicit operator bool() const { return raw_ != nullptr; }
  /// Whether the two are the same value of the graph.
  bool operator==(const Value&) const = default;

  /// All that the C ABI reports about the value.
  frl_value_info info() const { return detail::get<frl_value_info>(api().value_get_info, raw_); }
  /// The value's name, which is unique within a finished graph.
  std::string name() const { return info().name; }
  /// Whether it is an input, or an output, of the graph.
  bool is_input() const { return (info().flags & FRL_VALUE_INPUT) != 0; }
  bool is_output() const { return (info().flags & FRL_VALUE_OUTPUT) != 0; }
  /// Whether it is a parameter: an input whose value a cached op holds, and that callers do not pass.
  bool is_parameter() const { return (info().flags & FRL_VALUE_PARAMETER) != 0; }
#if FRL_TARGET_ABI >= 2
  /// Whether it is a constant that callers may feed, with arrays of `fed_type`.
  bool is_default() const { return (info().flags & FRL_VALUE_DEFAULT) != 0; }
  /// The type of the arrays that callers may feed in the place of a default.
  Type fed_type() const { return {detail::get<frl_type>(api().value_get_fed_type, raw_), dim_table()}; }
#endif
  /// Whether a node reads it, or it is an output of the graph.
  bool is_used() const { return info().user_count > 0 || is_output(); }
  /// The node that computes it. The result is false for an input or a constant.
  Node producer() const;
  /// The nodes that read it, with one entry for each use and in no particular order.
  std::vector<Node> users() const;

  /// The inferred type, and its dtype alone.
  Type type() const { return {detail::get<frl_type>(api().value_get_type, raw_), dim_table()}; }
  DType dtype() const { return DType{detail::get<frl_type>(api().value_get_type, raw_).dtype}; }
  /// The inferred shape, and its number of axes. Both throw while the rank is unknown.
  Shape shape() const {
    Type known = type();
    if (!known.ranked) fail("the rank of \"", name(), "\" is not known");
    return std::move(known.shape);
  }
  int64_t rank() const { return std::ssize(shape()); }

  /// The contents, or false if they may differ between calls.
  Array constant() const { return Array::share(info().constant); }

  /// The context of the value's graph.
  Context context() const {
    return Context::share(detail::get<frl_graph_info>(api().graph_get_info, info().graph).context);
  }

  /// What inference knows of each element of a small integer array.
  std::optional<Shape> elements() const {
    const frl_value_info value = info();
    if (value.elements == nullptr) return std::nullopt;
    const frl_dim_table* table = dim_table();
    Shape result;
    for (int64_t i = 0; i < value.element_count; ++i) result.emplace_back(value.elements[i], table);
    return result;
  }

 private:
  const frl_dim_table* dim_table() const {
    return detail::get<frl_graph_info>(api().graph_get_info, info().graph).dim_table;
  }

  const frl_value* raw_ = nullptr;
};

/// A list of values, such as a node's inputs.
using Values = std::vector<Value>;

namespace detail {

template <class Wrapper, class Raw>
std::vector<Wrapper> wrap(Raw* const* handles, int64_t count) {
  return std::vector<Wrapper>(handles, handles + count);
}

}  // namespace detail

/// Typed access to attributes, for any class whose `attrs()` lists them.
template <class Self>
class HasAttrs {
 public:
  /// The attribute that has this name, or its default. It throws if there is neither.
  AttrView attr(std::string_view name) const { return list().at(name); }
  /// The attribute's value, as `AttrView::as` converts it.
  template <class T>
  T attr(std::string_view name) const {
    return attr(name).template as<T>();
  }

  /// Whether the attribute was given or has a default.
  bool has_attr(std::string_view name) const { return list().find(name) != nullptr; }
  /// The value of an optional attribute, or `otherwise` if it is not set.
  template <class T>
  T attr_or(std::string_view name, T otherwise) const {
    if (has_attr(name)) return attr<T>(name);
    return otherwise;
  }

 private:
  AttrList list() const { return static_cast<const Self&>(*this).attrs(); }
};

/// A borrowed node of a graph: one use of an op. It lives as long as its graph or editor.
class Node : public HasAttrs<Node> {
 public:
  Node() = default;
  explicit Node(const frl_node* raw) : raw_(raw) {}

  /// The C handle.
  const frl_node* get() const { return raw_; }
  /// False if it stands for no node, as the producer of a graph's input does.
  explicit operator bool() const { return raw_ != nullptr; }
  /// Whether the two are the same node of the graph.
  bool operator==(const Node& other) const { return raw_ == other.raw_; }

  /// All that the C ABI reports about the node.
  frl_node_info info() const { return detail::get<frl_node_info>(api().node_get_info, raw_); }
  /// The node's name, which messages show.
  std::string name() const { return info().name; }
  /// The name of its op, such as "Relu" or "com.example::Swish".
  std::string op() const {
    const frl_node_info node = info();
    return *node.domain == '\0' ? node.op_name : concat(node.domain, "::", node.op_name);
  }
  /// Whether it is a node of `op`, and no plugin has overridden that op. It is safe to ask of a false node.
  bool is(std::string_view op) const {
    return raw_ != nullptr && this->op() == op && info().op != nullptr && !(info().flags & FRL_NODE_OVERRIDDEN);
  }
  /// Whether its op and its subgraphs are pure, so that it may be merged, folded or removed.
  bool is_pure() const { return (info().flags & FRL_NODE_PURE) != 0; }
  /// Whether it has been removed from its editor.
  bool is_removed() const { return (info().flags & FRL_NODE_REMOVED) != 0; }

  /// The inputs and the outputs. One that is left out is false.
  Values inputs() const { return detail::wrap<Value>(info().inputs, input_count()); }
  Values outputs() const { return detail::wrap<Value>(info().outputs, output_count()); }
  /// The lengths of those two lists.
  int64_t input_count() const { return info().input_count; }
  int64_t output_count() const { return info().output_count; }
  /// One input or output. The result is false if it is left out, or if the index is out of range.
  Value input(int64_t index = 0) const {
    const frl_node_info node = info();
    return Value(0 <= index && index < node.input_count ? node.inputs[index] : nullptr);
  }
  Value output(int64_t index = 0) const {
    const frl_node_info node = info();
    return Value(0 <= index && index < node.output_count ? node.outputs[index] : nullptr);
  }

  /// The attributes, defaults included.
  AttrList attrs() const {
    const frl_node_info node = info();
    return {node.attrs, node.attr_count};
  }

  /// The interface of this name that the node's op offers, or null.
  const frl_interface* find_interface(const char* name) const {
    return detail::get<const frl_interface*>(api().node_find_interface, raw_, name);
  }

 private:
  const frl_node* raw_ = nullptr;
};

inline Node Value::producer() const { return Node(info().producer); }

inline std::vector<Node> Value::users() const {
  const frl_value_info value = info();
  return detail::wrap<Node>(value.users, value.user_count);
}

#if FRL_TARGET_ABI >= 2
/// One place where a pattern matches a graph, as `Inspectable::find` gives it.
struct Occurrence {
  explicit Occurrence(const frl_match& match)
      : roots(detail::wrap<Value>(match.roots, match.root_count)),
        nodes(detail::wrap<Node>(match.nodes, match.node_count)),
        names(match.names, match.names + match.name_count),
        values(detail::wrap<Value>(match.values, match.name_count)) {}

  /// The value that has this name in the pattern; false if it is in a part that was not used.
  Value operator[](std::string_view name) const {
    const auto found = std::ranges::find(names, name);
    require(found != names.end(), "the pattern has no name \"", name, "\"");
    return values[found - names.begin()];
  }

  /// The value of each root of the pattern.
  Values roots;
  /// The nodes that were matched.
  std::vector<Node> nodes;
  /// Every name in the pattern.
  Strings names;
  Values values;  ///< The value of each name.
};
#endif

/// The methods that `Graph` and `Editor` share, for reading a graph. `Self::graph()` gives the C graph.
template <class Self>
class Inspectable {
 public:
  /// All that the C ABI reports about the graph.
  frl_graph_info info() const { return detail::get<frl_graph_info>(api().graph_get_info, handle()); }
  /// The context that the graph belongs to.
  Context context() const { return Context::share(info().context); }

  /// The graph's inputs, outputs and constants.
  Values inputs() const { return detail::wrap<Value>(info().inputs, info().input_count); }
  Values outputs() const { return detail::wrap<Value>(info().outputs, info().output_count); }
  Values constants() const { return detail::wrap<Value>(info().constants, info().constant_count); }

  /// The names of the inputs and of the outputs. An output's name may differ from that of its value.
  Strings input_names() const {
    Strings names;
    for (const Value input : inputs()) names.push_back(input.name());
    return names;
  }
  Strings output_names() const {
    const frl_graph_info graph = info();
    return {graph.output_names, graph.output_names + graph.output_count};
  }

#if FRL_TARGET_ABI >= 2
  /// The constants that are defaults of inputs. See `frl_editor_declare_default`.
  Values defaults() const {
    Values values = constants();
    std::erase_if(values, [](Value constant) { return !constant.is_default(); });
    return values;
  }

  /// The outputs' types with the dims that the file declared, for saving. See `frl_graph_get_declared_type`.
  std::vector<Type> declared_output_types() const {
    std::vector<Type> types;
    for (int64_t i = 0; i < info().output_count; ++i)
      types.emplace_back(detail::get<frl_type>(api().graph_get_declared_type, handle(), i), info().dim_table);
    return types;
  }
  /// The declared types of the outputs, in which a size that inference knows is given as its number.
  std::vector<Type> output_types() const {
    std::vector<Type> types = declared_output_types();
    for (size_t i = 0; const Value output : outputs()) {
      Shape& shape = types[i++].shape;
      std::ranges::transform(output.type().shape, shape, shape.begin(),
                             [](Dim inferred, Dim declared) { return inferred.known() ? inferred : declared; });
    }
    return types;
  }

  /// The occurrences of a pattern. See `frl_graph_find`.
  std::vector<Occurrence> find(const std::string& pattern) const {
    std::vector<Occurrence> found;
    const auto keep = [](void* list, const frl_match* match) {
      return guard([&] { static_cast<std::vector<Occurrence>*>(list)->emplace_back(*match); });
    };
    check(api().graph_find(handle(), pattern.c_str(), keep, &found));
    return found;
  }
#endif

  /// A snapshot of the nodes in running order. Nodes that an editor has added may be out of order.
  std::vector<Node> nodes() const {
    std::vector<Node> result = detail::wrap<Node>(info().nodes, info().node_count);
    std::erase_if(result, [](Node node) { return node.is_removed(); });
    return result;
  }

  /// The value or output that has this name. It throws FRL_ERROR_NOT_FOUND if there is none.
  Value value(const std::string& name) const {
    return Value(detail::get<const frl_value*>(api().graph_find_value, handle(), name.c_str()));
  }

  /// The model's metadata, as pairs of a key and a value.
  std::vector<std::pair<std::string, std::string>> metadata() const {
    const frl_graph_info graph = info();
    std::vector<std::pair<std::string, std::string>> result(graph.metadata_count);
    for (size_t i = 0; i < result.size(); ++i) result[i] = {graph.metadata_keys[i], graph.metadata_values[i]};
    return result;
  }

 private:
  const frl_graph* handle() const { return static_cast<const Self&>(*this).graph(); }
};

/// How to read or write a file.
struct FileOptions {
  /// The format's name. If it is empty, the path's suffix decides, or else the contents.
  std::string format;
  /// The options of that format.
  Attrs options;

  /// Calls `body` with a pointer to the C struct, which is valid during that call.
  template <class Body>
  auto with_c(Body body) const {
    const auto raw_options = detail::unwrap(options);
    const frl_file_options raw{sizeof raw, detail::or_null(format), raw_options.data(), std::ssize(options)};
    return body(&raw);
  }
};

/// An immutable model. Copies refer to the same graph.
class Graph : public detail::Handle<Graph, frl_graph, &frl_api::graph_retain, &frl_api::graph_release>,
              public Inspectable<Graph> {
 public:
  /// Reads a model from a file.
  static Graph load(const Context& context, const std::string& path, const FileOptions& options = {}) {
    return options.with_c([&](const frl_file_options* raw) {
      return adopt(detail::get<frl_graph*>(api().graph_load, context.get(), path.c_str(), raw));
    });
  }

  /// Reads a model from a copy of `bytes`.
  static Graph load_bytes(const Context& context, std::string_view bytes, const FileOptions& options = {}) {
    return options.with_c([&](const frl_file_options* raw) {
      return adopt(
          detail::get<frl_graph*>(api().graph_load_bytes, context.get(), bytes.data(), std::ssize(bytes), raw));
    });
  }

  /// Writes the model. If that fails, any old file at `path` stays whole.
  void save(const std::string& path, const FileOptions& options = {}) const {
    options.with_c([&](const frl_file_options* raw) { check(api().graph_save(get(), path.c_str(), raw)); });
  }

  /// A copy whose inputs have these types, as far as they are known, with all else inferred again.
  Graph infer(const std::vector<Type>& input_types) const {
    std::vector<frl_type> raw;
    raw.reserve(input_types.size());
    for (const Type& type : input_types) raw.push_back(type.to_c());
    return adopt(detail::get<frl_graph*>(api().graph_infer, get(), detail::addresses(raw).data(), std::ssize(raw)));
  }

  /// The C handle.
  const frl_graph* graph() const { return get(); }
};

}  // namespace ferrule
