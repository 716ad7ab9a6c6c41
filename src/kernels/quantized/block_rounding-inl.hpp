// How a block of activations is rounded to bytes. Highway includes this once for each target.
#if defined(FERRULE_BLOCK_ROUNDING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_BLOCK_ROUNDING_INL
#undef FERRULE_BLOCK_ROUNDING_INL
#else
#define FERRULE_BLOCK_ROUNDING_INL
#endif

#include "lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {

/// Returns the scale for quantising a block to signed bytes, or NaN if any element is infinite or NaN.
HWY_INLINE float rounding_step(const float* a, int64_t count) {
  Floats peaks = splat(0), poison = splat(0);
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    const Floats v = access.load(kFloats, a + i);
    peaks = hn::Max(peaks, hn::Abs(v));
    poison = hn::MulAdd(v, splat(0), poison);
  });
  return hn::ReduceMax(kFloats, peaks) / 127 + hn::ReduceSum(kFloats, poison);
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
