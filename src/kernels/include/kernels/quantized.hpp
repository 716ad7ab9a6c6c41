#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/parallel.hpp"
#include "kernels/window.hpp"

// Exact 8-bit integer kernels. Zero points are subtracted in 16 bits and products are summed in 32, so nothing
// saturates; a sum that overflows wraps. Packed and scratch memory needs 4-byte alignment, and is faster with 64.
namespace ferrule::kernels {

enum class ByteType { kUint8, kInt8 };

/// Bytes that stand for their value less a zero point.
struct QuantizedArray {
  const void* data = nullptr;
  ByteType type = ByteType::kUint8;
  const void* zero_points = nullptr;  ///< Of the same type. Null means zero.
  bool per_channel = false;           ///< One zero point for each row, column or filter, as the kernel says.
};

/// Where the sums of a product go, row after row. Without `scales` they are int32. With them they are requantised while
/// they are in the cache, to the bytes round(float(sum + bias[row]) * scales[row]) + zero_point.
struct IntegerOutput {
  void* data = nullptr;
  const float* scales = nullptr;
  const int32_t* bias = nullptr;  ///< Null means zero.
  ByteType type = ByteType::kUint8;
  int32_t zero_point = 0;

  /// The same from `offset` elements on, which lie in `row`.
  IntegerOutput from(int64_t offset, int64_t row) const {
    if (scales == nullptr) return {static_cast<int32_t*>(data) + offset};
    return {static_cast<uint8_t*>(data) + offset, scales + row, bias != nullptr ? bias + row : nullptr, type,
            zero_point};
  }
};

namespace detail {
struct IntegerGemmLoops;
}

/// out[m, n] = left[m, k] x right[k, n], all row-major. Per-channel zero points belong to the rows of `left` and to the
/// columns of `right`.
class IntegerGemm {
 public:
  struct Operand {
    QuantizedArray array;
    const void* packed = nullptr;  ///< What `pack_left` or `pack_right` wrote. If set, `array` is ignored.
  };

  IntegerGemm(int64_t m, int64_t n, int64_t k);

  /// A constant operand can be packed once, zero points included. The left form does not depend on `n`, nor the right
  /// form on `m`, so plans can share them.
  size_t packed_left_bytes() const;
  size_t packed_right_bytes() const;
  void pack_left(const QuantizedArray& left, void* packed, const Parallel& parallel = {}) const;
  void pack_right(const QuantizedArray& right, void* packed, const Parallel& parallel = {}) const;

  /// What a call needs, given which of its operands come packed.
  size_t scratch_bytes(bool left_packed, bool right_packed, int32_t threads) const;

  void operator()(const Operand& left, const Operand& right, const IntegerOutput& out, void* scratch,
                  const Parallel& parallel = {}) const;

 private:
  size_t panel_bytes() const;
  int64_t panels() const;
  int64_t group_size() const;

  int64_t m_, n_, k_;
  const detail::IntegerGemmLoops* loops_;
};

/// A 2-D convolution of NCHW data in which each filter reads one input channel. Padding stands for the zero point.
class IntegerDepthwise {
 public:
  struct Shape {
    int64_t batch = 1;
    int64_t channels = 1;
    int64_t multiplier = 1;  ///< Filters for each input channel.
    WindowAxis height;
    WindowAxis width;
  };

  explicit IntegerDepthwise(const Shape& shape);

  size_t scratch_bytes(int32_t threads) const;

  /// `x` has one zero point. `weights` is [channels * multiplier, kernel height, kernel width], and may have a zero
  /// point for each filter. `out` is [batch, channels * multiplier, output height, output width], with a row for
  /// each filter.
  void operator()(const QuantizedArray& x, const QuantizedArray& weights, const IntegerOutput& out, void* scratch,
                  const Parallel& parallel = {}) const;

 private:
  Shape shape_;
  void (*planes_)(const Shape& shape, const QuantizedArray& x, const QuantizedArray& weights, const IntegerOutput& out,
                  int32_t* scratch, int64_t begin, int64_t end);
};

/// Span loops to and from one byte type. Rounding is half to even and results saturate; NaN becomes the lowest value.
struct QuantizeLoops {
  /// round(x / scale) + zero_point
  void (*quantize)(const float* x, void* out, int64_t count, float scale, int32_t zero_point);
  /// (x - zero_point) * scale
  void (*dequantize)(const void* x, float* out, int64_t count, float scale, int32_t zero_point);
  /// Writes `sums[rows, columns]` to rows of `out` that are `stride` apart.
  void (*requantize)(const int32_t* sums, int64_t sums_stride, int64_t rows, int64_t columns, const IntegerOutput& out,
                     int64_t stride);
};

QuantizeLoops quantize_loops(ByteType type);

}  // namespace ferrule::kernels
