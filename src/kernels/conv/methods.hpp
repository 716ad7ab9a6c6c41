// The methods that `plan_conv` chooses among, where they have a file of their own.
#pragma once

#include <memory>
#include <span>

#include "kernels/conv.hpp"

namespace ferrule::kernels {

/// Whether the window is 1 wide along this axis, and visits every position.
inline bool is_pointwise(const WindowAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.input == axis.output;
}

std::unique_ptr<Conv> plan_channels_last(const ConvShape& shape, bool allow_winograd);

enum class Direction : uint8_t { kPlain, kTransposed };

/// For the channels-last layout, and a window of any rank whose last axis passes `row_product_supports`.
std::unique_ptr<Conv> plan_row_product(const ConvShape& shape, Direction direction);

/// Packs each group's weights as the right operand `[tap][input channel]` by `[output channel]` of a product. `taps`
/// has the order in which the taps follow each other there.
void pack_for_pixels(const ConvShape& shape, Direction direction, std::span<const int64_t> taps, const float* weights,
                     float* packed);

/// For groups of one input and one output channel.
std::unique_ptr<Conv> plan_depthwise(const ConvShape& shape);

/// Winograd's method is chosen only if its estimated cost is below this fraction of the direct method's. The margin is
/// there because it also takes more memory and has a larger rounding error.
inline constexpr double kWinogradMargin = 0.85;

/// Whether the window is a dense 3x3 one, and Winograd's method is estimated to be faster than im2col and GEMM.
bool winograd_pays(const ConvShape& shape);
std::unique_ptr<Conv> plan_winograd(const ConvShape& shape);

/// The same estimate for a 1-D window in the channels-last layout.
bool winograd_pays_along_rows(const ConvShape& shape);
std::unique_ptr<Conv> plan_winograd_rows(const ConvShape& shape);

}  // namespace ferrule::kernels
