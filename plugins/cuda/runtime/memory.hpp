/// A GPU's memory pool, and uploads from the host. The GPU's context must be current for every call.
#pragma once

#include <deque>
#include <mutex>

#include "runtime/libraries.hpp"

namespace ferrule::cuda {

/// Makes a stream that is ordered after the legacy default stream, which DLPack assumes when none is named. Writes to a
/// new block need that order, because the block may be an exported array that its consumer has only just released.
inline Owned<CUstream> make_stream() {
  return make_owned(driver().cuStreamDestroy, driver().cuStreamCreate, CU_STREAM_DEFAULT);
}

/// Makes a stream that does not synchronise with the legacy default stream.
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

/// A stream-ordered allocator. The host frees a block without saying which streams use it, and another library may have
/// queued work on it in any stream. So freed blocks are set aside until the next allocation, and then released on a
/// dedicated stream that waits for all work in the context. Allocation does not wait for that stream.
class Pool {
 public:
  Pool(CUdevice device, CUcontext context);

  void* allocate(int64_t size);
  void deallocate(void* memory);

  /// Keeps freed blocks set aside while the lock is held. Releasing them waits on the whole context, which would break
  /// a graph capture.
  [[nodiscard]] std::unique_lock<std::mutex> postpone_reuse() { return std::unique_lock(reusing_); }

  /// Work may be queued on `stream` between these two. They may nest. A stream that is capturing is refused.
  void enter(CUstream stream);
  void leave(CUstream stream);

  /// Waits for the plugin's own work so far, and until each freed block is back in the pool.
  void drain();

 private:
  void follow(CUstream stream);
  void follow_all();
  /// The caller must hold `reusing_`.
  void give_back_freed();

  CUcontext context_;
  Owned<CUmemoryPool> pool_;
  Owned<CUstream> supply_ = make_side_stream(), follower_ = make_side_stream();
  Owned<CUevent> mark_ = make_event();
  std::mutex reusing_, mutex_;
  std::vector<CUstream> entered_;
  std::vector<void*> freed_;
};

/// Copies to the device through pinned buffers, so that the source can be reused without waiting for the transfer.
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
  std::deque<Buffer> buffers_;  // Ordered from least to most recently used.
};

}  // namespace ferrule::cuda
