#pragma once

#include <cstdint>

namespace ferrule::kernels {

/// `rows` runs of `columns` results, which lie `stride` apart.
struct ResultBlock {
  float* data;
  int64_t rows, columns, stride;
};

/// The part of an epilogue that a kernel cannot do in its registers. The kernel calls it once on each result, a block
/// at a time and from any thread, while the block is still in the cache. It changes the block in place, and never
/// throws.
struct Finisher {
  /// `position` is that of the block's first element in the whole output.
  void (*apply)(void* state, int64_t position, ResultBlock block) = nullptr;
  void* state = nullptr;
  const float* origin = nullptr;  ///< Some element of the output, and its position.
  int64_t origin_position = 0;
};

/// Does nothing if `finisher` is null.
inline void finish(const Finisher* finisher, ResultBlock block) {
  if (finisher != nullptr)
    finisher->apply(finisher->state, finisher->origin_position + (block.data - finisher->origin), block);
}

}  // namespace ferrule::kernels
