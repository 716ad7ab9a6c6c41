#include "machine.hpp"

#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <utility>

namespace emulator {

Machine& machine() {
  static auto* const instance = new Machine;  // It outlives whatever a program frees as it exits.
  return *instance;
}

CUresult call(const char* name, const Work& body) {
  const std::scoped_lock lock(machine().mutex);
  ++machine().counts[name];
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    if (!failure.reason.empty()) std::fprintf(stderr, "emulator: %s: %s\n", name, failure.reason.c_str());
    return failure.status;
  }
}

std::vector<int>& Machine::context_stack() {
  thread_local std::vector<int> stack;
  return stack;
}

int Machine::current() {
  require(!context_stack().empty(), "no context is current", CUDA_ERROR_INVALID_CONTEXT);
  return context_stack().back();
}

void Machine::forbid_in_capture() {
  require(!is_capturing, "the thread is capturing", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUstream Machine::create_stream(bool follows_legacy) {
  auto made = std::make_unique<Stream>(current(), follows_legacy);
  const auto handle = reinterpret_cast<CUstream>(made.get());
  streams_[handle] = std::move(made);
  return handle;
}

void Machine::destroy_stream(CUstream handle) {
  reach(stream(handle).end());
  streams_.erase(handle);
}

Stream& Machine::stream(CUstream handle) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) return legacy_[current()];
  const auto found = streams_.find(handle);
  require(found != streams_.end(), "there is no such stream", CUDA_ERROR_INVALID_HANDLE);
  require(found->second->device == current(), "the stream is another device's", CUDA_ERROR_INVALID_HANDLE);
  return *found->second;
}

void Machine::enqueue(CUstream handle, Work work) {
  Stream& target = stream(handle);
  if (target.capture) return target.capture->push_back(std::move(work));
  if (target.follows_legacy) target.queue->work.emplace_back([this, mark = legacy_[current()].end()] { reach(mark); });
  target.queue->work.push_back(std::move(work));
}

Mark Machine::end_of_all_work() {
  const auto queue = std::make_shared<Queue>();
  const auto follow = [&](const Stream& stream) {
    require(!stream.capture, "a stream of the context is being captured", CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    queue->work.emplace_back([this, mark = stream.end()] { reach(mark); });
  };
  follow(legacy_[current()]);
  for (const auto& [handle, stream] : streams_) {
    if (stream->device == current()) follow(*stream);
  }
  return {queue, std::ssize(queue->work)};
}

void Machine::reach(const Mark& mark) {
  if (!mark.queue || mark.queue->done >= mark.position) return;
  const bool is_outermost = !std::exchange(running_, true);
  const std::shared_ptr<void> restore(nullptr, [&](void*) {
    if (is_outermost) running_ = false, protect(PROT_NONE);
  });
  if (is_outermost) protect(PROT_READ | PROT_WRITE);
  while (mark.queue->done < mark.position) {
    const Work work = std::move(mark.queue->work.front());
    mark.queue->work.pop_front();
    ++mark.queue->done;
    work();
  }
}

void Machine::protect(int access) const {
  for (const auto& [address, block] : blocks_) mprotect(block.pages, block.page_bytes, access);
}

/// A block starts full of NaNs, and ends as near to an unmapped page as its alignment allows.
void* Machine::allocate(size_t size) {
  constexpr size_t kCapacity = size_t{2} << 30, kPage = 4096, kAlignment = 256;
  require(size <= kCapacity - in_use_, "", CUDA_ERROR_OUT_OF_MEMORY);
  const size_t bytes = (size + kPage - 1) / kPage * kPage;
  auto* pages =
      static_cast<char*>(mmap(nullptr, bytes + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(pages != MAP_FAILED, "the host is out of memory", CUDA_ERROR_OUT_OF_MEMORY);
  std::memset(pages, 0xFF, bytes);
  mprotect(pages, bytes + kPage, PROT_NONE);
  char* first = pages + (bytes - size) / kAlignment * kAlignment;
  blocks_[first] = {current(), size, pages, bytes};
  in_use_ += size;
  return first;
}

void Machine::free(void* memory) {
  const auto entry = blocks_.extract(static_cast<char*>(memory));
  require(!entry.empty(), "there is no such block");
  munmap(entry.mapped().pages, entry.mapped().page_bytes + 4096);
  in_use_ -= entry.mapped().size;
}

void Machine::require_on_device(const void* first, size_t size) const {
  const auto* bytes = static_cast<const char*>(first);
  const auto found = std::make_reverse_iterator(blocks_.upper_bound(bytes));
  const bool is_inside = found != blocks_.rend() && bytes - found->first + size <= found->second.size;
  require(is_inside && found->second.device == current(), "the memory is not the device's", CUDA_ERROR_ILLEGAL_ADDRESS);
}

}  // namespace emulator
