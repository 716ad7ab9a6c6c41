#include "core/locks.hpp"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "core/stopper.hpp"
#include "platform/system.hpp"

namespace frl {
namespace {

constexpr int64_t kForking = -1;
constexpr auto kTurnRetryTime = std::chrono::microseconds(200);

/// How many mutexes are held or awaited in this process, or `kForking`.
std::atomic<int64_t> mutexes_in_use{0};

void begin_fork() {
  for (int64_t none = 0; !mutexes_in_use.compare_exchange_weak(none, kForking); none = 0) std::this_thread::yield();
}

void end_fork() { mutexes_in_use.store(0); }

[[maybe_unused]] const int mutex_fork_handlers = pthread_atfork(begin_fork, end_fork, end_fork);

}  // namespace

void Mutex::lock() {
  int64_t count = mutexes_in_use.load(std::memory_order_relaxed);
  do {
    for (; count == kForking; count = mutexes_in_use.load(std::memory_order_relaxed)) std::this_thread::yield();
  } while (!mutexes_in_use.compare_exchange_weak(count, count + 1, std::memory_order_acquire));
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  mutexes_in_use.fetch_sub(1, std::memory_order_release);
}

Turns::Turn::Turn(Turns& turns) {
  const uint64_t process = getpid();
  const uint64_t self = process << 32 | ferrule::platform::thread_id();
  for (uint64_t holder = turns.holder_.load(); holder != self; holder = turns.holder_.load()) {
    const bool is_free = holder >> 32 != process;
    if (is_free && turns.holder_.compare_exchange_strong(holder, self)) {
      taken_ = &turns;
      return;
    }
    check_for_stop();
    std::this_thread::sleep_for(kTurnRetryTime);
  }
}

Turns::Turn::~Turn() {
  if (taken_ != nullptr) taken_->holder_.store(0);
}

}  // namespace frl
