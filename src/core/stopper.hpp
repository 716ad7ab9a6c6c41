/// Stopping work early: by a cancel token, a timeout or a poll callback.
#pragma once

#include <ferrule/run.h>

#include <atomic>
#include <exception>
#include <thread>
#include <utility>

namespace frl {

class Stopper {
 public:
  explicit Stopper(const frl_run_options& options);

  /// Throws from the moment that the work should stop, and on every later call. Any of the work's threads may call it.
  /// The poll callback need not run at any exact time, so `may_poll = false` skips it and saves reading the clock.
  void check(bool may_poll = true) {
    if (exact_ || (polls_ && may_poll) || has_stopped()) [[unlikely]]
      check_armed();
  }
  /// The same without the exception, for a task, which has no way to return an error.
  bool should_stop() noexcept;
  /// Throws if an earlier check has failed, without checking again. The code that made that check may have dropped the
  /// error and left its work undone.
  void confirm_complete() const {
    if (has_stopped()) [[unlikely]]
      std::rethrow_exception(reason_);
  }

 private:
  bool has_stopped() const { return stopped_.load(std::memory_order_acquire); }
  void check_armed();
  void look_for_reason();

  const frl_run_options& options_;
  const bool exact_, polls_;  // Whether there is a cancel token or a timeout, and whether there is a poll callback.
  int64_t start_ = 0;
  int64_t last_poll_ = 0;
  std::thread::id owner_;

  std::atomic<bool> stopping_ = false;  // Set by the one thread that then writes `reason_`.
  std::atomic<bool> stopped_ = false;
  std::exception_ptr reason_;
};

/// Makes a stopper the one that `check_for_stop` asks on this thread. Loading, compiling and planning pass through
/// plugins and back, where no argument could carry it.
class StopScope {
 public:
  explicit StopScope(Stopper& stopper);
  StopScope(const StopScope&) = delete;
  ~StopScope();

  /// Null outside any scope.
  static Stopper* current();

 private:
  Stopper* outer_;
};

/// Throws if the work that this thread is doing should stop. A loop whose length a model decides calls it each round.
void check_for_stop();

/// Returns `body()`, unless `stopper` ends it.
template <class Body>
auto stoppable(Stopper& stopper, Body body) {
  const StopScope scope(stopper);
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    stopper.confirm_complete();
  } else {
    auto result = body();
    stopper.confirm_complete();
    return result;
  }
}

}  // namespace frl
