// Reads 16-bit floats as vectors of float32. Highway includes this once for each target.
#if defined(FERRULE_HALF_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_HALF_INL
#undef FERRULE_HALF_INL
#else
#define FERRULE_HALF_INL
#endif

#include "kernels/half.hpp"
#include "lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {

/// Loads any of the three float types.
template <class Access, class T>
HWY_INLINE Floats load_floats(Access access, const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return access.load(kFloats, from);
  } else {
    constexpr bool kIeee = std::is_same_v<T, Float16>;
    const hn::Rebind<std::conditional_t<kIeee, hwy::float16_t, hwy::bfloat16_t>, hn::DFromV<Floats>> narrow;
    const hn::RebindToUnsigned<decltype(narrow)> bits;
    const Floats wide = hn::PromoteTo(kFloats, hn::BitCast(narrow, access.load(bits, &from->bits)));
    if constexpr (!kIeee || HWY_TARGET <= HWY_AVX2) return wide;
    // Where Highway emulates the conversion, it reads infinity and NaN as numbers from 2^16 up.
    return hn::Or(wide, hn::IfThenElseZero(hn::Ge(hn::Abs(wide), splat(0x1p16f)), hn::Inf(kFloats)));
  }
}

template <class T>
HWY_INLINE void widen(const T* from, float* to, int64_t count) {
  for_each_vector(
      count, [=](int64_t i, auto access) HWY_ATTR { access.store(load_floats(access, from + i), kFloats, to + i); });
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
