#pragma once

#include <cstdint>

// Float32 loops over spans. Look a loop up once and keep the pointer. The output may be the same span as an input, but
// may not overlap one otherwise. NaN propagates, and denormals are neither read nor written as zero.
namespace ferrule::kernels {

/// `a` and `b` are the loop's two parameters. Transcendentals are within a few ulp unless noted.
/// Gelu and Silu give their limit, 0, at -inf.
enum class Unary {
  kRelu,
  kLeakyRelu,  ///< x < 0 ? a x : x
  kClip,       ///< min(max(x, a), b)
  kAbs,
  kNeg,
  kSqrt,
  kReciprocal,
  kFloor,
  kCeil,
  kRound,  ///< Halves go to the even neighbour.
  kExp,
  kLog,
  kSigmoid,
  kTanh,
  kErf,
  kGelu,         ///< Below -13, where it would soon be denormal and slow down what follows, it is zero.
  kGeluTanh,     ///< The relative error grows in the tail below -1, with the rounding of the cubic.
  kHardSigmoid,  ///< min(max(a x + b, 0), 1)
  kHardSwish,    ///< x min(max(x / 6 + 1 / 2, 0), 1)
  kSilu,         ///< x sigmoid(x)
  kSoftplus,
  kElu,  ///< x < 0 ? a (exp(x) - 1) : x
  kLast = kElu,
};

using UnaryLoop = void (*)(const float* x, float* out, int64_t count, float a, float b);

UnaryLoop unary_loop(Unary op);

enum class Binary {
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMin,
  kMax,
  kPRelu,  ///< x < 0 ? x y : x
  kLast = kPRelu,
};

/// Which operands of a binary loop are spans. A scalar is read once, before anything is written.
enum class Operands { kVectorVector, kScalarVector, kVectorScalar };

using BinaryLoop = void (*)(const float* x, const float* y, float* out, int64_t count);

BinaryLoop binary_loop(Binary op, Operands operands);

}  // namespace ferrule::kernels
