#pragma once

#include <malloc.h>

#include <cstdint>

namespace ferrule::test {

/// The bytes that malloc has handed out and not had back.
inline int64_t heap_in_use() {
#if __GLIBC_PREREQ(2, 33)
  const auto counts = mallinfo2();
#else
  const auto counts = mallinfo();
#endif
  return static_cast<int64_t>(counts.uordblks) + static_cast<int64_t>(counts.hblkhd);
}

}  // namespace ferrule::test
