// Matrix products and convolutions of 8-bit integers. Sums are exact, and are requantised in float32.
#include "conv/window.hpp"
#include "linear/product.hpp"
#include "quantized/bytes.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

using kernels::IntegerGemm;
using kernels::IntegerOutput;
using kernels::QuantizedArray;

/// Which inputs of a node hold an operand and its zero points.
struct Ports {
  int data;
  int zero_points;
};

/// An operand as a stack of matrices, each with `channels` rows or columns that may have zero points of their own.
class Factor {
 public:
  Factor(const Prepare& prepare, Ports ports, int64_t matrix_size, int64_t channels)
      : ports_(ports), type_(byte_type(prepare.dtype(ports.data))), matrix_size_(matrix_size) {
    const int64_t count = prepare.has_input(ports.zero_points) ? prepare.size(ports.zero_points) : 1;
    per_channel_ = count > 1;
    zero_point_step_ = count > channels ? channels : 0;
  }

  /// Packs `count` matrices of `bytes` each by `pack(array, memory)`, if the operand is a constant.
  template <class Pack>
  void pack(const Prepare& prepare, int64_t count, int64_t bytes, Pack pack) {
    const Array data = prepare.constant(ports_.data), zero_points = prepare.constant(ports_.zero_points);
    if (!data || data.size() == 0 || (!zero_points && prepare.has_input(ports_.zero_points))) return;
    packed_step_ = aligned_bytes(bytes);
    packed_ = prepare.pack<uint8_t>({ports_.data, ports_.zero_points}, 0, count * packed_step_, [&](uint8_t* memory) {
      for (int64_t i = 0; i < count; ++i) {
        pack(matrix(data.data<uint8_t>(), zero_points ? zero_points.data<uint8_t>() : nullptr, i),
             memory + i * packed_step_);
      }
    });
  }

  bool is_packed() const { return packed_ != nullptr; }

  IntegerGemm::Operand at(const Call& call, int64_t index) const {
    return {matrix(call.in<uint8_t>(ports_.data).data(), call.in<uint8_t>(ports_.zero_points).data(), index),
            is_packed() ? packed_ + index * packed_step_ : nullptr};
  }

 private:
  QuantizedArray matrix(const uint8_t* data, const uint8_t* zero_points, int64_t index) const {
    return {data + index * matrix_size_, type_, zero_points + index * zero_point_step_, per_channel_};
  }

  Ports ports_;
  kernels::ByteType type_;
  int64_t matrix_size_;
  bool per_channel_;
  int64_t zero_point_step_;
  const uint8_t* packed_ = nullptr;
  int64_t packed_step_ = 0;
};

/// A matmul operand's parameter is one number, a vector along the axis that is kept, or shaped like the operand with 1
/// for the axis that is summed over, which is `summed` from the end.
void require_matmul_parameter(const Infer& infer, int64_t input, Shape operand, int64_t summed) {
  if (!infer.has_input(input) || may_be_single(infer.shape(input))) return;
  require(operand.size() > 1, "input ", input, " must be one number, not ", infer.shape(input));
  operand.end()[-summed] = 1;
  if (infer.rank(input) == 1) operand = {operand.end()[summed - 3]};
  require_shape(concat("input ", input).c_str(), infer.shape(input), operand);
}

void require_single(const Infer& infer, std::initializer_list<int64_t> inputs) {
  for (const int64_t input : inputs) {
    if (!infer.has_input(input)) continue;
    require(may_be_single(infer.shape(input)), "input ", input, " must be one number, not ", infer.shape(input));
  }
}

void prepare_matmul(Prepare& prepare) {
  const bool rows_share_zero_points = prepare.has_input(2) && prepare.dims(2).size() == 1 && prepare.size(2) > 1;
  const MatrixBatch batch(prepare.dims(0), prepare.dims(1), !rows_share_zero_points);
  const IntegerGemm gemm(batch.m, batch.n, batch.k);
  const Factor a(prepare, {0, 2}, batch.m * batch.k, batch.m);
  Factor b(prepare, {1, 3}, batch.k * batch.n, batch.n);
  b.pack(prepare, batch.right_count, gemm.packed_right_bytes(),
         [&](const QuantizedArray& matrix, void* memory) { gemm.pack_right(matrix, memory); });
  prepare.scratch(gemm.scratch_bytes(false, b.is_packed(), prepare.threads()));
  prepare.run([=](Call& call) {
    for (int64_t i = 0; i < batch.count; ++i) {
      gemm(a.at(call, batch[i].left), b.at(call, batch[i].right), {call.out<int32_t>().data() + i * batch.m * batch.n},
           call.scratch(), parallel(call));
    }
  });
}

Value decompose_qlinear_matmul(Decomposition& d) {
  const Value a = d.input(0), b = d.input(3);
  const auto real = [&](int64_t input) {
    const Value value = cast(d.input(input), DType::float32);
    if (value.shape() == Shape{1}) return apply("Squeeze", {value});
    return input < 3 && value.rank() == 1 ? apply("Unsqueeze", {value, d.ints({1})}) : value;
  };
  const Value sums = kBytes.contains(a.dtype()) && kBytes.contains(b.dtype())
                         ? cast(apply("MatMulInteger", {a, b, d.input(2), d.input(5)}), DType::float32)
                         : apply("MatMul", {cast(a, DType::float32) - real(2), cast(b, DType::float32) - real(5)});
  Value scale = real(1) * real(4) / real(6);
  // The product drops the axis that a vector operand lacks, so a scale along the other axis must too.
  if (b.rank() == 1 && scale.rank() > 1) scale = apply("Squeeze", {scale, d.ints({-1})});
  if (a.rank() == 1 && scale.rank() > 1) scale = apply("Squeeze", {scale, d.ints({-2})});
  return apply("QuantizeLinear", {sums * scale, d.scalar(1, DType::float32), d.input(7)});
}

/// A convolution of bytes.
class IntegerConv {
 public:
  IntegerConv(const Prepare& prepare, Ports x, Ports w)
      : shape_(conv_sizes(prepare.node(), prepare.dims(x.data), prepare.dims(w.data))),
        sizes_(shape_.window),
        depth_(shape_.group_inputs() * sizes_.taps),
        gemm_(shape_.group_outputs(), sizes_.output, depth_),
        x_(prepare, x, shape_.group_inputs() * sizes_.input, 1),
        w_(prepare, w, shape_.group_outputs() * depth_, shape_.group_outputs()) {
    const kernels::Window& window = shape_.window;
    if (shape_.group_inputs() == 1 && shape_.groups > 1 && window.size() <= 2) {
      depthwise_.emplace(kernels::IntegerDepthwise::Shape{1, shape_.groups, shape_.group_outputs(),
                                                          window.size() == 2 ? window[0] : kernels::WindowAxis(),
                                                          window.back()});
      scratch_bytes_ = depthwise_->scratch_bytes(prepare.threads());
      return;
    }
    w_.pack(prepare, shape_.groups, gemm_.packed_left_bytes(),
            [&](const QuantizedArray& matrix, void* memory) { gemm_.pack_left(matrix, memory); });
    const bool pointwise = std::ranges::all_of(window, [](const kernels::WindowAxis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.input == axis.output;
    });
    patch_bytes_ = pointwise ? 0 : aligned_bytes(product(Ints{depth_, sizes_.output}));
    scratch_bytes_ = patch_bytes_ + gemm_.scratch_bytes(w_.is_packed(), false, prepare.threads());
  }

  int64_t filters() const { return shape_.output_channels; }
  /// What it uses from the start of the call's scratch memory.
  int64_t scratch_bytes() const { return aligned_bytes(scratch_bytes_); }

  void operator()(const Call& call, const IntegerOutput& out) const {
    for (int64_t image = 0; image < shape_.batch; ++image) {
      convolve(call, image, out.from(image * filters() * sizes_.output, 0));
    }
  }

 private:
  void convolve(const Call& call, int64_t image, const IntegerOutput& out) const {
    if (depthwise_) {
      return (*depthwise_)(x_.at(call, image * shape_.groups).array, w_.at(call, 0).array, out, call.scratch(),
                           parallel(call));
    }
    for (int64_t group = 0; group < shape_.groups; ++group) {
      IntegerGemm::Operand patches = x_.at(call, image * shape_.groups + group);
      if (patch_bytes_ > 0) {
        const auto* padding = static_cast<const uint8_t*>(patches.array.zero_points);
        unfold_windows<uint8_t>(shape_.window, shape_.group_inputs(), static_cast<const uint8_t*>(patches.array.data),
                                padding != nullptr ? *padding : 0, call.scratch<uint8_t>());
        patches.array.data = call.scratch();
      }
      const int64_t filter = group * shape_.group_outputs();
      gemm_(w_.at(call, group), patches, out.from(filter * sizes_.output, filter), call.scratch() + patch_bytes_,
            parallel(call));
    }
  }

  kernels::ConvShape shape_;
  WindowSizes sizes_;
  int64_t depth_;
  IntegerGemm gemm_;
  Factor x_, w_;
  std::optional<kernels::IntegerDepthwise> depthwise_;
  int64_t patch_bytes_ = 0;
  int64_t scratch_bytes_ = 0;
};

/// Infers a convolution of input 0, whose weights have the parameters `per_filter`.
void infer_conv(const Infer& infer, int64_t weights, std::initializer_list<int64_t> per_filter) {
  const Shape y = conv_output_shape(infer.node(), infer.shape(0), infer.shape(weights));
  for (const int64_t input : per_filter) {
    if (!infer.has_input(input) || may_be_single(infer.shape(input))) continue;
    require_shape(concat("input ", input).c_str(), infer.shape(input), {y[1]});
  }
  infer.set_shape(0, y);
}

void prepare_conv(Prepare& prepare) {
  const IntegerConv conv(prepare, {0, 2}, {1, 3});
  prepare.scratch(conv.scratch_bytes());
  prepare.run([conv](Call& call) { conv(call, {call.out<int32_t>().data()}); });
}

void prepare_qlinear_conv(Prepare& prepare) {
  const IntegerConv conv(prepare, {0, 2}, {3, 5});
  prepare.scratch<float>(conv.scratch_bytes() / sizeof(float) + conv.filters());
  prepare.run([conv, own_bytes = conv.scratch_bytes(), type = byte_type(prepare.output_dtype())](Call& call) {
    auto* scales = reinterpret_cast<float*>(call.scratch() + own_bytes);
    const auto w_scales = call.in<float>(4);
    const float x_scale = call.in<float>(1)[0], y_scale = call.in<float>(6)[0];
    for (int64_t i = 0; i < conv.filters(); ++i) scales[i] = x_scale * w_scales[w_scales.size() > 1 ? i : 0] / y_scale;
    conv(call,
         {call.out<uint8_t>().data(), scales, call.in<int32_t>(8).data(), type, zero_point_at(call.input(7), type)});
  });
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const auto uint8s = [](Ints dims) { return S::random(std::move(dims), 0, 255, DType::uint8); };
  const auto int8s = [](Ints dims) { return S::random(std::move(dims), -128, 127, DType::int8); };
  const auto scales = [](Ints dims) { return S::random(std::move(dims), 0.01, 0.02); };

  plugin.op("MatMulInteger")
      .doc("The exact int32 matrix product of bytes less their zero points.")
      .input("A", same(kBytes, 1))
      .input("B", same(kBytes, 2))
      .optional_input("a_zero_point", same(kBytes, 1))
      .optional_input("b_zero_point", same(kBytes, 2))
      .output("Y", DType::int32)
      .pure()
      .infer([](Infer& infer) {
        infer.set_shape(0, matmul_output_shape(infer.shape(0), infer.shape(1)));
        require_matmul_parameter(infer, 2, infer.shape(0), 1);
        require_matmul_parameter(infer, 3, infer.shape(1), 2);
      })
      .kernel(prepare_matmul)
      .example({uint8s({2, 3, 5}), int8s({5, 4}), uint8s({}), int8s({4})})
      .example({int8s({2, 3, 5}), uint8s({2, 5, 4}), int8s({2, 3, 1})});

  constexpr DTypes kEightBits = kBytes | kSignedFloat8;
  constexpr Accepts kScale = same(DType::float32 | kHalves, 4);
  plugin.op("QLinearMatMul")
      .doc("The matrix product of two quantised arrays, quantised again.")
      .input("a", same(kEightBits, 1))
      .input("a_scale", kScale)
      .input("a_zero_point", same(kEightBits, 1))
      .input("b", same(kEightBits, 2))
      .input("b_scale", kScale)
      .input("b_zero_point", same(kEightBits, 2))
      .input("y_scale", kScale)
      .input("y_zero_point", same(kEightBits, 3))
      .output("y", same(kEightBits, 3))
      .pure()
      .infer([](Infer& infer) {
        infer.set_shape(0, matmul_output_shape(infer.shape(0), infer.shape(3)));
        for (const int64_t input : {1, 2}) require_matmul_parameter(infer, input, infer.shape(0), 1);
        for (const int64_t input : {4, 5}) require_matmul_parameter(infer, input, infer.shape(3), 2);
        require_single(infer, {6, 7});
      })
      .decompose(decompose_qlinear_matmul)
      .example({uint8s({3, 5}), scales({}), uint8s({}), int8s({5, 4}), scales({4}), int8s({4}), S::scalar(0.1),
                S::scalar(128, DType::uint8)});

  with_conv_attrs(plugin.op("ConvInteger"))
      .doc("The exact int32 convolution of bytes less their zero points.")
      .input("x", same(kBytes, 1))
      .input("w", same(kBytes, 2))
      .optional_input("x_zero_point", same(kBytes, 1))
      .optional_input("w_zero_point", same(kBytes, 2))
      .output("y", DType::int32)
      .pure()
      .infer([](Infer& infer) {
        infer_conv(infer, 1, {3});
        require_single(infer, {2});
      })
      .kernel(prepare_conv)
      .example({uint8s({2, 4, 5, 5}), int8s({6, 2, 3, 3}), uint8s({}), int8s({6})},
               {{"group", 2}, {"pads", {1, 1, 0, 1}}})
      .example({int8s({1, 3, 8}), int8s({3, 1, 3})}, {{"group", 3}, {"strides", {2}}});

  with_conv_attrs(plugin.op("QLinearConv"))
      .doc("The convolution of two quantised arrays, plus an int32 bias, quantised again.")
      .input("x", same(kBytes, 1))
      .input("x_scale", DType::float32)
      .input("x_zero_point", same(kBytes, 1))
      .input("w", same(kBytes, 2))
      .input("w_scale", DType::float32)
      .input("w_zero_point", same(kBytes, 2))
      .input("y_scale", DType::float32)
      .input("y_zero_point", same(kBytes, 3))
      .optional_input("B", DType::int32)
      .output("y", same(kBytes, 3))
      .pure()
      .infer([](Infer& infer) {
        infer_conv(infer, 3, {4, 5});
        require_single(infer, {1, 2, 6, 7});
        require_bias(infer, 8, infer.shape(3)[0]);
      })
      .kernel(prepare_qlinear_conv)
      .example({uint8s({1, 2, 5, 5}), scales({}), uint8s({}), int8s({3, 2, 3, 3}), scales({3}), int8s({3}),
                S::scalar(0.2), S::scalar(128, DType::uint8), S::random({3}, -999, 999, DType::int32)},
               {{"pads", {1, 1, 1, 1}}});
}

}  // namespace ferrule::ops
