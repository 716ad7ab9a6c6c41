/// The geometry of convolutions and pools.
#pragma once

#include "ops/declaring.hpp"

namespace ferrule::cuda {

/// From the node's attributes, which inference has checked, and three shapes [_, _, spatial...]. For a transposed
/// convolution, `input` is the shape of its result.
Window read_window(Node node, const Ints& input, const Ints& output, const Ints& kernel);

inline bool fits_window(Node node) { return node.input().rank() <= 2 + std::ssize(Window().axes); }

}  // namespace ferrule::cuda
