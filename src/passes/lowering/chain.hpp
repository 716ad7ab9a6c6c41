/// A node that absorbs the nodes after it.
#pragma once

#include <limits>
#include <ranges>

#include "lowering/replacing.hpp"

namespace ferrule::passes {

/// A node, and the nodes after it that have been absorbed so far.
class Chain {
 public:
  explicit Chain(Node head) : nodes_{head} {}

  Value value() const { return nodes_.back().output(); }

  /// The only user of the chain's value, if it is a node of `op`.
  Node next(std::string_view op) const {
    const std::vector<Node> users = value().users();
    return users.size() == 1 && !value().is_output() && is_replaceable(users[0], op) ? users[0] : Node();
  }

  /// The other input of the next node, if that is the binary op `op`.
  Value operand_of(std::string_view op) const {
    const Node node = next(op);
    if (!node || node.input(0) == node.input(1)) return {};
    return node.input(node.input(0) == value() ? 1 : 0);
  }

  void absorb() { nodes_.push_back(value().users()[0]); }
  bool has_grown() const { return nodes_.size() > 1; }

  /// Puts one node of `op`, with the name of the first, in the place of them all.
  void replace(const Pass& pass, std::string op, const Values& inputs, Attrs attrs) const {
    const NodeDesc desc{.op = std::move(op), .attrs = std::move(attrs), .name = nodes_[0].name()};
    pass.replace(value(), pass.add_node(desc, inputs).output());
    for (const Node node : std::views::reverse(nodes_)) pass.remove(node);
    pass.count_match();
  }

 private:
  std::vector<Node> nodes_;
};

/// Whether `operand` broadcasts to `y` without enlarging it, and varies along `axis` alone.
inline bool runs_along(Value operand, Value y, int64_t axis) {
  if (!operand || !is_dense_float32(operand) || operand.rank() > y.rank()) return false;
  Shape shape = operand.shape();
  shape.insert(shape.begin(), y.rank() - shape.size(), 1);
  if (shape[axis] == y.shape()[axis]) shape[axis] = 1;
  return shape == Shape(shape.size(), 1);
}

/// An operand that runs along one axis, as a vector, or else as the scalar that it is.
inline Value as_vector(Value operand) {
  if (operand.rank() <= 1) return operand;
  const Editor editor(operand);
  const Array array = operand.constant();
  return array ? editor.constant(Array::from(editor.context(), {array.size()}, array.to_vector<float>()))
               : editor.op("Reshape", {operand, editor.ints({-1})});
}

/// Absorbs a Relu, or a Clip with constant bounds. Returns those as the attributes "min" and "max".
inline Attrs absorb_clamp(Chain& chain) {
  Attrs attrs;
  if (chain.next("Relu")) {
    attrs.emplace_back("min", 0.0);
    chain.absorb();
  } else if (const Node clip = chain.next("Clip")) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    const auto low = clip.input(1) ? numbers_of(clip.input(1), 1) : Floats{-kLargest};
    const auto high = clip.input(2) ? numbers_of(clip.input(2), 1) : Floats{kLargest};
    if (!low || !high || !(low->front() <= high->front())) return attrs;
    attrs.emplace_back("min", low->front());
    attrs.emplace_back("max", high->front());
    chain.absorb();
  }
  return attrs;
}

}  // namespace ferrule::passes
