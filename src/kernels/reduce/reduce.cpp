#include "kernels/reduce.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/reduce.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "pointwise/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kGrain = 16 << 10;  // The fewest elements that are worth another thread.
constexpr int64_t kStrip = 256;       // Columns that are reduced together.
// Sums are pairwise, to limit rounding error: a run that is longer than these is halved, and each half summed apart.
// Smaller limits are more accurate, and take more calls.
constexpr int64_t kMostVectorsPerRun = 128, kMostRowsPerRun = 16;
// With fewer rows than this, threads split each long row. A fixed number keeps results the same for any thread count.
constexpr int64_t kEnoughRows = 16;
constexpr int64_t kShortRowLength = 15;
constexpr int64_t kShortRows = 64;

/// The grain for items of `size` elements each.
int64_t grain_for(int64_t size) { return size >= kGrain ? 1 : kGrain >> std::bit_width(static_cast<uint64_t>(size)); }

// A reduction turns each element into a `term`, joins terms lane by lane, and lastly joins the lanes in `total`.

struct Sum {
  static constexpr float kIdentity = 0;
  static HWY_INLINE Floats term(Floats x) { return x; }
  static HWY_INLINE Floats join(Floats a, Floats b) { return hn::Add(a, b); }
  static HWY_INLINE float total(Floats v) { return hn::ReduceSum(kFloats, v); }
};

struct SumOfSquares : Sum {
  static HWY_INLINE Floats term(Floats x) { return hn::Mul(x, x); }
};

struct SumOfSquaredDeviations : Sum {
  float mean;
  HWY_INLINE Floats term(Floats x) const { return SumOfSquares::term(hn::Sub(x, splat(mean))); }
};

template <bool kMax>
struct Extreme {
  static constexpr float kIdentity = kMax ? -math::kInfinity : math::kInfinity;
  static HWY_INLINE Floats term(Floats x) { return x; }
  static HWY_INLINE Floats join(Floats a, Floats b) { return kMax ? maximum(a, b) : minimum(a, b); }
  static HWY_INLINE float total(Floats v) {
    if (!hn::AllFalse(kFloats, hn::IsNaN(v))) return std::numeric_limits<float>::quiet_NaN();
    return kMax ? hn::ReduceMax(kFloats, v) : hn::ReduceMin(kFloats, v);
  }
};

/// The maximum of the elements that are not NaN.
struct MaxNumber : Extreme<true> {
  static HWY_INLINE Floats join(Floats a, Floats b) { return at_least(a, b); }
};

template <class Op>
float reduce_halves(Op op, const float* x, int64_t n);

template <class Op>
HWY_INLINE float reduce_row(const Op op, const float* x, int64_t n) {
  if (n > kMostVectorsPerRun * kLanes) return reduce_halves(op, x, n);
  const Floats identity = splat(Op::kIdentity);
  Floats a = identity, b = identity, c = identity, d = identity;
  for (; n >= 4 * kLanes; n -= 4 * kLanes, x += 4 * kLanes) {
    a = op.join(a, op.term(hn::LoadU(kFloats, x)));
    b = op.join(b, op.term(hn::LoadU(kFloats, x + kLanes)));
    c = op.join(c, op.term(hn::LoadU(kFloats, x + 2 * kLanes)));
    d = op.join(d, op.term(hn::LoadU(kFloats, x + 3 * kLanes)));
  }
  for_each_vector(n, [&](int64_t i, auto access)
                         HWY_ATTR { a = op.join(a, access.pad(op.term(access.load(kFloats, x + i)), identity)); });
  return op.total(op.join(op.join(a, b), op.join(c, d)));
}

/// Reduces each half of a long row separately, which keeps the rounding error small.
template <class Op>
HWY_NOINLINE float reduce_halves(const Op op, const float* x, int64_t n) {
  const int64_t half = n / (8 * kLanes) * 4 * kLanes;
  return hn::GetLane(op.join(splat(reduce_row(op, x, half)), splat(reduce_row(op, x + half, n - half))));
}

/// Cuts the row into a fixed number of pieces, so that threads can share it without changing the result.
template <class Op>
float reduce_long_row(const float* x, int64_t n, const Parallel& parallel) {
  constexpr int64_t kPieces = 32;
  float totals[kPieces];
  const int64_t piece = n / kPieces;
  parallel(kPieces, grain_for(piece), [&](int64_t begin, int64_t end, int32_t) {
    for (int64_t i = begin; i < end; ++i) {
      totals[i] = reduce_row(Op{}, x + i * piece, i + 1 < kPieces ? piece : n - i * piece);
    }
  });
  return reduce_row(std::conditional_t<std::is_base_of_v<Sum, Op>, Sum, Op>{}, totals, kPieces);
}

/// Reduces `n` rows, `stride` apart, of at most kStrip columns.
template <class Op>
void reduce_columns(const float* x, float* out, int64_t n, int64_t stride, int64_t width) {
  if (n > kMostRowsPerRun) {
    float second[kStrip];
    reduce_columns<Op>(x, out, n / 2, stride, width);
    reduce_columns<Op>(x + n / 2 * stride, second, n - n / 2, stride, width);
    for_each_vector(width, [&](int64_t i, auto access) HWY_ATTR {
      access.store(Op::join(access.load(kFloats, out + i), access.load(kFloats, second + i)), kFloats, out + i);
    });
    return;
  }
  for_each_vector(width, [=](int64_t i, auto access) HWY_ATTR {
    Floats result = splat(Op::kIdentity);
    for (int64_t row = 0; row < n; ++row)
      result = Op::join(result, Op::term(access.load(kFloats, x + row * stride + i)));
    access.store(result, kFloats, out + i);
  });
}

/// Calls `body(outer, column, width)` for strips of at most kStrip columns.
template <class Body>
void for_each_strip(const AxisView& view, const Parallel& parallel, Body body) {
  const int64_t strips = (view.inner + kStrip - 1) / kStrip;
  const int64_t grain = grain_for(view.n * std::min(view.inner, kStrip));
  parallel(view.outer * strips, grain, [&](int64_t begin, int64_t end, int32_t) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t column = i % strips * kStrip;
      body(i / strips, column, std::min(kStrip, view.inner - column));
    }
  });
}

template <class Body>
void for_each_row(int64_t rows, int64_t n, const Parallel& parallel, Body body) {
  parallel(rows, grain_for(n), [&](int64_t begin, int64_t end, int32_t) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
}

/// Transposes up to kShortRows short rows into columns, so that they fill the lanes of a vector.
void transpose_short_rows(const float* x, int64_t n, int64_t rows, float* columns) {
  for (int64_t i = 0; i < n; ++i) {
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; ++row) columns[i * kShortRows + row] = x[row * n + i];
  }
}

template <class Op>
void reduce(const float* x, float* out, const AxisView& view, const Parallel& parallel) {
  const int64_t n = view.n, inner = view.inner;
  if (inner != 1) {
    for_each_strip(view, parallel, [=](int64_t outer, int64_t column, int64_t width) {
      reduce_columns<Op>(x + outer * n * inner + column, out + outer * inner + column, n, inner, width);
    });
  } else if (n <= kLanes / 2 && view.outer >= kShortRows) {
    for_each_row(hwy::DivCeil(view.outer, kShortRows), kShortRows * n, parallel, [&](int64_t block) {
      const int64_t row = block * kShortRows, rows = std::min(kShortRows, view.outer - row);
      float columns[kLanes / 2 * kShortRows];
      transpose_short_rows(x + row * n, n, rows, columns);
      reduce_columns<Op>(columns, out + row, n, kShortRows, rows);
    });
  } else if (n >= 4 * kGrain && view.outer < kEnoughRows) {
    for (int64_t row = 0; row < view.outer; ++row) out[row] = reduce_long_row<Op>(x + row * n, n, parallel);
  } else {
    for_each_row(view.outer, n, parallel, [=](int64_t row) { out[row] = reduce_row(Op{}, x + row * n, n); });
  }
}

/// The exponentials of a softmax, lane by lane. For LogSoftmax, those of the peaks, which are 1, are counted apart:
/// added to the rest, they would round away the small sum that is all of a likely class's logarithm.
template <bool kLog>
struct Exponentials {
  HWY_INLINE void add(Floats e) {
    if constexpr (kLog) {
      const Floats ones = hn::IfThenElseZero(hn::Eq(e, splat(1)), e);
      peaks = hn::Add(peaks, ones);
      e = hn::Sub(e, ones);
    }
    sum = hn::Add(sum, e);
  }

  Floats sum, peaks;
};

// In both softmax loops a NaN is skipped by the maximum, and reaches every result through the sum.

template <bool kLog>
void softmax_row(const float* x, float* out, int64_t n) {
  const Floats peak = splat(reduce_row(MaxNumber{}, x, n));
  // Each block has its own sum, so that long rows stay accurate.
  constexpr int64_t kBlock = 64 * kLanes;
  double sum = 0, peaks = 0;
  for (int64_t start = 0; start < n; start += kBlock) {
    Exponentials<kLog> block{splat(0), splat(0)};
    for_each_vector(std::min(kBlock, n - start), [&, x, out](int64_t i, auto access) HWY_ATTR {
      const Floats e = math::exp_of_negative(hn::Sub(access.load(kFloats, x + start + i), peak));
      block.add(access.pad(e, splat(0)));
      if (!kLog) access.store(e, kFloats, out + start + i);
    });
    sum += Sum::total(block.sum);
    if (kLog) peaks += Sum::total(block.peaks);
  }
  const Floats norm = splat(kLog ? std::log1p(static_cast<float>(sum + (peaks - 1))) : 1 / static_cast<float>(sum));
  for_each_vector(n, [&, x, out](int64_t i, auto access) HWY_ATTR {
    const Floats v = access.load(kFloats, (kLog ? x : out) + i);
    access.store(kLog ? hn::Sub(hn::Sub(v, peak), norm) : hn::Mul(v, norm), kFloats, out + i);
  });
}

/// For x >= 0. The quotient makes up for the rounding of 1 + x.
HWY_INLINE Floats log_of_one_plus(Floats x) {
  const Floats sum = hn::Add(x, splat(1)), kept = hn::Sub(sum, splat(1));
  return hn::IfThenElse(hn::Eq(kept, splat(0)), x, hn::Mul(math::log(sum), hn::Div(x, kept)));
}

/// Works on `n` rows, `stride` apart, of at most kStrip columns. Each pass goes along the rows, as memory does.
template <bool kLog>
void softmax_columns(const float* x, float* out, int64_t n, int64_t stride, int64_t width) {
  Floats peaks[kStrip / kLanes], norms[kStrip / kLanes];
  Exponentials<kLog> totals[kStrip / kLanes];
  const int64_t vectors = (width + kLanes - 1) / kLanes;
  const auto pass = [=](auto body) HWY_ATTR {
    for (int64_t row = 0; row < n; ++row) {
      for_each_vector(width, [&](int64_t i, auto access) HWY_ATTR { body(row * stride + i, i / kLanes, access); });
    }
  };
  for (int64_t v = 0; v < vectors; ++v) {
    peaks[v] = splat(-math::kInfinity);
    totals[v] = {splat(0), splat(0)};
  }
  pass([&](int64_t at, int64_t v, auto access)
           HWY_ATTR { peaks[v] = at_least(peaks[v], access.load(kFloats, x + at)); });
  pass([&](int64_t at, int64_t v, auto access) HWY_ATTR {
    const Floats e = math::exp_of_negative(hn::Sub(access.load(kFloats, x + at), peaks[v]));
    totals[v].add(e);
    if (!kLog) access.store(e, kFloats, out + at);
  });
  for (int64_t v = 0; v < vectors; ++v) {
    const auto [sum, ones] = totals[v];
    norms[v] = kLog ? log_of_one_plus(hn::Add(sum, hn::Sub(ones, splat(1)))) : hn::Div(splat(1), sum);
  }
  pass([&](int64_t at, int64_t v, auto access) HWY_ATTR {
    const Floats value = access.load(kFloats, (kLog ? x : out) + at);
    access.store(kLog ? hn::Sub(hn::Sub(value, peaks[v]), norms[v]) : hn::Mul(value, norms[v]), kFloats, out + at);
  });
}

template <bool kLog>
void softmax_short_rows(const float* x, float* out, int64_t n, int64_t rows) {
  float columns[kShortRowLength * kShortRows] = {};
  transpose_short_rows(x, n, rows, columns);
  softmax_columns<kLog>(columns, columns, n, kShortRows, rows);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t row = 0; row < rows; ++row) out[row * n + i] = columns[i * kShortRows + row];
  }
}

template <bool kLog>
void softmax(const float* x, float* out, const AxisView& view, const Parallel& parallel) {
  const int64_t n = view.n, inner = view.inner;
  if (n == 0) return;
  if (inner == 1 && n <= kShortRowLength && view.outer > 2) {
    for_each_row(hwy::DivCeil(view.outer, kShortRows), kShortRows * n, parallel, [&](int64_t block) {
      const int64_t row = block * kShortRows;
      softmax_short_rows<kLog>(x + row * n, out + row * n, n, std::min(kShortRows, view.outer - row));
    });
  } else if (inner == 1) {
    for_each_row(view.outer, n, parallel, [=](int64_t row) { softmax_row<kLog>(x + row * n, out + row * n, n); });
  } else {
    for_each_strip(view, parallel, [=](int64_t outer, int64_t column, int64_t width) {
      const int64_t start = outer * n * inner + column;
      softmax_columns<kLog>(x + start, out + start, n, inner, width);
    });
  }
}

/// Each step is taken for several rows before the next, since a short row would wait on every one of its totals.
constexpr int64_t kNormRows = 8;

template <Norm kNorm>
void normalise_rows(const NormArgs& args, int64_t first, int64_t rows) {
  const int64_t n = args.n;
  const float* x = args.x + first * n;
  float means[kNormRows] = {}, factors[kNormRows];
  // Two passes, as the mean of the squares less the square of the mean would cancel.
  for (int64_t i = 0; kNorm == Norm::kLayer && i < rows; ++i) means[i] = reduce_row(Sum{}, x + i * n, n) / n;
  for (int64_t i = 0; i < rows; ++i) factors[i] = reduce_row(SumOfSquaredDeviations{{}, means[i]}, x + i * n, n) / n;
  for (int64_t i = 0; i < rows; ++i) factors[i] = 1 / std::sqrt(factors[i] + args.epsilon);
  for (int64_t i = 0; i < rows; ++i, x += n) {
    const Floats mean = splat(means[i]), factor = splat(factors[i]);
    float* out = args.out + (first + i) * n;
    for_each_vector(n, [=, scale = args.scale, bias = args.bias](int64_t j, auto access) HWY_ATTR {
      Floats y = hn::Mul(hn::Sub(access.load(kFloats, x + j), mean), factor);
      if (scale != nullptr) y = hn::Mul(y, access.load(kFloats, scale + j));
      if (bias != nullptr) y = hn::Add(y, access.load(kFloats, bias + j));
      access.store(y, kFloats, out + j);
    });
  }
  if (args.mean != nullptr) std::copy_n(means, rows, args.mean + first);
  if (args.inv_std_dev != nullptr) std::copy_n(factors, rows, args.inv_std_dev + first);
}

template <Norm kNorm>
void normalise(const NormArgs& args, const Parallel& parallel) {
  constexpr int64_t kCachedFloats = 4 << 10;
  const int64_t step = std::clamp<int64_t>(kCachedFloats / std::max<int64_t>(args.n, 1), 1, kNormRows);
  parallel(args.rows, grain_for(args.n), [&](int64_t begin, int64_t end, int32_t) {
    for (int64_t row = begin; row < end; row += step) normalise_rows<kNorm>(args, row, std::min(step, end - row));
  });
}

}  // namespace

AxisKernel find_reduce(Reduction op) {
  switch (op) {
    case Reduction::kSum: return reduce<Sum>;
    case Reduction::kSumOfSquares: return reduce<SumOfSquares>;
    case Reduction::kMax: return reduce<Extreme<true>>;
    case Reduction::kMin: return reduce<Extreme<false>>;
  }
  return nullptr;
}

AxisKernel find_softmax(bool log) { return log ? softmax<true> : softmax<false>; }

NormKernel find_norm(Norm norm) { return norm == Norm::kLayer ? normalise<Norm::kLayer> : normalise<Norm::kRms>; }

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(find_reduce);
HWY_EXPORT(find_softmax);
HWY_EXPORT(find_norm);

AxisKernel reduce_kernel(Reduction op) { return HWY_DYNAMIC_DISPATCH(find_reduce)(op); }
AxisKernel softmax_kernel() { return HWY_DYNAMIC_DISPATCH(find_softmax)(false); }
AxisKernel log_softmax_kernel() { return HWY_DYNAMIC_DISPATCH(find_softmax)(true); }
NormKernel norm_kernel(Norm norm) { return HWY_DYNAMIC_DISPATCH(find_norm)(norm); }

}  // namespace ferrule::kernels
#endif
