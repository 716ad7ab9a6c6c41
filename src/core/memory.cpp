#include "core/memory.hpp"

#include <cstdlib>

#include "platform/system.hpp"

namespace frl {

HostMemory::HostMemory(const frl_allocator& allocator, UserData user_data, int64_t limit)
    : allocator_(allocator), user_data_(std::move(user_data)), limit_(limit) {
  if ((allocator.allocate == nullptr) != (allocator.deallocate == nullptr)) {
    invalid("an allocator needs both allocate and deallocate");
  }
  if (limit < 0) invalid("the memory limit is negative");
  if (allocator.allocate != nullptr) return;
  allocator_.allocate = [](void*, int64_t size, int64_t alignment) {
    return ferrule::platform::allocate_aligned(size, alignment);
  };
  allocator_.deallocate = [](void*, void* memory, int64_t) { std::free(memory); };
}

void* HostMemory::allocate(int64_t size) {
  constexpr int64_t kMaxBytes = int64_t{1} << 48;  // More than any machine has. It keeps the total from overflowing.
  if (size > kMaxBytes) fail(FRL_ERROR_OUT_OF_MEMORY, "out of memory: cannot allocate ", size, " bytes");
  const int64_t total = in_use_.fetch_add(size, std::memory_order_relaxed) + size;
  const bool allowed = limit_ == 0 || total <= limit_;
  void* memory = allowed ? allocator_.allocate(user_data_.get(), size, kAlignment) : nullptr;
  if (memory == nullptr) {
    in_use_.fetch_sub(size, std::memory_order_relaxed);
    if (allowed) fail(FRL_ERROR_OUT_OF_MEMORY, "out of memory: cannot allocate ", size, " bytes");
    fail(FRL_ERROR_OUT_OF_MEMORY, "out of memory: ", size, " more bytes would pass the memory limit of ", limit_,
         ", with ", total - size, " in use");
  }
  int64_t seen = peak();
  while (seen < total && !peak_.compare_exchange_weak(seen, total, std::memory_order_relaxed)) {
  }
  return memory;
}

void HostMemory::deallocate(void* memory, int64_t size) noexcept {
  allocator_.deallocate(user_data_.get(), memory, size);
  in_use_.fetch_sub(size, std::memory_order_relaxed);
}

}  // namespace frl
