/// The steps by which one plan serves every length of a state's caches.
#pragma once

#include "runtime/plan/placement.hpp"
#include "runtime/plan/specialize.hpp"

namespace frl {

class GrowingSteps {
 public:
  /// Adds a step for each formula that is used.
  GrowingSteps(Program& program, Plan& plan, Placement& placement, const Specialization& specialized);

  /// Holds the node back if it cannot be prepared without the length, and its kernel cannot do without that either.
  bool postpone(const Node& node);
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
