#include <cstdint>
#include <stdexcept>

__global__ void reverse(const float* x, float* y, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[count - 1 - i];
}

// Ferrule has made the GPU current, and does not run a pure op whose outputs are empty.
void launch_reverse(const float* x, float* y, int64_t count, void* stream) {
  reverse<<<(count + 255) / 256, 256, 0, static_cast<cudaStream_t>(stream)>>>(x, y, count);
  const cudaError_t status = cudaGetLastError();
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}
