// What the CPU's kernel and the GPU's share.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif

/// One element, whose noise is the Box-Muller transform of two random words.
template <class T>
HOST_DEVICE T noisy_relu(T x, float sigma, uint32_t a, uint32_t b) {
  constexpr float kPi = 3.14159265F;  // NOLINT(modernize-use-std-numbers): nvcc may be at C++17.
  const float radius = std::sqrt(-2 * std::log((static_cast<float>(a >> 8) + 1) * 0x1p-24F));
  const T sum = x + sigma * (radius * std::cos(static_cast<float>(b >> 8) * 0x1p-23F * kPi));
  return sum < 0 ? 0 : sum;
}

/// Queues the GPU's kernel. `seed` and `sequence` select the call's random stream.
template <class T>
void launch_noisy_relu(const T* x, T* y, int64_t count, float sigma, uint64_t seed, uint64_t sequence, void* stream);
