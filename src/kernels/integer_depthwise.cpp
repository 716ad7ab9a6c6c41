#include <algorithm>
#include <limits>
#include <stdexcept>

#include "kernels/quantized.hpp"
#include "unsigned_bytes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "integer_depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "lanes-inl.hpp"

#ifndef FERRULE_INTEGER_DEPTHWISE_SHARED
#define FERRULE_INTEGER_DEPTHWISE_SHARED
namespace ferrule::kernels {
namespace {

/// A worker's scratch: an offset and a weight for each tap, the sums of one output plane, then one input plane as
/// 32-bit lanes, padded and less its zero point. The plane is split into one phase for each column of a stride, so that
/// any tap reads adjacent lanes.
struct PlaneLayout {
  static constexpr int64_t kOverhang = 64;  // Whole vectors are read and written at the end of the last row.

  explicit PlaneLayout(const IntegerDepthwise::Shape& shape)
      : taps(shape.height.kernel * shape.width.kernel),
        rows(std::max<int64_t>((shape.height.output - 1) * shape.height.stride + shape.height.extent(), 0)),
        pitch(shape.width.output + (shape.width.extent() - 1) / shape.width.stride),
        outputs(shape.height.output * shape.width.output),
        size(2 * taps + outputs + shape.width.stride * rows * pitch + kOverhang) {}

  int64_t taps, rows, pitch, outputs, size;
};

}  // namespace
}  // namespace ferrule::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

using Shape = IntegerDepthwise::Shape;

constexpr hn::ScalableTag<int16_t> kShorts;
constexpr hn::Rebind<uint8_t, hn::ScalableTag<int32_t>> kBytes;

/// Widens `count` bytes that lie `step` apart, without reading at or past `limit`. Zeros may follow the last lane.
HWY_INLINE void widen(const uint8_t* from, const uint8_t* limit, int64_t step, int64_t count, int32_t flip,
                      int32_t zero_point, int32_t* to) {
  int64_t i = 0;
  for (; step <= 2 && i < count && (i + kLanes) * step <= limit - from; i += kLanes) {
    Ints bytes;
    if (step == 1) {
      bytes = hn::PromoteTo(kInts, hn::LoadU(kBytes, from + i));
    } else {
      const hn::Half<hn::ScalableTag<uint8_t>> both;
      const auto pairs = hn::BitCast(hn::Rebind<uint16_t, hn::DFromV<Ints>>(), hn::LoadU(both, from + 2 * i));
      bytes = hn::And(hn::PromoteTo(kInts, pairs), hn::Set(kInts, 0xff));
    }
    const Ints values = hn::Sub(hn::Xor(bytes, hn::Set(kInts, flip)), hn::Set(kInts, zero_point));
    hn::StoreU(hn::IfThenElseZero(hn::FirstN(kInts, std::min(count - i, kLanes)), values), kInts, to + i);
  }
  for (; i < count; ++i) to[i] = (from[i * step] ^ flip) - zero_point;
}

/// Phases and rows are written in memory order, so the zeros that `widen` adds never replace a value.
void load_plane(const Shape& shape, const PlaneLayout& layout, const UnsignedBytes& x, int64_t plane, int32_t* image) {
  const WindowAxis height = shape.height, width = shape.width;
  const uint8_t* limit = x.data + shape.batch * shape.channels * height.input * width.input;
  const int64_t rows = std::min(height.input, layout.rows - height.pad_begin), pitch = layout.pitch;
  const int32_t flip = x.flip, zero_point = x.zero_point(0);
  for (int64_t phase = 0; phase < width.stride; ++phase) {
    const auto lanes_before = [&](int64_t padded_column) {
      return std::min(pitch, hwy::DivCeil(std::max<int64_t>(padded_column - phase, 0), width.stride));
    };
    const int64_t first = lanes_before(width.pad_begin), count = lanes_before(width.pad_begin + width.input) - first;
    if (count == 0) continue;
    const int64_t from = plane * height.input * width.input + first * width.stride + phase - width.pad_begin;
    const int64_t to = (phase * layout.rows + height.pad_begin) * pitch + first;
    for (int64_t row = 0; row < rows; ++row) {
      widen(x.data + from + row * width.input, limit, width.stride, count, flip, zero_point, image + to + row * pitch);
    }
  }
}

/// Each weight's upper 16 bits are zero, which makes the pairwise multiply-add a plain product. Four output rows share
/// a pass over the taps; past the last row, that row is repeated.
void filter_plane(const Shape& shape, const PlaneLayout& layout, const int32_t* image, const int32_t* offsets,
                  const int32_t* weights, int32_t* out) {
  const int64_t height = shape.height.output, width = shape.width.output, taps = layout.taps;
  const int64_t step = shape.height.stride * layout.pitch;
  // A row that is narrower than a vector spills into later rows, which are written afterwards.
  const auto store = [=](Ints sums, int64_t at) HWY_ATTR {
    if (HWY_LIKELY(at + kLanes <= height * width)) return hn::StoreU(sums, kInts, out + at);
    hn::StoreN(sums, kInts, out + at, width);
  };
  for (int64_t y0 = 0; y0 < height; y0 += 4) {
    const int64_t y1 = std::min(y0 + 1, height - 1), y2 = std::min(y0 + 2, height - 1);
    const int64_t y3 = std::min(y0 + 3, height - 1);
    for (int64_t next = 0; next < width; next += kLanes) {
      const int64_t x = std::min(next, std::max<int64_t>(width - kLanes, 0));
      Ints sum0 = hn::Zero(kInts), sum1 = sum0, sum2 = sum0, sum3 = sum0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const auto weight = hn::BitCast(kShorts, hn::Set(kInts, weights[tap]));
        const int32_t* from = image + offsets[tap] + x;
        const auto product = [&](int64_t y) HWY_ATTR {
          return hn::WidenMulPairwiseAdd(kInts, weight, hn::BitCast(kShorts, hn::LoadU(kInts, from + y * step)));
        };
        sum0 = hn::Add(sum0, product(y0));
        sum1 = hn::Add(sum1, product(y1));
        sum2 = hn::Add(sum2, product(y2));
        sum3 = hn::Add(sum3, product(y3));
      }
      store(sum0, y0 * width + x);
      store(sum1, y1 * width + x);
      store(sum2, y2 * width + x);
      store(sum3, y3 * width + x);
    }
  }
}

void convolve_planes(const Shape& shape, const QuantizedArray& input, const QuantizedArray& filters,
                     const IntegerOutput& out, int32_t* scratch, int64_t begin, int64_t end) {
  const PlaneLayout layout(shape);
  const UnsignedBytes x(input), w(filters);
  int32_t *offsets = scratch, *weights = offsets + layout.taps, *sums = weights + layout.taps;
  int32_t* image = sums + layout.outputs;
  const auto requantize = quantize_loops(out.type).requantize;
  std::fill_n(scratch, layout.size, 0);
  for (int64_t tap = 0; tap < layout.taps; ++tap) {
    const int64_t row = tap / shape.width.kernel * shape.height.dilation;
    const int64_t column = tap % shape.width.kernel * shape.width.dilation;
    offsets[tap] = (column % shape.width.stride * layout.rows + row) * layout.pitch + column / shape.width.stride;
  }
  for (int64_t plane = begin; plane < end; ++plane) {
    load_plane(shape, layout, x, plane, image);
    for (int64_t i = 0; i < shape.multiplier; ++i) {
      const int64_t filter = plane % shape.channels * shape.multiplier + i;
      const uint8_t* taps = w.data + filter * layout.taps;
      std::transform(taps, taps + layout.taps, weights, [&, zero_point = w.zero_point(filter)](uint8_t tap) {
        return ((tap ^ w.flip) - zero_point) & 0xffff;
      });
      const IntegerOutput to = out.from((plane * shape.multiplier + i) * layout.outputs, filter);
      filter_plane(shape, layout, image, offsets, weights,
                   to.scales != nullptr ? sums : static_cast<int32_t*>(to.data));
      if (to.scales != nullptr) requantize(sums, 0, 1, layout.outputs, to, 0);
    }
  }
}

}  // namespace

auto find_integer_depthwise() { return convolve_planes; }

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(find_integer_depthwise);

IntegerDepthwise::IntegerDepthwise(const Shape& shape)
    : shape_(shape), planes_(HWY_DYNAMIC_DISPATCH(find_integer_depthwise)()) {
  if (PlaneLayout(shape).size > std::numeric_limits<int32_t>::max()) {
    throw std::invalid_argument("a padded plane of an integer depthwise convolution must have under 2^31 elements");
  }
}

size_t IntegerDepthwise::scratch_bytes(int32_t threads) const {
  return threads * PlaneLayout(shape_).size * sizeof(int32_t);
}

void IntegerDepthwise::operator()(const QuantizedArray& x, const QuantizedArray& weights, const IntegerOutput& out,
                                  void* scratch, const Parallel& parallel) const {
  constexpr int64_t kGrainProducts = 64 << 10;
  const PlaneLayout layout(shape_);
  const int64_t products = shape_.multiplier * shape_.height.output * shape_.width.output * layout.taps;
  if (products == 0) return;
  parallel(shape_.batch * shape_.channels, 1 + kGrainProducts / products,
           [&](int64_t begin, int64_t end, int32_t worker) {
             planes_(shape_, x, weights, out, static_cast<int32_t*>(scratch) + worker * layout.size, begin, end);
           });
}

}  // namespace ferrule::kernels
#endif
