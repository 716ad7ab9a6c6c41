/// Locks that a forked child can take, whatever the parent's other threads were doing. The host uses no others.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace frl {

/// Guards shared data. A fork waits until no thread holds one, so the child finds the data whole and the lock free.
/// Hold it briefly, and run no plugin's code under it: that code might wait for the thread that forks.
class Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// Makes threads take turns at long work, such as planning, whose result they then publish under a `Mutex`. In a forked
/// child the thread whose turn it was is gone, so its turn is over.
class Turns {
 public:
  /// Waits for a turn, unless this thread has it already. `check_for_stop` can end the wait.
  class Turn {
   public:
    explicit Turn(Turns& turns);
    Turn(const Turn&) = delete;
    ~Turn();

   private:
    Turns* taken_ = nullptr;
  };

 private:
  std::atomic<uint64_t> holder_{0};  // The ids of a process and a thread, or 0.
};

}  // namespace frl
