/// Helpers for GroupQueryAttention's sliding-window and quantised KV caches.
#pragma once

#include <cmath>

#include "codes.hpp"

namespace ferrule::contrib::grouped {

/// How many of the last `total` tokens a windowed cache holds. When it is full, it drops all that lie before the
/// window.
inline int64_t resident_tokens(int64_t total, int64_t capacity, int64_t window) {
  const int64_t step = capacity - window + 1;
  return total <= capacity ? total : total - (total - capacity + step - 1) / step * step;
}

/// Converts between the numbers of one token in one head, and its row in the cache.
template <class T>
class RowCodec {
 public:
  /// `bits` is 0 for a cache of `T`. Otherwise there is one scale, or one for each element of each head.
  RowCodec(int64_t size, int64_t bits, std::span<const float> scales) : size_(size), bits_(bits), scales_(scales) {}

  void read(const std::byte* row, int64_t head, T* to) const {
    if (bits_ == 0) return static_cast<void>(std::copy_n(reinterpret_cast<const T*>(row), size_, to));
    for (int64_t i = 0; i < size_; ++i) {
      const int code = code_at(reinterpret_cast<const uint8_t*>(row), bits_, i);
      to[i] = T(static_cast<float>(bits_ == 8 ? static_cast<int8_t>(code) : code - 8) * scale(head, i));
    }
  }

  /// The row must start out zeroed. 8-bit codes are signed, and 4-bit codes are stored with an offset of 8.
  void write(const T* from, int64_t head, std::byte* row) const {
    if (bits_ == 0) return static_cast<void>(std::copy_n(from, size_, reinterpret_cast<T*>(row)));
    for (int64_t i = 0; i < size_; ++i) {
      const int code = code_for(from[i], head, i);
      row[i * bits_ / 8] |= static_cast<std::byte>(bits_ == 8 ? code : (code + 8) << (i % 2 * 4));
    }
  }

  /// Quantises and dequantises `numbers` in place, so that they equal what a later read of the cache will give.
  void round(T* numbers, int64_t head) const {
    for (int64_t i = 0; bits_ != 0 && i < size_; ++i)
      numbers[i] = T(static_cast<float>(code_for(numbers[i], head, i)) * scale(head, i));
  }

 private:
  float scale(int64_t head, int64_t i) const { return scales_[scales_.size() == 1 ? 0 : head * size_ + i]; }

  int code_for(float number, int64_t head, int64_t i) const {
    const auto limit = static_cast<float>(1 << (bits_ - 1));
    const float steps = std::nearbyint(number / scale(head, i));
    return std::isnan(steps) ? 0 : static_cast<int>(std::clamp(steps, -limit, limit - 1));
  }

  int64_t size_, bits_;
  std::span<const float> scales_;
};

}  // namespace ferrule::contrib::grouped
