// The GPU's kernels, behind plain C++, so that only kernels.cu needs nvcc.
#pragma once

#include "sampling.hpp"

/// The levels travel as a kernel's argument, so there is nothing to upload.
constexpr int kMaxLevels = 8;

template <class T>
struct Problem {
  Sizes n;
  Level levels[kMaxLevels];
  const T *value, *locations, *weights;
};

template <class T>
struct Gradients {
  const T* output;
  T *value, *locations, *weights;
};

template <class T>
void launch_forward(const Problem<T>& problem, T* output, void* stream);

template <class T>
void launch_backward(const Problem<T>& problem, const Gradients<T>& grads, void* stream);
