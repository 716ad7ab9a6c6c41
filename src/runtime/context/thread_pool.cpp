#include "runtime/context/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>
#include <vector>

#include "platform/system.hpp"

namespace frl {
namespace {

/// How long an idle worker spins before it sleeps. Spinning longer avoids more wake-ups, and wastes more CPU time.
constexpr auto kSpinTime = std::chrono::microseconds(200);
/// Each thread takes its share in pieces, so that one that finishes early can steal the rest of another's.
constexpr int64_t kPiecesPerShare = 4;

/// How many forks lie between this process and the one that loaded the library.
std::atomic<int64_t> forks{0};
[[maybe_unused]] const int pool_fork_handler = pthread_atfork(nullptr, nullptr, [] { ++forks; });

int64_t fork_depth() { return forks.load(std::memory_order_relaxed); }

void pause_briefly() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // YIELD does nothing on most cores, whereas this waits about as long as x86's PAUSE.
#endif
}

/// Returns false if `done` has not come true within the spin time.
template <class Done>
bool spin_until(Done done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
      pause_briefly();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

int64_t available_threads() { return std::clamp<int64_t>(ferrule::platform::usable_cpus(), 1, kMaxThreads); }

class ThreadPool::Workers {
 public:
  Workers() { members_.push_back(std::make_unique<Worker>()); }
  Workers(const Workers&) = delete;
  ~Workers() {
    for (const auto& worker : members_) {
      worker->state.store(State::stopping);
      worker->state.notify_one();
    }
  }

  bool belongs_to_this_process() const { return fork_depth_ == fork_depth(); }

  /// Runs the work on the pool. Returns false, having done nothing, if the pool is busy with another call.
  bool try_run(int64_t threads, const Work& wanted) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    const int64_t size = start_threads(threads);
    const int64_t count = wanted.count, piece = (count / size + kPiecesPerShare - 1) / kPiecesPerShare;
    job_ = {wanted.task, wanted.user_data, size, std::clamp(piece, wanted.grain, wanted.longest_range)};
    for (int64_t i = 0; i < size; ++i) {
      members_[i]->next.store(count / size * i + std::min(i, count % size), std::memory_order_relaxed);
      members_[i]->end = count / size * (i + 1) + std::min(i + 1, count % size);
    }
    for (int64_t i = 1; i < size; ++i) {
      members_[i]->state.store(State::offered);
      members_[i]->state.notify_one();
    }
    work(0);
    for (int64_t i = 1; i < size; ++i) withdraw_or_wait(*members_[i]);
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  enum class State : int32_t { idle, offered, working, stopping };

  /// Worker 0 is the calling thread. `[next, end)` is the part of a worker's share that no thread has taken yet.
  struct alignas(64) Worker {
    std::atomic<State> state{State::idle};
    std::atomic<int64_t> next{0};
    int64_t end = 0;
    std::jthread thread;
  };

  struct Job {
    frl_task_fn task;
    void* user_data;
    int64_t size;
    int64_t piece;
  };

  /// Starts any missing threads, and returns how many workers to use.
  /// If the system refuses a thread, the job uses fewer.
  int64_t start_threads(int64_t wanted) noexcept {
    try {
      members_.reserve(wanted);
      while (std::ssize(members_) < wanted) {
        auto worker = std::make_unique<Worker>();
        worker->thread = std::jthread([this, &own = *worker, index = members_.size()] { serve(own, index); });
        members_.push_back(std::move(worker));
      }
      return wanted;
    } catch (const std::exception&) {
      return std::ssize(members_);
    }
  }

  void serve(Worker& worker, int64_t index) {
    for (;;) {
      if (!spin_until([&] { return worker.state.load(std::memory_order_relaxed) != State::idle; })) {
        worker.state.wait(State::idle);
      }
      State seen = State::offered;
      if (worker.state.compare_exchange_strong(seen, State::working)) {
        work(index);
        worker.state.store(State::idle, std::memory_order_release);
      } else if (seen == State::stopping) {
        return;
      }
    }
  }

  /// Each thread starts with the same share on every job, where its cache is warm, and then takes from the others.
  void work(int64_t index) {
    for (int64_t offset = 0; offset < job_.size; ++offset) {
      Worker& worker = *members_[(index + offset) % job_.size];
      while (worker.next.load(std::memory_order_relaxed) < worker.end) {
        const int64_t begin = worker.next.fetch_add(job_.piece, std::memory_order_relaxed);
        if (begin < worker.end) job_.task(job_.user_data, begin, std::min(begin + job_.piece, worker.end), index);
      }
    }
  }

  /// Withdraws the offer from a worker that has not woken, so that nobody waits for it, or else lets it finish.
  static void withdraw_or_wait(Worker& worker) {
    State seen = State::offered;
    if (worker.state.compare_exchange_strong(seen, State::idle)) return;
    const auto finished = [&] { return worker.state.load(std::memory_order_acquire) == State::idle; };
    while (!spin_until(finished)) std::this_thread::yield();
  }

  const int64_t fork_depth_ = fork_depth();
  std::atomic<bool> busy_{false};
  Job job_{};
  std::vector<std::unique_ptr<Worker>> members_;
};

ThreadPool::~ThreadPool() {
  Workers* workers = workers_.load();
  if (workers != nullptr && workers->belongs_to_this_process()) delete workers;
}

ThreadPool::Workers& ThreadPool::workers() {
  Workers* current = workers_.load(std::memory_order_acquire);
  if (current != nullptr && current->belongs_to_this_process()) [[likely]]
    return *current;
  auto fresh = std::make_unique<Workers>();
  return workers_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void ThreadPool::parallel_for(int64_t threads, Work work) {
  if (work.count <= 0) return;
  work.grain = std::clamp<int64_t>(work.grain, 1, work.count);
  work.longest_range = std::max(work.longest_range, work.grain);
  threads = std::min(threads, (work.count - 1) / work.grain + 1);
  if (threads > 1 && workers().try_run(threads, work)) return;
  for (int64_t begin = 0, end = 0; begin < work.count; begin = end) {
    end = begin + std::min(work.longest_range, work.count - begin);
    work.task(work.user_data, begin, end, 0);
  }
}

}  // namespace frl
