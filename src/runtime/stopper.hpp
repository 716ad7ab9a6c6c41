/// Stopping a run early: by its cancel token, its timeout or its poll callback.
#pragma once

#include <ferrule/run.h>

#include <atomic>
#include <exception>
#include <thread>

namespace frl {

class Stopper {
 public:
  explicit Stopper(const frl_run_options& options);

  /// Throws from the moment that the run should stop. Any of the run's threads may call it. `poll` has no exact
  /// moment, so a caller that has checked just before may spare the clock.
  void check(bool may_poll = true) {
    if (exact_ || (polls_ && may_poll)) [[unlikely]]
      check_armed();
  }

 private:
  void check_armed();
  void poll(int64_t now);

  const frl_run_options& options_;
  const bool exact_, polls_;
  int64_t start_ = 0;
  int64_t last_poll_ = 0;
  std::thread::id owner_;

  // What `poll` said, for each later check: a kernel's task has no way to return an error.
  std::atomic<bool> refused_ = false;
  std::exception_ptr refusal_;
};

}  // namespace frl
