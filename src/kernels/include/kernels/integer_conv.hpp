// Convolutions and matrix products of 8-bit integers. Every sum is exact on every CPU: nothing saturates on the way,
// and a sum that overflows 32 bits wraps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/conv.hpp"
#include "kernels/quantized.hpp"

namespace ferrule::kernels {

/// The instructions that multiply bytes.
enum class IntegerUnit {
  kPairs,  ///< Bytes are widened to 16 bits, and each 32-bit lane sums two products. Every CPU has this.
  kQuads,  ///< Each lane sums four products of bytes: VNNI on x86, and the dot product on Arm.
  kTiles,  ///< Intel's AMX, which multiplies 16 rows by 16 columns at once.
};

/// The units that the current target can use on this machine, fastest first. On a CPU with AMX, the first call asks
/// Linux to let the process use it.
std::vector<IntegerUnit> supported_integer_units();

/// Weight (filter, channel, tap) is the byte `data[filter * filter_stride + channel * channel_stride + tap]`.
struct IntegerWeights {
  const uint8_t* data = nullptr;
  ByteType type = ByteType::kInt8;
  int64_t filter_stride = 0, channel_stride = 0;
  const uint8_t* zero_points = nullptr;  ///< Of the same type. Null means zero.
  bool zero_point_per_filter = false;
};

/// What a kernel makes of each `sum`, which already includes the integer bias.
enum class IntegerResult {
  kSums,    ///< The sum itself, as int32.
  kFloats,  ///< `sum * input scale * weight scale + bias`, as float32.
  kBytes,   ///< That number, quantised to an unsigned byte.
};

/// The arrays of one call. Images have their channels last.
struct IntegerArrays {
  const uint8_t* input = nullptr;
  Quantization input_quantization;
  const void* weights = nullptr;         ///< What `pack` wrote.
  const float* weight_scales = nullptr;  ///< Not for `kSums`.
  bool scale_per_filter = false;
  const int32_t* integer_bias = nullptr;  ///< Optional, one for each filter.
  const float* bias = nullptr;            ///< The same.

  IntegerResult result = IntegerResult::kSums;
  void* output = nullptr;
  Quantization output_quantization;

  /// Optional, for `kBytes`: an array like the output, which may be the output itself. It is added to the quantised
  /// result, and the total is quantised again.
  const uint8_t* residual = nullptr;
  Quantization residual_quantization, total_quantization;

  Clamp clamp;                         ///< Bounds the floats or the bytes that are finally written.
  const Finisher* finisher = nullptr;  ///< For `kFloats`. It runs last.
};

/// An integer convolution planned for one shape, of any rank. Padding stands for the input's zero point. It is
/// immutable, so threads may share it, each with its own scratch. Sizes are in bytes, and memory is aligned to 64.
class IntegerConv {
 public:
  virtual ~IntegerConv() = default;

  /// Plans of the same weights can share what `pack` wrote, whatever their input sizes.
  virtual size_t packed_size() const = 0;
  virtual void pack(const IntegerWeights& weights, void* packed) const = 0;

  virtual size_t scratch_size(int32_t threads) const = 0;

  /// Allocates nothing.
  virtual void run(const IntegerArrays& arrays, void* scratch, const Parallel& parallel) const = 0;
};

struct IntegerConvOptions {
  /// Promises that each weight's zero point is the middle of its type: 0 if signed, or else 128. That is faster.
  bool symmetric_weights = false;
  IntegerUnit unit = supported_integer_units().front();
};

/// The shape's batch, output channels and output sizes must not be 0.
std::unique_ptr<IntegerConv> plan_integer_conv(const ConvShape& shape, const IntegerConvOptions& options);

/// The product `[m, k] x [k, n]` is this convolution, whose filters are the right operand's columns.
inline ConvShape matrix_product_shape(int64_t m, int64_t n, int64_t k) {
  return {.input_channels = k, .output_channels = n, .window = {{.input = m, .output = m}}, .channels_last = true};
}

}  // namespace ferrule::kernels
