#include "session_probes.hpp"

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <set>
#include <thread>

namespace ferrule::ort {
namespace {

/// Long enough for a sleeping thread to wake on a busy machine.
constexpr std::chrono::milliseconds kRollCallTime(20);

/// Each task waits for the others, so that every thread of the pool has to take one.
struct RollCall {
  static void answer(void* self, size_t /*task*/) {
    auto& roll = *static_cast<RollCall*>(self);
    std::unique_lock lock(roll.mutex);
    roll.threads.insert(std::this_thread::get_id());
    roll.changed.notify_all();
    roll.changed.wait_until(lock, roll.deadline, [&] { return roll.threads.size() >= roll.most; });
  }

  size_t most;
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::now() + kRollCallTime;
  std::set<std::thread::id> threads;
  std::mutex mutex;
  std::condition_variable changed;
};

/// Where the flag is in an OrtRunOptions: the one byte that changes when we set it in an object of our own.
std::optional<size_t> find_terminate_flag() {
  constexpr size_t kSearchedBytes = 64;  // The object is larger, as it holds a string and a map.
  Ort::RunOptions options;
  const auto* bytes = reinterpret_cast<const char*>(static_cast<OrtRunOptions*>(options));
  const std::string before(bytes, kSearchedBytes);
  options.SetTerminate();
  const auto changed = std::mismatch(before.begin(), before.end(), bytes).first;
  return changed != before.end() && *changed == 0 ? std::optional<size_t>(changed - before.begin()) : std::nullopt;
}

}  // namespace

int64_t count_threads(Ort::KernelContext call, int64_t most) {
  RollCall roll{.most = static_cast<size_t>(most)};
  call.ParallelFor(RollCall::answer, most, 0, &roll);
  return std::ssize(roll.threads);
}

bool is_terminated(const OrtRunOptions* options) {
  static const std::optional<size_t> offset = find_terminate_flag();
  return offset && reinterpret_cast<const volatile char*>(options)[*offset] != 0;
}

}  // namespace ferrule::ort
