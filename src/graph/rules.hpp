/// Applying the rules that add nodes: decompositions and gradients.
#pragma once

#include "graph/editor.hpp"

namespace frl {

/// Whether enough is known of the node's inputs to call its op's `infer` or `decompose`.
bool can_apply_rules(const Node& node);

/// A node's decomposition, built in a graph of its own so that one that declines or fails leaves no trace.
class Expansion {
 public:
  enum class Errors : uint8_t {
    thrown,
    /// An error counts as declining while sizes are symbolic, since the decomposition may just need numbers. Planning
    /// tries again with numbers, and reports any real error then.
    while_symbolic_decline
  };

  /// `node` is in an editor.
  Expansion(const Node& node, Errors errors);

  /// False if the op has no decomposition, or it declined.
  explicit operator bool() const { return expanded_; }

  const Graph& graph() const { return scratch_.graph(); }
  /// What stands for an output of the node, in the expansion's own graph.
  const Value& result(const Value& output) const { return *results_[output.output_index]; }

  /// Adds the nodes to `editor` on `inputs`, and returns what stands for each output. Both are null where the node's
  /// are.
  std::vector<Value*> add_to(Editor& editor, std::span<Value* const> inputs) const;

 private:
  void expand(const Node& node);

  Editor scratch_;
  std::vector<Value*> results_;
  bool expanded_ = false;
};

/// Applies the gradient rule of the node's op, and checks what it gives. Nothing if there is no rule.
std::optional<std::vector<Value*>> differentiate(Editor& editor, const Node& node,
                                                 const std::vector<Value*>& output_grads,
                                                 std::span<const uint8_t> wanted);

}  // namespace frl
