// Small vector helpers. Highway compiles this header once per target, hence the toggling guard.
#if defined(FERRULE_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_LANES_INL
#undef FERRULE_LANES_INL
#else
#define FERRULE_LANES_INL
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
constexpr int kRegisters = HWY_REGISTERS;  ///< How many vectors the target can hold.

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }

/// The access to a whole vector. It has the same members as `Partial`, so one generic lambda serves both.
struct Whole {
  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadU(d, from);
  }
  template <class D>
  HWY_INLINE void store(hn::Vec<D> v, D d, hn::TFromD<D>* to) const {
    hn::StoreU(v, d, to);
  }
  HWY_INLINE Floats pad(Floats v, Floats /*filler*/) const { return v; }
};

/// The access to the first `count` lanes only. The others load as zero, and `pad` replaces them.
struct Partial {
  int64_t count;

  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadN(d, from, count);
  }
  template <class D>
  HWY_INLINE void store(hn::Vec<D> v, D d, hn::TFromD<D>* to) const {
    hn::StoreN(v, d, to, count);
  }
  HWY_INLINE Floats pad(Floats v, Floats filler) const { return hn::IfThenElse(hn::FirstN(kFloats, count), v, filler); }
};

/// Calls `body(i, access)` for each vector of `[0, count)`.
template <int64_t kWidth = kLanes, class Body>
HWY_INLINE HWY_FLATTEN void for_each_vector(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kWidth <= count; i += kWidth) body(i, Whole{});
  if (i < count) body(i, Partial{count - i});
}

// Highway's Min and Max treat NaN as the hardware does. These return `x` whenever either operand is NaN.
constexpr bool kKeepsSecondOnNan = HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2;

template <class V>
HWY_INLINE V at_least(V x, V low) {
  return kKeepsSecondOnNan ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
}

template <class V>
HWY_INLINE V at_most(V x, V high) {
  return kKeepsSecondOnNan ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
}

HWY_INLINE Floats clamp(Floats x, Floats low, Floats high) { return at_most(at_least(x, low), high); }

// These return NaN if either operand is NaN.
HWY_INLINE Floats maximum(Floats x, Floats y) { return hn::IfThenElse(hn::IsNaN(y), y, at_least(x, y)); }
HWY_INLINE Floats minimum(Floats x, Floats y) { return hn::IfThenElse(hn::IsNaN(y), y, at_most(x, y)); }

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
