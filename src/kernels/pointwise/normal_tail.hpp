#pragma once

namespace ferrule::kernels {

/// The probability that a standard normal variable exceeds `a`, for `a` from 0 to `kEnd`. Piece `i` is a polynomial in
/// `a - i * kStep`, and serves the numbers that are nearest to `i * kStep`. Its relative error is below 1e-7.
struct PiecewiseNormalTail {
  static constexpr int kPieces = 32, kTerms = 7;
  static constexpr float kStep = 3.0f / 16, kEnd = 5.875f;

  static const PiecewiseNormalTail& get();

  float coefficients[kTerms][kPieces];  ///< The constant terms come first.
};

}  // namespace ferrule::kernels
