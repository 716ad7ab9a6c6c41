#include "kernels/pool.hpp"

#include <limits>
#include <ranges>

#include "conv/bands.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/pool.cpp"
#include <hwy/foreach_target.h>

#include "gemm/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// Turns the sums of `count` channels into averages.
void divide(PoolKind kind, const Bands& b, const Band& band, int64_t count, float* output) {
  int64_t planes = 1, slice = band.slice;
  for (const WindowAxis& axis : std::views::reverse(b.earlier)) {
    planes *= counted_taps(kind, axis, slice % axis.output);
    slice /= axis.output;
  }
  HWY_ALIGN float widths[Bands::kMaxColumns];
  const Span whole = inside(b.x.source(band.x, 0), b.x.stride, band.columns, b.x.input - b.x.extent() + 1);
  const Vector taps_of_whole = hn::Set(kFloats, b.x.kernel);
  for (int64_t x = 0; x < band.columns; x += kLanes) hn::Store(taps_of_whole, kFloats, widths + x);
  for (const Span edge : {Span{0, whole.begin}, Span{whole.end, band.columns}}) {
    for (int64_t x = edge.begin; x < edge.end; ++x) widths[x] = counted_taps(kind, b.x, band.x + x);
  }
  for (int64_t y = 0; y < band.rows; ++y) {
    const Vector height = hn::Set(kFloats, planes * counted_taps(kind, b.y, band.y + y));
    for (int64_t x = 0; x < band.columns; x += kLanes) {
      const Vector taps = hn::Max(hn::Mul(height, hn::Load(kFloats, widths + x)), hn::Set(kFloats, 1));
      for (int64_t i = 0; i < count; ++i) {
        float* sums = output + i * b.output_size + y * band.columns + x;
        store_up_to(kFloats, hn::Div(load_up_to(kFloats, sums, band.columns - x), taps), sums, band.columns - x);
      }
    }
  }
}

/// Folds the rows of each window into its first row, where they are staged. That takes one step for each row of a
/// window, and leaves one for each column. The strides must be 1.
template <class Fold>
HWY_INLINE void fold_rows(const Bands& b, const Band& band, float* staged, Fold fold) {
  const int64_t step = b.y.dilation * b.pitch, height = b.y.kernel;
  for_each_vector(band.rows * b.pitch, [&](int64_t i, auto access) FERRULE_INLINE_LAMBDA {
    Vector result = access.load(kFloats, staged + i);
    for (int64_t row = 1; row < height; ++row) result = fold(result, access.load(kFloats, staged + i + row * step), 0);
    access.store(result, kFloats, staged + i);
  });
}

template <class Fold>
HWY_INLINE void pool_channel(const Bands& b, const Band& band, float* staged, float* output, Vector initial,
                             Fold fold) {
  const bool is_separated = b.planes == 1 && b.y.stride == 1 && b.x.stride == 1 && b.y.kernel > 2 && b.x.kernel > 2;
  if (is_separated) fold_rows(b, band, staged, fold);
  sweep(b, band, staged, is_separated ? b.x.kernel : b.taps, initial, fold,
        [output](Vector v, int64_t at, int64_t left) HWY_ATTR { store_up_to(kFloats, v, output + at, left); });
}

}  // namespace

void pool_stack(PoolKind kind, const Bands& b, const Band& band, int64_t count, float* staged, float* output) {
  const auto max = [](Vector x, Vector y, int64_t) HWY_ATTR { return maximum(x, y); };
  const auto add = [](Vector x, Vector y, int64_t) HWY_ATTR { return hn::Add(x, y); };
  for (int64_t i = 0; i < count; ++i) {
    float *from = staged + i * b.channel_size, *to = output + i * b.output_size;
    if (kind == PoolKind::kMax) {
      pool_channel(b, band, from, to, hn::Neg(hn::Inf(kFloats)), max);
    } else {
      pool_channel(b, band, from, to, hn::Zero(kFloats), add);
    }
  }
  if (kind != PoolKind::kMax) divide(kind, b, band, count, output);
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(pool_stack);

Pool::Pool(PoolKind kind, const Window& window)
    : kind_(kind), bands_(std::make_shared<Bands>(Bands::per_channel(window))) {}

size_t Pool::scratch_size(int32_t threads) const { return bands_->scratch_size(threads); }

void Pool::run(int64_t channels, const float* input, float* output, void* scratch, const Parallel& parallel) const {
  const Bands& b = *bands_;
  const float padding = kind_ == PoolKind::kMax ? -std::numeric_limits<float>::infinity() : 0;
  b.for_each_stack(channels, scratch, parallel, [&](const Band& band, int64_t first, int64_t count, float* staged) {
    b.stage(band, input + first * b.input_size, count, padding, staged);
    HWY_DYNAMIC_DISPATCH(pool_stack)(kind_, b, band, count, staged, output + first * b.output_size + band.offset);
  });
}

}  // namespace ferrule::kernels
#endif
