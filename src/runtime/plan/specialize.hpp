/// The first half of planning: a graph is inferred again with the shapes of one call, and its shape arithmetic folded.
#pragma once

#include <set>

#include "runtime/plan/segment.hpp"

namespace frl {

class Specialization {
 public:
  /// With `growth`, the caches' length stays a symbol, and no node is deferred, whatever is unknown about it.
  Specialization(Program& program, const Segment& source, std::span<const View* const> inputs, const Growth* growth);

  /// The nodes that can be planned now. Their inputs have resolved types, and outputs that were folded are constants.
  Graph& graph() const { return editor_.graph(); }
  Value& value_for(const Value& original) { return *editor_.mapped(&original, map_); }

  /// By the id of a source node: whether it waits for a shape, or for contents, that only running the others gives.
  const std::vector<bool>& deferred() const { return deferred_; }
  /// The values whose contents a deferred node's inference asked for.
  const std::set<const Value*>& awaited() const { return awaited_; }

  // With growth.
  Dim length() const { return length_; }
  /// Further inputs of `graph`, whose elements follow from the length.
  std::span<Value* const> formulas() const { return std::span(graph().inputs).subspan(inputs_.size()); }
  /// Whether the node's inference asked for contents that only a call gives.
  bool is_waiting(const Node& node) const { return waiting_nodes_.contains(&node); }

  /// The inputs whose contents inference asked for, and got.
  std::vector<std::pair<size_t, Ref<Array>>> keyed_inputs;
  SteadySizes steady_sizes;

 private:
  Type input_type(size_t index);
  bool is_formula(const Node& node) const;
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
  bool effect_deferred_ = false;
  int64_t folded_bytes_ = 0;
  bool waiting_ = false;
  std::set<const Value*> awaited_;
  std::set<const Node*> waiting_nodes_;
};

}  // namespace frl
