// Products of many rows with 4-bit weights, in which each block of a row is first quantised to bytes.
#pragma once

#include "gemm/panel.hpp"
#include "kernels/block_product.hpp"

namespace ferrule::kernels {

/// The scratch that one rounded row takes, in floats.
int64_t rounded_row_floats(const BlockMatrix& b);

void round_row(const BlockMatrix& b, const float* a, float* rounded);

/// Computes a part of the result from all rounded rows.
void multiply_rounded(const BlockProduct& product, const float* rounded, Span rows, Span columns);

}  // namespace ferrule::kernels
