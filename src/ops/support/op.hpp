/// The header that every file of built-in ops includes. It connects the C++ plugin API to the kernel library.
#pragma once

#include <ferrule/plugin.hpp>

#include "kernels/half.hpp"
#include "kernels/parallel.hpp"

namespace ferrule {

template <>
inline constexpr DType dtype_of<kernels::Float16> = DType::float16;
template <>
inline constexpr DType dtype_of<kernels::BFloat16> = DType::bfloat16;

namespace ops {

constexpr DTypes kHalves = DType::float16 | DType::bfloat16;
constexpr DTypes kFloat8 =
    DType::float8_e4m3fn | DType::float8_e4m3fnuz | DType::float8_e5m2 | DType::float8_e5m2fnuz | DType::float8_e8m0fnu;
/// The dtypes that pack several elements into a byte.
constexpr DTypes kPacked = DType::int4 | DType::uint4 | DType::float4_e2m1fn | DType::int2 | DType::uint2;
/// The dtypes whose elements are whole bytes, and so can be copied knowing only their size.
constexpr DTypes kWholeBytes = kNumbersAndBool | kFloat8;
constexpr DTypes kAnyDType = kWholeBytes | kPacked | DType::string;
constexpr DTypes kIndices = DType::int32 | DType::int64;

/// The call's thread pool, as the kernel library takes it.
inline kernels::Parallel parallel(const Call& call) {
  return {static_cast<int32_t>(call.threads()), const_cast<frl_call*>(call.get()),
          [](void* raw, int64_t count, int64_t grain, kernels::Parallel::Task task, void* body) {
            check(api().call_parallel_for(static_cast<const frl_call*>(raw), count, grain, task, body));
          }};
}

/// Marks an op that ONNX added in `opset`, after the canonical one. It yields to a user's op of the same name.
inline OpBuilder& added_in(int64_t opset, OpBuilder& op) { return op.version(opset).flags(FRL_OP_YIELDS); }

/// Declares the form that a later opset gave to ONNX's op `name`. See formats/onnx/later_forms.cpp.
inline OpBuilder& later_form(Plugin& plugin, const char* name) { return plugin.op("ferrule", name).pure(); }

/// A decomposition that gives an op float16 and bfloat16 by running it in float32. It declines other nodes.
Values via_float32(Decomposition& decomposition);

}  // namespace ops
}  // namespace ferrule
