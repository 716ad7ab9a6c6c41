/// This program replaces the C library's allocator, for every thread and every library in it.
#pragma once

#include <cstdint>

namespace ferrule::test::heap {

/// How many have been asked for so far.
int64_t allocations();
int64_t live_blocks();

/// Refuses the allocations whose numbers, as `allocations` counts them, are from `first` up to `end`.
void refuse(int64_t first, int64_t end);

}  // namespace ferrule::test::heap
