/// The arguments of an op's graph-time callbacks: inference, the gradient rule and the decomposition.
#pragma once

#include <ferrule/cpp/editor.hpp>
#include <functional>

namespace ferrule {

/// One inference of a node. The dtype and rank of each dense input are known, unless the op has `partial_types`; its
/// dims may be symbolic. Whatever is not set stays unknown, which means "not yet".
class Infer : public HasAttrs<Infer> {
 public:
  explicit Infer(frl_infer* raw) : raw_(raw) {}

  frl_infer* get() const { return raw_; }
  Node node() const { return Node(raw_->node); }
  AttrList attrs() const { return node().attrs(); }

  int64_t input_count() const { return raw_->input_count; }
  int64_t output_count() const { return raw_->output_count; }
  bool has_input(int64_t index) const { return 0 <= index && index < input_count() && raw_->inputs[index] != nullptr; }

  Type type(int64_t input = 0) const {
    Type given(raw_type(input), raw_->dim_table);
    return view_ ? view_(input, std::move(given)) : given;
  }
  DType dtype(int64_t input = 0) const { return DType{raw_type(input).dtype}; }
  Shape shape(int64_t input = 0) const { return type(input).shape; }
  int64_t rank(int64_t input = 0) const { return raw_type(input).rank; }

  /// An output that the node does not have is passed over.
  void set_type(int64_t output, const Type& type) const {
    if (output < output_count()) type.write(*raw_->outputs[output]);
  }
  /// With the dtype that the schema implies.
  void set_shape(int64_t output, Shape shape) const {
    if (output < output_count()) set_type(output, {DType{raw_->outputs[output]->dtype}, std::move(shape)});
  }

  /// The contents of an input that the outputs' shapes depend on; false if not known yet. See `frl_infer_require`.
  Array require_array(int64_t input) const {
    return Array::share(detail::get<frl_array*>(api().infer_require, raw_, input));
  }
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

  /// What happens to be known of a small integer input, for passing on with `set_elements`.
  std::optional<Shape> elements(int64_t input) const { return node().input(input).elements(); }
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

/// An editor, and the node that a rule is about.
class Rule : public Editor, public HasAttrs<Rule> {
 public:
  Rule(frl_editor* editor, const frl_node* node) : Editor(editor), node_(node) {}

  Node node() const { return node_; }
  AttrList attrs() const { return node_.attrs(); }
  /// False if it is left out.
  Value input(int64_t index = 0) const { return node_.input(index); }
  /// The node's, not the graph's.
  Values inputs() const { return node_.inputs(); }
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

  Value output(int64_t index = 0) const { return node().output(index); }
  Values outputs() const { return node().outputs(); }
  /// False if it is zero, which that of an op's only output never is.
  Value output_grad(int64_t index = 0) const {
    return Value(0 <= index && index < output_count() ? raw_->output_grads[index] : nullptr);
  }
  bool wants(int64_t input) const { return 0 <= input && input < input_count() && raw_->wanted[input] != 0; }

  /// Sums `grad` over the axes along which `like` was broadcast.
  Value unbroadcast(Value grad, Value like) const { return op("ferrule::SumToShape", {grad, op("Shape", {like})}); }

 private:
  const frl_gradient* raw_;
};

}  // namespace ferrule
