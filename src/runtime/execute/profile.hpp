/// The profiler.
#pragma once

#include <ferrule/profile.h>

#include <array>
#include <filesystem>
#include <map>
#include <vector>

#include "core/object.hpp"

namespace frl {

class Profile : public TaggedAs<Tag::profile> {
 public:
  /// A run's `trace`.
  static frl_error* record(void* profile, const frl_trace_event* event);

  frl_profile_info info() const;
  void save_trace(const std::filesystem::path& path) const;

 private:
  struct Event {
    const frl_profile_row* row;
    int64_t start_ns;
    int64_t duration_ns;
  };

  void add(const frl_trace_event& event);

  std::map<std::array<std::string, 5>, frl_profile_row> rows_;  // By the row's strings, which point into the key.
  std::vector<const frl_profile_row*> order_;
  std::vector<Event> events_;
  std::vector<Event> outermost_;  // The events that no later one has enclosed so far.
};

}  // namespace frl
