#include "convert.hpp"

#include <cstring>
#include <ferrule/cpp/option_text.hpp>

namespace ferrule::ort {
namespace {

/// ONNX Runtime's table as of its release 1.26, which is the first in which a kernel can read a list of strings.
#if ORT_API_VERSION >= 26
using Api26 = OrtApi;
#else
struct Api26 : OrtApi {
  static_assert(ORT_API_VERSION == 24, "the slots below follow those of this version");
  void* run_options_profiling[2];
  OrtStatus* (*KernelInfoGetAttributeArray_string)(const OrtKernelInfo* info, const char* name, OrtAllocator* allocator,
                                                   char*** out, size_t* size);
};
#endif

/// Null in an older host.
const Api26* api26 = nullptr;
const char* host_version = "";

Strings string_list(Ort::ConstKernelInfo node, const char* name) {
  Ort::AllocatorWithDefaultOptions allocator;
  char** list = nullptr;
  size_t count = 0;
  Ort::ThrowOnError(api26->KernelInfoGetAttributeArray_string(node, name, allocator, &list, &count));
  Strings strings(list, list + count);
  for (char* text : std::span(list, count)) allocator.Free(text);
  allocator.Free(static_cast<void*>(list));
  return strings;
}

Floats widen(const std::vector<float>& values) { return {values.begin(), values.end()}; }

Array keep(const Context& context, const Ort::Value& tensor) {
  return borrow(context, tensor.GetConst()).copy(context);
}

/// A kernel cannot ask for an attribute's type, or whether it is there: it can only try to read it as each.
std::optional<Attr> probe(const Context& context, const frl_attr& declared, Ort::ConstKernelInfo node) {
  const char* name = declared.name;
  std::optional<Attr> attr;
  // An attribute of any other type reads as an empty list.
  const auto reads_as = [&](int32_t list_type, auto read) {
    try {
      const Attr found(name, read());
      const bool has_value = list_type == 0 || found.get()->count > 0;
      if (has_value || !attr || list_type == declared.type) attr = found;
      return has_value;
    } catch (const Ort::Exception&) {
      return false;
    }
  };
  reads_as(0, [&] { return node.GetAttribute<int64_t>(name); }) ||
      reads_as(0, [&] { return node.GetAttribute<float>(name); }) ||
      reads_as(0, [&] { return node.GetAttribute<std::string>(name); }) ||
      reads_as(0, [&] { return keep(context, node.GetTensorAttribute(name, Ort::AllocatorWithDefaultOptions())); }) ||
      reads_as(FRL_ATTR_INTS, [&] { return node.GetAttributes<int64_t>(name); }) ||
      reads_as(FRL_ATTR_FLOATS, [&] { return widen(node.GetAttributes<float>(name)); }) ||
      (api26 != nullptr && reads_as(FRL_ATTR_STRINGS, [&] { return string_list(node, name); }));
  return attr;
}

Attr convert(const Context& context, const char* name, Ort::ConstOpAttr attr) {
  switch (attr.GetType()) {
    case ORT_OP_ATTR_INT: return {name, value_of<int64_t>(attr)};
    case ORT_OP_ATTR_FLOAT: return {name, value_of<float>(attr)};
    case ORT_OP_ATTR_STRING: return {name, value_of<std::string>(attr)};
    case ORT_OP_ATTR_INTS: return {name, values_of<int64_t>(attr)};
    case ORT_OP_ATTR_FLOATS: return {name, widen(values_of<float>(attr))};
    case ORT_OP_ATTR_STRINGS: return {name, values_of<std::string>(attr)};
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor;
      Ort::ThrowOnError(attr.GetTensorAttributeAsOrtValue(tensor));
      return {name, keep(context, tensor)};
    }
    default: fail("attribute ", name, " has a type that ONNX Runtime does not hand to custom ops");
  }
}

}  // namespace

OrtStatus* connect(const OrtApiBase& host) {
  static const bool connected = [&] {
    const OrtApi* table = host.GetApi(ORT_API_VERSION);
    Ort::InitApi(table);
    host_version = host.GetVersionString();
    // Asking a host for a table that it lacks makes it print a complaint.
    if (table != nullptr && host_is_at_least("1.26")) api26 = static_cast<const Api26*>(table);
    return table != nullptr;
  }();
  if (connected) return nullptr;
  const std::string message = concat("Ferrule needs ONNX Runtime 1.", ORT_API_VERSION, " or newer");
  return host.GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
}

bool host_is_at_least(const char* version) { return strverscmp(host_version, version) >= 0; }

std::string setting(Ort::ConstSessionOptions options, const char* key, const char* variable) {
  const char* fallback = std::getenv(variable);
  return options.GetConfigEntryOrDefault(key, fallback != nullptr ? fallback : "");
}

void load_plugins(const Context& context, const std::string& plugins) {
  for (const std::string& plugin : split(plugins, ':')) {
    if (!plugin.empty()) context.load_plugin(plugin);
  }
}

Array borrow(const Context& context, Ort::ConstValue tensor, uint64_t flags) {
  ONNXTensorElementDataType dtype{};
  Ort::Value::Shape shape{};
  tensor.GetTensorElementTypeAndShapeDataReference(dtype, shape);
  if (dtype == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    const Ints dims(shape.shape, shape.shape + shape.shape_len);
    Strings strings(product(dims));
    for (size_t i = 0; i < strings.size(); ++i) strings[i] = tensor.GetStringTensorElement(i);
    return Array::from_strings(context, dims, strings);
  }
  const frl_view view{.struct_size = sizeof view,
                      .data = const_cast<void*>(tensor.GetTensorRawData()),
                      .rank = static_cast<int64_t>(shape.shape_len),
                      .dims = shape.shape,
                      .dtype = dtype,
                      .flags = flags};
  frl_array* array = nullptr;
  check(frl_array_wrap(context.get(), &view, nullptr, nullptr, &array));
  return Array::adopt(array);
}

void copy_into(Ort::UnownedValue tensor, const Array& array) {
  const auto expected = static_cast<DType>(tensor.GetTensorTypeAndShapeInfo().GetElementType());
  require(array.dtype() == expected, "an output is ", array.dtype(), ", but ONNX Runtime expects ", expected);
  if (expected != DType::string) {
    std::copy_n(array.data<const char>(), array.byte_size(), static_cast<char*>(tensor.GetTensorMutableRawData()));
    return;
  }
  size_t index = 0;
  for (const std::string_view text : array.strings()) {
    std::ranges::copy(text, tensor.GetResizedStringTensorElementBuffer(index++, text.size()));
  }
}

Attrs read_attrs(const Op& op, Ort::ConstKernelInfo node) {
  Attrs attrs;
  for (const frl_attr* declared : std::span(op.schema->attrs, op.schema->attr_count)) {
    const char* name = declared->name;
    require(declared->type != FRL_ATTR_GRAPH, op.full_name(), " has the subgraph ", name,
            ", which ONNX Runtime does not hand to custom ops");
    require(declared->type != FRL_ATTR_STRINGS || api26 != nullptr, op.full_name(), " has the list of strings ", name,
            ", which needs ONNX Runtime 1.26");
    if (const std::optional<Attr> attr = probe(op.context, *declared, node)) attrs.push_back(*attr);
  }
  return attrs;
}

Attrs read_attrs(const Op& op, const OrtShapeInferContext* node) {
  Attrs attrs;
  for (const frl_attr* declared : std::span(op.schema->attrs, op.schema->attr_count)) {
    const OrtOpAttr* attr = nullptr;
    if (Ort::Status(Ort::GetApi().ShapeInferContext_GetAttribute(node, declared->name, &attr)).IsOK()) {
      attrs.push_back(convert(op.context, declared->name, Ort::ConstOpAttr(attr)));
    }
  }
  return attrs;
}

}  // namespace ferrule::ort
