/// The MXNet node that is being translated, and shorthands for adding Ferrule nodes.
#pragma once

#include <limits>

#include "symbol.hpp"

namespace ferrule::mxnet {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// The end of an axis, for slices.
constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

/// Thrown by a translation that needs a rank, size or dtype that is not known yet. It is then retried for each plan.
struct Undecided {};

/// One MXNet node, with the editor that its translation goes to.
class Op : public Editor, public Settings {
 public:
  Op(const Editor& editor, const SymbolNode& node, Values inputs, bool numpy)
      : Editor(editor), Settings(node.settings), node_(node), inputs_(std::move(inputs)), numpy_(numpy) {}

  using Settings::integer;

  size_t count() const { return inputs_.size(); }
  /// A dense input.
  Value in(size_t index = 0) const;
  Values all_in() const;
  Value maybe_sparse_in(size_t index) const;

  /// Adds a node that has the MXNet node's name, for messages and profiles.
  Value emit(std::string op, const Values& inputs, Attrs attrs = {}) const;
  Values emit(std::string op, const Values& inputs, Attrs attrs, int64_t output_count) const;

  /// Whether it is one of the NumPy-style ops.
  bool is_numpy_op() const { return node_.op.starts_with("_np"); }
  /// Whether shapes may have rank 0, and dims of 0 that do not mean "unknown".
  bool has_numpy_shapes() const { return numpy_ || is_numpy_op(); }
  /// Without NumPy's shapes, MXNet gives [1] for a scalar.
  Value no_scalar(Value x) const;

  /// Adds a node that stands for this one until a plan knows the types of its inputs.
  Values defer(size_t used_outputs) const;

 private:
  const SymbolNode& node_;
  Values inputs_;
  bool numpy_;
};

// These throw Undecided while the answer is not known.
int64_t rank_of(Value x);
DType element_type(Value x);
int64_t size_of(Value x, int64_t axis);

/// The size of an axis, or the sizes of a range of them, as an int64 vector.
Value extent(Value x, int64_t axis);
Value extents(Value x, int64_t begin = 0, int64_t end = kEnd);

/// Some dims of a shape: a number, numbers, or an int64 vector.
struct Sizes {
  Sizes(int64_t number) : numbers{number} {}
  Sizes(Ints numbers) : numbers(std::move(numbers)) {}
  Sizes(Value value) : value(value) {}

  Ints numbers;
  Value value;
};

Value join_sizes(const Editor& editor, const std::vector<Sizes>& sizes);
/// A 0 copies the input's dim, and a -1 stands for the rest.
Value reshape(Value x, const std::vector<Sizes>& sizes);
Value transpose(Value x, const Ints& order);
Value move_axis(Value x, int64_t from, int64_t to);
Value swap_axes(Value x, int64_t a, int64_t b);
Value unsqueeze(Value x, const Ints& axes);
Value squeeze(Value x, const Ints& axes);
Value slice(Value x, int64_t axis, Sizes begin, Sizes end);
/// One index of an axis, which is dropped.
Value pick(Value x, int64_t axis, int64_t index);
Value concatenate(const Values& parts, int64_t axis);
/// Gives a vector the axes of size 1 that make it run along `axis` of `x`.
Value along(Value vector, Value x, int64_t axis);
/// The numbers from `begin` up to `end`.
Ints axes_from(int64_t begin, int64_t end);
/// 0, 1, 2... as int64, for each index of an axis.
Value positions(Value x, int64_t axis);

Value cast_like(Value x, Value like);
/// Integers and bools become float32.
Value as_float(Value x);
Value is_nonzero(Value x);
Value fill(Value scalar, Value shape);
Value fill_like(Value x, double number);
Value floats(const Editor& editor, const Floats& numbers, DType dtype = DType::float32);

inline Value minimum(Operand a, Operand b) { return Operand::combine("Min", a, b); }
inline Value maximum(Operand a, Operand b) { return Operand::combine("Max", a, b); }
inline Value where(Value condition, Value a, Value b) { return apply("Where", {condition, a, b}); }
inline Value where(Value condition, Value a, double b) { return where(condition, a, Editor(a).scalar(b, a)); }
inline Value both(Value a, Value b) { return apply("And", {a, b}); }
inline Value negation(Value x) { return apply("Not", {x}); }
inline Value floor(Value x) { return apply("Floor", {x}); }
/// Returns `value` in the forward pass, but sends its gradient to `surrogate`.
inline Value straight_through(Value value, Value surrogate) {
  return apply("ferrule::StraightThrough", {value, surrogate});
}
/// Applies the ONNX reduction named `op`, such as "ReduceSum". With no axes, it returns `x` unchanged.
Value reduce(const char* op, Value x, const Ints& axes, bool keep_dims);

}  // namespace ferrule::mxnet
