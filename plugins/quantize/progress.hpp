/// What the pass tells its user while it works.
#pragma once

#include <chrono>
#include <ferrule/plugin.hpp>

namespace ferrule::quantize {

inline void tell(const Context& context, const std::string& message) {
  context.log(FRL_LOG_INFO, "quantize: " + message);
}

/// Logs "WHAT 3 of 8" about once a second, and at the end.
class Progress {
 public:
  Progress(Context context, std::string what, int64_t total)
      : context_(std::move(context)), what_(std::move(what)), total_(total) {}

  void advance() {
    if (++done_ < total_ && Clock::now() - last_told_ < std::chrono::seconds(1)) return;
    tell(context_, concat(what_, " ", done_, " of ", total_));
    last_told_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Context context_;
  std::string what_;
  int64_t total_, done_ = 0;
  Clock::time_point last_told_ = Clock::now();
};

}  // namespace ferrule::quantize
