// A custom-op library as its author would write it for ONNX Runtime. It knows nothing of Ferrule.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_lite_custom_op.h>

#include <atomic>
#include <sstream>

namespace {

using Ort::Custom::Tensor;
using Shape = std::vector<int64_t>;

/// A struct with attributes, a status and shape inference, once for each dtype.
template <class T>
struct Axpy {
  Axpy(const OrtApi* /*api*/, const OrtKernelInfo* info) : a(Ort::ConstKernelInfo(info).GetAttribute<float>("a")) {}

  Ort::Status Compute(const Tensor<T>& x, std::optional<const Tensor<T>*> y,
                      Tensor<T>& out) {  // NOLINT(*-const): the header wants none.
    if (y && (*y)->Shape() != x.Shape()) return Ort::Status("x and y differ in shape", ORT_INVALID_ARGUMENT);
    T* results = out.Allocate(x.Shape());
    for (int64_t i = 0; i < x.NumberOfElement(); ++i)
      results[i] = static_cast<T>(a * x.Data()[i]) + (y ? (*y)->Data()[i] : 0);
    return Ort::Status(nullptr);
  }

  static Ort::Status InferOutputShape(Ort::ShapeInferContext& context) {
    return context.SetOutputShape(0, context.GetInputShape(0), Ort::TypeToTensorType<T>::type);
  }

  float a;
};

/// A function with strings, and with outputs whose size depends on data.
void split_words(const Tensor<std::string>& texts, Tensor<std::string>& words, Tensor<int64_t>& counts) {
  std::vector<std::string> all;
  int64_t* count = counts.Allocate(texts.Shape());
  for (const std::string& text : texts.Data()) {
    const size_t before = all.size();
    std::istringstream stream(text);
    for (std::string word; stream >> word;) all.push_back(word);
    *count++ = static_cast<int64_t>(all.size() - before);
  }
  words.SetStringOutput(all, {static_cast<int64_t>(all.size())});
}

std::atomic<int64_t> kernels_made{0};

/// The older, longer form: lists and a tensor as attributes, any number of inputs, threads, scratch memory and logging.
float only_element(const Ort::Value& tensor) {
  const Ort::TensorTypeAndShapeInfo type = tensor.GetTensorTypeAndShapeInfo();
  if (type.GetElementCount() != 1 || type.GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
    throw std::runtime_error("expected one float");
  return *tensor.GetTensorData<float>();
}

struct WeightedSumKernel {
  explicit WeightedSumKernel(Ort::ConstKernelInfo info)
      : weights(info.GetAttributes<float>("weights")), number(++kernels_made) {
    const Ort::AllocatorWithDefaultOptions allocator;
    offset = only_element(info.GetTensorAttribute("offset", allocator));
    ORT_CXX_LOGF(info.GetLogger(), ORT_LOGGING_LEVEL_WARNING, "made %s", info.GetNodeName().c_str());
  }

  void Compute(OrtKernelContext* raw) const {
    const Ort::KernelContext context(raw);
    if (context.GetInputCount() != weights.size()) throw std::runtime_error("there must be a weight for each input");
    const Ort::TensorTypeAndShapeInfo type = context.GetInput(0).GetTensorTypeAndShapeInfo();
    for (size_t input = 1; input < weights.size(); ++input) {
      if (context.GetInput(input).GetTensorTypeAndShapeInfo().GetShape() != type.GetShape())
        throw std::runtime_error("the inputs differ in shape");
    }
    OrtAllocator* allocator = nullptr;
    Ort::ThrowOnError(
        Ort::GetApi().KernelContext_GetAllocator(raw, context.GetInput(0).GetTensorMemoryInfo(), &allocator));
    Ort::MemoryAllocation memory =
        Ort::UnownedAllocator(allocator).GetAllocation(type.GetElementCount() * sizeof(float) + 1);
    auto* sums = static_cast<float*>(memory.get());
    auto sum = [&](size_t i) {
      sums[i] = offset;
      for (size_t input = 0; input < weights.size(); ++input)
        sums[i] += weights[input] * context.GetInput(input).GetTensorData<float>()[i];
    };
    context.ParallelFor([](void* task, size_t i) { (*static_cast<decltype(sum)*>(task))(i); }, type.GetElementCount(),
                        0, &sum);
    std::copy_n(sums, type.GetElementCount(), context.GetOutput(0, type.GetShape()).GetTensorMutableData<float>());
    if (auto out = context.GetOutput(1, Shape())) *out.GetTensorMutableData<int64_t>() = number;
  }

  std::vector<float> weights;
  float offset;
  int64_t number;
};

struct WeightedSum : Ort::CustomOpBase<WeightedSum, WeightedSumKernel> {
  static void* CreateKernel(const OrtApi& /*api*/, const OrtKernelInfo* info) {
    return new WeightedSumKernel(Ort::ConstKernelInfo(info));
  }
  static const char* GetName() { return "WeightedSum"; }
  static size_t GetInputTypeCount() { return 1; }
  static auto GetInputType(size_t /*index*/) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  static auto GetInputCharacteristic(size_t /*index*/) { return INPUT_OUTPUT_VARIADIC; }
  static size_t GetOutputTypeCount() { return 2; }
  static auto GetOutputType(size_t index) {
    return index == 0 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT : ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
  }
  static auto GetOutputCharacteristic(size_t index) {
    return index == 0 ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
  }
};

/// Calls a function that no kernel needs.
void open_session(const Tensor<float>& /*x*/, Tensor<float>& /*y*/) { const Ort::SessionOptions options; }

/// Calls a function from beyond the end of today's table.
Ort::Status call_the_future(const Tensor<float>& /*x*/, Tensor<float>& /*y*/) {
  return Ort::Status(reinterpret_cast<OrtStatus* (*const*)()>(&Ort::GetApi() + 1)[40]());
}

}  // namespace

extern "C" [[gnu::visibility("default")]] OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                                       const OrtApiBase* base) {
  using Ort::Custom::CreateLiteCustomOp;
  using Lite = std::unique_ptr<Ort::Custom::OrtLiteCustomOp>;
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static const Lite kLite[] = {Lite(CreateLiteCustomOp<Axpy<float>>("Axpy", "CPUExecutionProvider")),
                               Lite(CreateLiteCustomOp<Axpy<int32_t>>("Axpy", "CPUExecutionProvider")),
                               Lite(CreateLiteCustomOp("SplitWords", "CPUExecutionProvider", split_words)),
                               Lite(CreateLiteCustomOp("OpenSession", "CPUExecutionProvider", open_session)),
                               Lite(CreateLiteCustomOp("CallTheFuture", "CPUExecutionProvider", call_the_future)),
                               Lite(CreateLiteCustomOp("OnlyOnGpu", "CUDAExecutionProvider", open_session))};
  static const WeightedSum kWeightedSum;
  static std::vector<Ort::CustomOpDomain> domains;
  Ort::CustomOpDomain& domain = domains.emplace_back("test.ort");
  for (const Lite& op : kLite) domain.Add(op.get());
  domain.Add(&kWeightedSum);
  Ort::UnownedSessionOptions(options).Add(domain);
  return nullptr;
}
