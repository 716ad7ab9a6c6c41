// ONNX's matrix products and convolutions of 8-bit integers, in terms of the internal ops that have the kernels.
#include "conv/window.hpp"
#include "linear/product.hpp"
#include "quantized/bytes.hpp"
#include "quantized/integer_ops.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

Value decompose_matmul_integer(Decomposition& d) {
  const auto multiply = [&](Value a, Value zero_point) {
    const IntegerInputs inputs{
        .x = as_bytes_of(DType::uint8, a), .x_zero_point = zero_point, .w = d.input(1), .w_zero_point = d.input(3)};
    return d.op("ferrule.internal::IntegerMatMul", inputs.list());
  };
  const Value a = d.input(0);
  Value zero_points = d.input(2);
  if (!zero_points || zero_points.rank() == 0 || zero_points.shape() == Shape{1}) {
    return multiply(a, unsigned_zero_point(d, zero_points, a.dtype()));
  }
  // The kernel takes only one zero point, so per-row zero points are multiplied separately and subtracted.
  if (zero_points.rank() == 1 && a.rank() > 1) zero_points = apply("Unsqueeze", {zero_points, d.ints({1})});
  return multiply(a, {}) - multiply(apply("Expand", {zero_points, apply("Shape", {a})}), {});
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

/// Infers a convolution of input 0. `per_filter` lists the inputs that have one number, or one for each filter.
void infer_conv(const Infer& infer, int64_t weights, std::initializer_list<int64_t> per_filter) {
  const Shape y = conv_output_shape(infer.node(), infer.shape(0), infer.shape(weights));
  for (const int64_t input : per_filter) {
    if (!infer.has_input(input) || may_be_single(infer.shape(input))) continue;
    require_shape(concat("input ", input).c_str(), infer.shape(input), {y[1]});
  }
  infer.set_shape(0, y);
}

Value decompose_conv_integer(Decomposition& d) {
  return integer_conv({.x = as_bytes_of(DType::uint8, d.input(0)),
                       .x_zero_point = unsigned_zero_point(d, d.input(2), d.input(0).dtype()),
                       .w = d.input(1),
                       .w_zero_point = d.input(3)},
                      d.attrs().given());
}

Value decompose_qlinear_conv(Decomposition& d) {
  const auto unsigned_input = [&](int64_t input) { return as_bytes_of(DType::uint8, d.input(input)); };
  const IntegerInputs inputs{.x = unsigned_input(0),
                             .x_scale = d.input(1),
                             .x_zero_point = unsigned_input(2),
                             .w = d.input(3),
                             .w_scale = d.input(4),
                             .w_zero_point = d.input(5),
                             .y_scale = d.input(6),
                             .y_zero_point = unsigned_input(7),
                             .integer_bias = d.input(8)};
  return as_bytes_of(d.input(7).dtype(), integer_conv(inputs, d.attrs().given()));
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
      .decompose(decompose_matmul_integer)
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
      .decompose(decompose_conv_integer)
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
      .decompose(decompose_qlinear_conv)
      .example({uint8s({1, 2, 5, 5}), scales({}), uint8s({}), int8s({3, 2, 3, 3}), scales({3}), int8s({3}),
                S::scalar(0.2), S::scalar(128, DType::uint8), S::random({3}, -999, 999, DType::int32)},
               {{"pads", {1, 1, 1, 1}}});
}

}  // namespace ferrule::ops
