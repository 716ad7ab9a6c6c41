/// The extra steps that let one plan serve every length of a KV cache.
#pragma once

#include "runtime/plan/placement.hpp"
#include "runtime/plan/specialize.hpp"

namespace frl {

/// Most nodes of such a plan are prepared once, with the length as a symbol. A node that needs the actual length is
/// postponed: each run of consecutive postponed nodes becomes a subgraph, which is planned for each length.
class GrowingSteps {
 public:
  /// Adds a step for each shape expression that the plan reads. The step evaluates it at the call's cache length.
  GrowingSteps(Program& program, Plan& plan, Placement& placement, const Specialization& specialized);

  /// Whether the node must be postponed, because it cannot be prepared until a call gives the length or other contents.
  bool must_wait(const Node& node) const;
  void postpone(const Node& node) { postponed_.push_back(&node); }
  /// Adds one step that plans and runs the nodes postponed since the last flush, if there are any.
  void flush();

 private:
  void add_shape_expression(const Value& value);

  Program& program_;
  Plan& plan_;
  Placement& placement_;
  const Specialization& specialized_;
  std::vector<const Node*> postponed_;
};

}  // namespace frl
