// The functions of OrtApi for tensors, their types, and memory.
#include <cstdlib>
#include <numeric>

#include "api.hpp"

namespace ferrule::ort_ops {
namespace {

using ElementType = ONNXTensorElementDataType;
using Info = OrtTensorTypeAndShapeInfo;

constexpr size_t kAlignment = 64;
OrtMemoryInfo host_memory;

void* allocate_host(OrtAllocator* /*allocator*/, size_t size) {
  void* memory = nullptr;
  return posix_memalign(&memory, kAlignment, std::max<size_t>(size, 1)) == 0 ? memory : nullptr;
}

OrtAllocator host_allocator{.version = ORT_API_VERSION,
                            .Alloc = allocate_host,
                            .Free = [](OrtAllocator*, void* memory) { std::free(memory); },
                            .Info = [](const OrtAllocator*) -> const OrtMemoryInfo* { return &host_memory; },
                            .Reserve = allocate_host};

void* allocate_with(OrtAllocator* allocator, size_t size) {
  void* memory = given(allocator).Alloc(allocator, size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

size_t byte_size_of(const OrtValue& value) {
  require(bits_of(value.dtype) > 0, "a tensor of ", value.dtype, " has no size in bytes");
  return (product(Ints{product(value.dims), bits_of(value.dtype)}) + 7) / 8;
}

OrtValue tensor_of(ElementType type, const int64_t* dims, size_t rank) {
  OrtValue value{static_cast<DType>(type), {dims, dims + rank}};
  require(std::ranges::all_of(value.dims, [](int64_t dim) { return dim >= 0; }), "a tensor cannot have the shape ",
          value.dims);
  return value;
}

Info info_of(const OrtValue* value) { return {.dtype = given(value).dtype, .dims = value->dims}; }

template <class Value>
auto& strings_of(Value* value) {
  require(given(value).has_strings(), "the tensor holds ", given(value).dtype, ", not strings");
  return value->strings;
}

template <class Value>
auto& string_at(Value* value, size_t index) {
  require(index < strings_of(value).size(), "string ", index, " is out of range");
  return value->strings[index];
}

size_t total_length(const Strings& strings) {
  return std::transform_reduce(strings.begin(), strings.end(), size_t{0}, std::plus(), std::ranges::size);
}

void serve_memory(OrtApi& api) {
  const auto give_memory = [](auto... arguments) {
    given(std::get<sizeof...(arguments) - 1>(std::tuple(arguments...))) = &host_memory;
  };
  serve(api.CreateCpuMemoryInfo, give_memory);
  serve(api.GetTensorMemoryInfo, give_memory);
  serve(api.AllocatorGetInfo, give_memory);
  serve(api.CreateMemoryInfo, [](const char* name, OrtAllocatorType, int, OrtMemType, OrtMemoryInfo** out) {
    require(std::string_view(&given(name)) == "Cpu", "there is no memory called ", name);
    given(out) = &host_memory;
  });
  serve(api.CompareMemoryInfo, [](const OrtMemoryInfo*, const OrtMemoryInfo*, int* out) { given(out) = 0; });
  serve(api.MemoryInfoGetName, [](const OrtMemoryInfo*, const char** out) { given(out) = "Cpu"; });
  serve(api.MemoryInfoGetId, [](const OrtMemoryInfo*, int* out) { given(out) = 0; });
  serve(api.MemoryInfoGetMemType, [](const OrtMemoryInfo*, OrtMemType* out) { given(out) = OrtMemTypeDefault; });
  serve(api.MemoryInfoGetType, [](const OrtMemoryInfo*, OrtAllocatorType* out) { given(out) = OrtDeviceAllocator; });
  api.MemoryInfoGetDeviceType = [](const OrtMemoryInfo*, OrtMemoryInfoDeviceType* out) noexcept {
    *out = OrtMemoryInfoDeviceType_CPU;
  };

  const auto give_allocator = [](auto... arguments) {
    given(std::get<sizeof...(arguments) - 1>(std::tuple(arguments...))) = &host_allocator;
  };
  serve(api.GetAllocatorWithDefaultOptions, give_allocator);
  serve(api.KernelContext_GetAllocator, give_allocator);
  serve(api.KernelInfoGetAllocator, give_allocator);
  serve(api.AllocatorAlloc,
        [](OrtAllocator* allocator, size_t size, void** out) { given(out) = allocate_with(allocator, size); });
  serve(api.AllocatorFree, [](OrtAllocator* allocator, void* memory) { given(allocator).Free(allocator, memory); });
  // The kernel frees it, with the allocator.
  serve(api.KernelContext_GetScratchBuffer, [](const OrtKernelContext*, const OrtMemoryInfo*, size_t size, void** out) {
    given(out) = allocate_with(&host_allocator, size);
  });
}

void serve_types(OrtApi& api) {
  serve(api.CreateTensorTypeAndShapeInfo, [](Info** out) { given(out) = new Info; });
  serve_release(api.ReleaseTensorTypeAndShapeInfo);
  serve(api.SetTensorElementType, [](Info* info, ElementType type) { given(info).dtype = static_cast<DType>(type); });
  serve(api.SetDimensions,
        [](Info* info, const int64_t* dims, size_t rank) { given(info).dims.assign(dims, dims + rank); });
  serve(api.SetSymbolicDimensions,
        [](Info* info, const char** labels, size_t count) { given(info).labels.assign(labels, labels + count); });
  serve(api.GetTensorElementType,
        [](const Info* info, ElementType* out) { given(out) = static_cast<ElementType>(given(info).dtype); });
  serve(api.GetDimensionsCount, [](const Info* info, size_t* out) { given(out) = given(info).dims.size(); });
  serve(api.GetDimensions, [](const Info* info, int64_t* out, size_t room) {
    const auto& dims = given(info).dims;
    std::copy_n(dims.begin(), std::min(room, dims.size()), out);
  });
  serve(api.GetSymbolicDimensions, [](const Info* info, const char** out, size_t room) {
    for (size_t i = 0; i < std::min(room, given(info).dims.size()); ++i)
      out[i] = i < info->labels.size() ? info->labels[i].c_str() : "";
  });
  serve(api.GetTensorShapeElementCount, [](const Info* info, size_t* out) {
    given(out) = std::ranges::any_of(given(info).dims, [](int64_t dim) { return dim < 0; }) ? -1 : product(info->dims);
  });
  api.TensorTypeAndShape_HasShape = [](const Info* info) noexcept { return info->has_shape; };

  serve_release(api.ReleaseTypeInfo);
  serve(api.GetOnnxTypeFromTypeInfo, [](const OrtTypeInfo*, ONNXType* out) { given(out) = ONNX_TYPE_TENSOR; });
  serve(api.CastTypeInfoToTensorInfo,
        [](const OrtTypeInfo* type, const Info** out) { given(out) = &given(type).tensor; });
}

void serve_values(OrtApi& api) {
  serve(api.CreateTensorAsOrtValue,
        [](OrtAllocator* allocator, const int64_t* dims, size_t rank, ElementType type, OrtValue** out) {
          OrtValue value = tensor_of(type, dims, rank);
          if (value.has_strings()) {
            value.strings.resize(product(value.dims));
          } else {
            value.data = allocate_with(allocator, byte_size_of(value));
            value.owner.reset(value.data, [allocator](void* memory) { allocator->Free(allocator, memory); });
          }
          given(out) = new OrtValue(std::move(value));
        });
  serve(api.CreateTensorWithDataAsOrtValue, [](const OrtMemoryInfo*, void* data, size_t size, const int64_t* dims,
                                               size_t rank, ElementType type, OrtValue** out) {
    OrtValue value = tensor_of(type, dims, rank);
    require(size >= byte_size_of(value), size, " bytes are too few for the shape ", value.dims);
    value.data = data;
    given(out) = new OrtValue(std::move(value));
  });
  serve_release(api.ReleaseValue);
  serve(api.IsTensor, [](const OrtValue* value, int* out) { given(out) = value != nullptr; });
  serve(api.HasValue, [](const OrtValue* value, int* out) { given(out) = value != nullptr; });
  serve(api.IsSparseTensor, [](const OrtValue*, int* out) { given(out) = 0; });
  serve(api.GetValueType, [](const OrtValue*, ONNXType* out) { given(out) = ONNX_TYPE_TENSOR; });
  serve(api.GetTypeInfo,
        [](const OrtValue* value, OrtTypeInfo** out) { given(out) = new OrtTypeInfo{info_of(value)}; });
  serve(api.GetTensorTypeAndShape, [](const OrtValue* value, Info** out) { given(out) = new Info(info_of(value)); });
  serve(api.GetTensorElementTypeAndShapeDataReference,
        [](const OrtValue* value, ElementType* type, const int64_t** dims, size_t* rank) {
          given(type) = static_cast<ElementType>(given(value).dtype);
          given(dims) = value->dims.data();
          given(rank) = value->dims.size();
        });
  serve(api.GetTensorSizeInBytes, [](const OrtValue* value, size_t* out) { given(out) = byte_size_of(given(value)); });
  // As in ONNX Runtime, the elements of a tensor of strings are std::string.
  const auto give_data = [](auto* value, auto* out) {
    given(out) = given(value).has_strings() ? value->strings.data() : value->data;
  };
  serve(api.GetTensorMutableData, give_data);
  serve(api.GetTensorData, give_data);
  serve(api.TensorAt, [](OrtValue* value, const int64_t* place, size_t rank, void** out) {
    require(rank == given(value).dims.size() && bits_of(value->dtype) >= 8,
            "TensorAt needs whole bytes, and an index for each axis");
    int64_t offset = 0;
    for (size_t axis = 0; axis < rank; ++axis) {
      require(0 <= place[axis] && place[axis] < value->dims[axis], "the index ", place[axis], " is out of range");
      offset = offset * value->dims[axis] + place[axis];
    }
    given(out) = static_cast<char*>(value->data) + bytes_of(value->dtype, offset);
  });
}

void serve_strings(OrtApi& api) {
  serve(api.GetStringTensorDataLength,
        [](const OrtValue* value, size_t* out) { given(out) = total_length(strings_of(value)); });
  serve(api.GetStringTensorContent, [](const OrtValue* value, void* bytes, size_t room, size_t* offsets, size_t count) {
    require(count == strings_of(value).size() && room >= total_length(value->strings),
            "the buffers do not fit the strings");
    for (size_t i = 0, offset = 0; i < count; offset += value->strings[i++].size())
      std::ranges::copy(value->strings[i], static_cast<char*>(bytes) + (offsets[i] = offset));
  });
  serve(api.GetStringTensorElementLength,
        [](const OrtValue* value, size_t index, size_t* out) { given(out) = string_at(value, index).size(); });
  serve(api.GetStringTensorElement, [](const OrtValue* value, size_t room, size_t index, void* out) {
    require(room >= string_at(value, index).size(), "the buffer is too small for string ", index);
    std::ranges::copy(value->strings[index], static_cast<char*>(out));
  });
  serve(api.FillStringTensor, [](OrtValue* value, const char* const* strings, size_t count) {
    require(count == strings_of(value).size(), count, " strings do not fill the shape ", value->dims);
    value->strings.assign(strings, strings + count);
  });
  serve(api.FillStringTensorElement,
        [](OrtValue* value, const char* text, size_t index) { string_at(value, index) = &given(text); });
  serve(api.GetResizedStringTensorElementBuffer, [](OrtValue* value, size_t index, size_t length, char** out) {
    string_at(value, index).resize(length);
    given(out) = value->strings[index].data();
  });
}

}  // namespace

void serve_tensors(OrtApi& api) {
  serve_memory(api);
  serve_types(api);
  serve_values(api);
  serve_strings(api);
}

}  // namespace ferrule::ort_ops
