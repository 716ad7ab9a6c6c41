#pragma once

#include <cstdint>

namespace ferrule::kernels {

/// The caller's thread pool, borrowed for one kernel call. The default runs everything on the calling thread.
struct Parallel {
  /// Does the items `[begin, end)`. `worker` is below `threads`, and no two tasks run at once with the same one.
  using Task = void (*)(void* body, int64_t begin, int64_t end, int32_t worker);

  int32_t threads = 1;
  void* pool = nullptr;
  void (*dispatch)(void* pool, int64_t count, int64_t grain, Task task, void* body) = nullptr;

  /// Calls `body(begin, end, worker)` over disjoint ranges that cover `[0, count)`, and returns when all are done.
  /// `grain` is the fewest items that are worth handing to another thread. `body` must not throw. If the run is
  /// stopped, the pool leaves some ranges out and this call throws.
  template <class Body>
  void operator()(int64_t count, int64_t grain, Body body) const {
    if (count <= 0) return;
    // Even one thread goes through the pool, which can stop the run between ranges.
    if (dispatch == nullptr || count <= grain) return body(int64_t{0}, count, int32_t{0});
    const Task task = [](void* self, int64_t begin, int64_t end, int32_t worker) {
      (*static_cast<Body*>(self))(begin, end, worker);
    };
    dispatch(pool, count, grain, task, &body);
  }
};

}  // namespace ferrule::kernels
