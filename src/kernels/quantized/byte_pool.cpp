// Pools of quantised images whose channels come last.
#include "kernels/quantized.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantized/byte_pool.cpp"
#include <hwy/foreach_target.h>

#include "quantized/bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// The pixels under one window that lie inside the image.
struct WindowPixels {
  const uint8_t* image;
  int64_t first;          ///< The offset of the first pixel.
  int64_t rows, columns;  ///< The numbers of rows and columns of pixels.
  int64_t down, across;   ///< The strides between rows and between columns.

  template <class Body>
  HWY_INLINE void for_each(int64_t channel, Body body) const {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0, offset = first + i * down + channel; j < columns; ++j, offset += across) body(image + offset);
    }
  }
};

HWY_INLINE void write_maximum(const WindowPixels& pixels, int64_t channels, uint8_t* out) {
  for_each_vector<kByteLanes>(channels, [&](int64_t channel, auto access) FERRULE_INLINE_LAMBDA {
    Bytes greatest = hn::Zero(kBytes);
    pixels.for_each(channel, [&](const uint8_t* from)
                                 FERRULE_INLINE_LAMBDA { greatest = hn::Max(greatest, access.load(kBytes, from)); });
    access.store(greatest, kBytes, out + channel);
  });
}

HWY_INLINE void write_average(const QuantizedPool& pool, const WindowPixels& pixels, int64_t divisor, uint8_t* out) {
  const ByteRounding rounding(pool.result.zero_point);
  const Floats factor = splat(pool.input.scale / pool.result.scale / static_cast<float>(divisor));
  const Ints initial = hn::Set(kInts, static_cast<int32_t>(-pixels.rows * pixels.columns * pool.input.zero_point));
  const auto average = [&]<int kVectors>(int64_t channel, int64_t count) FERRULE_INLINE_LAMBDA {
    Ints sums[kVectors];
    FERRULE_UNROLL for (Ints& sum : sums) sum = initial;
    pixels.for_each(channel, [&](const uint8_t* from) FERRULE_INLINE_LAMBDA {
      FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) {
        sums[j] = hn::Add(sums[j], hn::PromoteTo(kInts, load_up_to(kLaneBytes, from + j * kLanes, count)));
      }
    });
    Floats means[kVectors];
    FERRULE_UNROLL for (int j = 0; j < kVectors; ++j) means[j] = hn::Mul(hn::ConvertTo(kFloats, sums[j]), factor);
    store_up_to(kBytes, rounding(means), out + channel, count);
  };
  int64_t channel = 0;
  for (; channel + kByteLanes <= pool.channels; channel += kByteLanes) {
    average.template operator()<4>(channel, kByteLanes);
  }
  for (; channel + kLanes <= pool.channels; channel += kLanes) average.template operator()<1>(channel, kLanes);
  if (channel < pool.channels) average.template operator()<1>(channel, pool.channels - channel);
}

}  // namespace

void pool_byte_row(const QuantizedPool& pool, const uint8_t* image, int64_t row, uint8_t* out) {
  const WindowAxis y = pool.window[0], x = pool.window[1];
  const int64_t channels = pool.channels;
  const Span rows = taps_inside(y, row);
  for (int64_t column = 0; column < x.output; ++column, out += channels) {
    const Span columns = taps_inside(x, column);
    const WindowPixels pixels{
        .image = image,
        .first = (y.source(row, rows.begin) * x.input + x.source(column, columns.begin)) * channels,
        .rows = rows.size(),
        .columns = columns.size(),
        .down = y.dilation * x.input * channels,
        .across = x.dilation * channels};
    if (pool.kind == PoolKind::kMax) {
      write_maximum(pixels, channels, out);
    } else {
      const int64_t taps = counted_taps(pool.kind, y, row) * counted_taps(pool.kind, x, column);
      write_average(pool, pixels, std::max<int64_t>(taps, 1), out);
    }
  }
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(pool_byte_row);

void QuantizedPool::run(const uint8_t* x, uint8_t* out, const Parallel& parallel) const {
  const int64_t rows = window[0].output, row_size = window[1].output * channels;
  const int64_t image_size = volume(window, &WindowAxis::input) * channels;
  parallel(batch * rows, grain_for(row_size * volume(window, &WindowAxis::kernel)),
           [&](int64_t begin, int64_t end, int32_t) {
             for (int64_t i = begin; i < end; ++i) {
               HWY_DYNAMIC_DISPATCH(pool_byte_row)(*this, x + i / rows * image_size, i % rows, out + i * row_size);
             }
           });
}

}  // namespace ferrule::kernels
#endif
