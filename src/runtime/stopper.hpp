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

  /// Throws from the moment that the run should stop. Any of the run's threads may call it.
  void check() {
    if (armed_) [[unlikely]]
      check_armed();
  }

 private:
  void check_armed();
  void poll(int64_t now);

  const frl_run_options& options_;
  const bool armed_;
  int64_t start_ = 0;
  int64_t last_poll_ = 0;
  std::thread::id owner_;

  // What `poll` said, for each later check: a kernel's task has no way to return an error.
  std::atomic<bool> refused_ = false;
  std::exception_ptr refusal_;
};

}  // namespace frl
