/// The workers behind `frl_call_parallel_for`.
#pragma once

#include <ferrule/kernel.h>

#include <atomic>

namespace frl {

constexpr int64_t kMaxThreads = 1024;

/// Returns one thread for each CPU that the process's affinity and its cgroups' quotas allow.
int64_t available_threads();

/// Workers start when they are first needed. After a job they spin briefly, as the next is usually microseconds away,
/// and then sleep.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ~ThreadPool();

  /// What `frl_call_parallel_for` was given, and the most items that one call of `task` may get.
  struct Work {
    int64_t count;
    int64_t grain;
    int64_t longest_range;
    frl_task_fn task;
    void* user_data;
  };
  void parallel_for(int64_t threads, Work work);

 private:
  class Workers;

  Workers& workers();

  // The pool owns this object. A forked child leaks it on purpose, because its threads do not exist there.
  std::atomic<Workers*> workers_{nullptr};
};

}  // namespace frl
