/// The profiler.
#pragma once

#include <ferrule/profile.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <map>
#include <vector>

#include "core/object.hpp"

namespace frl {

inline int64_t steady_nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class Profile : public TaggedAs<Tag::profile> {
 public:
  /// A run's `trace`.
  static frl_error* record(void* profile, const frl_trace_event* event);
  static bool records(const frl_run_options& options) { return options.trace == record; }
  /// Adds the time from `start_ns` until now to the row for making plans and changing between them.
  void add_planning(int64_t start_ns);

  frl_profile_info info() const;
  void save_trace(const std::filesystem::path& path) const;

 private:
  struct Event {
    const frl_profile_row* row;
    int64_t start_ns;
    int64_t duration_ns;
  };

  void add(const frl_trace_event& event);

  std::map<std::array<std::string, 6>, frl_profile_row> rows_;  // By the row's strings, which point into the key.
  std::vector<const frl_profile_row*> order_;
  frl_profile_row planning_{.struct_size = sizeof planning_,
                            .node_name = "(planning)",
                            .domain = "",
                            .op_name = "(planning)",
                            .plugin = "",
                            .device = "cpu",
                            .remark = ""};
  std::vector<Event> events_;
  std::vector<Event> outermost_;  // The events that no later one has enclosed so far.
};

}  // namespace frl
