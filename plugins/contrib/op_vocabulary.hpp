/// Short ways to declare, check and decompose the ops of com.microsoft.
#pragma once

#include <ferrule/plugin.hpp>
#include <limits>

#include "kernels/half.hpp"
#include "kernels/parallel.hpp"

template <>
inline constexpr ferrule::DType ferrule::dtype_of<ferrule::kernels::Float16> = ferrule::DType::float16;

namespace ferrule::contrib {

using kernels::Float16;

constexpr DTypes kBytes = DType::int8 | DType::uint8;
constexpr Accepts kFloat = same(kFloats);
/// The dtypes of the ops that have their own kernels rather than a decomposition.
constexpr Accepts kSingleOrHalf = same(dtypes_of<float, Float16>);

/// This plugin is autoloaded, so each of its ops yields to a user's op of the same name.
inline OpBuilder& contrib_op(Plugin& plugin, const char* domain, const char* name) {
  return plugin.op(domain, name).pure().flags(FRL_OP_YIELDS);
}
inline OpBuilder& microsoft_op(Plugin& plugin, const char* name) { return contrib_op(plugin, "com.microsoft", name); }

inline void require_supported(bool supported, const char* what) {
  if (!supported) throw Error(FRL_ERROR_UNSUPPORTED, concat(what, " is not supported"));
}

/// ONNX Runtime takes a flag to be set only if it is 1.
inline bool is_set(Node node, const char* flag) { return node.attr<int64_t>(flag) == 1; }

/// Fails if the shapes are sure to differ.
inline void require_fit(const char* name, const Shape& given, const Shape& wanted) {
  const bool fits = std::ranges::equal(given, wanted, [](Dim a, Dim b) { return !conflict(a, b); });
  require(fits, name, " must have the shape ", wanted, ", not ", given);
}

/// The call's threads, as the kernel library takes them.
inline kernels::Parallel threads_of(Call& call) {
  const auto share = [](void* self, int64_t count, int64_t grain, kernels::Parallel::Task task, void* body) {
    check(api().call_parallel_for(static_cast<Call*>(self)->get(), count, grain, task, body));
  };
  return {static_cast<int32_t>(call.threads()), &call, share};
}

/// Hands out aligned parts of a kernel's scratch memory.
class ScratchPlan {
 public:
  explicit ScratchPlan(const Prepare& prepare) : prepare_(prepare) {}

  /// Returns the part's offset in bytes.
  template <class T = std::byte>
  int64_t take(int64_t count) {
    const int64_t offset = std::exchange(size_, size_ + (product(Ints{count, sizeof(T)}) + 63) / 64 * 64);
    prepare_.scratch(size_);
    return offset;
  }

 private:
  const Prepare& prepare_;
  int64_t size_ = 0;
};

template <class T>
T* scratch_at(const Call& call, int64_t offset) {
  return reinterpret_cast<T*>(call.scratch() + offset);
}

// The functions below add nodes to a graph.

/// Returns `x + term`, or `x` if the optional `term` is absent.
inline Value plus(Value x, Value term) { return term ? x + term : x; }
/// Casts a value narrower than 32 bits to float32. An absent value stays absent.
inline Value widened(Value x) { return x && bits_of(x.dtype()) < 32 ? cast(x, DType::float32) : x; }
inline Value permuted(Value x, const Ints& order) { return apply("Transpose", {x}, {{"perm", order}}); }
inline Value unsqueezed(Value x, const Ints& axes) { return apply("Unsqueeze", {x, Editor(x).ints(axes)}); }
/// The size of one axis, as a scalar.
inline Value size_of(Value x, int64_t axis) { return apply("Gather", {apply("Shape", {x}), Editor(x).integer(axis)}); }
/// Returns the vector 0, 1, ..., `end` - 1 for the scalar `end`.
inline Value count_to(Value end) { return apply("Range", {Editor(end).integer(0), end, Editor(end).integer(1)}); }

/// Moves negative ids out of range, so that Gather rejects them instead of counting them from the end.
inline Value from_the_start(Value ids) {
  return apply("Where", {ids < 0, Editor(ids).scalar(std::numeric_limits<int32_t>::min(), ids), ids});
}

/// Multiplies two quantised matrices and scales the result to float32. The zero points are optional.
inline Value scaled_product(Value a, Value a_scale, Value a_zero_point, Value b, Value b_scale, Value b_zero_point) {
  const Value sums = apply("MatMulInteger", {a, b, a_zero_point, b_zero_point});
  return cast(sums, DType::float32) * (widened(a_scale) * widened(b_scale));
}

}  // namespace ferrule::contrib
