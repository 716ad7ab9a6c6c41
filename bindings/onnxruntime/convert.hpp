/// ONNX Runtime's tensors, attributes and errors in Ferrule's terms. Both number their dtypes as ONNX does.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <ferrule/ferrule.hpp>

namespace ferrule::ort {

/// An op of a loaded plugin.
struct Op {
  Context context;
  const frl_op_desc* schema;

  std::string full_name() const { return concat(schema->domain, "::", schema->name); }
  NodeDesc node(Attrs attrs, Strings output_names) const {
    return {full_name(), std::move(attrs), 0, std::move(output_names), {}, schema->version};
  }
};

/// Takes the host's function table. Returns the error to give if the host is too old.
OrtStatus* connect(const OrtApiBase& host);

/// Whether the host is this release, such as "1.26", or a later one.
bool host_is_at_least(const char* version);

/// Runs the body of a callback, and turns whatever it throws into the callback's result.
template <class Body>
OrtStatus* status_of(Body body) noexcept {
  frl_error* error = guard(body);
  if (error == nullptr) return nullptr;
  const OrtErrorCode code = frl_error_code(error) == FRL_ERROR_INVALID_ARGUMENT ? ORT_INVALID_ARGUMENT : ORT_FAIL;
  OrtStatus* status = Ort::GetApi().CreateStatus(code, frl_error_message(error));
  frl_error_release(error);
  return status;
}

/// An array over the tensor's elements, which must outlive it. Strings are copied. `flags` are FRL_VIEW_*.
Array borrow(const Context& context, Ort::ConstValue tensor, uint64_t flags = FRL_VIEW_READ_ONLY);

/// Copies a dense array into a tensor of its shape.
void copy_into(Ort::UnownedValue tensor, const Array& array);

/// The entry `key` of a session's options, or else the environment's `variable`.
std::string setting(Ort::ConstSessionOptions options, const char* key, const char* variable);

/// Loads the plugins of a list of paths or names with colons between them.
void load_plugins(const Context& context, const std::string& plugins);

template <class T>
T value_of(Ort::ConstOpAttr attr) {
  T value{};
  Ort::ThrowOnError(attr.GetValue(value));
  return value;
}

template <class T>
std::vector<T> values_of(Ort::ConstOpAttr attr) {
  std::vector<T> values;
  Ort::ThrowOnError(attr.GetValueArray(values));
  return values;
}

/// Those of the schema's attributes that a node has, each with the type that the node gives it, for Ferrule to check.
Attrs read_attrs(const Op& op, Ort::ConstKernelInfo node);
Attrs read_attrs(const Op& op, const OrtShapeInferContext* node);

}  // namespace ferrule::ort
