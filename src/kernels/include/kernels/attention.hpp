#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "kernels/gemm.hpp"

namespace ferrule::kernels {

/// A matrix for each head of each batch item. A stride of 0 shares one.
template <class T>
struct Heads {
  T* data = nullptr;
  int64_t batch_stride = 0, head_stride = 0, row_stride = 0, column_stride = 1;

  T* row(int64_t batch, int64_t head, int64_t index) const {
    return data + batch * batch_stride + head * head_stride + index * row_stride;
  }
};

/// `out = softmax(cap(scale * q * transpose(keys)) + mask) * values`, for each head.
struct Attention {
  static constexpr int64_t kAll = std::numeric_limits<int64_t>::max() / 4;

  int64_t batch = 1, heads = 1;
  int64_t group = 1;  ///< This many neighbouring heads share one head of keys and values. It divides `heads`.
  int64_t queries = 0, keys = 0, depth = 0, width = 0;
  Heads<const float> q;     ///< [queries, depth]
  Heads<const float> mask;  ///< Optional: [queries, keys], with contiguous rows.
  Heads<float> out;         ///< [queries, width], with contiguous rows.
  float scale = 1;
  float softcap = 0;  ///< If positive, `cap(x)` is `softcap * tanh(x / softcap)`.
  /// Query `i` sees no key after `position + i`, and only the last `window` up to there.
  int64_t position = kAll, window = 2 * kAll;
  const float* sinks = nullptr;  ///< Optional: for each head, one more score, whose value is zero.
  bool nan_to_zero = false;      ///< Whether a query whose softmax is NaN, as when it may see no key, gives zeros.
};

/// The bytes of scratch memory, which do not depend on the number of queries or keys. It must be aligned to 64 bytes.
size_t attention_scratch_size(int64_t depth, int64_t width, int32_t threads);

/// `keys` is [keys, depth] and `values` is [keys, width], of float or Float16. Allocates nothing.
template <class T>
void attend(const Attention& problem, Heads<const T> keys, Heads<const T> values, void* scratch,
            const Parallel& parallel);

}  // namespace ferrule::kernels
