// Keys are taken a block at a time, while each query keeps its largest score so far and the sum of its weights. So
// scores stay in the cache, and scratch memory does not depend on the length. Heads that share keys are stacked as
// rows.
#include "kernels/attention.hpp"

#include <cmath>
#include <utility>

#include "gemm_panel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention.cpp"
#include <hwy/foreach_target.h>

#include "math-inl.hpp"

#ifndef FERRULE_ATTENTION_SHARED
#define FERRULE_ATTENTION_SHARED
namespace ferrule::kernels {
namespace {

/// A softmax in progress: the sum of `exp(score - peak)`.
struct Tally {
  float peak = -std::numeric_limits<float>::infinity();
  float sum = 0;

  /// While every score is -inf, any shift serves but that one.
  float shift() const { return peak > Tally().peak ? peak : 0; }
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

/// Turns more scores into weights under the new peak. Returns the factor that brings earlier weights under it too.
float weigh(float* scores, const float* mask, int64_t count, float softcap, Tally& tally) {
  Floats peaks = splat(tally.peak);
  for_each_vector(count, [&, scores](int64_t i, auto access) HWY_ATTR {
    Floats score = access.load(kFloats, scores + i);
    if (softcap > 0) score = hn::Mul(math::tanh(hn::Div(score, splat(softcap))), splat(softcap));
    if (mask) score = hn::Add(score, access.load(kFloats, mask + i));
    if (softcap > 0 || mask) access.store(score, kFloats, scores + i);
    peaks = at_least(peaks, access.pad(score, peaks));  // It skips a NaN, which reaches the result through the sum.
  });
  const float old_peak = std::exchange(tally.peak, hn::ReduceMax(kFloats, peaks));
  const Floats shift = splat(tally.shift());
  Floats sums = splat(0);
  for_each_vector(count, [&, scores](int64_t i, auto access) HWY_ATTR {
    const Floats weight = math::exp_of_negative(hn::Sub(access.load(kFloats, scores + i), shift));
    sums = hn::Add(sums, access.pad(weight, splat(0)));
    access.store(weight, kFloats, scores + i);
  });
  const float decay = tally.sum == 0 || old_peak == tally.peak ? 1 : std::exp(old_peak - tally.peak);
  tally.sum = tally.sum * decay + hn::ReduceSum(kFloats, sums);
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

constexpr int64_t kBlockKeys = 256, kBlockRows = 288, kScoreRows = 36;
/// With this many pieces of work for each thread, sharing out the keys of each would gain little.
constexpr int64_t kEnoughUnits = 4;

/// Results in progress for some rows.
struct Progress {
  Progress(float* memory, int64_t rows) : tallies(reinterpret_cast<Tally*>(memory)), sums(memory + 2 * rows) {}
  static int64_t floats(int64_t rows, int64_t width) { return round_up(rows * (width + 2), kMaxLanes); }

  Tally* tallies;
  float* sums;
};

/// Offsets in one thread's scratch.
struct Workspace {
  int64_t depth, width;
  int64_t values = packed_b_size(depth, kBlockKeys) / sizeof(float);
  int64_t scores = values + packed_b_size(kBlockKeys, width) / sizeof(float);
  int64_t queries = scores + kScoreRows * kBlockKeys;
  int64_t progress = queries + round_up(kBlockRows * depth, kMaxLanes);
  int64_t size = progress + Progress::floats(kBlockRows, width);
};

void multiply(Gemm product, Matrix b) {
  product.b = b;
  gemm(product);
}

void multiply(const Gemm& product, HalfMatrix b) { product.packed_b != nullptr ? gemm(product) : gemm(product, b); }

/// Some of the rows that share one head of keys. A query's heads are neighbours.
template <class T>
class Unit {
 public:
  Unit(const Attention& p, Heads<const T> keys, Heads<const T> values, int64_t index, int64_t blocks)
      : p_(p),
        batch_(index / blocks / (p.heads / p.group)),
        shared_(index / blocks % (p.heads / p.group)),
        rows_(share(p.queries * p.group, kTileRows, index % blocks, blocks)),
        keys_{keys.row(batch_, shared_, 0), keys.column_stride, keys.row_stride},
        values_{values.row(batch_, shared_, 0), values.row_stride, values.column_stride} {}

  int64_t rows() const { return rows_.size(); }

  /// Takes in one part of the keys that its rows see.
  void run(int64_t part, int64_t parts, const Workspace& at, float* own, const Progress& progress) const {
    for (int64_t i = 0; i < rows(); ++i) {
      const float* query = p_.q.row(batch_, head(i), this->query(i));
      float* to = own + at.queries + i * p_.depth;
      if (p_.q.column_stride == 1) std::copy_n(query, p_.depth, to);
      for (int64_t j = 0; j < p_.depth && p_.q.column_stride != 1; ++j) to[j] = query[j * p_.q.column_stride];
      progress.tallies[i] = p_.sinks != nullptr && part == 0 ? Tally{p_.sinks[head(i)], 1} : Tally();
    }
    std::fill_n(progress.sums, rows() * p_.width, 0.0f);
    const Span seen = visible({0, rows()}, {0, p_.keys}), mine = share(seen.size(), kMaxLanes, part, parts);
    for (int64_t key = seen.begin + mine.begin, end = seen.begin + mine.end; key < end; key += block_keys()) {
      const Span block{key, std::min(key + block_keys(), end)};
      if (packs()) {
        pack_b(p_.depth, block.size(), keys_.from(0, key), own);
        pack_b(block.size(), p_.width, values_.from(key, 0), own + at.values);
      }
      for (int64_t row = 0; row < rows(); row += kScoreRows) {
        take({row, std::min(row + kScoreRows, rows())}, block, at, own, progress);
      }
    }
  }

  /// Adds what another part has found to `progress`.
  void merge(const Progress& other, const Progress& progress) const {
    for (int64_t i = 0; i < rows(); ++i) {
      const Tally ours = progress.tallies[i], theirs = other.tallies[i], both{std::max(ours.peak, theirs.peak)};
      const float kept = std::exp(ours.peak - both.shift()), factor = std::exp(theirs.peak - both.shift());
      progress.tallies[i] = {both.peak, ours.sum * kept + theirs.sum * factor};
      HWY_DYNAMIC_DISPATCH(blend)(other.sums + i * p_.width, factor, kept, progress.sums + i * p_.width, p_.width);
    }
  }

  void finish(const Progress& progress) const {
    for (int64_t i = 0; i < rows(); ++i) {
      float* out = p_.out.row(batch_, head(i), query(i));
      const float sum = progress.tallies[i].sum;
      if (p_.keys == 0 || (p_.nan_to_zero && !(sum > 0))) {
        std::fill_n(out, p_.width, 0.0f);
      } else {
        HWY_DYNAMIC_DISPATCH(blend)(progress.sums + i * p_.width, 1 / sum, 0, out, p_.width);
      }
    }
  }

 private:
  int64_t query(int64_t row) const { return p_.group == 1 ? rows_.begin + row : (rows_.begin + row) / p_.group; }
  int64_t head(int64_t row) const { return shared_ * p_.group + rows_.begin + row - query(row) * p_.group; }
  bool packs() const { return rows() > kFewRows; }
  /// Few rows leave room for longer blocks, which are read faster.
  int64_t block_keys() const { return packs() ? kBlockKeys : kScoreRows / kFewRows * kBlockKeys; }

  /// Those of `keys` that any of `rows` sees.
  Span visible(Span rows, Span keys) const {
    const int64_t begin = std::clamp(p_.position + query(rows.begin) + 1 - p_.window, keys.begin, keys.end);
    return {begin, std::clamp(p_.position + query(rows.end - 1) + 1, begin, keys.end)};
  }

  void take(Span rows, Span block, const Workspace& at, float* own, const Progress& progress) const {
    const Span seen = visible(rows, block);
    if (seen.size() == 0) return;
    float *scores = own + at.scores, *sums = progress.sums + rows.begin * p_.width;
    multiply({.m = rows.size(),
              .n = seen.end - block.begin,
              .k = p_.depth,
              .a = {own + at.queries + rows.begin * p_.depth, p_.depth},
              .packed_b = packs() ? own : nullptr,
              .c = scores,
              .c_stride = block_keys(),
              .epilogue = {.alpha = p_.scale}},
             keys_.from(0, block.begin));
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      const Span keys = visible({i, i + 1}, block);
      float *line = scores + (i - rows.begin) * block_keys(), *first = line + (keys.begin - block.begin);
      std::fill(line, first, 0.0f);
      std::fill(first + keys.size(), line + block.size(), 0.0f);
      const float* mask = p_.mask.data != nullptr ? p_.mask.row(batch_, head(i), query(i)) + keys.begin : nullptr;
      const float decay = HWY_DYNAMIC_DISPATCH(weigh)(first, mask, keys.size(), p_.softcap, progress.tallies[i]);
      float* sum = progress.sums + i * p_.width;
      if (decay != 1) HWY_DYNAMIC_DISPATCH(blend)(sum, decay, 0, sum, p_.width);
    }
    multiply({.m = rows.size(),
              .n = p_.width,
              .k = block.size(),
              .a = {scores, block_keys()},
              .packed_b = packs() ? own + at.values : nullptr,
              .c = sums,
              .c_stride = p_.width,
              .epilogue = {.residual = sums, .residual_stride = p_.width}},
             values_.from(block.begin, 0));
  }

  const Attention& p_;
  int64_t batch_, shared_;
  Span rows_;
  MatrixOf<T> keys_, values_;
};

}  // namespace

size_t attention_scratch_size(int64_t depth, int64_t width, int32_t threads) {
  const int64_t parts = threads > 1 ? kEnoughUnits * threads * Progress::floats(kFewRows, width) : 0;
  return threads * (Workspace{depth, width}.size + parts) * sizeof(float);
}

template <class T>
void attend(const Attention& p, Heads<const T> keys, Heads<const T> values, void* scratch, const Parallel& parallel) {
  const int64_t rows = p.queries * p.group, shared = p.batch * p.heads / p.group;
  if (rows == 0 || shared == 0) return;
  const int64_t threads = parallel.threads, work = std::max<int64_t>(rows, 4) * p.keys * (p.depth + p.width);
  // Threads that the heads would not keep evenly busy share out the rows of each, or if those are few, its keys.
  const int64_t ways = work * shared < 4 * kTaskWork ? 1 : parts_for(shared, threads);
  const int64_t parts = rows <= kFewRows ? ways : 1;
  const int64_t blocks = std::max(ceil_div(rows, kBlockRows), std::min(ways / parts, ceil_div(rows, kTileRows)));

  const Workspace at{p.depth, p.width};
  auto* memory = static_cast<float*>(scratch);
  const auto part_at = [&](int64_t i) {
    return Progress(memory + threads * at.size + i * Progress::floats(kFewRows, p.width), kFewRows);
  };
  parallel(shared * blocks * parts, grain_for(work / blocks / parts), [&](int64_t begin, int64_t end, int32_t worker) {
    float* own = memory + worker * at.size;
    for (int64_t i = begin; i < end; ++i) {
      const Unit<T> unit(p, keys, values, i / parts, blocks);
      const Progress progress = parts > 1 ? part_at(i) : Progress(own + at.progress, unit.rows());
      unit.run(i % parts, parts, at, own, progress);
      if (parts == 1) unit.finish(progress);
    }
  });
  for (int64_t i = 0; parts > 1 && i < shared; ++i) {
    const Unit<T> unit(p, keys, values, i, 1);
    for (int64_t part = 1; part < parts; ++part) unit.merge(part_at(i * parts + part), part_at(i * parts));
    unit.finish(part_at(i * parts));
  }
}

template void attend(const Attention&, Heads<const float>, Heads<const float>, void*, const Parallel&);
template void attend(const Attention&, Heads<const Float16>, Heads<const Float16>, void*, const Parallel&);

}  // namespace ferrule::kernels
#endif
