/// What stateful ops keep between calls.
#pragma once

#include "runtime/plan/plan.hpp"

namespace frl {

class OpStates {
 public:
  OpStates() = default;
  OpStates& operator=(OpStates&&) = default;
  /// Clones each op's state.
  OpStates(const OpStates& other) = default;

  /// The state of a node of `graph`, made on first use. All copies of a node share it, whichever plan they are in.
  void* get(const GraphPtr& graph, const Node& node);

 private:
  class Held {
   public:
    Held(GraphPtr graph, const Node& node, const void* source);
    Held(const Held& other) : Held(other.graph_, other.node_, other.state) {}
    ~Held();

    void* state = nullptr;

   private:
    GraphPtr graph_;
    const Node& node_;
  };

  std::map<const NodeSpec*, Held> states_;
};

}  // namespace frl
