/// Between types and ONNX's descriptions of them.
#pragma once

#include "onnx/proto.hpp"

namespace ferrule::formats::onnx {

/// Each size that is not a number becomes a new symbol of `editor`. It gives nothing for a type that Ferrule lacks,
/// such as complex numbers, and an unknown type for a null `proto`.
std::optional<Type> read_type(const Editor& editor, const onnx_TypeProto* proto);

/// The dtype must be known.
void write_type(Arena& arena, onnx_TypeProto* proto, const Type& type);

/// Whether the type is complete enough for ONNX to accept it on a model's input or output.
inline bool is_declarable(const Type& type) {
  return type.dtype != DType::unknown && (type.ranked || type.kind != Kind::dense);
}

/// A dense type of known rank as text, such as "float32[?,3]", and back. Other text gives an unknown type.
std::string type_to_text(const Type& type);
Type type_from_text(std::string_view text);

/// A value with no elements, which stands for its dtype and kind in an attribute.
Array empty_value(const Context& context, const Type& type);

}  // namespace ferrule::formats::onnx
