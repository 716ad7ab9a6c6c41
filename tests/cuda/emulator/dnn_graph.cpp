// What cuDNN's operations compute, from its documentation, in double.
#include <cmath>
#include <numeric>

#include "dnn.hpp"
#include "elements.hpp"

namespace emulator {
namespace {

using Sizes = std::vector<int64_t>;

int64_t volume(const Sizes& dims) { return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies()); }

/// Where each element of a row-major array of `dims` lies under `strides`.
Sizes offsets(const Sizes& dims, const Sizes& strides) {
  Sizes result{0};
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    Sizes longer(result.size() * dims[axis]);
    for (size_t i = 0; i < longer.size(); ++i) longer[i] = result[i / dims[axis]] + i % dims[axis] * strides[axis];
    result = std::move(longer);
  }
  return result;
}

struct Tensor {
  explicit Tensor(const Record& record)
      : id(record.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        dims(record.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(record.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)),
        format(std::map<int, Format>{{CUDNN_DATA_HALF, Format::float16},
                                     {CUDNN_DATA_BFLOAT16, Format::bfloat16},
                                     {CUDNN_DATA_FLOAT, Format::float32},
                                     {CUDNN_DATA_DOUBLE, Format::float64}}
                   .at(record.one<int>(CUDNN_ATTR_TENSOR_DATA_TYPE))) {}

  /// For each element of a larger array, the row-major index of the one here that is broadcast to it.
  Sizes spread_over(const Sizes& larger) const {
    Sizes steps(dims.size());
    for (int64_t axis = std::ssize(dims), step = 1; axis-- > 0; step *= dims[axis])
      steps[axis] = dims[axis] == 1 ? 0 : step;
    return offsets(larger, steps);
  }

  int64_t id;
  Sizes dims, strides;
  Format format;
};

/// Values are row-major, whatever a tensor's strides.
class Evaluation {
 public:
  using Values = std::vector<double>;

  void run(const Record& operation) {
    switch (operation.type) {
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return pointwise(operation);
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return reduce(operation);
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return matmul(operation);
      case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        return convolve(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC), false,
                        Tensor(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X)),
                        Tensor(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W)),
                        Tensor(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y)));
      default:
        return convolve(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC), true,
                        Tensor(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX)),
                        Tensor(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W)),
                        Tensor(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY)));
    }
  }

  std::map<int64_t, void*> pointers;
  std::map<int64_t, Values> values;

 private:
  const Values& read(const Tensor& tensor) {
    const auto [entry, is_new] = values.try_emplace(tensor.id);
    if (is_new) {
      for (const int64_t offset : offsets(tensor.dims, tensor.strides))
        entry->second.push_back(load(tensor.format, pointers.at(tensor.id), offset));
    }
    return entry->second;
  }

  void write(const Tensor& tensor, Values result) {
    if (const auto found = pointers.find(tensor.id); found != pointers.end()) {
      for (size_t i = 0; const int64_t offset : offsets(tensor.dims, tensor.strides))
        store(tensor.format, found->second, offset, result[i++]);
    }
    values[tensor.id] = std::move(result);
  }

  void pointwise(const Record& operation) {
    static const std::map<int, double (*)(double, double)> functions{
        {CUDNN_POINTWISE_ADD, [](double x, double b) { return x + b; }},
        // The real kernel for attention is known to give NaN where it subtracts huge negative numbers.
        {CUDNN_POINTWISE_SUB, [](double x, double b) { return b < -0x1p31 ? std::nan("") : x - b; }},
        {CUDNN_POINTWISE_MUL, [](double x, double b) { return x * b; }},
        {CUDNN_POINTWISE_DIV, [](double x, double b) { return x / b; }},
        {CUDNN_POINTWISE_EXP, [](double x, double) { return std::exp(x); }},
        {CUDNN_POINTWISE_LOG, [](double x, double) { return std::log(x); }},
        {CUDNN_POINTWISE_RELU_FWD, [](double x, double) { return std::fmax(x, 0); }}};
    const auto function =
        functions.at(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR).one<int>(CUDNN_ATTR_POINTWISE_MODE));
    const bool is_binary = operation.children.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    const Tensor x(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
    const Tensor b = is_binary ? Tensor(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)) : x;
    Values result = read(x);
    const Values& operand = read(b);
    for (size_t i = 0; const int64_t index : b.spread_over(x.dims))
      result[i] = function(result[i], operand[index]), ++i;
    write(Tensor(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC)), std::move(result));
  }

  void reduce(const Record& operation) {
    const Tensor x(operation.child(CUDNN_ATTR_OPERATION_REDUCTION_XDESC)),
        y(operation.child(CUDNN_ATTR_OPERATION_REDUCTION_YDESC));
    const bool sums = operation.child(CUDNN_ATTR_OPERATION_REDUCTION_DESC).one<int>(CUDNN_ATTR_REDUCTION_OPERATOR) ==
                      CUDNN_REDUCE_TENSOR_ADD;
    Values result(volume(y.dims), sums ? 0 : -HUGE_VAL);
    for (auto term = read(x).begin(); const int64_t index : y.spread_over(x.dims)) {
      result[index] = sums ? result[index] + *term++ : std::fmax(result[index], *term++);
    }
    write(y, std::move(result));
  }

  void matmul(const Record& operation) {
    const Tensor a(operation.child(CUDNN_ATTR_OPERATION_MATMUL_ADESC)),
        c(operation.child(CUDNN_ATTR_OPERATION_MATMUL_CDESC));
    const Values &left = read(a), &right = read(Tensor(operation.child(CUDNN_ATTR_OPERATION_MATMUL_BDESC)));
    const int64_t m = a.dims.end()[-2], depth = a.dims.back(), n = c.dims.back();
    Values result(volume(c.dims));
    for (int64_t row = 0; row < std::ssize(result) / n; ++row) {
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t j = 0; j < n; ++j)
          result[row * n + j] += left[row * depth + k] * right.at((row / m * depth + k) * n + j);
      }
    }
    write(c, std::move(result));
  }

  /// For each position of `y`, the position of `x` under one tap, or -1 in the padding.
  static Sizes sources(const Record& settings, const Tensor& x, const Tensor& w, const Tensor& y, int64_t tap) {
    const Sizes strides = settings.list<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                dilations = settings.list<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const Sizes pads = settings.list<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    Sizes result(volume(y.dims) / y.dims[0] / y.dims[1]);
    for (int64_t position = 0; position < std::ssize(result); ++position) {
      for (int64_t axis = std::ssize(pads), rest = position, taps = tap, step = 1;
           axis-- > 0 && result[position] >= 0;) {
        const int64_t source =
            rest % y.dims[axis + 2] * strides[axis] + taps % w.dims[axis + 2] * dilations[axis] - pads[axis];
        result[position] = source >= 0 && source < x.dims[axis + 2] ? result[position] + source * step : -1;
        rest /= y.dims[axis + 2], taps /= w.dims[axis + 2], step *= x.dims[axis + 2];
      }
    }
    return result;
  }

  void convolve(const Record& settings, bool backward, const Tensor& x, const Tensor& w, const Tensor& y) {
    const int64_t filters = w.dims[0], depth = w.dims[1], taps = volume(w.dims) / filters / depth;
    const int64_t in_group = filters / (x.dims[1] / depth), plane = volume(x.dims) / x.dims[0] / x.dims[1];
    const Values &weights = read(w), &given = read(backward ? y : x);
    Values result(volume((backward ? x : y).dims));
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Sizes under = sources(settings, x, w, y, tap);
      for (int64_t i = 0; i < y.dims[0] * filters * depth; ++i) {
        const int64_t image = i / depth / filters, filter = i / depth % filters,
                      channel = filter / in_group * depth + i % depth;
        const double weight = weights[i % (filters * depth) * taps + tap];
        const int64_t x_start = (image * x.dims[1] + channel) * plane;
        for (int64_t at = i / depth * std::ssize(under); const int64_t source : under) {
          if (source >= 0) result[backward ? x_start + source : at] += weight * given[backward ? at : x_start + source];
          ++at;
        }
      }
    }
    write(backward ? x : y, std::move(result));
  }
};

}  // namespace

Work bind_graph(const std::shared_ptr<const Record>& graph, const Record& pack) {
  Evaluation start;
  const auto ids = pack.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  require(ids.size() == pointers.size(), "there is not one pointer for each id");
  for (size_t i = 0; i < ids.size(); ++i) start.pointers[ids[i]] = pointers[i];

  for (const auto& operation : graph->children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    for (const auto& [name, children] : operation->children) {
      const Record& record = *children.at(0);
      if (record.type != CUDNN_BACKEND_TENSOR_DESCRIPTOR || record.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0)
        continue;
      const Tensor tensor(record);
      require(start.pointers.contains(tensor.id), "a tensor has no pointer");
      const void* data = start.pointers[tensor.id];
      require(reinterpret_cast<uintptr_t>(data) % record.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0,
              "a tensor is less aligned than was promised");
      if (record.one<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0) {
        start.values[tensor.id] = {load(tensor.format, data, 0)};
      } else {
        machine().require_on_device(data, volume(tensor.dims) * size_of(tensor.format));
      }
    }
  }
  return [graph, start] {
    Evaluation evaluation = start;
    for (const auto& operation : graph->children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) evaluation.run(*operation);
  };
}

}  // namespace emulator
