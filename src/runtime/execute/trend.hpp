/// Noticing inputs that get longer from call to call, as the KV cache that a caller feeds back does.
#pragma once

#include "runtime/plan/kv_cache.hpp"
#include "runtime/plan/segment.hpp"

namespace frl {

class Trend {
 public:
  /// For each call whose sizes have no plan. Returns null unless one plan for all lengths should serve it. A length
  /// that comes again soon is given a plan of its own, with which a call allocates nothing.
  Growth* follow(const Segment& segment, std::span<const View* const> inputs);
  void give_up() { is_hopeless_ = true; }

 private:
  /// An input and one of its axes.
  using Axes = std::vector<std::pair<size_t, size_t>>;

  void compare_with_last(const Segment& segment, const std::vector<Type>& types);

  bool is_hopeless_ = false;
  std::vector<Type> last_types_;
  Axes last_longer_, growing_;
  int64_t last_step_ = 0;
  std::vector<int64_t> recent_lengths_;
  Growth growth_;
};

}  // namespace frl
