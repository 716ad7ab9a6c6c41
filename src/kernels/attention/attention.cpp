// Splits attention among threads, and computes it for a few rows, as a decoder has for each token. Keys and values are
// read in place, a block at a time, with an online softmax: each row keeps its largest score so far and the sum of its
// weights. So scratch memory does not depend on the sequence length.
#include "kernels/attention.hpp"

#include <cmath>
#include <utility>

#include "attention/many_rows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/attention.cpp"
#include <hwy/foreach_target.h>

#include "pointwise/math-inl.hpp"

#ifndef FERRULE_ATTENTION_SHARED
#define FERRULE_ATTENTION_SHARED
namespace ferrule::kernels {
namespace {

/// The state of an online softmax: the largest score so far, and the sum of `exp(score - peak)`.
struct SoftmaxState {
  float peak = -std::numeric_limits<float>::infinity();
  float sum = 0;

  /// What to subtract from the scores. While they are all -inf it is 0, because -inf minus -inf would be NaN.
  float shift() const { return peak > SoftmaxState().peak ? peak : 0; }
};

}  // namespace
}  // namespace ferrule::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// `to = factor * from + kept * to`, where a `kept` of 0 does not read it.
void blend(const float* from, float factor, float kept, float* to, int64_t count) {
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    const Floats old = kept != 0 ? hn::Mul(access.load(kFloats, to + i), splat(kept)) : splat(0);
    access.store(hn::MulAdd(access.load(kFloats, from + i), splat(factor), old), kFloats, to + i);
  });
}

/// Turns a block of scores into weights, relative to the updated peak. Returns the factor that rescales earlier weights
/// to that peak.
float weigh(float* scores, const float* mask, int64_t count, float softcap, SoftmaxState& softmax) {
  Floats peaks = splat(softmax.peak);
  for_each_vector(count, [&, scores](int64_t i, auto access) HWY_ATTR {
    Floats score = access.load(kFloats, scores + i);
    if (softcap > 0) score = hn::Mul(math::tanh(hn::Div(score, splat(softcap))), splat(softcap));
    if (mask) score = hn::Add(score, access.load(kFloats, mask + i));
    if (softcap > 0 || mask) access.store(score, kFloats, scores + i);
    // The maximum ignores a NaN, which still reaches the result through the sum.
    peaks = at_least(peaks, access.pad(score, peaks));
  });
  const float old_peak = std::exchange(softmax.peak, hn::ReduceMax(kFloats, peaks));
  const Floats shift = splat(softmax.shift());
  Floats sums = splat(0);
  for_each_vector(count, [&, scores](int64_t i, auto access) HWY_ATTR {
    const Floats weight = math::exp_of_negative(hn::Sub(access.load(kFloats, scores + i), shift));
    sums = hn::Add(sums, access.pad(weight, splat(0)));
    access.store(weight, kFloats, scores + i);
  });
  const float decay = softmax.sum == 0 || old_peak == softmax.peak ? 1 : std::exp(old_peak - softmax.peak);
  softmax.sum = softmax.sum * decay + hn::ReduceSum(kFloats, sums);
  return decay;
}

}  // namespace
}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {
namespace {

HWY_EXPORT(blend);
HWY_EXPORT(weigh);

constexpr int64_t kBlockKeys = 1024;

/// Results in progress for some rows.
struct Progress {
  Progress(float* memory, int64_t rows) : softmaxes(reinterpret_cast<SoftmaxState*>(memory)), sums(memory + 2 * rows) {}
  static int64_t floats(int64_t rows, int64_t width) { return round_up(rows * (width + 2), kMaxLanes); }

  SoftmaxState* softmaxes;
  float* sums;
};

/// Offsets in one thread's scratch.
struct Workspace {
  int64_t depth, width;
  int64_t queries = kFewRows * kBlockKeys;  // After the scores.
  int64_t progress = queries + round_up(kFewRows * depth, kMaxLanes);
  int64_t size = std::max(progress + Progress::floats(kFewRows, width), many_rows_scratch(depth, width));
};

template <class T>
MatrixOf<T> matrix_of(Heads<const T> heads, const AttentionRows& rows) {
  return {heads.row(rows.batch, rows.shared, 0), heads.row_stride, heads.column_stride};
}

template <class T>
class FewRows : AttentionRows {
 public:
  FewRows(const AttentionRows& rows, Heads<const T> keys, Heads<const T> values)
      : AttentionRows(rows),
        keys_{keys.row(batch, shared, 0), keys.column_stride, keys.row_stride},
        values_(matrix_of(values, rows)) {}

  /// Accumulates one of `parts` shares of the keys that these rows attend to.
  void run(int64_t part, int64_t parts, const Workspace& at, float* own, const Progress& progress) const {
    for (int64_t i = 0; i < rows.size(); ++i) {
      const float* query = p.q.row(batch, head(i), this->query(i));
      float* to = own + at.queries + i * p.depth;
      if (p.q.column_stride == 1) std::copy_n(query, p.depth, to);
      for (int64_t j = 0; j < p.depth && p.q.column_stride != 1; ++j) to[j] = query[j * p.q.column_stride];
      progress.softmaxes[i] = p.sinks != nullptr && part == 0 ? SoftmaxState{p.sinks[head(i)], 1} : SoftmaxState();
    }
    std::fill_n(progress.sums, rows.size() * p.width, 0.0f);
    const Span seen = visible({0, rows.size()}, {0, p.keys}), mine = share(seen.size(), kMaxLanes, part, parts);
    for (int64_t key = seen.begin + mine.begin, end = seen.begin + mine.end; key < end; key += kBlockKeys) {
      take({key, std::min(key + kBlockKeys, end)}, own + at.queries, own, progress);
    }
  }

  /// Adds what another part has found to `progress`.
  void merge(const Progress& other, const Progress& progress) const {
    for (int64_t i = 0; i < rows.size(); ++i) {
      const SoftmaxState ours = progress.softmaxes[i], theirs = other.softmaxes[i],
                         both{std::max(ours.peak, theirs.peak)};
      const float kept = std::exp(ours.peak - both.shift()), factor = std::exp(theirs.peak - both.shift());
      progress.softmaxes[i] = {both.peak, ours.sum * kept + theirs.sum * factor};
      HWY_DYNAMIC_DISPATCH(blend)(other.sums + i * p.width, factor, kept, progress.sums + i * p.width, p.width);
    }
  }

  void finish(const Progress& progress) const {
    for (int64_t i = 0; i < rows.size(); ++i) {
      float* out = p.out.row(batch, head(i), query(i));
      const float sum = progress.softmaxes[i].sum;
      if (has_no_weights(sum)) {
        weigh_by_zero(values_, out);
      } else {
        HWY_DYNAMIC_DISPATCH(blend)(progress.sums + i * p.width, 1 / sum, 0, out, p.width);
      }
    }
  }

 private:
  void take(Span block, const float* queries, float* scores, const Progress& progress) const {
    gemm({.m = rows.size(),
          .n = block.size(),
          .k = p.depth,
          .a = {queries, p.depth},
          .c = scores,
          .c_stride = kBlockKeys,
          .epilogue = {.alpha = p.scale}},
         keys_.from(0, block.begin));
    for (int64_t i = 0; i < rows.size(); ++i) {
      const Span keys = visible({i, i + 1}, block);
      float *line = scores + i * kBlockKeys, *first = line + (keys.begin - block.begin);
      std::fill(line, first, 0.0f);
      std::fill(first + keys.size(), line + block.size(), 0.0f);
      const float* mask = p.mask.data != nullptr ? p.mask.row(batch, head(i), query(i)) + keys.begin : nullptr;
      const float decay = HWY_DYNAMIC_DISPATCH(weigh)(first, mask, keys.size(), p.softcap, progress.softmaxes[i]);
      float* sum = progress.sums + i * p.width;
      if (decay != 1) HWY_DYNAMIC_DISPATCH(blend)(sum, decay, 0, sum, p.width);
    }
    gemm({.m = rows.size(),
          .n = p.width,
          .k = block.size(),
          .a = {scores, kBlockKeys},
          .c = progress.sums,
          .c_stride = p.width,
          .epilogue = {.residual = progress.sums, .residual_stride = p.width}},
         values_.from(block.begin, 0));
  }

  MatrixOf<T> keys_, values_;
};

}  // namespace

size_t attention_scratch_size(int64_t depth, int64_t width, int32_t threads) {
  // `parts_for` splits the keys only if there are fewer than kEnoughUnitsPerThread heads for each thread.
  const int64_t parts = threads > 1 ? kEnoughUnitsPerThread * threads * Progress::floats(kFewRows, width) : 0;
  return threads * (Workspace{depth, width}.size + parts) * sizeof(float);
}

template <class T>
void attend(const Attention& p, Heads<const T> keys, Heads<const T> values, void* scratch, const Parallel& parallel) {
  const int64_t rows = p.queries * p.group, shared = p.batch * p.heads / p.group;
  if (rows == 0 || shared == 0) return;
  const int64_t threads = parallel.threads, work = std::max(rows, kLeastCostedRows) * p.keys * (p.depth + p.width);
  // If there are too few KV heads to keep the threads evenly busy, each head is split: by rows or, with few rows, by
  // keys.
  const int64_t ways = work * shared < 4 * kTaskWork ? 1 : parts_for(shared, threads);
  const Workspace at{p.depth, p.width};
  auto* memory = static_cast<float*>(scratch);
  const auto rows_of = [&](int64_t index, Span some) {
    return AttentionRows{p, index / (p.heads / p.group), index % (p.heads / p.group), some};
  };
  if (rows > kFewRows) {
    const int64_t lanes = vector_lanes(), unit = rows > AttentionRows::kMost ? panel_width() : lanes;
    const int64_t blocks = std::max(ceil_div(rows, AttentionRows::kMost), std::min(ways, ceil_div(rows, unit)));
    return parallel(shared * blocks, grain_for(work / blocks), [&](int64_t begin, int64_t end, int32_t worker) {
      for (int64_t i = begin; i < end; ++i) {
        const AttentionRows some = rows_of(i / blocks, share(rows, unit, i % blocks, blocks));
        attend_many_rows(some, matrix_of(keys, some), matrix_of(values, some), memory + worker * at.size);
      }
    });
  }

  const auto part_at = [&](int64_t i) {
    return Progress(memory + threads * at.size + i * Progress::floats(kFewRows, p.width), kFewRows);
  };
  parallel(shared * ways, grain_for(work / ways), [&](int64_t begin, int64_t end, int32_t worker) {
    float* own = memory + worker * at.size;
    for (int64_t i = begin; i < end; ++i) {
      const FewRows<T> few(rows_of(i / ways, {0, rows}), keys, values);
      const Progress progress = ways > 1 ? part_at(i) : Progress(own + at.progress, rows);
      few.run(i % ways, ways, at, own, progress);
      if (ways == 1) few.finish(progress);
    }
  });
  for (int64_t i = 0; ways > 1 && i < shared; ++i) {
    const FewRows<T> few(rows_of(i, {0, rows}), keys, values);
    for (int64_t part = 1; part < ways; ++part) few.merge(part_at(i * ways + part), part_at(i * ways));
    few.finish(part_at(i * ways));
  }
}

template void attend(const Attention&, Heads<const float>, Heads<const float>, void*, const Parallel&);
template void attend(const Attention&, Heads<const Float16>, Heads<const Float16>, void*, const Parallel&);

}  // namespace ferrule::kernels
#endif
