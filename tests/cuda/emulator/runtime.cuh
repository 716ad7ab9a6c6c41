// Goes before a .cu file of the examples, so that the host's compiler builds it for the emulator.
#include <cuda.h>
#include <cuda_runtime.h>

#include <functional>

#include "threads.hpp"

using emulator::blockDim, emulator::blockIdx, emulator::gridDim, emulator::threadIdx;

template <class T>
T atomicAdd(T* target, T term) {
  const T old = *target;
  *target += term;
  return old;
}

template <class... Parameters, class... Arguments>
cudaError_t emulated_launch(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments... arguments) {
  using Thread = std::function<void()>;
  const dim3 grid = config->gridDim, block = config->blockDim;
  return static_cast<cudaError_t>(emulator::launch(
      config->stream, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z},
      [](const void* thread) { (*static_cast<const Thread*>(thread))(); }, new Thread([=] { kernel(arguments...); }),
      [](void* thread) { delete static_cast<Thread*>(thread); }));
}

#define cudaLaunchKernelEx emulated_launch
#define cudaMemsetAsync(memory, byte, size, stream) \
  static_cast<cudaError_t>(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(memory), byte, size, stream))
#define cudaGetErrorString(status) "the emulator has refused it"
#define QUALIFIERS inline  // For cuRAND's Philox.
