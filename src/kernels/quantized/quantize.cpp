// Between floats and bytes, and arithmetic on two arrays of bytes.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/quantized.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantized/quantize.cpp"
#include <hwy/foreach_target.h>

#include "quantized/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// Flipping the top bit of a signed byte gives the unsigned one that is larger by 128.
template <uint8_t kFlip>
void quantize(const float* x, void* out, int64_t count, float scale, int32_t zero_point) {
  const ByteRounding rounding(zero_point + kFlip);
  const Floats divisor = splat(scale);
  auto* to = static_cast<uint8_t*>(out);
  if (!HWY_NATIVE_FMA || !(scale > 0x1p-60f && scale < 0x1p60f)) {
    const auto divide = [=](int64_t i, int64_t left)
                            FERRULE_INLINE_LAMBDA { return hn::Div(load_up_to(kFloats, x + i, left), divisor); };
    return store_rounded(rounding, to, count, divide, kFlip);
  }
  // Multiplying by the reciprocal and correcting with the remainder gives the rounded quotient in a third of the time
  // of a division. Clamping first, well outside the byte range, prevents overflow.
  const Floats reciprocal = splat(1 / scale), low = splat(-512 * scale), high = splat(512 * scale);
  const auto multiply = [=](int64_t i, int64_t left) FERRULE_INLINE_LAMBDA {
    const Floats value = clamp(load_up_to(kFloats, x + i, left), low, high), guess = hn::Mul(value, reciprocal);
    return hn::MulAdd(hn::NegMulAdd(guess, divisor, value), reciprocal, guess);
  };
  store_rounded(rounding, to, count, multiply, kFlip);
}

template <class Byte>
void dequantize(const void* x, float* out, int64_t count, float scale, int32_t zero_point) {
  const hn::Rebind<Byte, FloatTag> bytes;
  for_each_vector(count, [=](int64_t i, auto access) HWY_ATTR {
    const Ints values = hn::PromoteTo(kInts, access.load(bytes, static_cast<const Byte*>(x) + i));
    const Floats centred = hn::ConvertTo(kFloats, hn::Sub(values, hn::Set(kInts, zero_point)));
    access.store(hn::Mul(centred, splat(scale)), kFloats, out + i);
  });
}

/// `combine(x, y)` takes the bytes as floats, and gives the result less its zero point.
template <class Combine>
HWY_INLINE void combine_bytes(int32_t zero_point, const uint8_t* x, const uint8_t* y, int64_t period, uint8_t* out,
                              int64_t count, Combine combine) {
  const ByteRounding rounding(zero_point);
  if (period == 1) {
    const Floats only = splat(*y);
    return store_rounded(rounding, out, count, [=](int64_t i, int64_t left) FERRULE_INLINE_LAMBDA {
      return combine(load_as_floats(x + i, left), only);
    });
  }
  // A short operand is repeated, so that the loop has long runs.
  uint8_t repeated[2048];
  if (const int64_t copies = std::min<int64_t>(std::size(repeated), count / 8) / period; copies > 1) {
    for (int64_t i = 0; i < copies; ++i) std::copy_n(y, period, repeated + i * period);
    y = repeated, period *= copies;
  }
  for (int64_t first = 0; first < count; first += period) {
    store_rounded(rounding, out + first, std::min(period, count - first),
                  [=](int64_t i, int64_t left) FERRULE_INLINE_LAMBDA {
                    return combine(load_as_floats(x + first + i, left), load_as_floats(y + i, left));
                  });
  }
}

}  // namespace

QuantizeLoops find_quantize_loops(ByteType type) {
  if (type == ByteType::kInt8) return {quantize<0x80>, dequantize<int8_t>};
  return {quantize<0>, dequantize<uint8_t>};
}

ValueRange find_range(const float* x, int64_t count) {
  // Read as signed integers, non-negative floats keep their order, with NaN above infinity. Read as unsigned integers,
  // negative floats lie above all others, in order of magnitude.
  const hn::ScalableTag<uint32_t> words;
  Ints highest = hn::Zero(kInts);
  auto lowest = hn::BitCast(words, splat(-0.0f));
  for_each_vector(count, [&, x](int64_t i, auto access) HWY_ATTR {
    const Floats values = access.load(kFloats, x + i);
    highest = hn::Max(highest, hn::BitCast(kInts, values));
    lowest = hn::Max(lowest, hn::BitCast(words, values));
  });
  const ValueRange range{hwy::BitCastScalar<float>(hn::ReduceMax(words, lowest)),
                         hwy::BitCastScalar<float>(hn::ReduceMax(kInts, highest))};
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  return std::isnan(range.low) || std::isnan(range.high) ? ValueRange{kNan, kNan} : range;
}

void run_binary(const QuantizedBinary& op, const uint8_t* x, const uint8_t* y, int64_t period, uint8_t* out,
                int64_t count) {
  const auto x_zero = static_cast<float>(op.left.zero_point), y_zero = static_cast<float>(op.right.zero_point);
  const float x_factor = op.left.scale / op.result.scale, y_factor = op.right.scale / op.result.scale;
  if (op.multiplies) {
    const Floats factor = splat(x_factor * op.right.scale), x_zeros = splat(x_zero), y_zeros = splat(y_zero);
    return combine_bytes(op.result.zero_point, x, y, period, out, count, [=](Floats a, Floats b) FERRULE_INLINE_LAMBDA {
      return hn::Mul(hn::Mul(hn::Sub(a, x_zeros), hn::Sub(b, y_zeros)), factor);
    });
  }
  const Floats x_factors = splat(x_factor), y_factors = splat(y_factor);
  const Floats x_zeros = splat(x_zero), y_zeros = splat(y_zero);
  combine_bytes(op.result.zero_point, x, y, period, out, count, [=](Floats a, Floats b) FERRULE_INLINE_LAMBDA {
    return hn::MulAdd(hn::Sub(a, x_zeros), x_factors, hn::Mul(hn::Sub(b, y_zeros), y_factors));
  });
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(find_quantize_loops);
HWY_EXPORT(find_range);
HWY_EXPORT(run_binary);

QuantizeLoops quantize_loops(ByteType type) { return HWY_DYNAMIC_DISPATCH(find_quantize_loops)(type); }

ValueRange range_with_zero(const float* x, int64_t count) { return HWY_DYNAMIC_DISPATCH(find_range)(x, count); }

void QuantizedBinary::run(const uint8_t* x, const uint8_t* y, int64_t period, uint8_t* out, int64_t count) const {
  HWY_DYNAMIC_DISPATCH(run_binary)(*this, x, y, period, out, count);
}

}  // namespace ferrule::kernels
#endif
