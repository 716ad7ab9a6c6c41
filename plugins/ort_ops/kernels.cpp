// The functions of OrtApi with which a kernel learns of its node, infers shapes, and runs.
#include "api.hpp"

namespace ferrule::ort_ops {
namespace {

/// The API's way to return a list: with no buffer it gives only the size, and a buffer that is too small is an error.
template <class Items, class Item>
void give_list(const Items& items, Item* out, size_t* size) {
  const size_t room = std::exchange(given(size), std::size(items));
  if (out == nullptr) return;
  require(room >= *size, "the buffer has room for ", room, " elements, not ", *size);
  std::ranges::copy(items, out);
}

void give_text(const std::string& text, char* out, size_t* size) {
  give_list(std::span(text.c_str(), text.size() + 1), out, size);
}

template <class T>
T attr_of(const OrtKernelInfo* info, const char* name) {
  const auto found = std::ranges::find(given(info).attrs, std::string_view(&given(name)), &Attr::name);
  if (found == info->attrs.end()) throw Error(FRL_ERROR_NOT_FOUND, concat("the node has no attribute ", name));
  return found->view().template as<T>();
}

template <class Items>
auto& item_at(Items& items, size_t index) {
  require(index < items.size(), "the index ", index, " is out of range for ", items.size(), " values");
  return items[index];
}

OrtValue* new_value(const Array& array) {
  auto value = std::make_unique<OrtValue>(OrtValue::over(array));
  if (value->has_strings()) return value.release();
  // The library owns the result, and may write to it.
  const auto bytes = std::make_shared<std::vector<char>>(array.data<char>(), array.data<char>() + array.byte_size());
  value->data = bytes->data();
  value->owner = bytes;
  return value.release();
}

OrtOpAttrType type_of(AttrView attr) {
  switch (attr.type()) {
    case FRL_ATTR_INT: return ORT_OP_ATTR_INT;
    case FRL_ATTR_INTS: return ORT_OP_ATTR_INTS;
    case FRL_ATTR_FLOAT: return ORT_OP_ATTR_FLOAT;
    case FRL_ATTR_FLOATS: return ORT_OP_ATTR_FLOATS;
    case FRL_ATTR_STRINGS: return ORT_OP_ATTR_STRINGS;
    case FRL_ATTR_GRAPH: return ORT_OP_ATTR_GRAPH;
    case FRL_ATTR_ARRAY: return ORT_OP_ATTR_TENSOR;
    default: return ORT_OP_ATTR_STRING;
  }
}

/// As ReadOpAttr gives it. In a list, each string ends with a NUL.
std::string bytes_of_attr(AttrView attr, OrtOpAttrType type) {
  const auto bytes = [](const auto& items) {
    return std::string(reinterpret_cast<const char*>(items.data()), std::span(items).size_bytes());
  };
  const auto narrowed = [](const Floats& numbers) { return std::vector<float>(numbers.begin(), numbers.end()); };
  switch (type) {
    case ORT_OP_ATTR_INT: return bytes(Ints{attr.as<int64_t>()});
    case ORT_OP_ATTR_INTS: return bytes(attr.as<Ints>());
    case ORT_OP_ATTR_FLOAT: return bytes(narrowed({attr.as<double>()}));
    case ORT_OP_ATTR_FLOATS: return bytes(narrowed(attr.as<Floats>()));
    case ORT_OP_ATTR_STRING: return attr.as<std::string>();
    default: break;
  }
  require(type == ORT_OP_ATTR_STRINGS, "ReadOpAttr does not read graphs or tensors");
  std::string joined;
  for (const std::string& text : attr.as<Strings>()) joined.append(text.c_str(), text.size() + 1);
  return joined;
}

void serve_node(OrtApi& api) {
  using Node = const OrtKernelInfo*;
  serve(api.CopyKernelInfo, [](Node info, OrtKernelInfo** out) { given(out) = new OrtKernelInfo(given(info)); });
  serve_release(api.ReleaseKernelInfo);
  serve(api.KernelInfoGetAttribute_float,
        [](Node info, const char* name, float* out) { given(out) = attr_of<float>(info, name); });
  serve(api.KernelInfoGetAttribute_int64,
        [](Node info, const char* name, int64_t* out) { given(out) = attr_of<int64_t>(info, name); });
  serve(api.KernelInfoGetAttribute_string, [](Node info, const char* name, char* out, size_t* size) {
    give_text(attr_of<std::string>(info, name), out, size);
  });
  serve(api.KernelInfoGetAttributeArray_float, [](Node info, const char* name, float* out, size_t* size) {
    give_list(attr_of<Floats>(info, name), out, size);
  });
  serve(api.KernelInfoGetAttributeArray_int64, [](Node info, const char* name, int64_t* out, size_t* size) {
    give_list(attr_of<Ints>(info, name), out, size);
  });
  serve(api.KernelInfoGetAttribute_tensor, [](Node info, const char* name, OrtAllocator*, OrtValue** out) {
    given(out) = new_value(attr_of<Array>(info, name));
  });

  serve(api.KernelInfo_GetNodeName, [](Node info, char* out, size_t* size) { give_text(given(info).name, out, size); });
  serve(api.KernelInfo_GetOperatorDomain,
        [](Node info, char* out, size_t* size) { give_text(given(info).domain, out, size); });
  serve(api.KernelInfo_GetOperatorType,
        [](Node info, char* out, size_t* size) { give_text(given(info).op, out, size); });
  serve(api.KernelInfo_GetOperatorSinceVersion, [](Node info, int* out) { given(out) = given(info).version; });
  serve(api.KernelInfo_GetInputCount, [](Node info, size_t* out) { given(out) = given(info).inputs.size(); });
  serve(api.KernelInfo_GetOutputCount, [](Node info, size_t* out) { given(out) = given(info).outputs.size(); });
  serve(api.KernelInfo_GetInputName, [](Node info, size_t i, char* out, size_t* size) {
    give_text(item_at(given(info).inputs, i).name, out, size);
  });
  serve(api.KernelInfo_GetOutputName, [](Node info, size_t i, char* out, size_t* size) {
    give_text(item_at(given(info).outputs, i).name, out, size);
  });
  serve(api.KernelInfo_GetInputTypeInfo, [](Node info, size_t i, OrtTypeInfo** out) {
    given(out) = new OrtTypeInfo(item_at(given(info).inputs, i).type);
  });
  serve(api.KernelInfo_GetOutputTypeInfo, [](Node info, size_t i, OrtTypeInfo** out) {
    given(out) = new OrtTypeInfo(item_at(given(info).outputs, i).type);
  });
  serve(api.KernelInfoGetConstantInput_tensor, [](Node info, size_t i, int* is_constant, const OrtValue** out) {
    const std::optional<OrtValue>& constant = item_at(given(info).inputs, i).constant;
    given(is_constant) = constant.has_value();
    given(out) = constant ? &*constant : nullptr;
  });
}

void serve_inference(OrtApi& api) {
  using Inference = const OrtShapeInferContext*;
  serve(api.ShapeInferContext_GetInputCount,
        [](Inference context, size_t* out) { given(out) = given(context).inputs.size(); });
  serve(api.ShapeInferContext_GetInputTypeShape, [](Inference context, size_t i, OrtTensorTypeAndShapeInfo** out) {
    given(out) = const_cast<OrtTensorTypeAndShapeInfo*>(&item_at(given(context).inputs, i));  // It is only lent.
  });
  serve(api.ShapeInferContext_SetOutputTypeShape,
        [](Inference context, size_t i, const OrtTensorTypeAndShapeInfo* info) {
          item_at(given(context).outputs, i) = given(info);
        });
  serve(api.ShapeInferContext_GetAttribute, [](Inference context, const char* name, const OrtOpAttr** out) {
    const auto found = std::ranges::find(given(context).attrs, std::string_view(&given(name)),
                                         [](const OrtOpAttr& held) { return held.attr.name(); });
    require(found != context->attrs.end(), "the node has no attribute ", name);
    given(out) = &*found;
  });
  serve(api.OpAttr_GetName, [](const OrtOpAttr* held, const char** out) { given(out) = given(held).attr.get()->name; });
  serve(api.OpAttr_GetType,
        [](const OrtOpAttr* held, OrtOpAttrType* out) { given(out) = type_of(given(held).attr.view()); });
  serve(api.OpAttr_GetTensorAttributeAsOrtValue,
        [](const OrtOpAttr* held, OrtValue** out) { given(out) = new_value(given(held).attr.view().as<Array>()); });
  serve(api.ReadOpAttr, [](const OrtOpAttr* held, OrtOpAttrType type, void* data, size_t room, size_t* size) {
    const std::string bytes = bytes_of_attr(given(held).attr.view(), type);
    given(size) = bytes.size();
    require(room >= bytes.size(), "the buffer has room for ", room, " bytes, not ", bytes.size());
    std::ranges::copy(bytes, static_cast<char*>(data));
  });
}

/// Null for an optional output that the node leaves out.
OrtValue* make_output(OrtKernelContext& context, size_t index, const Ints& dims) {
  if (index >= context.outputs.size() || !context.call.output(index)) return nullptr;
  std::optional<OrtValue>& output = context.outputs[index];
  const DType dtype = context.output_dtypes[index];
  require(dtype != DType::unknown, "neither the op nor its inputs say what dtype output ", index, " has");
  require(std::ranges::all_of(dims, [](int64_t dim) { return dim >= 0; }), "output ", index, " cannot have the shape ",
          dims);
  if (output) {
    require(output->dims == dims, "output ", index, " has the shape ", output->dims, " already");
  } else if (dtype == DType::string) {
    output = {.dtype = dtype, .dims = dims, .strings = Strings(product(dims))};
  } else {
    output = OrtValue::over(context.call.allocate(index, dtype, dims));
  }
  return &*output;
}

/// Each task runs inside `call_library`, as the kernel does, so that the library's exceptions are caught safely.
void run_tasks(const OrtKernelContext* context, void (*task)(void*, size_t), size_t count, size_t batches, void* data) {
  require(task != nullptr, "KernelContext_ParallelFor was given no function");
  const auto grain = static_cast<int64_t>(batches > 0 ? std::max<size_t>(count / batches, 1) : 1);
  given(context).call.parallel_for(static_cast<int64_t>(count), grain, [&](int64_t begin, int64_t end) {
    call_library([&]() -> OrtStatus* {
      for (int64_t i = begin; i < end; ++i) task(data, i);
      return nullptr;
    });
  });
}

void serve_call(OrtApi& api) {
  using Call = const OrtKernelContext*;
  serve(api.KernelContext_GetInputCount, [](Call context, size_t* out) { given(out) = given(context).inputs.size(); });
  serve(api.KernelContext_GetOutputCount,
        [](Call context, size_t* out) { given(out) = given(context).outputs.size(); });
  serve(api.KernelContext_GetInput, [](Call context, size_t index, const OrtValue** out) {
    const auto& inputs = given(context).inputs;
    given(out) = index < inputs.size() && inputs[index] ? &*inputs[index] : nullptr;
  });
  serve(api.KernelContext_GetOutput,
        [](OrtKernelContext* context, size_t index, const int64_t* dims, size_t rank, OrtValue** out) {
          given(out) = make_output(given(context), index, {dims, dims + rank});
        });
  serve(api.KernelContext_ParallelFor, [](auto... arguments) { run_tasks(arguments...); });
  serve(api.KernelContext_GetGPUComputeStream, [](Call, void** out) { given(out) = nullptr; });
  serve(api.KernelContext_GetResource, [](Call, int, int, void** out) { given(out) = nullptr; });
}

void serve_logging(OrtApi& api) {
  const auto give_logger = [](const auto* owner, const OrtLogger** out) { given(out) = &given(owner).logger; };
  serve(api.KernelInfo_GetLogger, give_logger);
  serve(api.KernelContext_GetLogger, give_logger);
  // The context's logger chooses what to show.
  serve(api.Logger_GetLoggingSeverityLevel,
        [](const OrtLogger*, OrtLoggingLevel* out) { given(out) = ORT_LOGGING_LEVEL_VERBOSE; });
  serve(api.Logger_LogMessage,
        [](const OrtLogger* logger, OrtLoggingLevel level, const char* message, const char*, int, const char*) {
          const int32_t own = level == ORT_LOGGING_LEVEL_VERBOSE ? FRL_LOG_DEBUG
                              : level == ORT_LOGGING_LEVEL_INFO  ? FRL_LOG_INFO
                                                                 : FRL_LOG_WARNING;
          check(ferrule::api().context_log(given(logger).context, own, message));
        });
}

}  // namespace

void serve_kernels(OrtApi& api) {
  serve_node(api);
  serve_inference(api);
  serve_call(api);
  serve_logging(api);
}

}  // namespace ferrule::ort_ops
