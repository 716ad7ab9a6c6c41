/// Short ways to declare and decompose the ops of ai.onnx.ml.
#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::ml {

constexpr DTypes kFeatures = dtypes_of<float, double, int32_t, int64_t>;
constexpr DTypes kLabels = DType::int64 | DType::string;

/// One schema covers every version of the op. It yields to a user's op of the same name.
inline OpBuilder& ml_op(Plugin& plugin, const char* name) {
  return plugin.op("ai.onnx.ml", name).pure().flags(FRL_OP_YIELDS);
}

/// Declares optional attributes of one type.
template <class T>
OpBuilder& optional_attrs(OpBuilder& op, std::initializer_list<const char*> names) {
  for (const char* name : names) op.optional_attr<T>(name);
  return op;
}

/// The length of a list, without copying it. It is 0 if the list is left out.
inline int64_t length_of(Node node, const char* list) { return node.has_attr(list) ? node.attr(list).get()->count : 0; }

/// A list of numbers as a constant.
inline Value numbers(const Editor& editor, const Floats& values, const Ints& dims, DType dtype = DType::float32) {
  return editor.constant(Array::from_numbers(editor.context(), dtype, dims, values));
}
inline Value numbers(const Editor& editor, const Floats& values, DType dtype = DType::float32) {
  return numbers(editor, values, {std::ssize(values)}, dtype);
}

/// Whichever is given of a list of int64 and a list of strings, as a vector.
inline Array ints_or_strings(const Context& context, Node node, const char* ints, const char* strings) {
  const int64_t int_count = length_of(node, ints), string_count = length_of(node, strings);
  require((int_count == 0) != (string_count == 0), "it needs either ", ints, " or ", strings);
  if (int_count > 0) return Array::from(context, {int_count}, node.attr<Ints>(ints));
  return Array::from_strings(context, {string_count}, node.attr<Strings>(strings));
}

/// The shape [rows, features] of an input, which may also be a single row of rank 1.
inline Shape table_shape(const Shape& shape) {
  require(shape.size() == 1 || shape.size() == 2, "X must be [rows,features] or [features], not ", shape);
  return shape.size() == 2 ? shape : Shape{1, shape[0]};
}
inline Value as_table(Value x) {
  table_shape(x.shape());
  return x.rank() == 2 ? x : apply("Unsqueeze", {x, Editor(x).ints({0})});
}

/// The position of each element of `x` among `keys`, or the number of keys if it is none of them. Of equal keys, the
/// last one counts. With `must_find`, an element that is no key is an error.
inline Value find_keys(Value x, const Array& keys, bool must_find = false) {
  return apply("ferrule.internal::FindKeys", {x}, {{"keys", keys}, {"must_find", must_find}});
}

}  // namespace ferrule::ml
