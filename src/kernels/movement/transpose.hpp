#pragma once

#include "kernels/strided.hpp"

namespace ferrule::kernels::detail {

/// Copies any tile, one element at a time.
CopyTileLoop element_loop(int64_t element_size);

/// A SIMD loop for the tiles of `plane`, or null if none suits it. The elements have one or four bytes, and are
/// adjacent from row to row in the source and from column to column in the destination.
CopyTileLoop transpose_loop(const CopyTile& plane);

}  // namespace ferrule::kernels::detail
