#include "kernels/channels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pointwise/channels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kTaskElements = 1 << 15;

void channel_affine(const float* x, const float* scale, const float* shift, float* out, const AxisView& view,
                    const Parallel& parallel) {
  const int64_t channels = view.n;
  const int64_t inner = view.inner;
  if (channels == 0 || inner == 0) return;
  if (inner == 1) {
    return parallel(view.outer, kTaskElements / channels + 1, [=](int64_t begin, int64_t end, int32_t) HWY_ATTR {
      for (int64_t start = begin * channels; start < end * channels; start += channels) {
        for_each_vector(channels, [=](int64_t c, auto access) HWY_ATTR {
          const Floats value = access.load(kFloats, x + start + c);
          access.store(hn::MulAdd(value, access.load(kFloats, scale + c), access.load(kFloats, shift + c)), kFloats,
                       out + start + c);
        });
      }
    });
  }
  parallel(view.outer * channels, kTaskElements / inner + 1, [=](int64_t begin, int64_t end, int32_t) HWY_ATTR {
    for (int64_t plane = begin, c = begin % channels; plane < end; ++plane, c = c + 1 == channels ? 0 : c + 1) {
      const float factor = scale[c];
      const float term = shift[c];
      for_each_vector(inner, [=](int64_t i, auto access) HWY_ATTR {
        const int64_t at = plane * inner + i;
        access.store(hn::MulAdd(access.load(kFloats, x + at), splat(factor), splat(term)), kFloats, out + at);
      });
    }
  });
}

}  // namespace

ChannelAffine find_channel_affine() { return channel_affine; }

void column_moments(const float* x, int64_t rows, int64_t columns, float* means, float* squares) {
  for_each_vector(columns, [=](int64_t c, auto access) HWY_ATTR {
    // Four sums hide the latency of each addition.
    const auto total = [&](auto add) HWY_ATTR {
      Floats sums[] = {splat(0), splat(0), splat(0), splat(0)};
      int64_t row = 0;
      for (; row + 4 <= rows; row += 4) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) sums[i] = add(sums[i], access.load(kFloats, x + (row + i) * columns + c));
      }
      for (; row < rows; ++row) sums[0] = add(sums[0], access.load(kFloats, x + row * columns + c));
      return hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
    };
    const Floats share = splat(1 / static_cast<float>(rows)), first = access.load(kFloats, x + c);
    const Floats mean = hn::Add(
        first, total([&](Floats sum, Floats value) HWY_ATTR { return hn::MulAdd(hn::Sub(value, first), share, sum); }));
    access.store(mean, kFloats, means + c);
    access.store(total([&](Floats sum, Floats value)
                           HWY_ATTR { return hn::MulAdd(hn::Sub(value, mean), hn::Sub(value, mean), sum); }),
                 kFloats, squares + c);
  });
}

void normalize_columns(const float* x, int64_t rows, int64_t columns, const float* means, const float* factors,
                       const float* shifts, float* out) {
  for (int64_t start = 0; start < rows * columns; start += columns) {
    for_each_vector(columns, [=](int64_t c, auto access) HWY_ATTR {
      const Floats centred = hn::Sub(access.load(kFloats, x + start + c), access.load(kFloats, means + c));
      access.store(hn::MulAdd(centred, access.load(kFloats, factors + c), access.load(kFloats, shifts + c)), kFloats,
                   out + start + c);
    });
  }
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(find_channel_affine);
HWY_EXPORT(column_moments);
HWY_EXPORT(normalize_columns);

void column_moments(const float* x, int64_t rows, int64_t columns, float* means, float* squares) {
  HWY_DYNAMIC_DISPATCH(column_moments)(x, rows, columns, means, squares);
}

void normalize_columns(const float* x, int64_t rows, int64_t columns, const float* means, const float* factors,
                       const float* shifts, float* out) {
  HWY_DYNAMIC_DISPATCH(normalize_columns)(x, rows, columns, means, factors, shifts, out);
}

ChannelAffine channel_affine_kernel() { return HWY_DYNAMIC_DISPATCH(find_channel_affine)(); }

}  // namespace ferrule::kernels
#endif
