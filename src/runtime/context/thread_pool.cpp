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

constexpr auto kSpinTime = std::chrono::microseconds(200);
/// A share is taken in pieces, so that a thread that finishes early can help with the rest.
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

class ThreadPool::Crew {
 public:
  Crew() { seats_.push_back(std::make_unique<Seat>()); }
  Crew(const Crew&) = delete;
  ~Crew() {
    for (const auto& seat : seats_) {
      seat->state.store(State::dismissed);
      seat->state.notify_one();
    }
  }

  bool belongs_to_this_process() const { return fork_depth_ == fork_depth(); }

  /// Returns false, having done nothing, if it is serving another call.
  bool try_run(int64_t threads, const Work& wanted) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    const int64_t size = hire(threads);
    const int64_t count = wanted.count, piece = (count / size + kPiecesPerShare - 1) / kPiecesPerShare;
    job_ = {wanted.task, wanted.user_data, size, std::clamp(piece, wanted.grain, wanted.longest_range)};
    for (int64_t i = 0; i < size; ++i) {
      seats_[i]->next.store(count / size * i + std::min(i, count % size), std::memory_order_relaxed);
      seats_[i]->end = count / size * (i + 1) + std::min(i + 1, count % size);
    }
    for (int64_t i = 1; i < size; ++i) {
      seats_[i]->state.store(State::offered);
      seats_[i]->state.notify_one();
    }
    work(0);
    for (int64_t i = 1; i < size; ++i) settle(*seats_[i]);
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  enum class State : int32_t { idle, offered, working, dismissed };

  /// Seat 0 is the caller's.
  struct alignas(64) Seat {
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

  /// Returns how many seats there are to use. If the system refuses a thread, the job is done with fewer.
  int64_t hire(int64_t wanted) noexcept {
    try {
      seats_.reserve(wanted);
      while (std::ssize(seats_) < wanted) {
        auto seat = std::make_unique<Seat>();
        seat->thread = std::jthread([this, &own = *seat, index = seats_.size()] { serve(own, index); });
        seats_.push_back(std::move(seat));
      }
      return wanted;
    } catch (const std::exception&) {
      return std::ssize(seats_);
    }
  }

  void serve(Seat& seat, int64_t index) {
    for (;;) {
      if (!spin_until([&] { return seat.state.load(std::memory_order_relaxed) != State::idle; })) {
        seat.state.wait(State::idle);
      }
      State seen = State::offered;
      if (seat.state.compare_exchange_strong(seen, State::working)) {
        work(index);
        seat.state.store(State::idle, std::memory_order_release);
      } else if (seen == State::dismissed) {
        return;
      }
    }
  }

  /// Each thread starts with the same share on every job, where its cache is warm, and then takes from the others.
  void work(int64_t index) {
    for (int64_t offset = 0; offset < job_.size; ++offset) {
      Seat& seat = *seats_[(index + offset) % job_.size];
      while (seat.next.load(std::memory_order_relaxed) < seat.end) {
        const int64_t begin = seat.next.fetch_add(job_.piece, std::memory_order_relaxed);
        if (begin < seat.end) job_.task(job_.user_data, begin, std::min(begin + job_.piece, seat.end), index);
      }
    }
  }

  /// Withdraws the offer from a worker that has not woken, so that nobody waits for it, or else lets it finish.
  static void settle(Seat& seat) {
    State seen = State::offered;
    if (seat.state.compare_exchange_strong(seen, State::idle)) return;
    const auto finished = [&] { return seat.state.load(std::memory_order_acquire) == State::idle; };
    while (!spin_until(finished)) std::this_thread::yield();
  }

  const int64_t fork_depth_ = fork_depth();
  std::atomic<bool> busy_{false};
  Job job_{};
  std::vector<std::unique_ptr<Seat>> seats_;
};

ThreadPool::~ThreadPool() {
  Crew* crew = crew_.load();
  if (crew != nullptr && crew->belongs_to_this_process()) delete crew;
}

ThreadPool::Crew& ThreadPool::crew() {
  Crew* current = crew_.load(std::memory_order_acquire);
  if (current != nullptr && current->belongs_to_this_process()) [[likely]]
    return *current;
  auto fresh = std::make_unique<Crew>();
  return crew_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void ThreadPool::parallel_for(int64_t threads, Work work) {
  if (work.count <= 0) return;
  work.grain = std::clamp<int64_t>(work.grain, 1, work.count);
  work.longest_range = std::max(work.longest_range, work.grain);
  threads = std::min(threads, (work.count - 1) / work.grain + 1);
  if (threads > 1 && crew().try_run(threads, work)) return;
  for (int64_t begin = 0, end = 0; begin < work.count; begin = end) {
    end = begin + std::min(work.longest_range, work.count - begin);
    work.task(work.user_data, begin, end, 0);
  }
}

}  // namespace frl
