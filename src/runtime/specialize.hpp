/// The first half of planning: a graph is inferred again with the shapes of one call, and its shape arithmetic folded.
#pragma once

#include <set>

#include "runtime/plan.hpp"

namespace frl {

class Specialization {
 public:
  Specialization(Program& program, const Graph& source, std::span<const View* const> inputs);

  /// The nodes that can be planned now. Their inputs have resolved types, and outputs that were folded are constants.
  Graph& graph() const { return editor_.graph(); }
  Value& value_for(const Value& original) { return *editor_.mapped(&original, map_); }

  /// By the id of a source node: whether it waits for a shape, or for contents, that only running the others gives.
  const std::vector<bool>& deferred() const { return deferred_; }
  /// The values whose contents a deferred node's inference asked for.
  const std::set<const Value*>& awaited() const { return awaited_; }

  /// The inputs whose contents inference asked for, and got.
  std::vector<std::pair<size_t, Ref<Array>>> keyed_inputs;

 private:
  bool is_ready(const Node& original) const;
  bool try_add(const Node& original);
  Array* require(Value& value);
  void fold(Node& node);
  bool is_worth_evaluating(const Node& node) const;

  Program& program_;
  std::span<const View* const> inputs_;
  Editor editor_;
  ValueMap map_;
  std::vector<bool> deferred_;
  bool effect_deferred_ = false;
  int64_t folded_bytes_ = 0;
  bool waiting_ = false;
  std::set<const Value*> awaited_;
};

}  // namespace frl
