// Loops over quantised arrays, other than their products.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/parallel.hpp"
#include "kernels/pool.hpp"

namespace ferrule::kernels {

enum class ByteType { kUint8, kInt8 };

/// A byte stands for the real number `(byte - zero_point) * scale`.
struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;
};

/// Span loops to and from one byte type. Rounding is half to even and results saturate; NaN becomes the lowest value.
struct QuantizeLoops {
  /// round(x / scale) + zero_point
  void (*quantize)(const float* x, void* out, int64_t count, float scale, int32_t zero_point);
  /// (x - zero_point) * scale
  void (*dequantize)(const void* x, float* out, int64_t count, float scale, int32_t zero_point);
};

QuantizeLoops quantize_loops(ByteType type);

/// The least and the greatest of some numbers and zero. Both are NaN if any of the numbers is.
struct ValueRange {
  float low = 0, high = 0;
};

ValueRange range_with_zero(const float* x, int64_t count);

using ByteTable = std::array<uint8_t, 256>;

/// `out[i] = table[x[i]]`. `out` may be `x`.
void look_up(const ByteTable& table, const uint8_t* x, uint8_t* out, int64_t count);

/// The sum or the product of two quantised arrays of unsigned bytes, quantised again.
struct QuantizedBinary {
  bool multiplies = false;
  Quantization left, right, result;

  /// `y` has `period` elements, which repeat along `x`. `out` may be either input if that has `count` elements.
  void run(const uint8_t* x, const uint8_t* y, int64_t period, uint8_t* out, int64_t count) const;
};

/// A pool of unsigned bytes `[batch, height, width, channels]`.
struct QuantizedPool {
  /// The most taps that an average may have, so that its sum fits 32 bits.
  static constexpr int64_t kMaxTaps = int64_t{1} << 23;

  PoolKind kind = PoolKind::kMax;  ///< A maximum copies its bytes, and gives 0 for a window wholly in the padding.
  Window window;
  int64_t batch = 1, channels = 1;
  Quantization input, result;

  void run(const uint8_t* x, uint8_t* out, const Parallel& parallel) const;
};

}  // namespace ferrule::kernels
