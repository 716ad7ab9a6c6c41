/// A node that absorbs the nodes after it, one by one.
#pragma once

#include <ferrule/cpp/lowering/nodes.hpp>
#include <ranges>

namespace ferrule::lowering {

/// A node and the nodes after it that it has absorbed, such as a convolution with its bias and activation.
class Chain {
 public:
  /// Starts a chain at `head`. `next` returns only nodes that pass `may_absorb`.
  Chain(Node head, NodeTest may_absorb) : nodes_{head}, may_absorb_(std::move(may_absorb)) {}

  /// The result of the last node so far.
  Value value() const { return nodes_.back().output(); }

  /// The only node that uses `value()`, if the chain may absorb it. Otherwise the result is false.
  Node next() const {
    const std::vector<Node> users = value().users();
    return users.size() == 1 && !value().is_output() && may_absorb_(users[0]) ? users[0] : Node();
  }
  /// The same, if it is a node of `op`.
  Node next(std::string_view op) const {
    const Node node = next();
    return node.is(op) ? node : Node();
  }
  /// The other input of the next node, if that is the binary op `op`.
  Value operand_of(std::string_view op) const {
    const Node node = next(op);
    return node ? node.input(node.input(0) == value() ? 1 : 0) : Value();
  }

  /// Adds the next node to the chain. Check `next` first.
  void absorb() { nodes_.push_back(value().users()[0]); }
  /// Whether the chain has absorbed any node.
  bool has_grown() const { return nodes_.size() > 1; }

  /// Adds a node with the name of the first, and returns its output.
  Value add(const Pass& pass, std::string op, const Values& inputs, Attrs attrs) const {
    return pass.add_node({.op = std::move(op), .attrs = std::move(attrs), .name = nodes_[0].name()}, inputs).output();
  }
  /// Puts `result` in the place of all the nodes.
  void replace(const Pass& pass, Value result) const {
    pass.replace(value(), result);
    for (const Node node : std::views::reverse(nodes_)) pass.remove(node);
    pass.count_match();
  }

 private:
  std::vector<Node> nodes_;
  NodeTest may_absorb_;
};

}  // namespace ferrule::lowering
