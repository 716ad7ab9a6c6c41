/// Giving intermediates offsets in one block of memory.
#pragma once

#include <cstdint>
#include <span>

namespace frl {

/// Memory that is needed from step `first` to step `last`, both included.
struct Lifetime {
  int64_t size = 0;
  int64_t first = 0;
  int64_t last = 0;
  int64_t offset = 0;
};

/// Sets aligned offsets so that no two blocks that are needed at once overlap, and returns the arena's size.
int64_t lay_out(std::span<Lifetime*> blocks);

}  // namespace frl
