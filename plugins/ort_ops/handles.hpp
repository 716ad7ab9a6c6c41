/// What the opaque handles of ONNX Runtime's C API are here. Both number their dtypes as ONNX does.
#pragma once

#include <onnxruntime_c_api.h>

#include <ferrule/plugin.hpp>

struct OrtStatus {
  OrtErrorCode code;
  std::string message;
};

struct OrtCustomOpDomain {
  std::string name;
  std::vector<const OrtCustomOp*> ops;
};

/// What a library's RegisterCustomOps adds to.
struct OrtSessionOptions {
  std::vector<OrtCustomOpDomain> domains;
};

/// All memory is the CPU's.
struct OrtMemoryInfo {};

struct OrtTensorTypeAndShapeInfo {
  ferrule::DType dtype = ferrule::DType::unknown;
  bool has_shape = true;
  ferrule::Ints dims;       // Negative where the size is not known.
  ferrule::Strings labels;  // For the first of the dims.
};

struct OrtTypeInfo {
  OrtTensorTypeAndShapeInfo tensor;
};

/// A dense tensor.
struct OrtValue {
  /// Numbers are shared, and strings are copied.
  template <class Self>
  static OrtValue over(const ferrule::Viewable<Self>& array) {
    OrtValue value{array.dtype(), {array.dims().begin(), array.dims().end()}, array.data()};
    if (!value.has_strings()) return value;
    for (const std::string_view text : array.strings()) value.strings.emplace_back(text);
    return value;
  }

  bool has_strings() const { return dtype == ferrule::DType::string; }

  ferrule::DType dtype;
  ferrule::Ints dims;
  void* data = nullptr;
  ferrule::Strings strings;
  std::shared_ptr<void> owner;  // Of `data`, unless that is borrowed.
};

struct OrtLogger {
  frl_context* context;  // A plugin must not retain it.
};

struct OrtOpAttr {
  ferrule::Attr attr;
};

/// All that a kernel may ask about its node, which it may keep for longer than the node lives.
struct OrtKernelInfo {
  struct Port {
    std::string name;
    OrtTypeInfo type;
    std::optional<OrtValue> constant;
  };

  std::string name, domain, op;
  int version;
  ferrule::Attrs attrs;
  std::vector<Port> inputs, outputs;
  OrtLogger logger;
};

struct OrtKernelContext {
  const ferrule::Call& call;
  std::span<const ferrule::DType> output_dtypes;
  OrtLogger logger;
  std::vector<std::optional<OrtValue>> inputs;
  std::vector<std::optional<OrtValue>> outputs;  // Each once the kernel has asked for it.
};

struct OrtShapeInferContext {
  std::vector<OrtTensorTypeAndShapeInfo> inputs;
  std::vector<OrtOpAttr> attrs;
  mutable std::vector<std::optional<OrtTensorTypeAndShapeInfo>> outputs;
};
