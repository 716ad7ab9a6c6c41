#include <cuda_runtime.h>
#include <curand_philox4x32_x.h>

#include <stdexcept>

#include "noise.hpp"

// The call's stream is Philox4x32-10, so cuRAND draws the very words that the CPU's kernel gets from the host.
template <class T>
__global__ void noisy_relu_kernel(const T* x, T* y, int64_t count, float sigma, uint64_t seed, uint64_t sequence) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const uint64_t block = i / 2;
  const uint4 words =
      curand_Philox4x32_10(make_uint4(block, block >> 32, sequence, sequence >> 32), make_uint2(seed, seed >> 32));
  y[i] = i % 2 == 0 ? noisy_relu(x[i], sigma, words.x, words.y) : noisy_relu(x[i], sigma, words.z, words.w);
}

template <class T>
void launch_noisy_relu(const T* x, T* y, int64_t count, float sigma, uint64_t seed, uint64_t sequence, void* stream) {
  if (count == 0) return;
  const cudaLaunchConfig_t config{dim3((count + 255) / 256), dim3(256), 0, static_cast<cudaStream_t>(stream)};
  const cudaError_t status = cudaLaunchKernelEx(&config, noisy_relu_kernel<T>, x, y, count, sigma, seed, sequence);
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template void launch_noisy_relu(const float*, float*, int64_t, float, uint64_t, uint64_t, void*);
template void launch_noisy_relu(const double*, double*, int64_t, float, uint64_t, uint64_t, void*);
