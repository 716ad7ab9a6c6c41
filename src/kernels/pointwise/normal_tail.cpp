#include "pointwise/normal_tail.hpp"

#include <array>
#include <cmath>
#include <numbers>

namespace ferrule::kernels {
namespace {

using Tail = PiecewiseNormalTail;

/// The coefficients of the polynomial that meets the tail at the Chebyshev points of one piece.
std::array<double, Tail::kTerms> interpolate(double centre) {
  constexpr int kCount = Tail::kTerms;
  std::array<double, kCount> points, terms;
  for (int i = 0; i < kCount; ++i) {
    points[i] = Tail::kStep / 2 * std::cos(std::numbers::pi * (i + 0.5) / kCount);
    terms[i] = std::erfc((centre + points[i]) / std::numbers::sqrt2) / 2;
  }
  // Compute Newton's divided differences, and then expand the nested form into ordinary coefficients.
  for (int order = 1; order < kCount; ++order) {
    for (int i = kCount - 1; i >= order; --i) terms[i] = (terms[i] - terms[i - 1]) / (points[i] - points[i - order]);
  }
  for (int point = kCount - 2; point >= 0; --point) {
    for (int i = point; i < kCount - 1; ++i) terms[i] -= points[point] * terms[i + 1];
  }
  return terms;
}

Tail fit() noexcept {
  Tail tail;
  for (int piece = 0; piece < Tail::kPieces; ++piece) {
    const auto terms = interpolate(piece * static_cast<double>(Tail::kStep));
    for (int i = 0; i < Tail::kTerms; ++i) tail.coefficients[i][piece] = static_cast<float>(terms[i]);
  }
  return tail;
}

const Tail kTail = fit();

}  // namespace

const PiecewiseNormalTail& PiecewiseNormalTail::get() { return kTail; }

}  // namespace ferrule::kernels
