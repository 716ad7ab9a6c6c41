// The two internal ops on which every product and convolution of 8-bit integers runs.
#include "conv/window.hpp"
#include "kernels/integer_conv.hpp"
#include "linear/product.hpp"
#include "quantized/bytes.hpp"
#include "quantized/integer_ops.hpp"
#include "support/epilogue.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

using kernels::IntegerResult;

/// The inputs, as in `IntegerInputs`.
enum { kX, kXScale, kXZeroPoint, kW, kWScale, kWZeroPoint, kYScale, kYZeroPoint, kIntegerBias, kBias, kResidual };

IntegerResult result_of(Node node) {
  return !node.input(kWScale)  ? IntegerResult::kSums
         : node.input(kYScale) ? IntegerResult::kBytes
                               : IntegerResult::kFloats;
}

/// Sets the output's type, and checks the inputs that have a number for each of `filters`, or just one.
void infer_integer_product(const Infer& infer, const Shape& y, Dim filters) {
  require_single(infer, {kXScale, kXZeroPoint, kYScale, kYZeroPoint});
  if (infer.has_input(kWScale) && !may_be_single(infer.shape(kWScale))) {
    require_shape("the scale of the weights", infer.shape(kWScale), {filters});
  }
  require_bias(infer, kIntegerBias, filters);
  require_bias(infer, kBias, filters);
  if (infer.has_input(kResidual)) require_shape("the residual", infer.shape(kResidual), y);
  constexpr DType kByResult[] = {DType::int32, DType::float32, DType::uint8};
  infer.set_type(0, {kByResult[static_cast<int>(result_of(infer.node()))], y});
}

/// Runs a node as one convolution for each of its sets of weights: one, or one for each matrix of a batch.
class IntegerKernel {
 public:
  /// `weights` has the strides within one set.
  IntegerKernel(const Prepare& prepare, const kernels::ConvShape& shape, kernels::IntegerWeights weights, int64_t sets)
      : weights_(weights), set_size_(prepare.size(kW) / sets) {
    const Node node = prepare.node();
    const Array constant = prepare.constant(kW), zero_points = prepare.constant(kWZeroPoint);
    const int64_t zero_point_count = prepare.has_input(kWZeroPoint) ? prepare.size(kWZeroPoint) : 1;
    const bool knows_zero_points = zero_points || !prepare.has_input(kWZeroPoint);
    weights_.type = byte_type(prepare.dtype(kW));
    weights_.zero_point_per_filter = zero_point_count > 1;
    zero_point_step_ = zero_point_count > shape.output_channels ? shape.output_channels : 0;
    conv_ = kernels::plan_integer_conv(shape, {.symmetric_weights = knows_zero_points && is_middle(zero_points)});
    packed_step_ = aligned_bytes(conv_->packed_size());
    if (constant && knows_zero_points) {
      const uint8_t* zeros = zero_points ? zero_points.data<uint8_t>() : nullptr;
      packed_ = prepare.pack<uint8_t>({kW, kWZeroPoint}, 0, sets * packed_step_, [&](uint8_t* memory) {
        for (int64_t i = 0; i < sets; ++i) pack(constant.data<uint8_t>(), zeros, i, memory + i * packed_step_);
      });
    }
    arrays_ = {.scale_per_filter = prepare.has_input(kWScale) && prepare.size(kWScale) > 1,
               .result = result_of(node),
               .residual_quantization = quantization_attr(node, "residual"),
               .total_quantization = quantization_attr(node, "total"),
               .clamp = {node.attr_or("min", kernels::Clamp().min), node.attr_or("max", kernels::Clamp().max)}};
    if (arrays_.result == IntegerResult::kFloats) {
      const bool takes_bias = !prepare.has_input(kBias) && prepare.dims(kW).size() > 1;
      epilogue = EpiloguePlan::take(prepare, {.bias_axis = takes_bias ? std::optional<int64_t>(-1) : std::nullopt,
                                              .clamp = !node.has_attr("min") && !node.has_attr("max")});
    }
    prepare.multiply_adds(static_cast<double>(product(prepare.output_dims())) * set_size_ / shape.output_channels);
  }

  int64_t scratch_size(int32_t threads) const {
    return aligned_bytes(conv_->scratch_size(threads)) + (packed_ != nullptr ? 0 : packed_step_);
  }

  /// Where one convolution finds its arrays. The offsets count elements.
  struct Part {
    int64_t input_offset = 0, output_offset = 0, set = 0;
  };

  void run(const Call& call, const EpilogueRun& following, Part part, std::byte* scratch,
           const kernels::Parallel& threads) const {
    const auto quantization = [&](int64_t scale, int64_t zero_point) {
      return kernels::Quantization{call.input(scale) ? call.in<float>(scale)[0] : 1,
                                   zero_point_at(call.input(zero_point), kernels::ByteType::kUint8)};
    };
    kernels::IntegerArrays arrays = arrays_;
    arrays.input = call.in<uint8_t>(kX).data() + part.input_offset;
    arrays.input_quantization = quantization(kXScale, kXZeroPoint);
    arrays.weight_scales = call.in<float>(kWScale).data();
    arrays.integer_bias = call.in<int32_t>(kIntegerBias).data();
    arrays.bias = following.bias != nullptr ? following.bias : call.in<float>(kBias).data();
    arrays.clamp = {std::max(arrays.clamp.min, following.clamp.min), std::min(arrays.clamp.max, following.clamp.max)};
    arrays.finisher = following.finisher();
    arrays.output = call.output().data<std::byte>() + bytes_of(call.output().dtype(), part.output_offset);
    arrays.output_quantization = quantization(kYScale, kYZeroPoint);
    if (call.input(kResidual)) arrays.residual = call.in<uint8_t>(kResidual).data() + part.output_offset;
    if (packed_ != nullptr) {
      arrays.weights = packed_ + part.set * packed_step_;
    } else {
      pack(call.in<uint8_t>(kW).data(), call.in<uint8_t>(kWZeroPoint).data(), part.set, scratch);
      arrays.weights = std::exchange(scratch, scratch + packed_step_);
    }
    conv_->run(arrays, scratch, threads);
  }

  EpiloguePlan epilogue;

 private:
  /// Whether the weights are symmetric: every zero point is 0 for int8, or 128 for uint8. An omitted one counts as 0.
  bool is_middle(const Array& zero_points) const {
    const uint8_t middle = weights_.type == kernels::ByteType::kInt8 ? 0 : 128;
    if (!zero_points) return middle == 0;
    return std::ranges::count(std::span(zero_points.data<uint8_t>(), zero_points.size()), middle) == zero_points.size();
  }

  void pack(const uint8_t* data, const uint8_t* zero_points, int64_t set, void* memory) const {
    kernels::IntegerWeights weights = weights_;
    weights.data = data + set * set_size_;
    weights.zero_points = zero_points + set * zero_point_step_;
    conv_->pack(weights, memory);
  }

  std::shared_ptr<const kernels::IntegerConv> conv_;
  kernels::IntegerWeights weights_;
  kernels::IntegerArrays arrays_;
  int64_t set_size_, zero_point_step_ = 0, packed_step_ = 0;
  const uint8_t* packed_ = nullptr;
};

/// The kernels cannot handle an empty output, so this installs a kernel that does nothing, and returns whether the
/// output is empty. If it is not, the caller installs the real kernel.
bool skips_empty_output(const Prepare& prepare) {
  prepare.run([](Call&) {});
  return product(prepare.output_dims()) == 0;
}

void infer_integer_conv(Infer& infer) {
  const Shape y = channels_last(conv_output_shape(infer.node(), channels_first(infer.shape(kX)), infer.shape(kW)));
  if (infer.has_input(kWZeroPoint) && !may_be_single(infer.shape(kWZeroPoint))) {
    require_shape("the zero point of the weights", infer.shape(kWZeroPoint), {y.back()});
  }
  infer_integer_product(infer, y, y.back());
}

void prepare_integer_conv(Prepare& prepare) {
  if (skips_empty_output(prepare)) return;
  const kernels::ConvShape shape = conv_sizes(prepare.node(), channels_first(prepare.dims(kX)), prepare.dims(kW));
  const int64_t taps = WindowSizes(shape.window).taps;
  const IntegerKernel kernel(prepare, shape, {.filter_stride = shape.group_inputs() * taps, .channel_stride = taps}, 1);
  prepare.scratch(kernel.scratch_size(prepare.threads()));
  prepare.run([kernel](Call& call) {
    EpilogueRun epilogue(kernel.epilogue, call);
    kernel.run(call, epilogue, {}, call.scratch(), parallel(call));
    epilogue.check_tiles();
  });
}

void infer_integer_matmul(Infer& infer) {
  Shape w = infer.shape(kW);
  if (infer.attr<bool>("transB")) {
    require(w.size() == 2, "only a matrix can be transposed, not ", w);
    std::ranges::reverse(w);
  }
  const Shape y = matmul_output_shape(infer.shape(kX), w);
  require_matmul_parameter(infer, kWZeroPoint, w, 2);
  infer_integer_product(infer, y, w.size() > 1 ? w.back() : Dim(1));
}

void prepare_integer_matmul(Prepare& prepare) {
  if (skips_empty_output(prepare)) return;
  const bool transposed = prepare.attr<bool>("transB");
  Ints w = prepare.dims(kW);
  if (transposed) std::ranges::reverse(w);
  const MatrixBatch batch(prepare.dims(kX), w);
  const IntegerKernel kernel(prepare, kernels::matrix_product_shape(batch.m, batch.n, batch.k),
                             {.filter_stride = transposed ? batch.k : 1, .channel_stride = transposed ? 1 : batch.n},
                             batch.right_count);
  // With at least two products per thread, each thread takes whole products. Otherwise all threads work on each.
  const bool whole_products = batch.count >= 2 * prepare.threads();
  prepare.scratch(whole_products ? prepare.threads() * kernel.scratch_size(1) : kernel.scratch_size(prepare.threads()));
  prepare.run([=](Call& call) {
    EpilogueRun epilogue(kernel.epilogue, call);
    const auto multiply = [&](int64_t begin, int64_t end, std::byte* scratch, const kernels::Parallel& threads) {
      for (int64_t i = begin; i < end; ++i) {
        kernel.run(call, epilogue, {batch[i].left * batch.m * batch.k, i * batch.m * batch.n, batch[i].right}, scratch,
                   threads);
      }
    };
    if (whole_products) {
      call.parallel_for(batch.count, items_per_task(batch.m * batch.n / 16 * batch.k),
                        [&](int64_t begin, int64_t end, int32_t worker) {
                          multiply(begin, end, call.scratch() + worker * kernel.scratch_size(1), {});
                        });
    } else {
      multiply(0, batch.count, call.scratch(), parallel(call));
    }
    epilogue.check_tiles();
  });
}

OpBuilder& integer_product_op(Plugin& plugin, const char* name) {
  OpBuilder& op = plugin.op("ferrule.internal", name)
                      .input("x", DType::uint8)
                      .optional_input("x_scale", DType::float32)
                      .optional_input("x_zero_point", DType::uint8)
                      .input("w", same(kBytes))
                      .optional_input("w_scale", DType::float32)
                      .optional_input("w_zero_point", same(kBytes))
                      .optional_input("y_scale", DType::float32)
                      .optional_input("y_zero_point", DType::uint8)
                      .optional_input("integer_bias", DType::int32)
                      .optional_input("bias", DType::float32)
                      .optional_input("residual", DType::uint8)
                      .output("y", DType::int32 | DType::float32 | DType::uint8)
                      .optional_attr<float>("min", "The least result.")
                      .optional_attr<float>("max", "The greatest result.")
                      .pure()
                      .hosts_epilogue();
  return with_quantization_attrs(op, {"residual", "total"});
}

}  // namespace

Value integer_conv(IntegerInputs inputs, Attrs attrs) {
  const Editor editor(inputs.x);
  const int64_t rank = inputs.x.rank();
  require(rank > 2, "the input ", inputs.x.shape(), " is not [batch,channels,spatial...]");

  // If several filters read each single channel, repeating the channels makes it a plain depthwise convolution.
  const Shape w = inputs.w.shape();
  const auto group = std::ranges::find(attrs, "group", &Attr::name);
  const int64_t groups = group != attrs.end() ? group->view().as<int64_t>() : 1;
  if (groups > 1 && w[1] == 1 && inputs.w.constant() && w[0].value() > groups) {
    Ints channels(w[0].value());
    for (int64_t i = 0; i < std::ssize(channels); ++i) channels[i] = i / (std::ssize(channels) / groups);
    inputs.x = apply("Gather", {inputs.x, editor.ints(channels)}, {{"axis", 1}});
    *group = {"group", w[0].value()};
  }

  inputs.x = axes::transposed(inputs.x, axes::to_channels_last(rank));
  return axes::transposed(apply("ferrule.internal::IntegerConv", inputs.list(), attrs), axes::to_channels_first(rank));
}

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const auto uint8s = [](Ints dims) { return S::random(std::move(dims), 0, 255, DType::uint8); };
  const auto int8s = [](Ints dims) { return S::random(std::move(dims), -128, 127, DType::int8); };
  const auto scales = [](Ints dims) { return S::random(std::move(dims), 0.01, 0.02); };

  with_conv_attrs(integer_product_op(plugin, "IntegerConv"))
      .doc("A convolution of bytes whose channels are last, which may scale, requantise, add and clamp its sums.")
      .infer(infer_integer_conv)
      .kernel(prepare_integer_conv)
      .example({uint8s({2, 5, 5, 4}), {}, uint8s({}), int8s({6, 2, 3, 3})}, {{"group", 2}, {"pads", {1, 1, 0, 1}}})
      .example({uint8s({1, 8, 3}), scales({}), uint8s({}), int8s({3, 1, 3}), scales({3}), int8s({3}), S::scalar(0.1),
                uint8s({}), S::random({3}, -999, 999, DType::int32), S::random({3}), uint8s({1, 6, 3})},
               {{"group", 3}, {"residual_scale", 0.1}, {"total_scale", 0.2}});

  integer_product_op(plugin, "IntegerMatMul")
      .doc("A matrix product of bytes, which may scale, requantise, add and clamp its sums.")
      .attr("transB", 0, "Whether w, which is then a matrix, is transposed first.")
      .infer(infer_integer_matmul)
      .kernel(prepare_integer_matmul)
      .example({uint8s({2, 3, 5}), {}, uint8s({}), uint8s({2, 5, 4}), {}, uint8s({2, 1, 4})})
      .example({uint8s({3, 5}), scales({}), {}, int8s({4, 5}), scales({4})}, {{"transB", 1}, {"min", 0.0}});
}

}  // namespace ferrule::ops
