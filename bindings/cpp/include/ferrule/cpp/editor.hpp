/// Building and editing graphs.
#pragma once

#include <ferrule/cpp/graph.hpp>

namespace ferrule {

/// Describes a node to add or to run, apart from its inputs. See `frl_node_desc`.
struct NodeDesc {
  /// The op's name, such as "Relu" or "com.example::Swish".
  std::string op;
  /// The attributes. Those that are not listed take their defaults.
  Attrs attrs;
  /// The number of outputs. 0 means as many as the schema requires, and at least one.
  int64_t output_count = 0;
  /// The names of the outputs, which override `output_count`. An empty name leaves an optional output out.
  Strings output_names;
  /// The node's name, for messages.
  std::string name;
  /// The version of the op's domain. 0 means the newest that is loaded.
  int64_t version = 0;
  /// How many of the node's last inputs are outer values that its subgraphs use.
  int64_t capture_count = 0;

  /// A node with the op, given attributes and name of `node`, and the same outputs left out.
  static NodeDesc like(Node node) {
    const frl_node_info info = node.info();
    NodeDesc desc{node.op(), node.attrs().given(), 0, {}, info.name, info.version, info.capture_count};
    for (const Value output : node.outputs()) {
      desc.output_names.push_back(!output ? "" : output.name().empty() ? info.op_name : concat(output.name(), "'"));
    }
    return desc;
  }

  /// Calls `body` with a pointer to the C struct, which is valid during that call.
  template <class Body>
  auto with_c(Body body) const {
    const size_t split = op.rfind("::");
    const std::string domain = split == std::string::npos ? "" : op.substr(0, split);
    const auto raw_attrs = detail::unwrap(attrs);
    const auto names = detail::c_strings(output_names);
    const frl_node_desc raw{.struct_size = sizeof raw,
                            .domain = domain.c_str(),
                            .op_name = op.c_str() + (split == std::string::npos ? 0 : split + 2),
                            .version = version,
                            .name = detail::or_null(name),
                            .attrs = raw_attrs.data(),
                            .attr_count = std::ssize(attrs),
                            .output_count = names.empty() ? output_count : std::ssize(names),
                            .output_names = names.empty() ? nullptr : names.data(),
                            .capture_count = capture_count};
    return body(&raw);
  }
};

/// A borrowed graph that is being built or changed. Passes, gradient rules, decompositions and readers are given one.
/// To start a graph of your own, use `GraphBuilder`.
class Editor : public Inspectable<Editor> {
 public:
  explicit Editor(frl_editor* raw) : raw_(raw) {}
  /// The editor that `value` belongs to.
  explicit Editor(Value value) : raw_(value.info().editor) {}

  /// The C editor, and the C graph that it is editing.
  frl_editor* get() const { return raw_; }
  const frl_graph* graph() const { return detail::get<const frl_graph*>(api().editor_get_graph, raw_); }

  /// Makes a graph from the editor's present state: sorted, verified and inferred again.
  Graph finish() const { return Graph::adopt(detail::get<frl_graph*>(api().editor_finish, raw_)); }

  /// A new symbol, for the shape of an input.
  Dim symbol(const std::string& label = {}) const {
    auto* table = detail::get<frl_dim_table*>(api().editor_get_dim_table, raw_);
    return {detail::get<frl_dim>(api().dim_create_symbol, table, detail::or_null(label)), table};
  }

  /// Appends an input to the graph's signature.
  Value add_input(const std::string& name, const Type& type = {}) const {
    const frl_type raw = type.to_c();
    return Value(detail::get<const frl_value*>(api().editor_add_input, raw_, name.c_str(), &raw));
  }
  /// Appends an output to the graph's signature. Without a name, it takes that of the value.
  void add_output(Value value, const std::string& name = {}) const {
    check(api().editor_add_output(raw_, detail::or_null(name), value.get()));
  }
  /// Appends an input with an initial value, which a cached op holds and callers do not pass. See
  /// `frl_editor_add_parameter`.
  Value add_parameter(const std::string& name, const Array& array) const {
    return Value(detail::get<const frl_value*>(api().editor_add_parameter, raw_, name.c_str(), array.get()));
  }
  /// Makes `value` the parameter's value in the next call.
  void update_parameter(Value parameter, Value value) const {
    check(api().editor_update_parameter(raw_, parameter.get(), value.get()));
  }
  /// Sets one entry of the model's metadata.
  void set_metadata(const std::string& key, const std::string& value) const {
    check(api().editor_set_metadata(raw_, key.c_str(), value.c_str()));
  }
  /// Records the type that a file declares for a node's output. It is used only while no plugin provides the op.
  void set_hint(Value value, const Type& type) const {
    const frl_type raw = type.to_c();
    check(api().editor_set_type_hint(raw_, value.get(), &raw));
  }

  /// Adds a constant. It may share the array's elements, so they must not change later.
  Value constant(const Array& array, const std::string& name = {}) const {
    return Value(detail::get<const frl_value*>(api().editor_add_constant, raw_, detail::or_null(name), array.get()));
  }
  /// Adds a constant int64 vector.
  Value ints(const Ints& values) const { return constant(Array::from(context(), {std::ssize(values)}, values)); }
  /// Adds a constant int64 of rank 0.
  Value integer(int64_t value) const { return constant(Array::from(context(), {}, Ints{value})); }
  /// Adds a constant of rank 0.
  Value scalar(double value, DType dtype) const { return constant(Array::from_numbers(context(), dtype, {}, {value})); }
  /// Adds a scalar with the dtype of `like`, even if that dtype is not known yet.
  Value scalar(double value, Value like) const {
    const DType dtype = like.dtype();
    return dtype != DType::unknown ? scalar(value, dtype) : op("CastLike", {scalar(value, DType::float64), like});
  }

  /// Adds a node, checks it against its op's schema, and infers its outputs.
  Node add_node(const NodeDesc& desc, const Values& inputs) const {
    return desc.with_c([&](const frl_node_desc* raw) {
      return Node(detail::get<const frl_node*>(api().editor_add_node, raw_, raw, detail::unwrap(inputs).data(),
                                               std::ssize(inputs)));
    });
  }
  /// Adds a node and returns its first output.
  Value op(std::string op, const Values& inputs, Attrs attrs = {}) const {
    return add_node({std::move(op), std::move(attrs)}, inputs).output();
  }
  /// Adds a node with `count` outputs and returns them.
  Values op(std::string op, const Values& inputs, Attrs attrs, int64_t count) const {
    return add_node({std::move(op), std::move(attrs), count}, inputs).outputs();
  }

  /// Makes the graph's outputs and the users of `value` use `replacement`. The nodes that were added to compute the
  /// replacement go on using `value`, so `replace(x, f(x))` inserts `f` after `x`.
  void replace(Value value, Value replacement) const {
    check(api().editor_replace(raw_, value.get(), replacement.get()));
  }
  /// Replaces each of the node's outputs that is used, and removes it.
  void replace(Node node, const Values& replacements) const {
    const Values outputs = node.outputs();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] && outputs[i].is_used()) replace(outputs[i], i < replacements.size() ? replacements[i] : Value());
    }
    remove(node);
  }
  /// Makes `value` the node's input number `index`.
  void set_input(Node node, int64_t index, Value value) const {
    check(api().editor_set_input(raw_, node.get(), index, value.get()));
  }
  /// Removes a node whose outputs nothing uses.
  void remove(Node node) const { check(api().editor_remove_node(raw_, node.get())); }
  /// Infers a node's outputs again, after its inputs have changed.
  void infer(Node node) const { check(api().editor_infer_node(raw_, node.get())); }

  /// Adds the node's decomposition, if it has one, and returns what stands for its outputs.
  std::optional<Values> decompose(Node node) const {
    std::vector<const frl_value*> values(node.output_count());
    if (!detail::get<int32_t>(api().editor_decompose, raw_, node.get(), values.data())) return std::nullopt;
    return Values(values.begin(), values.end());
  }

  /// Applies the node's gradient rule, if it has one, and returns the gradients of its inputs.
  std::optional<Values> differentiate(Node node, const Values& output_grads, const std::vector<uint8_t>& wanted) const {
    require(std::ssize(output_grads) == node.output_count() && std::ssize(wanted) == node.input_count(),
            "a gradient needs one entry for each output and one for each input");
    std::vector<const frl_value*> grads(wanted.size());
    const auto done = detail::get<int32_t>(api().editor_differentiate, raw_, node.get(),
                                           detail::unwrap(output_grads).data(), wanted.data(), grads.data());
    if (!done) return std::nullopt;
    return Values(grads.begin(), grads.end());
  }

  /// Moves `nodes` into the subgraph "body" of one new node.
  Node outline(const std::vector<Node>& nodes, const NodeDesc& desc) const {
    return desc.with_c([&](const frl_node_desc* raw) {
      return Node(detail::get<const frl_node*>(api().editor_outline, raw_, detail::unwrap(nodes).data(),
                                               std::ssize(nodes), raw));
    });
  }

#if FRL_TARGET_ABI >= 2
  /// Adds or changes these attributes of the node, and keeps its others.
  void set_attrs(Node node, const Attrs& changes) const {
    const Attrs attrs = node.attrs().given_with(changes);
    check(api().editor_set_attrs(raw_, node.get(), detail::unwrap(attrs).data(), std::ssize(attrs)));
  }

  /// Inlines `other` on these inputs, and returns what stands for its outputs.
  Values add_graph(const Graph& other, const Values& inputs) const {
    std::vector<const frl_value*> outputs(other.info().output_count);
    check(api().editor_add_graph(raw_, other.get(), detail::unwrap(inputs).data(), std::ssize(inputs), outputs.data()));
    return {outputs.begin(), outputs.end()};
  }

  /// Gives an input of the graph another name, or another type. A pass that calls these two, `set_inputs`,
  /// `set_outputs` or `cut` must have the flag FRL_PASS_CHANGES_SIGNATURE.
  void rename_input(Value input, const std::string& name) const {
    check(api().editor_change_input(raw_, input.get(), name.c_str(), nullptr));
  }
  void retype_input(Value input, const Type& type) const {
    const frl_type raw = type.to_c();
    check(api().editor_change_input(raw_, input.get(), nullptr, &raw));
  }
  /// Keeps only these of the inputs, in this order.
  void set_inputs(const Values& inputs) const {
    check(api().editor_set_inputs(raw_, detail::unwrap(inputs).data(), std::ssize(inputs)));
  }
  /// Replaces the graph's outputs. Without `names`, they take the names of their values.
  void set_outputs(const Values& outputs, const Strings& names = {}) const {
    require(names.empty() || names.size() == outputs.size(), outputs.size(), " outputs have ", names.size(), " names");
    check(api().editor_set_outputs(raw_, names.empty() ? nullptr : detail::c_strings(names).data(),
                                   detail::unwrap(outputs).data(), std::ssize(outputs)));
  }
  /// Keeps only the part that computes `outputs` from `inputs`, which may be any values.
  void cut(const Values& inputs, const Values& outputs) const {
    check(api().editor_cut(raw_, detail::unwrap(inputs).data(), std::ssize(inputs), detail::unwrap(outputs).data(),
                           std::ssize(outputs)));
  }

  /// Lets a reader record the type that its file declares for an output.
  void declare_output(int64_t output, const Type& type) const {
    const frl_type raw = type.to_c();
    check(api().editor_declare_output(raw_, output, &raw));
  }
  /// Lets callers feed arrays of `type` in the place of a constant. See `frl_editor_declare_default`.
  void declare_default(Value constant, const Type& type) const {
    const frl_type raw = type.to_c();
    check(api().editor_declare_default(raw_, constant.get(), &raw));
  }
#endif

 private:
  frl_editor* raw_;
};

/// An editor that owns the graph that it builds. Call `finish` to get the result.
class GraphBuilder : public Editor {
 public:
  /// Starts from a copy of `base`, or else from an empty graph. `flags` are FRL_EDITOR_*.
  explicit GraphBuilder(const Context& context, const Graph& base = {}, uint64_t flags = 0)
      : Editor(detail::get<frl_editor*>(api().editor_create, context.get(), base.get(), flags)),
        owner_(get(), api().editor_release) {}

 private:
  std::unique_ptr<frl_editor, void (*)(frl_editor*)> owner_;
};

/// Adds a node to the editor that its first input is in.
inline Value apply(std::string op, const Values& inputs, Attrs attrs = {}) {
  require(!inputs.empty() && inputs[0], op, " is applied to no value");
  return Editor(inputs[0]).op(std::move(op), inputs, std::move(attrs));
}

/// One side of an arithmetic operator: a value, or a number that takes the dtype of the other side.
class Operand {
 public:
  Operand(Value value) : value_(value) { require(value != Value(), "arithmetic on a value that is left out"); }
  Operand(double number) : number_(number) {}
  Operand(AttrView attr) : number_(attr.as<double>()) {}

  /// Adds a node of the binary op `op`. At least one operand must be a value.
  static Value combine(const char* op, Operand a, Operand b) { return apply(op, {a.beside(b), b.beside(a)}); }

 private:
  Value beside(Operand other) const { return value_ ? value_ : Editor(other.value_).scalar(number_, other.value_); }

  Value value_;
  double number_ = 0;
};

/// These operators add nodes to the editor of their operands, so that rules read like the maths. In a product of two
/// values, one of the dtype bool acts as a mask of 0 and 1.
inline Value operator+(Operand a, Operand b) { return Operand::combine("Add", a, b); }
inline Value operator-(Operand a, Operand b) { return Operand::combine("Sub", a, b); }
inline Value operator*(Operand a, Operand b) { return Operand::combine("Mul", a, b); }
inline Value operator*(Value a, Value b) {
  if (b.dtype() == DType::boolean) std::swap(a, b);
  return a.dtype() == DType::boolean ? apply("Where", {a, b, Editor(b).scalar(0, b)}) : apply("Mul", {a, b});
}
inline Value operator/(Operand a, Operand b) { return Operand::combine("Div", a, b); }
/// Each comparison adds a node whose output has the dtype bool. `equal` compares elements, whereas `==` on two values
/// says whether they are the same value.
inline Value operator<(Operand a, Operand b) { return Operand::combine("Less", a, b); }
inline Value operator>(Operand a, Operand b) { return Operand::combine("Greater", a, b); }
inline Value operator<=(Operand a, Operand b) { return Operand::combine("LessOrEqual", a, b); }
inline Value operator>=(Operand a, Operand b) { return Operand::combine("GreaterOrEqual", a, b); }
inline Value equal(Operand a, Operand b) { return Operand::combine("Equal", a, b); }
/// Each of these adds a node of the ONNX op of that name. The unary minus adds Neg.
inline Value pow(Operand a, Operand b) { return Operand::combine("Pow", a, b); }
inline Value operator-(Value x) { return apply("Neg", {x}); }
inline Value abs(Value x) { return apply("Abs", {x}); }
inline Value exp(Value x) { return apply("Exp", {x}); }
inline Value log(Value x) { return apply("Log", {x}); }
inline Value sqrt(Value x) { return apply("Sqrt", {x}); }
inline Value tanh(Value x) { return apply("Tanh", {x}); }
inline Value sigmoid(Value x) { return apply("Sigmoid", {x}); }
/// Adds a Cast node, unless `x` already has the dtype.
inline Value cast(Value x, DType dtype) { return x.dtype() == dtype ? x : apply("Cast", {x}, {{"to", dtype}}); }

}  // namespace ferrule
