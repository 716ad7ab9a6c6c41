#include "core/stopper.hpp"

#include "core/error.hpp"
#include "platform/system.hpp"

namespace frl {
namespace {

/// The least time between calls of the poll callback, which may be costly. It is short enough to feel immediate.
constexpr int64_t kPollIntervalNs = 50'000'000;

thread_local Stopper* current_stopper = nullptr;

}  // namespace

Stopper::Stopper(const frl_run_options& options)
    : options_(options), exact_(options.cancel != nullptr || options.timeout_ns != 0), polls_(options.poll != nullptr) {
  if (options.timeout_ns < 0) invalid("the timeout is negative");
  if (options.timeout_ns != 0) start_ = ferrule::platform::precise_time();
  if (polls_) owner_ = std::this_thread::get_id();
}

bool Stopper::should_stop() noexcept {
  if (has_stopped()) return true;
  try {
    check();
    return false;
  } catch (...) {
    return true;
  }
}

void Stopper::check_armed() {
  confirm_complete();
  try {
    look_for_reason();
  } catch (...) {
    if (!stopping_.exchange(true)) {
      reason_ = std::current_exception();
      stopped_.store(true, std::memory_order_release);
    }
    throw;
  }
}

void Stopper::look_for_reason() {
  if (options_.cancel != nullptr && __atomic_load_n(options_.cancel, __ATOMIC_RELAXED) != 0) {
    fail(FRL_ERROR_CANCELLED, "the run was cancelled");
  }
  if (options_.timeout_ns == 0 && !polls_) return;
  // This clock is the cheapest. It lags by a few milliseconds, so a timeout is never early.
  const int64_t now = ferrule::platform::coarse_time();
  if (options_.timeout_ns != 0 && now - start_ >= options_.timeout_ns) {
    fail(FRL_ERROR_TIMED_OUT, "the run took longer than its timeout of ", (options_.timeout_ns - 1) / 1'000'000 + 1,
         " ms");
  }
  if (owner_ != std::this_thread::get_id()) return;
  if (last_poll_ == 0) last_poll_ = now;
  if (now - last_poll_ < kPollIntervalNs) return;
  last_poll_ = now;
  frl::check(options_.poll(options_.poll_data));
}

StopScope::StopScope(Stopper& stopper) : outer_(std::exchange(current_stopper, &stopper)) {}

StopScope::~StopScope() { current_stopper = outer_; }

Stopper* StopScope::current() { return current_stopper; }

void check_for_stop() {
  if (current_stopper != nullptr) current_stopper->check();
}

}  // namespace frl
