#include "heap.hpp"

#include <ferrule/base.h>
#include <malloc.h>

#include <atomic>
#include <cerrno>
#include <cstring>

namespace ferrule::test::heap {
namespace {

std::atomic<int64_t> asked = 0, live = 0, first_refused = 0, end_of_refused = 0;

bool is_refused() {
  const int64_t number = asked++;
  const bool refused = first_refused <= number && number < end_of_refused;
  if (refused) errno = ENOMEM;
  return refused;
}

void* counted(void* block) { return live += block != nullptr ? 1 : 0, block; }

}  // namespace

int64_t allocations() { return asked; }
int64_t live_blocks() { return live; }
void refuse(int64_t first, int64_t end) { first_refused = first, end_of_refused = end; }

// NOLINTBEGIN(bugprone-reserved-identifier): these are glibc's names for its own allocator.
extern "C" {

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void __libc_free(void* block);

FRL_EXPORT void* malloc(size_t size) noexcept { return is_refused() ? nullptr : counted(__libc_malloc(size)); }
FRL_EXPORT void* calloc(size_t count, size_t size) noexcept {
  return is_refused() ? nullptr : counted(__libc_calloc(count, size));
}
FRL_EXPORT void* realloc(void* block, size_t size) noexcept {
  return block == nullptr ? malloc(size) : is_refused() ? nullptr : __libc_realloc(block, size);
}
FRL_EXPORT void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return is_refused() ? nullptr : counted(__libc_memalign(alignment, size));
}
FRL_EXPORT int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  return (*block = aligned_alloc(alignment, size)) != nullptr ? 0 : ENOMEM;
}

/// It spoils the block, so that a later use is noticed.
FRL_EXPORT void free(void* block) noexcept {
  if (block == nullptr) return;
  --live;
  explicit_bzero(block, malloc_usable_size(block));
  __libc_free(block);
}
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace ferrule::test::heap
