#include "runtime/stopper.hpp"

#include <ctime>

#include "core/error.hpp"

namespace frl {
namespace {

constexpr int64_t kPollInterval = 50'000'000;

int64_t read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

Stopper::Stopper(const frl_run_options& options)
    : options_(options), exact_(options.cancel != nullptr || options.timeout_ns != 0), polls_(options.poll != nullptr) {
  if (options.timeout_ns < 0) invalid("the timeout is negative");
  if (options.timeout_ns != 0) start_ = read_clock(CLOCK_MONOTONIC);
  if (polls_) owner_ = std::this_thread::get_id();
}

void Stopper::check_armed() {
  if (options_.cancel != nullptr && __atomic_load_n(options_.cancel, __ATOMIC_RELAXED) != 0) {
    fail(FRL_ERROR_CANCELLED, "the run was cancelled");
  }
  if (options_.timeout_ns == 0 && !polls_) return;
  // This clock is the cheapest. It lags by a few milliseconds, so a timeout is never early.
  const int64_t now = read_clock(CLOCK_MONOTONIC_COARSE);
  if (options_.timeout_ns != 0 && now - start_ >= options_.timeout_ns) {
    fail(FRL_ERROR_TIMED_OUT, "the run took longer than its timeout of ", (options_.timeout_ns - 1) / 1'000'000 + 1,
         " ms");
  }
  if (refused_) std::rethrow_exception(refusal_);
  if (owner_ == std::this_thread::get_id()) poll(now);
}

void Stopper::poll(int64_t now) {
  if (last_poll_ == 0) last_poll_ = now;
  if (now - last_poll_ < kPollInterval) return;
  last_poll_ = now;
  try {
    frl::check(options_.poll(options_.poll_data));
  } catch (...) {
    refusal_ = std::current_exception();
    refused_ = true;
    throw;
  }
}

}  // namespace frl
