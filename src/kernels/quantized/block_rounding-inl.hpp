// How a block of activations is rounded to bytes. Highway includes this once for each target.
#if defined(FERRULE_BLOCK_ROUNDING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_BLOCK_ROUNDING_INL
#undef FERRULE_BLOCK_ROUNDING_INL
#else
#define FERRULE_BLOCK_ROUNDING_INL
#endif

#include <cmath>

#include "lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {

/// How a block is quantised to signed bytes.
struct BlockScale {
  float step = 0;     ///< The value of the byte 1, or NaN if any element is infinite or NaN.
  float inverse = 0;  ///< The factor that turns an element into a byte.
};

HWY_INLINE BlockScale block_scale(const float* a, int64_t count) {
  Floats peaks = splat(0), poison = splat(0);
  for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
    const Floats v = access.load(kFloats, a + i);
    peaks = hn::Max(peaks, hn::Abs(v));
    poison = hn::MulAdd(v, splat(0), poison);
  });
  const float peak = hn::ReduceMax(kFloats, peaks), step = peak / 127 + hn::ReduceSum(kFloats, poison);
  // `1 / step` would round twice. One division is what ONNX Runtime does on x86-64, so both round a near tie alike.
  return {.step = step, .inverse = std::isnormal(step) ? 127 / peak : 0};
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
