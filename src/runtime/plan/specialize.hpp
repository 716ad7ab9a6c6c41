/// The first half of planning: a graph is inferred again with the shapes of one call, and its shape arithmetic folded.
#pragma once

#include <set>

#include "runtime/plan/segment.hpp"

namespace frl {

class Specialization {
 public:
  /// With a `growth`, the cache length stays a symbol and no node is deferred. `GrowingSteps` postpones nodes instead.
  Specialization(Program& program, const Segment& source, std::span<const View* const> inputs, const Growth* growth);

  /// The nodes that can be planned now. Their inputs have resolved types, and outputs that were folded are constants.
  Graph& graph() const { return editor_.graph(); }
  Value& value_for(const Value& original) { return *editor_.mapped(&original, map_); }

  /// Marks, by id, the source nodes that need a shape or contents that are known only after the other nodes have run.
  const std::vector<bool>& deferred() const { return deferred_; }
  /// The values whose contents a deferred node's inference asked for.
  const std::set<const Value*>& awaited() const { return awaited_; }

  // These three apply only with a `growth`.
  Dim length() const { return length_; }
  /// The extra inputs of `graph`: small integer arrays whose elements are expressions in the cache length.
  std::span<Value* const> shape_expressions() const { return std::span(graph().inputs).subspan(inputs_.size()); }
  /// Whether the node's inference asked for contents that only a call gives.
  bool is_waiting(const Node& node) const { return waiting_nodes_.contains(&node); }

  /// The inputs whose contents inference asked for, and got.
  std::vector<std::pair<size_t, Ref<Array>>> keyed_inputs;
  SteadySizes steady_sizes;

 private:
  Type input_type(size_t index);
  bool is_shape_expression(const Node& node) const;
  bool is_ready(const Node& original) const;
  bool try_add(const Node& original);
  Array* require(Value& value);
  void settle_steady_sizes(Node& node);
  void fold(Node& node);
  bool is_worth_evaluating(const Node& node) const;

  Program& program_;
  std::span<const View* const> inputs_;
  const Growth* growth_;
  Editor editor_;
  Dim length_;
  ValueMap map_;
  std::vector<bool> deferred_;
  bool effect_deferred_ = false;  // Once an impure node is deferred, all later ones are too, to keep their order.
  int64_t folded_bytes_ = 0;
  bool waiting_ = false;  // Whether the node being added has asked for contents that are not available.
  std::set<const Value*> awaited_;
  std::set<const Node*> waiting_nodes_;
};

}  // namespace frl
