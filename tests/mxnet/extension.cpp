// An MXNet extension library with one op for each thing that the SDK offers. It knows nothing of Ferrule.
#include <mxnet/lib_api.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

using namespace mxnet::ext;
using Attrs = std::unordered_map<std::string, std::string>;
using Tensors = std::vector<MXTensor>;
using Shapes = std::vector<std::vector<unsigned>>;

template <int kInputs, int kOutputs>
MXReturnValue arity(const Attrs&, int* inputs, int* outputs) {
  *inputs = kInputs, *outputs = kOutputs;
  return MX_SUCCESS;
}

MXReturnValue only_float32(const Attrs&, std::vector<int>* inputs, std::vector<int>* outputs) {
  if (inputs->at(0) != kFloat32) {
    MX_ERROR_MSG << "only float32 will do";
    return MX_FAIL;
  }
  outputs->assign(outputs->size(), kFloat32);
  return MX_SUCCESS;
}

MXReturnValue like_first(const Attrs&, Shapes* inputs, Shapes* outputs) {
  outputs->assign(outputs->size(), inputs->at(0));
  return MX_SUCCESS;
}

float* floats(Tensors* tensors, int index) { return tensors->at(index).data<float>(); }

#define REGISTER_SIMPLE(name, inputs, outputs) \
  REGISTER_OP(name).setParseAttrs(arity<inputs, outputs>).setInferType(only_float32).setInferShape(like_first)

// scale * a @ b, by way of scratch memory.

MXReturnValue product_shape(const Attrs&, Shapes* inputs, Shapes* outputs) {
  outputs->at(0) = {inputs->at(0).at(0), inputs->at(1).at(1)};
  inputs->at(1).at(0) = inputs->at(0).at(1);
  return MX_SUCCESS;
}

MXReturnValue product(const Attrs& attrs, Tensors* in, Tensors* out, const OpResource& resources) {
  const int64_t rows = in->at(0).shape[0], depth = in->at(0).shape[1], columns = in->at(1).shape[1];
  auto* column = static_cast<float*>(resources.alloc_cpu(depth * sizeof(float)));
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t k = 0; k < depth; ++k) column[k] = floats(in, 1)[k * columns + j] * std::stof(attrs.at("scale"));
    for (int64_t i = 0; i < rows; ++i) {
      float& sum = floats(out, 0)[i * columns + j] = 0;
      for (int64_t k = 0; k < depth; ++k) sum += floats(in, 0)[i * depth + k] * column[k];
    }
  }
  return MX_SUCCESS;
}

MXReturnValue product_backward(const Attrs& attrs, Tensors* in, Tensors* out, const OpResource&) {
  const int64_t rows = in->at(1).shape[0], depth = in->at(1).shape[1], columns = in->at(2).shape[1];
  for (MXTensor& grad : *out) std::fill_n(grad.data<float>(), grad.size(), 0.0F);
  for (int64_t cell = 0; cell < rows * columns; ++cell) {
    const float grad = floats(in, 0)[cell] * std::stof(attrs.at("scale"));
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t a = cell / columns * depth + k, b = k * columns + cell % columns;
      floats(out, 0)[a] += grad * floats(in, 2)[b];
      floats(out, 1)[b] += grad * floats(in, 1)[a];
    }
  }
  return MX_SUCCESS;
}

REGISTER_SIMPLE(scaled_product, 2, 1)
    .setInferShape(product_shape)
    .setForward(product, "cpu")
    .setBackward(product_backward, "cpu")
    .setForward(product, "gpu");

// Two outputs, which its backward kernel reads.

MXReturnValue sine_cosine(const Attrs&, Tensors* in, Tensors* out, const OpResource&) {
  for (int64_t i = 0; i < in->at(0).size(); ++i) {
    floats(out, 0)[i] = std::sin(floats(in, 0)[i]), floats(out, 1)[i] = std::cos(floats(in, 0)[i]);
  }
  return MX_SUCCESS;
}

MXReturnValue sine_cosine_backward(const Attrs&, Tensors* in, Tensors* out, const OpResource&) {
  for (int64_t i = 0; i < out->at(0).size(); ++i) {
    floats(out, 0)[i] = floats(in, 0)[i] * floats(in, 4)[i] - floats(in, 1)[i] * floats(in, 3)[i];
  }
  return MX_SUCCESS;
}

REGISTER_SIMPLE(sine_cosine, 1, 2).setForward(sine_cosine, "cpu").setBackward(sine_cosine_backward, "cpu");

// Multiplies by a number that grows with each call, and that the backward pass needs.

class Ramp : public CustomStatefulOp {
 public:
  explicit Ramp(float factor) : factor_(factor) {}

  MXReturnValue Forward(Tensors* in, Tensors* out, const OpResource& resources) override {
    factor_ += 1;
    return Backward(in, out, resources);
  }
  MXReturnValue Backward(Tensors* in, Tensors* out, const OpResource&) override {
    for (int64_t i = 0; i < out->at(0).size(); ++i) floats(out, 0)[i] = factor_ * floats(in, 0)[i];
    return MX_SUCCESS;
  }

 private:
  float factor_;
};

MXReturnValue create_ramp(const Attrs&, const MXContext&, const Shapes& shapes, const std::vector<int>,
                          CustomStatefulOp** op) {
  *op = CustomStatefulOp::create<Ramp>(static_cast<float>(shapes.at(0).at(0)));
  return MX_SUCCESS;
}

REGISTER_SIMPLE(ramp, 1, 1).setCreateOpState(create_ramp, "cpu");

// Subtracts a running mean, which is its second input.

MXReturnValue second_input(const Attrs&, std::vector<int>* indices) {
  indices->push_back(1);
  return MX_SUCCESS;
}

MXReturnValue detrend(const Attrs&, Tensors* in, Tensors* out, const OpResource&) {
  for (int64_t i = 0; i < in->at(0).size(); ++i) {
    float& mean = floats(in, 1)[i];
    mean += (floats(in, 0)[i] - mean) / 4;
    floats(out, 0)[i] = floats(in, 0)[i] - mean;
  }
  return MX_SUCCESS;
}

REGISTER_SIMPLE(detrend, 2, 1).setMutateInputs(second_input).setForward(detrend, "cpu");

// Squares a CSR or row-sparse array.

MXReturnValue same_storage(const Attrs&, std::vector<int>* inputs, std::vector<int>* outputs) {
  outputs->at(0) = inputs->at(0);
  return MX_SUCCESS;
}

MXReturnValue sparse_square(const Attrs&, Tensors* in, Tensors* out, const OpResource& resources) {
  const MXSparse& x = *in->at(0).data<MXSparse>();
  MXSparse& y = *out->at(0).data<MXSparse>();
  const int64_t offsets = in->at(0).stype == kCSRStorage ? x.indptr_len : 0;
  resources.alloc_sparse(&y, 0, x.indices_len, offsets);
  std::copy_n(x.indices, x.indices_len, y.indices);
  std::copy_n(x.indptr, offsets, y.indptr);
  const auto* values = static_cast<const float*>(x.data);
  for (int64_t i = 0; i < x.data_len; ++i) static_cast<float*>(y.data)[i] = values[i] * values[i];
  return MX_SUCCESS;
}

REGISTER_SIMPLE(sparse_square, 1, 1).setInferSType(same_storage).setForward(sparse_square, "cpu");

// Adds noise from generators at both ends of the array of them.

MXReturnValue add_noise(const Attrs&, Tensors* in, Tensors* out, const OpResource& resources) {
  for (int64_t i = 0; i < in->at(0).size(); ++i) {
    auto& generator = resources.get_cpu_rand_states()[i % 2 * (MX_NUM_CPU_RANDOM_STATES - 1)];
    floats(out, 0)[i] = floats(in, 0)[i] + std::uniform_real_distribution<float>()(generator);
  }
  return MX_SUCCESS;
}

REGISTER_SIMPLE(add_noise, 1, 1).setForward(add_noise, "cpu");

// What goes wrong, and what Ferrule leaves out.

MXReturnValue give_up(const Attrs&, Tensors*, Tensors*, const OpResource&) { throw std::runtime_error("no luck"); }

REGISTER_SIMPLE(give_up, 1, 1).setForward(give_up, "cpu");
REGISTER_SIMPLE(gpu_only, 1, 1).setForward(give_up, "gpu");

REGISTER_PASS(idle_pass).setBody([](Graph*, const Attrs&) { return MX_SUCCESS; });
REGISTER_PARTITIONER(idle_partitioner)
    .addStrategy("all", "region")
    .setSupportedOps("all", [](const Graph*, std::vector<int>*, const Attrs&) { return MX_SUCCESS; });

MXReturnValue initialize(int version) { return version >= 10700 ? MX_SUCCESS : MX_FAIL; }
