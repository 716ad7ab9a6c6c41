/// What the ops on 8-bit integers share.
#pragma once

#include "kernels/quantized.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {

constexpr DTypes kBytes = DType::int8 | DType::uint8;
constexpr DTypes kSignedFloat8 = kFloat8 - DType::float8_e8m0fnu;

inline kernels::ByteType byte_type(DType dtype) {
  return dtype == DType::int8 ? kernels::ByteType::kInt8 : kernels::ByteType::kUint8;
}

/// Zero if `zero_points` is left out.
inline int32_t zero_point_at(View zero_points, kernels::ByteType type, int64_t index = 0) {
  if (!zero_points) return 0;
  return type == kernels::ByteType::kInt8 ? zero_points.data<int8_t>()[index] : zero_points.data<uint8_t>()[index];
}

/// Whether a scale or zero point of this shape may be per-tensor, that is, a single number.
inline bool may_be_single(const Shape& shape) { return shape.empty() || (shape.size() == 1 && !conflict(shape[0], 1)); }

/// Checks a matmul operand's scale or zero point. It must be one number, a vector along the axis that is kept, or
/// shaped like the operand with size 1 on the summed axis. `summed` counts that axis from the end.
inline void require_matmul_parameter(const Infer& infer, int64_t input, Shape operand, int64_t summed) {
  if (!infer.has_input(input) || may_be_single(infer.shape(input))) return;
  require(operand.size() > 1, "input ", input, " must be one number, not ", infer.shape(input));
  operand.end()[-summed] = 1;
  if (infer.rank(input) == 1) operand = {operand.end()[summed - 3]};
  require_shape(concat("input ", input).c_str(), infer.shape(input), operand);
}

inline void require_single(const Infer& infer, std::initializer_list<int64_t> inputs) {
  for (const int64_t input : inputs) {
    if (!infer.has_input(input)) continue;
    require(may_be_single(infer.shape(input)), "input ", input, " must be one number, not ", infer.shape(input));
  }
}

/// Declares the attributes NAME_scale and NAME_zero_point, for each of the names.
inline OpBuilder& with_quantization_attrs(OpBuilder& op, std::initializer_list<const char*> names) {
  for (const char* name : names) op.attr(concat(name, "_scale"), 1.0f).attr(concat(name, "_zero_point"), 0);
  return op;
}

inline kernels::Quantization quantization_attr(Node node, const char* name) {
  return {node.attr<float>(concat(name, "_scale")), node.attr<int32_t>(concat(name, "_zero_point"))};
}

}  // namespace ferrule::ops
