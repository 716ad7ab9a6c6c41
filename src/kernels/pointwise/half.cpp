#include "kernels/half.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pointwise/half.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "pointwise/half-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// `Lane` is Highway's name for the type `Half`.
template <class Lane, class Half>
void narrow(const float* from, Half* to, int64_t count) {
  const hn::Rebind<Lane, hn::DFromV<Floats>> narrow;
  const hn::RebindToUnsigned<decltype(narrow)> bits;
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    access.store(hn::BitCast(bits, hn::DemoteTo(narrow, access.load(kFloats, from + i))), bits, &to[i].bits);
  });
}

}  // namespace

void widen_float16(const Float16* from, float* to, int64_t count) { widen(from, to, count); }
void widen_bfloat16(const BFloat16* from, float* to, int64_t count) { widen(from, to, count); }
void narrow_float16(const float* from, Float16* to, int64_t count) { narrow<hwy::float16_t>(from, to, count); }
void narrow_bfloat16(const float* from, BFloat16* to, int64_t count) { narrow<hwy::bfloat16_t>(from, to, count); }

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(widen_float16);
HWY_EXPORT(widen_bfloat16);
HWY_EXPORT(narrow_float16);
HWY_EXPORT(narrow_bfloat16);

void convert(const Float16* from, float* to, int64_t count) { HWY_DYNAMIC_DISPATCH(widen_float16)(from, to, count); }
void convert(const BFloat16* from, float* to, int64_t count) { HWY_DYNAMIC_DISPATCH(widen_bfloat16)(from, to, count); }
void convert(const float* from, Float16* to, int64_t count) { HWY_DYNAMIC_DISPATCH(narrow_float16)(from, to, count); }
void convert(const float* from, BFloat16* to, int64_t count) { HWY_DYNAMIC_DISPATCH(narrow_bfloat16)(from, to, count); }

}  // namespace ferrule::kernels
#endif
