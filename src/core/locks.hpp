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

/// A reentrant lock for long work, such as planning, whose result is then published under a `Mutex`. A fork does not
/// wait for it. In the child, the thread that held it no longer exists, so the lock counts as free.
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
