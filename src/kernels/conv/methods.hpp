// The methods that `plan_conv` chooses among, where they have a file of their own.
#pragma once

#include <memory>

#include "kernels/conv.hpp"

namespace ferrule::kernels {

/// Whether the window is 1 wide along this axis, and visits every position.
inline bool is_pointwise(const WindowAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.input == axis.output;
}

std::unique_ptr<Conv> plan_channels_last(const ConvShape& shape);

/// For groups of one input and one output channel.
std::unique_ptr<Conv> plan_depthwise(const ConvShape& shape);

/// Whether the window is a dense 3x3 one and Winograd's method is estimated to beat the patch product.
bool winograd_pays(const ConvShape& shape);
std::unique_ptr<Conv> plan_winograd(const ConvShape& shape);

}  // namespace ferrule::kernels
