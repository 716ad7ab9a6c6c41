#include "runtime/memory.hpp"

#include <algorithm>
#include <cstring>

namespace ferrule::cuda {

Pool::Pool(CUdevice device, CUcontext context) : context_(context) {
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .handleTypes = CU_MEM_HANDLE_TYPE_NONE,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  pool_ = make_owned(driver().cuMemPoolDestroy, driver().cuMemPoolCreate, &properties);
  // The pool keeps freed blocks, and does not reuse one that queued work still needs, as that would add a wait.
  cuuint64_t kept = UINT64_MAX;
  int may_wait = 0;
  driver().cuMemPoolSetAttribute(pool_.get(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
  driver().cuMemPoolSetAttribute(pool_.get(), CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &may_wait);
}

void* Pool::allocate(int64_t size) {
  if (const std::unique_lock lock(reusing_, std::try_to_lock); lock) give_back_freed();
  CUdeviceptr memory = 0;
  const auto attempt = [&] {
    return driver().cuMemAllocFromPoolAsync.succeeds_unless(CUDA_ERROR_OUT_OF_MEMORY, &memory, size, pool_.get(),
                                                            supply_.get());
  };
  if (!attempt()) {
    drain();
    driver().cuMemPoolTrimTo(pool_.get(), 0);
    if (!attempt())
      throw Error(FRL_ERROR_OUT_OF_MEMORY, concat("out of device memory: ", size, " bytes were asked for"));
  }
  driver().cuStreamSynchronize(supply_.get());  // This stream has no other work. Any stream may then use the block.
  return reinterpret_cast<void*>(memory);       // NOLINT(performance-no-int-to-ptr)
}

void Pool::deallocate(void* memory) {
  const std::scoped_lock lock(mutex_);
  freed_.push_back(memory);
}

void Pool::give_back_freed() {
  const std::scoped_lock lock(mutex_);
  if (freed_.empty()) return;
  // The driver refuses this while another library is capturing a CUDA graph. The blocks are then freed on a later call.
  if (!driver().cuCtxRecordEvent.succeeds_unless(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, context_, mark_.get())) return;
  driver().cuStreamWaitEvent(follower_.get(), mark_.get(), 0);
  for (; !freed_.empty(); freed_.pop_back()) driver().cuMemFreeAsync(address(freed_.back()), follower_.get());
}

void Pool::enter(CUstream stream) {
  // A capturing stream is refused: waiting on it would pull `follower_` into the CUDA graph and break both, and the
  // graph could not keep its memory from being freed.
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().cuStreamIsCapturing(stream, &status);
  require(status == CU_STREAM_CAPTURE_STATUS_NONE,
          "the stream is capturing a CUDA graph, which a run cannot be part of; run it before or after the capture");
  const std::scoped_lock lock(mutex_);
  entered_.push_back(stream);
}

void Pool::leave(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  entered_.erase(std::ranges::find(entered_, stream));
  // The wait is queued now, because a caller's stream may be destroyed before a block is freed. CU_STREAM_PER_THREAD
  // always needs one, as it names a different stream in each thread.
  if (stream == CU_STREAM_PER_THREAD || std::ranges::count(entered_, stream) == 0) follow(stream);
}

void Pool::drain() {
  const std::scoped_lock lock(reusing_);
  give_back_freed();
  follow_all();
  driver().cuStreamSynchronize(follower_.get());
}

void Pool::follow(CUstream stream) {
  driver().cuEventRecord(mark_.get(), stream);
  driver().cuStreamWaitEvent(follower_.get(), mark_.get(), 0);
}

void Pool::follow_all() {
  const std::scoped_lock lock(mutex_);
  for (CUstream stream : entered_) follow(stream);
}

void Uploader::upload(void* target, const void* source, int64_t size, CUstream stream) {
  for (int64_t done = 0; done < size; done += kBufferSize) {
    const std::scoped_lock lock(mutex_);
    const Buffer& buffer = free_buffer();
    const int64_t count = std::min(kBufferSize, size - done);
    std::memcpy(buffer.bytes.get(), static_cast<const char*>(source) + done, count);
    driver().cuMemcpyHtoDAsync(address(target) + done, buffer.bytes.get(), count, stream);
    driver().cuEventRecord(buffer.read.get(), stream);
  }
}

Uploader::Buffer& Uploader::free_buffer() {
  const auto is_free = [](const Buffer& buffer) {
    return driver().cuEventQuery.succeeds_unless(CUDA_ERROR_NOT_READY, buffer.read.get());
  };
  if (buffers_.empty() || (buffers_.size() < kMostBuffers && !is_free(buffers_.front())))
    return buffers_.emplace_back();
  driver().cuEventSynchronize(buffers_.front().read.get());
  std::ranges::rotate(buffers_, buffers_.begin() + 1);
  return buffers_.back();
}

}  // namespace ferrule::cuda
