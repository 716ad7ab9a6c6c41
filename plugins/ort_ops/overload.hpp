/// One OrtCustomOp. A library may have several of one name, for different dtypes or versions.
#pragma once

#include "api.hpp"

namespace ferrule::ort_ops {

/// The versions of ONNX Runtime's API that added members to OrtCustomOp.
constexpr uint32_t kWithOptionalPorts = 8, kWithVariadicPorts = 14, kWithStatuses = 16, kWithInference = 17;

struct Overload {
  struct Port {
    DType dtype;  // Unknown if it takes any.
    bool is_optional, is_variadic;
  };

  explicit Overload(const OrtCustomOp* op);

  bool takes(Node node) const;
  /// An output declared with any dtype takes the dtype of the first input that is also declared with any dtype.
  DType output_dtype(Node node, int64_t index) const;
  void infer(const Infer& infer) const;

  const OrtCustomOp* op;
  std::string name;
  bool is_for_cpu = true;
  int64_t first_version = 1, last_version = INT32_MAX;
  std::vector<Port> inputs, outputs;
};

/// Converts a type for the library. An unknown size is labelled "dimN", where N is its index in `symbols`.
OrtTensorTypeAndShapeInfo describe(const Type& type, Shape& symbols);

}  // namespace ferrule::ort_ops
