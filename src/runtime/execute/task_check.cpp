// Implements FRL_RUN_CHECK_TASKS. A race on scratch memory spoils a result only now and then. So this runs the workers
// one after another, and reports any byte of scratch that two of them change.
#include "runtime/execute/frame.hpp"

namespace frl {

/// The caller has set `in_tasks`.
void Call::check_tasks(int64_t count, int64_t grain, frl_task_fn task, void* user_data) const {
  const bool has_scratch = step->scratch != kNoSlot && !step->on_device;
  const std::span bytes(static_cast<const std::byte*>(scratch),
                        has_scratch ? byte_size(frame->plan().slots[step->scratch].view) : 0);
  const int64_t workers = std::min(threads, (count - 1) / std::max<int64_t>(grain, 1) + 1);
  const auto start_of = [&](int64_t worker) { return count / workers * worker + std::min(worker, count % workers); };

  std::vector<std::byte> before(bytes.size());
  std::vector<bool> is_taken(bytes.size());
  std::optional<size_t> shared;
  for (int32_t worker = 0; worker < workers; ++worker) {
    std::ranges::copy(bytes, before.begin());
    task(user_data, start_of(worker), start_of(worker + 1), worker);
    for (size_t i = 0; workers > 1 && i < bytes.size() && !shared; ++i) {
      if (bytes[i] == before[i]) continue;
      if (is_taken[i]) shared = i;
      is_taken[i] = true;
    }
  }
  frame->current().in_tasks = false;
  if (shared) {
    fail(FRL_ERROR_PLUGIN, "two workers wrote to byte ", *shared,
         " of the scratch memory; ask for a part for each thread, and choose it by `worker`");
  }
}

}  // namespace frl
