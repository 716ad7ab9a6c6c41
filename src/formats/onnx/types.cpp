#include "onnx/types.hpp"

#include <ranges>

#include "onnx/tensor.hpp"

namespace ferrule::formats::onnx {
namespace {

Dim read_dim(const Editor& editor, const onnx_TensorShapeProto_Dimension* dim) {
  // Some exporters write -1 for a size that they do not know.
  if (onnx_TensorShapeProto_Dimension_has_dim_value(dim) && onnx_TensorShapeProto_Dimension_dim_value(dim) >= 0) {
    return onnx_TensorShapeProto_Dimension_dim_value(dim);
  }
  return editor.symbol(checked_text(view(onnx_TensorShapeProto_Dimension_dim_param(dim))));
}

/// ONNX Runtime has only maps whose keys are int64 or strings, and whose values are single elements.
std::optional<Type> read_map_type(const Editor& editor, const onnx_TypeProto_Map* map, bool is_sequence) {
  const DType keys = to_dtype(onnx_TypeProto_Map_key_type(map));
  const onnx_TypeProto* values = onnx_TypeProto_Map_value_type(map);
  if ((keys != DType::int64 && keys != DType::string) || values == nullptr || !onnx_TypeProto_has_tensor_type(values))
    return std::nullopt;
  const DType dtype = to_dtype(onnx_TypeProto_Tensor_elem_type(onnx_TypeProto_tensor_type(values)));
  if (dtype == DType::unknown) return std::nullopt;
  Shape shape{editor.symbol()};
  if (is_sequence) shape.push_back(editor.symbol());
  return Type(dtype, shape, keys == DType::int64 ? Kind::int_map : Kind::string_map);
}

void write_map_type(Arena& arena, onnx_TypeProto* proto, const Type& type) {
  if (type.shape.size() == 2)
    proto = arena(onnx_TypeProto_Sequence_mutable_elem_type, arena(onnx_TypeProto_mutable_sequence_type, proto));
  onnx_TypeProto_Map* map = arena(onnx_TypeProto_mutable_map_type, proto);
  onnx_TypeProto_Map_set_key_type(map, type.kind == Kind::int_map ? onnx_TensorProto_INT64 : onnx_TensorProto_STRING);
  write_type(arena, arena(onnx_TypeProto_Map_mutable_value_type, map), Type(type.dtype, Shape()));
}

}  // namespace

std::optional<Type> read_type(const Editor& editor, const onnx_TypeProto* proto) {
  if (proto == nullptr || onnx_TypeProto_value_case(proto) == onnx_TypeProto_value_NOT_SET) return Type();
  Kind kind = Kind::dense;
  if (onnx_TypeProto_has_optional_type(proto)) {
    kind = Kind::optional;
    proto = onnx_TypeProto_Optional_elem_type(onnx_TypeProto_optional_type(proto));
  }
  if (proto != nullptr && onnx_TypeProto_has_sequence_type(proto)) {
    kind = kind == Kind::optional ? Kind::optional_sequence : Kind::sequence;
    proto = onnx_TypeProto_Sequence_elem_type(onnx_TypeProto_sequence_type(proto));
  }
  if (proto == nullptr) return Type();
  if (onnx_TypeProto_has_map_type(proto) && (kind == Kind::dense || kind == Kind::sequence))
    return read_map_type(editor, onnx_TypeProto_map_type(proto), kind == Kind::sequence);
  if (!onnx_TypeProto_has_tensor_type(proto)) return std::nullopt;

  const onnx_TypeProto_Tensor* tensor = onnx_TypeProto_tensor_type(proto);
  const int32_t element_type = onnx_TypeProto_Tensor_elem_type(tensor);
  if (element_type == onnx_TensorProto_UNDEFINED) return Type();
  Type type(to_dtype(element_type), kind);
  if (type.dtype == DType::unknown) return std::nullopt;
  type.ranked = onnx_TypeProto_Tensor_has_shape(tensor);
  if (!type.ranked) return type;
  const auto dims = list(onnx_TensorShapeProto_dim, onnx_TypeProto_Tensor_shape(tensor));
  require(dims.size() <= FRL_MAX_RANK, "rank ", dims.size(), " is above the limit of ", +FRL_MAX_RANK);
  for (const auto* dim : dims) type.shape.push_back(read_dim(editor, dim));
  return type;
}

void write_type(Arena& arena, onnx_TypeProto* proto, const Type& type) {
  if (type.kind == Kind::csr || type.kind == Kind::row_sparse) unsupported("ONNX has no type for ", type);
  if (is_map(type.kind)) return write_map_type(arena, proto, type);
  if (type.kind == Kind::optional || type.kind == Kind::optional_sequence) {
    proto = arena(onnx_TypeProto_Optional_mutable_elem_type, arena(onnx_TypeProto_mutable_optional_type, proto));
  }
  if (type.kind == Kind::sequence || type.kind == Kind::optional_sequence) {
    proto = arena(onnx_TypeProto_Sequence_mutable_elem_type, arena(onnx_TypeProto_mutable_sequence_type, proto));
  }
  onnx_TypeProto_Tensor* tensor = arena(onnx_TypeProto_mutable_tensor_type, proto);
  onnx_TypeProto_Tensor_set_elem_type(tensor, static_cast<int32_t>(type.dtype));
  if (!type.ranked) return;
  onnx_TensorShapeProto* shape = arena(onnx_TypeProto_Tensor_mutable_shape, tensor);
  for (const Dim dim : type.shape) {
    onnx_TensorShapeProto_Dimension* entry = arena(onnx_TensorShapeProto_add_dim, shape);
    if (dim.known()) {
      onnx_TensorShapeProto_Dimension_set_dim_value(entry, dim.value());
    } else if (const std::string label = label_of(dim); !label.empty()) {
      onnx_TensorShapeProto_Dimension_set_dim_param(entry, arena.keep(label));
    }
  }
}

std::string type_to_text(const Type& type) {
  Strings dims;
  for (const Dim dim : type.shape) dims.push_back(dim.known() ? concat(dim.value()) : "?");
  return concat(type.dtype, dims);
}

Type type_from_text(std::string_view text) {
  const size_t open = text.find('[');
  if (open == std::string_view::npos || !text.ends_with(']')) return {};
  Type type(dtype_named(text.substr(0, open)), Shape());
  for (const auto item : std::views::split(text.substr(open + 1, text.size() - open - 2), ',')) {
    const auto size = to_number<uint32_t>({item.begin(), item.end()});
    type.shape.push_back(size ? Dim(*size) : Dim());
  }
  return type;
}

Array empty_value(const Context& context, const Type& type) {
  if (is_map(type.kind)) unsupported("a map is not supported here");
  if (type.kind != Kind::dense) return Array::compose(context, Type(type.dtype, type.kind), {});
  return type.dtype == DType::string ? Array::from_strings(context, {0}, {}) : Array::create(context, type.dtype, {0});
}

}  // namespace ferrule::formats::onnx
