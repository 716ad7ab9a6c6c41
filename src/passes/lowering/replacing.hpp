/// The checks and helpers that the CPU's lowering passes share when they replace nodes with internal ops.
#pragma once

#include <ferrule/lowering.hpp>

namespace ferrule::passes {

using namespace lowering;

// These place passes between the public FRL_ORDER_* constants. They may change in any release.
inline constexpr int32_t kOrderMergeShapes = 0;
inline constexpr int32_t kOrderLookupTables = 6;
inline constexpr int32_t kOrderWeightsInPlace = 25;
inline constexpr int32_t kOrderIntegerEpilogues = 35;
inline constexpr int32_t kOrderWinograd = 40;
inline constexpr int32_t kOrderConvChains = 45;

/// Only the CPU has kernels for the internal ops.
inline bool targets_cpu(const Pass& pass) { return pass.device().empty() || pass.device() == "cpu"; }

/// Whether fusing the node bypasses no CPU kernel that another plugin has attached to its op.
inline bool has_own_kernels(Node node) {
  const frl_op_desc* op = node ? node.info().op : nullptr;
  return op != nullptr && !has_foreign_kernel(node, "cpu", op->plugin);
}

/// Like `has_own_kernels`, and also requires that no plugin has overridden the op. For passes that know ops by name.
inline bool is_replaceable(Node node) {
  return has_own_kernels(node) && (node.info().flags & FRL_NODE_OVERRIDDEN) == 0;
}
inline bool is_replaceable(Node node, std::string_view op) { return node.is(op) && is_replaceable(node); }
inline Chain chain_from(Node head) { return {head, has_own_kernels}; }

inline bool is_dense_float32(Value value) { return is_ranked(value) && value.dtype() == DType::float32; }
inline bool is_bytes(Value value) {
  return is_ranked(value) && (value.dtype() == DType::uint8 || value.dtype() == DType::int8);
}

/// Whether the node turns bytes into floats on every call, as those of a model in the QDQ form do.
inline bool dequantizes_activations(Node node) {
  return node.is("DequantizeLinear") && is_bytes(node.input()) && !node.input().constant();
}

/// Whether `operand` broadcasts to `y` without enlarging it, and varies along `axis` alone.
inline bool runs_along(Value operand, Value y, int64_t axis) {
  if (!is_dense_float32(operand)) return false;
  Shape vector(y.rank(), 1);
  vector[axis] = y.shape()[axis];
  return fits_within(operand.shape(), vector);
}

/// Flattens an operand that varies along one axis to a vector. A scalar stays a scalar.
inline Value as_vector(Value operand) {
  if (operand.rank() <= 1) return operand;
  const Editor editor(operand);
  const Array array = operand.constant();
  return array ? editor.constant(Array::from(editor.context(), {array.size()}, array.to_vector<float>()))
               : editor.op("Reshape", {operand, editor.ints({-1})});
}

/// The elements of a float32 constant that has `count` of them or just one, repeated to `count`.
inline std::optional<Floats> numbers_of(Value value, int64_t count) {
  const Array array = value ? value.constant() : Array();
  if (!array || array.dtype() != DType::float32 || (array.size() != count && array.size() != 1)) return std::nullopt;
  const Floats numbers = array.to_vector<double>();
  return array.size() == 1 ? Floats(count, numbers[0]) : numbers;
}

}  // namespace ferrule::passes
