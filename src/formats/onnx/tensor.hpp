/// Between arrays and ONNX's tensors.
#pragma once

#include "onnx/proto.hpp"

namespace ferrule::formats::onnx {

/// `DType::unknown` for an element type that Ferrule lacks.
DType to_dtype(int32_t element_type);

class TensorReader {
 public:
  /// The tensors must have been parsed from `source`, and may keep pointing into its bytes. External data is looked for
  /// in its folder.
  TensorReader(Context context, const Source& source, bool maps = false)
      : context_(std::move(context)), path_(source.path()), file_(source.array()), maps_(maps) {}

  Array read(const onnx_TensorProto* tensor) const;
  /// As a dense array.
  Array read(const onnx_SparseTensorProto* tensor) const;

 private:
  Array read_raw(const onnx_TensorProto* tensor, DType dtype, const Ints& dims) const;
  Array read_external(const onnx_TensorProto* tensor, DType dtype, const Ints& dims) const;

  Context context_;
  std::string path_;
  Array file_;
  bool maps_;  // Whether large external tensors are mapped.
};

/// Fills in every field except the raw data, which string tensors do not use. The tensor points into `array`.
void describe_tensor(Arena& arena, onnx_TensorProto* tensor, std::string_view name, const Array& array);

/// Like `describe_tensor`, but also sets the raw data.
void embed_tensor(Arena& arena, onnx_TensorProto* tensor, std::string_view name, const Array& array);

/// An encoded tensor in two pieces, so that the elements need no copy.
struct EncodedTensor {
  int64_t size() const { return std::ssize(head) + std::ssize(raw_data); }

  std::string head;
  std::string_view raw_data;
};

EncodedTensor encode_tensor(Arena& arena, std::string_view name, const Array& array);

}  // namespace ferrule::formats::onnx
