/// Noticing inputs that get longer from call to call, as the KV cache that a caller feeds back does.
#pragma once

#include "runtime/plan/kv_cache.hpp"
#include "runtime/plan/segment.hpp"

namespace frl {

class Trend {
 public:
  /// Call this whenever a call's sizes have no plan. Returns null unless a plan for all lengths should serve the call.
  /// A length that was seen recently also gives null, so that it gets a plan of its own, whose calls allocate nothing.
  Growth* follow(const Segment& segment, std::span<const View* const> inputs);
  /// Makes `follow` return null from now on.
  void give_up() { has_given_up_ = true; }

 private:
  /// Pairs of an input's index and one of its axes.
  using Axes = std::vector<std::pair<size_t, size_t>>;

  void compare_with_last(const Segment& segment, const std::vector<Type>& types);

  bool has_given_up_ = false;
  std::vector<Type> last_types_;
  Axes last_longer_, growing_;
  int64_t last_step_ = 0;
  std::vector<int64_t> recent_lengths_;
  Growth growth_;
};

}  // namespace frl
