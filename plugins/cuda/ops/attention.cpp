// Attention in 16 bits as one kernel, which reads its operands through their transpositions.
#include "ops/dnn.hpp"

namespace ferrule::cuda {
namespace {

constexpr const char* kOrders[] = {"q_perm", "k_perm", "v_perm"};

/// An array as [batch, head, row, column].
struct Heads {
  Heads(Ints stored, const Ints& order) {
    stored.insert(stored.begin(), 4 - stored.size(), 1);
    dims = permuted(stored, order), strides = permuted(row_major_strides(stored), order);
  }

  HeadStrides broadcast() const {
    const auto step = [&](int axis) { return dims[axis] == 1 ? 0 : strides[axis]; };
    return {step(0), step(1), step(2), step(3)};
  }

  Ints dims, strides;
};

class Attention {
 public:
  explicit Attention(const Prepare& prepare) : prepare_(prepare) {
    prepare.multiply_adds(static_cast<double>(rows_) * v_.dims[2] * (q_.dims[3] + v_.dims[3]));
  }

  Runner plan() const {
    const std::string key = concat("attention ", dtype_, q_.dims, q_.strides, k_.dims, k_.strides, v_.dims, v_.strides,
                                   y_.strides, masked_ ? mask_.dims : Ints());
    constexpr EngineRules kRules{.compiled = true, .since = 91002};
    const auto plan =
        suits_cudnn() ? DnnPlan::find(prepare_, key, kRules, [&](DnnGraph& graph) { describe(graph); }) : nullptr;
    if (!plan) return query_by_query();
    return [plan, scale = Scale{scale_}](Call& call) {
      plan->run(call, {call.input(0).data(), call.input(1).data(), &scale, data_of(call.input(3)), call.input(2).data(),
                       call.output().data()});
    };
  }

 private:
  /// cuDNN is told that every argument is aligned.
  struct alignas(kAlignment) Scale {
    float value;
  };

  Heads operand(int64_t input) const { return {prepare_.dims(input), prepare_.attr<Ints>(kOrders[input])}; }

  Heads result() const {
    Ints inverse(4);
    for (int64_t i = 0; const int64_t axis : prepare_.attr<Ints>("y_perm")) inverse.at(axis) = i++;
    return {prepare_.output_dims(), inverse};
  }

  /// Checks the requirements of cuDNN's attention kernel, which cuDNN does not check itself.
  bool suits_cudnn() const {
    constexpr int64_t kMostBlocks = 65535;  // CUDA's limit for the second and third axes of a grid.
    // A single query is a decoding step, for which cuDNN would compile a new kernel each time the KV cache grows.
    if (y_.dims[2] == 1 || y_.dims[0] > kMostBlocks || y_.dims[1] > kMostBlocks) return false;
    const auto spans_heads = [&](const Heads& heads) {
      return heads.dims[0] == y_.dims[0] && heads.dims[1] == y_.dims[1];
    };
    const int64_t keys = v_.dims[2], depth = q_.dims[3];
    return spans_heads(q_) && spans_heads(k_) && spans_heads(v_) && q_.dims[2] == y_.dims[2] && k_.dims[3] == keys &&
           keys > 1 && depth > 0 && depth % 8 == 0 && v_.dims[3] % 8 == 0 && (!masked_ || mask_.dims[3] == keys) &&
           q_.strides[3] == 1 && k_.strides[2] == 1 && v_.strides[3] == 1 && y_.strides[3] == 1;
  }

  /// The form in which cuDNN recognises flash attention. It includes each row's log-sum-exp, though nothing uses that.
  void describe(DnnGraph& graph) const {
    const auto argument = [&](const Heads& heads) { return &graph.argument(dtype_, heads.dims, heads.strides); };
    const auto temporary = [&](int64_t columns, DType dtype = DType::float32) {
      const Ints dims{y_.dims[0], y_.dims[1], y_.dims[2], columns};
      return &graph.temporary(dtype, dims, row_major_strides(dims));
    };
    const auto apply = [&](cudnnPointwiseMode_t mode, const Descriptor* x, const Descriptor* b, const Descriptor* y) {
      graph.pointwise(mode, *x, b, *y);
      return y;
    };
    const int64_t keys = v_.dims[2];
    const Descriptor *q = argument(q_), *k = argument(k_), *scores = temporary(keys), *peak = temporary(1),
                     *total = temporary(1);
    graph.matmul(*q, *k, *scores);
    scores = apply(CUDNN_POINTWISE_MUL, scores, &graph.scalar_argument(4), temporary(keys));
    if (masked_) scores = apply(CUDNN_POINTWISE_ADD, scores, argument(mask_), temporary(keys));
    graph.reduce(CUDNN_REDUCE_TENSOR_MAX, *scores, *peak);
    scores = apply(CUDNN_POINTWISE_SUB, scores, peak, temporary(keys));
    scores = apply(CUDNN_POINTWISE_EXP, scores, nullptr, temporary(keys));
    graph.reduce(CUDNN_REDUCE_TENSOR_ADD, *scores, *total);
    const Descriptor* logarithm = apply(CUDNN_POINTWISE_LOG, total, nullptr, temporary(1));
    apply(CUDNN_POINTWISE_ADD, peak, logarithm, temporary(1));
    const Descriptor *weights = apply(CUDNN_POINTWISE_DIV, scores, total, temporary(keys, dtype_)), *v = argument(v_);
    graph.matmul(*weights, *v, *argument(y_));
  }

  Runner query_by_query() const {
    const std::string source = concat(with_type("T", dtype_), "constexpr int kColumns = ", divide_up(v_.dims[3], 32),
                                      ";\n", kernel_file("attention.cuh"));
    // With few queries, each query's keys are split among more warps to keep the GPU busy.
    const int64_t wanted = std::min(divide_up(32 * gpu_of(prepare_).multiprocessors, rows_), v_.dims[2] / 8);
    const Grid grid{rows_, 32, static_cast<int>(std::clamp<int64_t>(wanted, 1, 16))};
    const Kernel kernel(prepare_, source, grid, y_.dims[1], y_.dims[2], v_.dims[2], q_.dims[3], v_.dims[3], scale_,
                        y_.broadcast(), q_.broadcast(), k_.broadcast(), v_.broadcast(), mask_.broadcast());
    return [kernel](Call& call) {
      kernel(call, {call.output().data(), call.input(0).data(), call.input(1).data(), call.input(2).data(),
                    data_of(call.input(3))});
    };
  }

  const Prepare& prepare_;
  DType dtype_ = prepare_.dtype();
  float scale_ = prepare_.attr<float>("scale");
  bool masked_ = prepare_.has_input(3);
  Heads q_ = operand(0), k_ = operand(1), v_ = operand(2), y_ = result();
  Heads mask_{masked_ ? prepare_.dims(3) : Ints(), {0, 1, 2, 3}};
  int64_t rows_ = y_.dims[0] * y_.dims[1] * y_.dims[2];
};

Value decompose_attention(Decomposition& d) {
  const auto operand = [&](int64_t i) {
    return cast(transposed(d.input(i), d.attr<Ints>(kOrders[i])), DType::float32);
  };
  Value scores = apply("MatMul", {operand(0), operand(1)}) * d.attr("scale");
  if (d.input(3)) scores = scores + cast(d.input(3), DType::float32);
  const Value y = apply("MatMul", {apply("Softmax", {scores}), operand(2)});
  return transposed(cast(y, d.input().dtype()), d.attr<Ints>("y_perm"));
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Accepts halves = same(kHalves);
  const auto random = [](Ints dims) { return Sample::random(std::move(dims), -1, 1, DType::float16); };
  OpBuilder& op = add_kernel(plugin.op(kDomain, "Attention"),
                             [](Prepare& prepare) { return Attention(prepare).plan(); }, {.dtypes = kHalves});
  for (const char* order : {"q_perm", "k_perm", "v_perm", "y_perm"}) op.attr(order, Ints{0, 1, 2, 3});
  op.doc("softmax(scale Q K + mask) V, where each operand is transposed first, and the result afterwards.")
      .input("Q", halves)
      .input("K", halves)
      .input("V", halves)
      .optional_input("mask", halves)
      .output("Y", halves)
      .attr("scale", 1.0F)
      .pure()
      .decompose(decompose_attention)
      .example({random({2, 3, 2, 4}), random({1, 2, 4, 5}), random({2, 1, 5, 3}), random({5})},
               {{"scale", 0.5}, {"q_perm", {0, 2, 1, 3}}});
}

}  // namespace ferrule::cuda
