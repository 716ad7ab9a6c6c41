/// A GPU's memory: the pool, and the way in from the host. Its context must be current for every call.
#pragma once

#include <deque>
#include <mutex>

#include "runtime/libraries.hpp"

namespace ferrule::cuda {

/// Its work follows that of the legacy default stream, which DLPack assumes where none is named. Whatever writes to a
/// new block needs that order, as the block may be an exported array that its consumer has only just let go of.
inline Owned<CUstream> make_stream() {
  return make_owned(driver().cuStreamDestroy, driver().cuStreamCreate, CU_STREAM_DEFAULT);
}

/// Its work has no order with that of the legacy default stream.
inline Owned<CUstream> make_side_stream() {
  return make_owned(driver().cuStreamDestroy, driver().cuStreamCreate, CU_STREAM_NON_BLOCKING);
}

inline Owned<CUevent> make_event() {
  return make_owned(driver().cuEventDestroy, driver().cuEventCreate, CU_EVENT_DISABLE_TIMING);
}

/// Pinned host memory. Under unified addressing, kernels reach it by the same pointer.
inline Owned<void*> make_pinned(int64_t size) {
  return make_owned(driver().cuMemFreeHost, driver().cuMemHostAlloc, size, CU_MEMHOSTALLOC_DEVICEMAP);
}

/// Stream-ordered allocation. The host frees a block without saying which streams use it, and another library may have
/// queued work on an output in any stream of its own. So a freed block is set aside until memory is next wanted, and
/// then given back on a stream that does nothing else, and follows all work in the context. Nobody waits for that
/// stream.
class Pool {
 public:
  Pool(CUdevice device, CUcontext context);

  void* allocate(int64_t size);
  void deallocate(void* memory);

  /// While the result lives, freed blocks stay set aside. Following the whole context would spoil a capture.
  [[nodiscard]] std::unique_lock<std::mutex> postpone_reuse() { return std::unique_lock(reusing_); }

  /// Work may be queued on `stream` between these two. They may nest. A stream that is capturing is refused.
  void enter(CUstream stream);
  void leave(CUstream stream);

  /// Waits for the plugin's own work so far, and until each freed block is back in the pool.
  void drain();

 private:
  void follow(CUstream stream);
  void follow_all();
  /// Needs `reusing_`.
  void give_back_freed();

  CUcontext context_;
  Owned<CUmemoryPool> pool_;
  Owned<CUstream> supply_ = make_side_stream(), follower_ = make_side_stream();
  Owned<CUevent> mark_ = make_event();
  std::mutex reusing_, mutex_;
  std::vector<CUstream> entered_;
  std::vector<void*> freed_;
};

/// Copies to the device through pinned buffers, so that the source is free at once and the caller does not wait.
class Uploader {
 public:
  void upload(void* target, const void* source, int64_t size, CUstream stream);

 private:
  static constexpr int64_t kBufferSize = 2 << 20;
  static constexpr size_t kMostBuffers = 16;

  struct Buffer {
    Owned<void*> bytes = make_pinned(kBufferSize);
    Owned<CUevent> read = make_event();
  };
  Buffer& free_buffer();

  std::mutex mutex_;
  std::deque<Buffer> buffers_;  // The one that was used last is last.
};

}  // namespace ferrule::cuda
