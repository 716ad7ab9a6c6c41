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

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(find_channel_affine);

ChannelAffine channel_affine_kernel() { return HWY_DYNAMIC_DISPATCH(find_channel_affine)(); }

}  // namespace ferrule::kernels
#endif
