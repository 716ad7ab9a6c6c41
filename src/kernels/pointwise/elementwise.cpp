#include "kernels/elementwise.hpp"

#include <utility>

#include "pointwise/normal_tail.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pointwise/elementwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "pointwise/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats leaky_relu(Floats x, Floats slope) { return math::if_negative(x, hn::Mul(x, slope), x); }

HWY_INLINE Floats hard_sigmoid(Floats x, Floats a, Floats b) { return clamp(hn::MulAdd(x, a, b), splat(0), splat(1)); }

template <Unary kOp>
HWY_INLINE Floats apply(Floats x, Floats a, Floats b) {
  switch (kOp) {
    case Unary::kRelu: return at_least(x, splat(0));
    case Unary::kLeakyRelu: return leaky_relu(x, a);
    case Unary::kClip: return clamp(x, a, b);
    case Unary::kAbs: return hn::Abs(x);
    case Unary::kNeg: return hn::Neg(x);
    case Unary::kSqrt: return hn::Sqrt(x);
    case Unary::kReciprocal: return hn::Div(splat(1), x);
    // The baseline target's rounding can lose the sign of a zero.
    case Unary::kFloor: return hn::CopySign(hn::Floor(x), x);
    case Unary::kCeil: return hn::CopySign(hn::Ceil(x), x);
    case Unary::kRound: return hn::CopySign(hn::Round(x), x);
    case Unary::kExp: return math::exp(x);
    case Unary::kLog: return math::log(x);
    case Unary::kSigmoid: return math::sigmoid(x);
    case Unary::kTanh: return math::tanh(x);
    case Unary::kErf: return math::erf(x);
    case Unary::kGelu: return math::gelu(x);
    case Unary::kGeluTanh: return math::gelu_tanh(x);
    case Unary::kHardSigmoid: return hard_sigmoid(x, a, b);
    case Unary::kHardSwish: return hn::Mul(x, hard_sigmoid(hn::Add(x, splat(3)), splat(1.0f / 6), splat(0)));
    case Unary::kSilu: return math::silu(x);
    case Unary::kSoftplus: return math::softplus(x);
    case Unary::kElu: return math::if_negative(x, hn::Mul(a, math::expm1_of_negative(at_most(x, splat(0)))), x);
  }
}

template <Binary kOp>
HWY_INLINE Floats apply(Floats x, Floats y) {
  switch (kOp) {
    case Binary::kAdd: return hn::Add(x, y);
    case Binary::kSub: return hn::Sub(x, y);
    case Binary::kMul: return hn::Mul(x, y);
    case Binary::kDiv: return hn::Div(x, y);
    case Binary::kMin: return minimum(x, y);
    case Binary::kMax: return maximum(x, y);
    case Binary::kPRelu: return leaky_relu(x, y);
  }
}

template <Unary kOp>
HWY_FLATTEN void unary(const float* x, float* out, int64_t count, float a, float b) {
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    access.store(apply<kOp>(access.load(kFloats, x + i), splat(a), splat(b)), kFloats, out + i);
  });
}

/// Computes SiLU with a table lookup, and falls back to `math::silu` for the rare inputs outside the table's range.
/// Each iteration takes several vectors, to share the range check and overlap their long dependency chains.
[[maybe_unused]] HWY_FLATTEN void tabled_silu(const float* x, float* out, int64_t count, float /*a*/, float /*b*/) {
  constexpr int kVectors = 4;
  using Divisor = math::SigmoidDivisor<>;
  const auto usual = [](Floats value) HWY_ATTR { return hn::Div(value, Divisor()(value)); };
  const auto map_any = [&](int64_t first, int64_t size) HWY_ATTR {
    for_each_vector(size, [&](int64_t i, auto access) HWY_ATTR {
      const Floats value = access.load(kFloats, x + first + i);
      const auto is_far = hn::Gt(hn::Abs(value), splat(Divisor::kLimit));
      Floats result = usual(value);
      if (!hn::AllFalse(kFloats, is_far)) result = hn::IfThenElse(is_far, math::silu(value), result);
      access.store(result, kFloats, out + first + i);
    });
  };
  int64_t done = 0;
  for (; done + kVectors * kLanes <= count; done += kVectors * kLanes) {
    Floats values[kVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) values[i] = hn::LoadU(kFloats, x + done + i * kLanes);
    // Absolute values keep their order when they are compared as integers, and NaN is then the largest.
    const auto larger = [](Floats a, Floats b) HWY_ATTR {
      return hn::Max(hn::BitCast(kInts, hn::Abs(a)), hn::BitCast(kInts, hn::Abs(b)));
    };
    const Ints largest = hn::Max(larger(values[0], values[1]), larger(values[2], values[3]));
    if (HWY_UNLIKELY(!hn::AllFalse(kInts, hn::Gt(largest, hn::BitCast(kInts, splat(Divisor::kLimit)))))) {
      map_any(done, kVectors * kLanes);
      continue;
    }
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) hn::StoreU(usual(values[i]), kFloats, out + done + i * kLanes);
  }
  map_any(done, count - done);
}

/// Computes Gelu with a piecewise polynomial over its usual range, in a third of the time of `math::gelu`. It needs a
/// target on which two vectors hold one coefficient of every piece.
[[maybe_unused]] HWY_FLATTEN void piecewise_gelu(const float* x, float* out, int64_t count, float /*a*/, float /*b*/) {
  using Tail = PiecewiseNormalTail;
  Floats low[Tail::kTerms], high[Tail::kTerms];
  const Tail& tail = Tail::get();
#pragma GCC unroll 8
  for (int term = 0; term < Tail::kTerms; ++term) {
    low[term] = hn::LoadU(kFloats, tail.coefficients[term]);
    high[term] = hn::LoadU(kFloats, tail.coefficients[term] + kLanes);
  }
  for_each_vector(count, [&, x, out](int64_t i, auto access) HWY_ATTR {
    const Floats value = access.load(kFloats, x + i), a = at_most(hn::Abs(value), splat(Tail::kEnd));
    const Floats shifter = splat(0x1.8p23f);  // Adding it leaves the nearest integer in the low bits.
    const Floats shifted = hn::MulAdd(a, splat(1 / Tail::kStep), shifter);
    const Floats offset = hn::NegMulAdd(hn::Sub(shifted, shifter), splat(Tail::kStep), a);
    const auto piece = math::low_bits_as_indices(shifted);
    Floats sum = hn::TwoTablesLookupLanes(low[Tail::kTerms - 1], high[Tail::kTerms - 1], piece);
#pragma GCC unroll 8
    for (int term = Tail::kTerms - 2; term >= 0; --term) {
      sum = hn::MulAdd(sum, offset, hn::TwoTablesLookupLanes(low[term], high[term], piece));
    }
    Floats result = hn::NegMulAdd(a, sum, at_least(value, splat(0)));
    const auto is_far = hn::Lt(value, splat(-Tail::kEnd));
    if (HWY_UNLIKELY(!hn::AllFalse(kFloats, is_far))) result = hn::IfThenElse(is_far, math::gelu(value), result);
    access.store(result, kFloats, out + i);
  });
}

template <Binary kOp, Operands kOperands>
HWY_FLATTEN void binary(const float* x, const float* y, float* out, int64_t count) {
  if (count == 0) return;
  const float scalar = kOperands == Operands::kScalarVector ? *x : *y;
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    const Floats left = kOperands == Operands::kScalarVector ? splat(scalar) : access.load(kFloats, x + i);
    const Floats right = kOperands == Operands::kVectorScalar ? splat(scalar) : access.load(kFloats, y + i);
    access.store(apply<kOp>(left, right), kFloats, out + i);
  });
}

template <int... kOps>
UnaryLoop pick(Unary op, std::integer_sequence<int, kOps...> /*all*/) {
  static constexpr UnaryLoop kLoops[] = {unary<Unary{kOps}>...};
  return kLoops[static_cast<int>(op)];
}

template <int... kOps>
BinaryLoop pick(Binary op, Operands operands, std::integer_sequence<int, kOps...> /*all*/) {
  static constexpr BinaryLoop kLoops[][3] = {{binary<Binary{kOps}, Operands::kVectorVector>,
                                              binary<Binary{kOps}, Operands::kScalarVector>,
                                              binary<Binary{kOps}, Operands::kVectorScalar>}...};
  return kLoops[static_cast<int>(op)][static_cast<int>(operands)];
}

}  // namespace

UnaryLoop find_unary_loop(Unary op) {
  if constexpr (2 * kLanes == PiecewiseNormalTail::kPieces) {
    if (op == Unary::kGelu) return piecewise_gelu;
  }
  if constexpr (math::kHasLookups) {
    if (op == Unary::kSilu) return tabled_silu;
  }
  return pick(op, std::make_integer_sequence<int, static_cast<int>(Unary::kLast) + 1>{});
}

BinaryLoop find_binary_loop(Binary op, Operands operands) {
  return pick(op, operands, std::make_integer_sequence<int, static_cast<int>(Binary::kLast) + 1>{});
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(find_unary_loop);
HWY_EXPORT(find_binary_loop);

UnaryLoop unary_loop(Unary op) { return HWY_DYNAMIC_DISPATCH(find_unary_loop)(op); }

BinaryLoop binary_loop(Binary op, Operands operands) { return HWY_DYNAMIC_DISPATCH(find_binary_loop)(op, operands); }

}  // namespace ferrule::kernels
#endif
