/// The steps by which one plan serves every length of a state's caches.
#pragma once

#include "runtime/plan/placement.hpp"
#include "runtime/plan/specialize.hpp"

namespace frl {

class GrowingSteps {
 public:
  /// Adds a step for each formula that is used.
  GrowingSteps(Program& program, Plan& plan, Placement& placement, const Specialization& specialized);

  /// Whether the node cannot be prepared without the length, and its kernel cannot do without that either.
  bool must_wait(const Node& node) const;
  void postpone(const Node& node) { postponed_.push_back(&node); }
  /// Adds one step that plans and runs the nodes which were held back.
  void flush();

 private:
  void add_formula(const Value& value);

  Program& program_;
  Plan& plan_;
  Placement& placement_;
  const Specialization& specialized_;
  std::vector<const Node*> postponed_;
};

}  // namespace frl
