/// The arguments of an op's graph-time callbacks: inference, the gradient rule and the decomposition.
#pragma once

#include <ferrule/cpp/editor.hpp>
#include <functional>

namespace ferrule {

/// The argument of an op's shape inference, which sets the types of one node's outputs. The dtype and rank of each
/// dense input are known, unless the op has `partial_types`, but its dims may be symbolic. Whatever the function does
/// not set stays unknown.
class Infer : public HasAttrs<Infer> {
 public:
  explicit Infer(frl_infer* raw) : raw_(raw) {}

  /// The C struct.
  frl_infer* get() const { return raw_; }
  /// The node whose outputs are inferred, and its attributes.
  Node node() const { return Node(raw_->node); }
  AttrList attrs() const { return node().attrs(); }

  /// How many inputs and outputs the node has.
  int64_t input_count() const { return raw_->input_count; }
  int64_t output_count() const { return raw_->output_count; }
  /// False for an optional input that is left out.
  bool has_input(int64_t index) const { return 0 <= index && index < input_count() && raw_->inputs[index] != nullptr; }

  /// The type of an input, or one part of that type. These throw if the input is left out.
  Type type(int64_t input = 0) const {
    Type given(raw_type(input), raw_->dim_table);
    return view_ ? view_(input, std::move(given)) : given;
  }
  DType dtype(int64_t input = 0) const { return DType{raw_type(input).dtype}; }
  Shape shape(int64_t input = 0) const { return type(input).shape; }
  int64_t rank(int64_t input = 0) const { return raw_type(input).rank; }

  /// Sets the type of an output. It does nothing if the node has no such output.
  void set_type(int64_t output, const Type& type) const {
    if (output < output_count()) type.write(*raw_->outputs[output]);
  }
  /// Makes an output a dense array of this shape, with the dtype that the schema implies.
  void set_shape(int64_t output, Shape shape) const {
    if (output < output_count()) set_type(output, {DType{raw_->outputs[output]->dtype}, std::move(shape)});
  }

  /// Says that the outputs' shapes depend on the contents of an input, and returns the contents. The result is false if
  /// they are not known yet, and inference then runs again for each plan. See `frl_infer_require`.
  Array require_array(int64_t input) const {
    return Array::share(detail::get<frl_array*>(api().infer_require, raw_, input));
  }
  /// The same as `require_array`, with the contents as integers.
  std::optional<Ints> require_ints(int64_t input) const {
    const Array array = require_array(input);
    return array ? std::optional(array.to_vector<int64_t>()) : std::nullopt;
  }
  /// The same for an integer input whose elements may stay symbolic, such as a shape.
  std::optional<Shape> require_dims(int64_t input) const {
    if (auto symbolic = elements(input)) return symbolic;
    const auto numbers = require_ints(input);
    return numbers ? std::optional(to_shape(*numbers)) : std::nullopt;
  }

  /// What is known of the elements of a small integer input. Unlike `require_dims`, it never asks for the contents.
  std::optional<Shape> elements(int64_t input) const { return node().input(input).elements(); }
  /// States the elements of a small integer output, so that inference of later nodes can use them.
  void set_elements(int64_t output, const Shape& elements) const {
    check(api().infer_set_elements(raw_, output, detail::unwrap(elements).data(), std::ssize(elements)));
  }

  /// The output types of a subgraph. Its first inputs have the types `leading`, and the rest are the node's last.
  std::vector<Type> subgraph(const Graph& graph, const std::vector<Type>& leading = {}) const {
    const frl_graph_info info = graph.info();
    std::vector<frl_type> given;
    given.reserve(leading.size());
    for (const Type& type : leading) given.push_back(type.to_c());
    auto inputs = detail::addresses(given);
    inputs.resize(std::max<size_t>(info.input_count, given.size()));

    std::vector<frl_type> inferred(info.output_count, frl_type{.struct_size = sizeof(frl_type)});
    std::vector<frl_type*> outputs(inferred.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = &inferred[i];
    check(
        api().infer_subgraph(raw_, graph.get(), inputs.data(), std::ssize(inputs), outputs.data(), info.output_count));

    std::vector<Type> result;
    result.reserve(inferred.size());
    for (const frl_type& type : inferred) result.emplace_back(type, raw_->dim_table);
    return result;
  }

  /// The same inference, in which each input seems to have the shape that `view(input, type)` gives it.
  Infer seeing(std::function<Type(int64_t, Type)> view) const {
    Infer other(raw_);
    other.view_ = std::move(view);
    return other;
  }

 private:
  const frl_type& raw_type(int64_t input) const {
    require(has_input(input), "input ", input, " is left out");
    return *raw_->inputs[input];
  }

  frl_infer* raw_;
  std::function<Type(int64_t, Type)> view_;
};

/// The argument of a rule that adds nodes for one node, such as a decomposition. It is also the editor to add them to.
class Rule : public Editor, public HasAttrs<Rule> {
 public:
  Rule(frl_editor* editor, const frl_node* node) : Editor(editor), node_(node) {}

  /// The node that the rule is applied to, and its attributes.
  Node node() const { return node_; }
  AttrList attrs() const { return node_.attrs(); }
  /// One of the node's inputs. The result is false if it is left out.
  Value input(int64_t index = 0) const { return node_.input(index); }
  /// The inputs of the node. This hides `Editor::inputs`, which lists those of the graph.
  Values inputs() const { return node_.inputs(); }
  /// How many inputs and outputs the node has.
  int64_t input_count() const { return node_.input_count(); }
  int64_t output_count() const { return node_.output_count(); }

 private:
  Node node_;
};

/// The argument of a decomposition, which returns the value or values for the node's outputs, or none to decline.
/// Dims may be symbolic; one that declines for that reason is asked again, with numbers, for each plan.
using Decomposition = Rule;

/// The argument of a gradient rule, which returns the gradient of the first input, or one for each input in order.
/// A false or missing one is zero.
class Gradient : public Rule {
 public:
  explicit Gradient(const frl_gradient* raw) : Rule(raw->editor, raw->node), raw_(raw) {}

  /// One of the node's outputs, or all of them.
  Value output(int64_t index = 0) const { return node().output(index); }
  Values outputs() const { return node().outputs(); }
  /// The gradient of an output. The result is false if the gradient is zero, which never happens for an op with one
  /// output.
  Value output_grad(int64_t index = 0) const {
    return Value(0 <= index && index < output_count() ? raw_->output_grads[index] : nullptr);
  }
  /// Whether the gradient of this input is needed.
  bool wants(int64_t input) const { return 0 <= input && input < input_count() && raw_->wanted[input] != 0; }

  /// Sums `grad` over the axes along which `like` was broadcast.
  Value unbroadcast(Value grad, Value like) const { return op("ferrule::SumToShape", {grad, op("Shape", {like})}); }

 private:
  const frl_gradient* raw_;
};

}  // namespace ferrule
