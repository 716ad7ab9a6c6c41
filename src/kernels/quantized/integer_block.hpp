// The layer beneath every integer product: one block of sums.
//
// Both operands are read as 32-bit words, each of two 16-bit integers or of four bytes, as the unit wants them. The
// weights are packed as strips of one vector's worth of filters, in which each word of the input meets one vector.
#pragma once

#include "quantized/integer_results.hpp"

namespace ferrule::kernels {

/// The rows of one AMX tile, and the most words in each of them.
inline constexpr int64_t kAmxRows = 16, kAmxWords = 16;
/// The most rows in a block.
inline constexpr int64_t kBlockRows = 2 * kAmxRows;

/// `sums[rows, strips] = initial + input * weights`.
struct IntegerBlock {
  /// Each row of the input lies in `runs` pieces of `run_words` words, at `run_offsets` from its start.
  const uint8_t* input;
  int64_t rows, row_stride;
  const int64_t* run_offsets;
  int64_t runs, run_words;
  int64_t tile_words;  ///< The number of words of a run that one AMX instruction takes. It divides `run_words`.

  const int32_t* weights;
  int64_t strips;  ///< The number of consecutive strips, at most `kBlockVectors`.

  const int32_t* initial;  ///< One row of starting values, which every row of sums shares.
  /// Rows of `kBlockVectors` vectors. AMX takes whole tiles, the last of which ends with the last row. So it may
  /// multiply and write up to 15 rows before the first.
  int32_t* sums;

  const void* ahead = nullptr;  ///< The memory to prefetch while this block is computed.
  int64_t ahead_bytes = 0;
};

using MultiplyBlock = void (*)(const IntegerBlock& block);

/// Returns the block loop for `unit` on the current target. The AMX loop needs a live `AmxTiles` on its thread.
MultiplyBlock find_block_loop(IntegerUnit unit);

}  // namespace ferrule::kernels
