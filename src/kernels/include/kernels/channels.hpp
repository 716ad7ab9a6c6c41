#pragma once

#include "kernels/reduce.hpp"

namespace ferrule::kernels {

/// `out[o, c, i] = x[o, c, i] * scale[c] + shift[c]`, where `c` runs along the view's middle axis. `out` may be `x`.
using ChannelAffine = void (*)(const float* x, const float* scale, const float* shift, float* out, const AxisView& view,
                               const Parallel& parallel);

ChannelAffine channel_affine_kernel();

/// Writes the mean of each column of `x[rows, columns]`, and the sum of the squares of its distances from that mean.
/// The rows should fit the cache, as they are read twice.
void column_moments(const float* x, int64_t rows, int64_t columns, float* means, float* squares);

/// `out[r, c] = (x[r, c] - means[c]) * factors[c] + shifts[c]`. `out` may be `x`.
void normalize_columns(const float* x, int64_t rows, int64_t columns, const float* means, const float* factors,
                       const float* shifts, float* out);

}  // namespace ferrule::kernels
