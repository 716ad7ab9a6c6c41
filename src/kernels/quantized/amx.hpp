// Blocks of an integer product on Intel's AMX, for which Highway has no operations.
#pragma once

#include "quantized/integer_block.hpp"

namespace ferrule::kernels {

/// Whether the CPU has AMX, and Linux lets this process use it. The first call asks for that.
bool may_use_amx();

/// Configures this thread's AMX registers for blocks with the given `tile_words`, and releases them on destruction.
class AmxTiles {
 public:
  explicit AmxTiles(int64_t tile_words);
  AmxTiles(const AmxTiles&) = delete;
  AmxTiles& operator=(const AmxTiles&) = delete;
  ~AmxTiles();
};

void multiply_amx_block(const IntegerBlock& block);

}  // namespace ferrule::kernels
