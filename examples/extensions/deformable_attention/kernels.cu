// One thread for each element of the output, so that neighbours read neighbouring channels.
#include <cuda_runtime.h>

#include <stdexcept>

#include "kernels.hpp"

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Calls `visit(corner, offset into value)` for the pixels behind element `i`. False if there is no such element.
template <class T, class Visit>
__device__ bool for_own_corners(const Problem<T>& p, int64_t i, Visit visit) {
  const Sizes& n = p.n;
  const int64_t row = i / n.channels;
  if (row >= n.batch * n.queries * n.heads) return false;
  for_each_corner(n, p.levels, p.locations, row / n.heads / n.queries, row / n.heads % n.queries, row % n.heads,
                  [&](const Corner<T>& corner) { visit(corner, corner.offset + i % n.channels); });
  return true;
}

template <class T>
__global__ void forward_kernel(Problem<T> p, T* output) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  T sum = 0;
  const auto add = [&](const Corner<T>& corner, int64_t at) {
    sum += p.weights[corner.point] * corner.share * p.value[at];
  };
  if (for_own_corners(p, i, add)) output[i] = sum;
}

template <class T>
__global__ void backward_kernel(Problem<T> p, Gradients<T> grads) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for_own_corners(p, i, [&](const Corner<T>& corner, int64_t at) {
    const T weight = p.weights[corner.point], product = grads.output[i] * p.value[at];
    atomicAdd(grads.value + at, grads.output[i] * weight * corner.share);
    atomicAdd(grads.weights + corner.point, product * corner.share);
    atomicAdd(grads.locations + 2 * corner.point, product * weight * corner.by_x);
    atomicAdd(grads.locations + 2 * corner.point + 1, product * weight * corner.by_y);
  });
}

template <class T, class Result>
void launch(void (*kernel)(Problem<T>, Result), const Problem<T>& p, Result result, void* stream) {
  const int64_t count = p.n.batch * p.n.queries * p.n.heads * p.n.channels;
  const cudaLaunchConfig_t config{dim3((count + 255) / 256), dim3(256), 0, static_cast<cudaStream_t>(stream)};
  if (count > 0) check(cudaLaunchKernelEx(&config, kernel, p, result));
}

}  // namespace

template <class T>
void launch_forward(const Problem<T>& problem, T* output, void* stream) {
  launch(forward_kernel<T>, problem, output, stream);
}

template <class T>
void launch_backward(const Problem<T>& problem, const Gradients<T>& grads, void* stream) {
  const auto clear = [&](T* grad, int64_t count) {
    if (count > 0) check(cudaMemsetAsync(grad, 0, count * sizeof(T), static_cast<cudaStream_t>(stream)));
  };
  const Sizes& n = problem.n;
  const int64_t points = n.batch * n.queries * n.heads * n.levels * n.points;
  clear(grads.value, n.batch * n.pixels * n.heads * n.channels), clear(grads.locations, 2 * points),
      clear(grads.weights, points);
  launch(backward_kernel<T>, problem, grads, stream);
}

template void launch_forward(const Problem<float>&, float*, void*);
template void launch_forward(const Problem<double>&, double*, void*);
template void launch_backward(const Problem<float>&, const Gradients<float>&, void*);
template void launch_backward(const Problem<double>&, const Gradients<double>&, void*);
