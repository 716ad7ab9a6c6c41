/// A grid of threads, each a fiber. Kernels include this, so it includes nothing.
#pragma once

namespace emulator {

struct Index {
  unsigned x = 1, y = 1, z = 1;
};

/// The running thread.
extern Index threadIdx, blockIdx, blockDim, gridDim;

/// Waits for the rest of the block, or of the warp.
void wait_for_block();
void wait_for_warp();
/// Gives `bits` to the warp, and returns those of the lane that is this one's XOR `distance`.
unsigned long long exchange(unsigned long long bits, int distance);

/// Queues a grid whose threads each call `thread(data)`. `destroy(data)` follows the last use. Returns a CUresult.
int launch(void* stream, Index grid, Index block, void (*thread)(const void*), void* data, void (*destroy)(void*));

}  // namespace emulator
