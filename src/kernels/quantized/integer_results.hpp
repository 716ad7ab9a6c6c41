// What the integer convolutions share: the start of their packed weights, and the step from sums to results.
#pragma once

#include "gemm/panel.hpp"
#include "kernels/integer_conv.hpp"

namespace ferrule::kernels {

/// Each row of a block of sums has this many int32 vectors, which narrow to exactly one vector of bytes.
inline constexpr int64_t kBlockVectors = 4;

/// The four-byte dot product subtracts this from each input. Arm's instruction multiplies only signed bytes, so there
/// the inputs are shifted into the signed range, and the input's zero point is shifted to match.
#ifdef __aarch64__
inline constexpr int32_t kQuadInputOffset = 128;
#else
inline constexpr int32_t kQuadInputOffset = 0;
#endif

/// The length of a per-filter array, padded so that a whole block can be read starting at any filter.
constexpr int64_t padded_filters(int64_t filters) { return round_up(filters, kMaxLanes) + kBlockVectors * kMaxLanes; }

/// Converts a weight or its zero point to a signed byte. Unsigned ones are reduced by 128, which cancels when the zero
/// point is subtracted from the weight.
constexpr int32_t as_signed(uint8_t byte, ByteType type) {
  return type == ByteType::kInt8 ? static_cast<int8_t>(byte) : byte - 128;
}

/// Packed weights start with two numbers for each filter. `Word` is `int32_t` or `const int32_t`.
template <class Word>
struct FilterTotals {
  FilterTotals(Word* packed, int64_t filters)
      : sums(packed), zero_points(sums + padded_filters(filters)), end(zero_points + padded_filters(filters)) {}

  static int64_t words(int64_t filters) { return 2 * padded_filters(filters); }

  Word* sums;         ///< The sum of each filter's weights, after subtracting the zero point from each.
  Word* zero_points;  ///< Each filter's zero point, converted by `as_signed`.
  Word* end;
};

/// Writes the zero points, and sums of 0.
FilterTotals<int32_t> start_packing(const IntegerWeights& weights, int64_t filters, void* packed);

/// Turns the sums of one call into its results.
struct ResultWriter {
  static size_t scratch_size(int64_t filters) { return 3 * padded_filters(filters) * sizeof(float); }

  /// Works out each filter's terms, in `scratch`, for the sums that `unit` makes.
  ResultWriter(const IntegerArrays& arrays, int64_t filters, IntegerUnit unit, void* scratch);

  /// Writes the results of some neighbouring pixels, for up to a block's worth of filters.
  void write(const int32_t* sums, Span pixels, Span block) const {
    loop(*this, sums, pixels, block);
    if (arrays.finisher == nullptr) return;
    finish(arrays.finisher, {static_cast<float*>(arrays.output) + pixels.begin * filters + block.begin, pixels.size(),
                             block.size(), filters});
  }

  const IntegerArrays& arrays;
  int64_t filters;
  /// What each filter's sum must start from: its integer bias, less what the input's zero point adds.
  int32_t* initial;
  float *scales, *shifts;
  /// With a residual, the total is `result * result_factor + (residual - its zero point) * residual_factor`.
  float result_factor = 0, residual_factor = 0;
  int32_t lowest = 0, highest = 255;  ///< The clamp, as bytes.
  void (*loop)(const ResultWriter& writer, const int32_t* sums, Span pixels, Span block) = nullptr;
};

std::unique_ptr<IntegerConv> plan_integer_product(const ConvShape& shape, const IntegerConvOptions& options);

/// For one or two spatial axes, and groups of one input and one output channel.
std::unique_ptr<IntegerConv> plan_integer_depthwise(const ConvShape& shape, const IntegerConvOptions& options);

}  // namespace ferrule::kernels
