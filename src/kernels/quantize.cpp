#include <algorithm>
#include <limits>

#include "kernels/quantized.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantize.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

template <class Byte>
constexpr hn::Rebind<Byte, hn::ScalableTag<float>> kBytes;

/// Stores round(scaled(i, access)) + zero_point. Clamping comes first, so the conversion to integers cannot overflow.
template <class Byte, class Scaled>
HWY_INLINE HWY_FLATTEN void store_rounded(void* out, int64_t count, int32_t zero_point, Scaled scaled) {
  const Floats low = splat(std::numeric_limits<Byte>::min() - zero_point);
  const Floats high = splat(std::numeric_limits<Byte>::max() - zero_point);
  // A sum with this has no fraction, and counts in its lowest bits.
  const Floats whole = splat(0x1.8p23f);
  const Ints offset = hn::Sub(hn::Set(kInts, zero_point), hn::BitCast(kInts, whole));
  const auto rounded = [&](int64_t i, auto access) HWY_ATTR {
    const Floats bounded = at_most(at_least(low, scaled(i, access)), high);
    return hn::Add(hn::BitCast(kInts, hn::Add(bounded, whole)), offset);
  };
  auto* to = static_cast<Byte*>(out);
  if (count < 2 * kLanes) {
    return for_each_vector(count, [&](int64_t i, auto access) HWY_ATTR {
      access.store(hn::DemoteTo(kBytes<Byte>, rounded(i, access)), kBytes<Byte>, to + i);
    });
  }
  // Two vectors share their narrowing, and the last two overlap those before.
  constexpr hn::ScalableTag<int16_t> kShorts;
  constexpr hn::Rebind<Byte, hn::ScalableTag<int16_t>> kBoth;
  for (int64_t next = 0; next < count; next += 2 * kLanes) {
    const int64_t i = std::min(next, count - 2 * kLanes);
    const auto shorts = hn::OrderedDemote2To(kShorts, rounded(i, Whole{}), rounded(i + kLanes, Whole{}));
    hn::StoreU(hn::DemoteTo(kBoth, shorts), kBoth, to + i);
  }
}

template <class Byte>
void quantize(const float* x, void* out, int64_t count, float scale, int32_t zero_point) {
  store_rounded<Byte>(out, count, zero_point, [=](int64_t i, auto access) HWY_ATTR {
    return hn::Div(access.load(kFloats, x + i), splat(scale));
  });
}

template <class Byte>
void dequantize(const void* x, float* out, int64_t count, float scale, int32_t zero_point) {
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    const Ints values = hn::PromoteTo(kInts, access.load(kBytes<Byte>, static_cast<const Byte*>(x) + i));
    const Floats centred = hn::ConvertTo(kFloats, hn::Sub(values, hn::Set(kInts, zero_point)));
    access.store(hn::Mul(centred, splat(scale)), kFloats, out + i);
  });
}

template <class Byte>
void requantize(const int32_t* sums, int64_t sums_stride, int64_t rows, int64_t columns, const IntegerOutput& output,
                int64_t stride) {
  const IntegerOutput out = output;  // Stores of bytes cannot alias a copy.
  for (int64_t row = 0; row < rows; ++row, sums += sums_stride) {
    const Ints bias = hn::Set(kInts, out.bias != nullptr ? out.bias[row] : 0);
    const Floats scale = splat(out.scales[row]);
    store_rounded<Byte>(static_cast<Byte*>(out.data) + row * stride, columns, out.zero_point,
                        [&](int64_t i, auto access) HWY_ATTR {
                          return hn::Mul(hn::ConvertTo(kFloats, hn::Add(access.load(kInts, sums + i), bias)), scale);
                        });
  }
}

template <class Byte>
constexpr QuantizeLoops kLoops{quantize<Byte>, dequantize<Byte>, requantize<Byte>};

}  // namespace

QuantizeLoops find_quantize_loops(ByteType type) { return type == ByteType::kInt8 ? kLoops<int8_t> : kLoops<uint8_t>; }

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(find_quantize_loops);

QuantizeLoops quantize_loops(ByteType type) { return HWY_DYNAMIC_DISPATCH(find_quantize_loops)(type); }

}  // namespace ferrule::kernels
#endif
