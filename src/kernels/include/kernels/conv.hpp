#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "kernels/activation.hpp"
#include "kernels/finisher.hpp"
#include "kernels/parallel.hpp"
#include "kernels/window.hpp"

namespace ferrule::kernels {

/// The sizes of a convolution over `[batch, channels, spatial...]` arrays. `groups` divides both channel counts.
struct ConvShape {
  int64_t batch = 1;
  int64_t input_channels = 1;
  int64_t output_channels = 1;
  int64_t groups = 1;
  Window window;
  /// Whether the input, residual and output are `[batch, spatial..., channels]` instead. The last axis of the window
  /// must then pass `row_product_supports`, if the convolution is transposed or has more than two axes.
  bool channels_last = false;

  int64_t group_inputs() const { return input_channels / groups; }
  int64_t group_outputs() const { return output_channels / groups; }
};

/// Whether the row-product method can take a last axis with this stride and window extent. Its tables and buffers grow
/// with both numbers, so the limits bound its memory.
constexpr bool row_product_supports(int64_t stride, int64_t extent) {
  constexpr int64_t kMaxStride = 512, kMaxExtent = 4096;
  return stride <= kMaxStride && extent <= kMaxExtent;
}

/// The arrays of one call: `output = clamp(input * weights + bias + residual)`.
struct ConvArrays {
  const float* input = nullptr;
  const float* weights = nullptr;   ///< What `pack` wrote, or the plain weights where `packed_size()` is 0.
  const float* bias = nullptr;      ///< Optional, one per output channel.
  const float* residual = nullptr;  ///< Optional, shaped like the output. May be the output itself.
  float* output = nullptr;
  Clamp clamp;
  const float* plain_weights = nullptr;  ///< What `pack` read. Only Winograd's method needs it.
  const Finisher* finisher = nullptr;    ///< Runs last.
};

/// A ring buffer of an image's rows. It holds `count` rows, which are `pitch` floats apart.
struct RowRing {
  int64_t count = 1;
  int64_t pitch = 0;

  int64_t offset(int64_t row) const { return (row < count ? row : row % count) * pitch; }
};

/// A float32 convolution planned for one shape. It is immutable, so threads may share it, each with its own scratch.
/// Sizes are in bytes, and packed weights and scratch are aligned to 64.
class Conv {
 public:
  virtual ~Conv() = default;

  /// Names the method. Plans of the same weights and method can share what `pack` wrote, whatever their input sizes.
  virtual std::string_view method() const = 0;

  /// 0 when the method reads the plain weights, and `pack` has nothing to do.
  virtual size_t packed_size() const { return 0; }
  virtual void pack(const float* /*weights*/, float* /*packed*/) const {}

  virtual size_t scratch_size(int32_t threads) const = 0;

  /// Allocates nothing.
  virtual void run(const ConvArrays& arrays, void* scratch, const Parallel& parallel) const = 0;

  /// Whether the method has `run_row`, which computes one row of one image. Its residual and output point at that row.
  virtual bool has_rows() const { return false; }
  virtual void run_row(const ConvArrays& /*arrays*/, RowRing /*input*/, int64_t /*row*/, void* /*scratch*/) const {}
};

/// Picks the cheapest method for weights `[output_channels, input_channels / groups, kernel...]`.
/// Winograd's method packs the weights to up to four times their size, and its error is up to 1e-4 of the largest
/// output. Tiles where a large value outside a window would add much to that error are computed directly. Turn off
/// `allow_winograd` for weights that would have to be packed on every call.
std::unique_ptr<Conv> plan_conv(const ConvShape& shape, bool allow_winograd = true);

/// The transposed convolution, for weights `[input_channels, output_channels / groups, kernel...]`. Each axis keeps
/// this operation's own `input` and `output` sizes, and input position `i` adds to output position `source(i, tap)`.
std::unique_ptr<Conv> plan_conv_transpose(const ConvShape& shape);

}  // namespace ferrule::kernels
