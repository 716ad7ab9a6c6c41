/// Queries shared by the passes that choose how the weights of matrix products are stored.
#pragma once

#include "lowering/replacing.hpp"

namespace ferrule::passes {

/// Whether the node appends to a graph input and returns the result as a graph output, as it would for a KV cache.
inline bool extends_cache(Node node) {
  const frl_op_desc* op = node.info().op;
  uint64_t growing = 0;
  for (int64_t i = 0; op != nullptr && i < op->kernel_count; ++i) growing |= op->kernels[i]->growing_inputs;
  const auto has_cache_shape = [](Value value) {
    return value.type().ranked && value.rank() > 2 && !known(value.shape());
  };
  const auto is_result = [&](Value output) { return output && output.is_output() && has_cache_shape(output); };
  for (int64_t i = 0; i < std::min<int64_t>(node.input_count(), 64); ++i) {
    const Value input = (growing & FRL_BIT(i)) != 0 ? node.input(i) : Value();
    if (input && input.is_input() && has_cache_shape(input) && std::ranges::any_of(node.outputs(), is_result))
      return true;
  }
  return false;
}

/// Whether the node is a replaceable float32 MatMul or Gemm whose right operand has at least two axes.
inline bool is_matrix_product(Node node) {
  return (is_replaceable(node, "MatMul") || is_replaceable(node, "Gemm")) && is_dense_float32(node.input(0)) &&
         is_dense_float32(node.input(1)) && node.input(1).rank() > 1;
}

/// A product's right operand as the model holds it, before any widening from 16 bits and any transposition.
struct StoredOperand {
  explicit StoredOperand(Node product) : value(product.input(1)) {
    const Node widen = value.producer();
    const DType from = is_replaceable(widen, "Cast") ? widen.input().dtype() : DType::unknown;
    if (from == DType::float16 || from == DType::bfloat16) value = widen.input();
    if (transposes_matrices(value.producer()) && is_replaceable(value.producer())) {
      transposition = value.producer();
      value = transposition.input();
    }
  }

  Value value;
  Node transposition;
};

}  // namespace ferrule::passes
