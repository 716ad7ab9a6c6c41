/// What every lowering pass asks of a node.
#pragma once

#include <cmath>
#include <ferrule/cpp/axes.hpp>
#include <ferrule/cpp/pass_builder.hpp>

namespace ferrule::lowering {

/// A predicate on nodes, which a device's pass supplies.
using NodeTest = std::function<bool(Node)>;

/// Whether a plugin other than `owner` has given the op a kernel for this device and the node's dtype. Putting another
/// op in the node's place would bypass it.
inline bool has_foreign_kernel(Node node, std::string_view device, std::string_view owner) {
  const frl_op_desc* op = node.info().op;
  return std::ranges::any_of(std::span(op->kernels, op->kernel_count), [&](const frl_kernel_desc* kernel) {
    if (kernel->device != device || kernel->plugin == owner) return false;
    const Value deciding = node.input() ? node.input() : node.output();
    return kernel->dtypes == 0 || !deciding || deciding.dtype() == DType::unknown ||
           DTypes(kernel->dtypes).contains(deciding.dtype());
  });
}

/// Whether the value is a dense array whose rank is known.
inline bool is_ranked(Value value) {
  const Type type = value ? value.type() : Type();
  return type.kind == Kind::dense && type.ranked;
}

/// Whether `from` is sure to broadcast to `to` without enlarging it.
inline bool fits_within(const Shape& from, const Shape& to) {
  const auto fits = [](Dim dim, Dim target) { return dim == 1 || dim == target; };
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits);
}

/// The elements of a constant of numbers.
inline Floats numbers_in(Value constant) {
  return constant.constant().cast(constant.context(), DType::float64).to_vector<double>();
}

/// A step `x * factor` or `x / divisor` with a constant, that leaves the shape of `x` as it is.
struct Scaling {
  /// The scaling that a Mul or Div node does, if its operand is one constant number.
  static std::optional<Scaling> of(Node node) {
    if (!node.is("Mul") && !node.is("Div")) return std::nullopt;
    const bool is_first = node.is("Mul") && node.input(0).constant();
    const Value x = node.input(is_first ? 1 : 0), operand = node.input(is_first ? 0 : 1);
    const Array array = operand.constant();
    if (!array || array.size() != 1 || !is_ranked(x) || array.rank() > x.rank() || !kFloats.contains(array.dtype()))
      return std::nullopt;
    const double number = numbers_in(operand)[0], factor = node.is("Mul") ? number : 1 / number;
    return std::isnormal(static_cast<float>(factor)) ? std::optional(Scaling{x, factor}) : std::nullopt;
  }

  /// The value that is scaled.
  Value x;
  /// What it is multiplied by. For a Div, that is the divisor's reciprocal.
  double factor;
};

/// Whether the node is a Transpose that swaps the last two axes alone, which a matrix product can read through.
inline bool transposes_matrices(Node node) {
  if (!node.is("Transpose") || !is_ranked(node.input()) || node.input().rank() < 2) return false;
  Ints order = axes::order_of(node);
  std::swap(order.end()[-1], order.end()[-2]);
  return std::ranges::is_sorted(order);
}

/// Removes the pure nodes that nothing needs any more. Later passes count the users of a value, and come before the
/// next clean-up.
inline void remove_unused_nodes(const Editor& editor) {
  for (std::vector<Node> waiting = editor.nodes(); !waiting.empty();) {
    const Node node = waiting.back();
    waiting.pop_back();
    if (node.is_removed() || !node.is_pure()) continue;
    if (std::ranges::any_of(node.outputs(), [](Value output) { return output && output.is_used(); })) continue;
    for (const Value input : node.inputs()) {
      if (input && input.producer()) waiting.push_back(input.producer());
    }
    editor.remove(node);
  }
}

}  // namespace ferrule::lowering
