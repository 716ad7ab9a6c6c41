#include "conv/bands.hpp"
#include "conv/methods.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "gemm/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// Applies the epilogue to `count` sums, or a vector's worth, at `offset` in the output.
HWY_INLINE void write_sums(const ConvArrays& a, Vector sums, int64_t offset, int64_t count) {
  if (HWY_UNLIKELY(a.residual)) sums = hn::Add(sums, load_up_to(kFloats, a.residual + offset, count));
  store_up_to(kFloats, clamped(sums, a.clamp), a.output + offset, count);
}

/// Any window, over one staged band of the channel whose arrays are in `a`.
void convolve_staged(const Bands& b, const Band& band, const ConvArrays& a) {
  const Vector bias = hn::Set(kFloats, a.bias ? *a.bias : 0.0f);
  sweep(
      b, band, a.input, b.taps, bias,
      [&](Vector sums, Vector values, int64_t tap)
          HWY_ATTR { return hn::MulAdd(values, hn::Set(kFloats, a.weights[tap]), sums); },
      [&](Vector sums, int64_t offset, int64_t count) HWY_ATTR { write_sums(a, sums, offset, count); });
}

/// Loads every `kStride`th float. For a stride of 2 the two halves of the result are interleaved, which takes only a
/// blend; `in_order` undoes that once for a whole sum.
template <int kStride>
HWY_INLINE Vector load_dealt(const float* from) {
  const Vector first = hn::LoadU(kFloats, from);
  return kStride == 1 ? first : hn::OddEven(hn::LoadU(kFloats, from + kLanes - 1), first);
}

template <int kStride>
HWY_INLINE Vector in_order(Vector dealt) {
  return kStride == 1 ? dealt
                      : hn::ConcatLowerLower(kFloats, hn::ConcatOdd(kFloats, dealt, dealt),
                                             hn::ConcatEven(kFloats, dealt, dealt));
}

/// A dense square window, straight from the input. It walks down one vector of columns at a time, so that each row
/// is loaded once for all the outputs that it serves. Lanes in the padding are read and then masked, so the caller
/// must first ask `within_reach`.
template <int kSize, int kStride>
void convolve_square(const Bands& b, const Band& band, const ConvArrays& arrays) {
  constexpr int kPending = ceil_div(kSize, kStride);  // The output rows under way at once.
  const ConvArrays a = arrays;
  const int64_t width = b.x.input, columns = band.columns, size = band.rows * columns, top = b.y.source(band.y, 0);
  const int64_t height = std::clamp<int64_t>(top + (band.rows - 1) * kStride + kSize, 0, b.y.input);
  const Vector bias = hn::Set(kFloats, a.bias ? *a.bias : 0.0f);
  Vector weights[kSize][kSize];
  FERRULE_UNROLL for (int y = 0; y < kSize; ++y) {
    FERRULE_UNROLL for (int x = 0; x < kSize; ++x) weights[y][x] = hn::Set(kFloats, a.weights[y * kSize + x]);
  }
  // Redoing some outputs, or spilling into the next row, beats a partial store, but would spoil a residual.
  const int64_t last_x = a.residual || columns < kLanes ? columns : columns - kLanes;
  // The steps of a walk that need no checks: their input is in the image, and they store a whole vector.
  Span plain{std::max<int64_t>(kPending - 1, ceil_div(-top, kStride)), (height - top) / kStride};
  if (columns < kLanes) plain.end = std::min(plain.end, kPending + band.rows - ceil_div(kLanes, columns));
  if (a.residual) plain = {-1, -1};
  // They also prefetch the next band, in order, as the hardware cannot follow a walk down wide rows.
  const int64_t next_input = (top + band.rows * kStride) * width;
  int64_t fetched = 0;

  for (int64_t next = 0; next < columns; next += kLanes) {
    const int64_t x = std::min(next, last_x), left = b.x.source(band.x + x, 0);
    const int64_t last_whole = !a.residual || x + kLanes <= columns ? size - kLanes : -1;
    const auto walk = [&](auto load) HWY_ATTR __attribute__((always_inline)) {
      Vector sums[kPending];
      FERRULE_UNROLL for (Vector& sum : sums) sum = bias;
      int64_t row = top, offset = x - (kPending - 1) * columns;
      // Takes in the next rows of input, and returns the row of output that they complete.
      const auto advance = [&](bool in_image) HWY_ATTR __attribute__((always_inline)) {
        FERRULE_UNROLL for (int phase = 0; phase < kStride; ++phase, ++row) {
          if (!in_image && (row < 0 || row >= height)) continue;
          FERRULE_UNROLL for (int tap = 0; tap < kSize; ++tap) {
            const Vector values = load(a.input + row * width + left + tap, tap);
            FERRULE_UNROLL for (int i = 0; i * kStride + phase < kSize; ++i) {
              sums[i] = hn::MulAdd(values, weights[i * kStride + phase][tap], sums[i]);
            }
          }
        }
        const Vector done = sums[kPending - 1];
        FERRULE_UNROLL for (int i = kPending - 1; i > 0; --i) sums[i] = sums[i - 1];
        sums[0] = bias;
        return in_order<kStride>(done);
      };
      for (int64_t step = 0; offset < size; ++step, offset += columns) {
        if (step == plain.begin) {
          for (; step < plain.end; ++step, offset += columns) {
            hn::StoreU(clamped(advance(true), a.clamp), kFloats, a.output + offset);
            FERRULE_UNROLL for (int i = 0; i < kStride * kStride * kLanes; i += kMaxLanes) {
              prefetch(a.input, next_input + fetched * kStride * kStride + i);
            }
            prefetch(a.output, size + fetched);
            fetched += kLanes;
          }
          if (offset >= size) break;
        }
        const Vector done = advance(false);
        if (offset >= 0) write_sums(a, done, offset, offset <= last_whole ? kLanes : columns - x);
      }
    };
    const auto load = [](const float* from, int) HWY_ATTR { return load_dealt<kStride>(from); };
    if (left >= 0 && left + (kLanes - 1) * kStride + kSize <= width) {
      walk(load);
      continue;
    }
    const hn::RebindToUnsigned<FloatTag> indices;
    const auto lanes =
        kStride == 1 ? hn::Iota(indices, 0) : hn::OddEven(hn::Iota(indices, kLanes - 1), hn::Iota(indices, 0));
    hn::Mask<FloatTag> in_row[kSize];
    FERRULE_UNROLL for (int tap = 0; tap < kSize; ++tap) {
      const auto at = hn::Add(lanes, hn::Set(indices, left + tap));
      in_row[tap] = hn::RebindMask(kFloats, hn::Lt(at, hn::Set(indices, width)));
    }
    walk([&](const float* from, int tap) HWY_ATTR { return hn::IfThenElseZero(in_row[tap], load(from, tap)); });
  }
}

/// Whether `convolve_square` stays within `total` floats, for the channel that starts at `start`.
bool within_reach(const Bands& b, const Band& band, int64_t start, int64_t total) {
  const int64_t first = std::max<int64_t>(b.y.source(band.y, 0), 0);
  const int64_t last = std::min(b.y.source(band.y + band.rows - 1, b.y.kernel - 1), b.y.input - 1);
  return start + first * b.x.input + b.x.source(band.x, 0) >= 0 &&
         start + last * b.x.input + b.x.source(band.x + band.columns + kLanes, b.x.kernel) <= total;
}

/// The direct kernel for this window, if there is one.
decltype(&convolve_staged) square_kernel(const Bands& b) {
  const auto square = [&](int64_t size, int64_t stride) {
    const auto matches = [&](const WindowAxis& axis) {
      return axis.kernel == size && axis.stride == stride && axis.dilation == 1 && axis.input <= INT32_MAX;
    };
    return b.earlier.empty() && matches(b.x) && matches(b.y);
  };
  if (square(3, 1)) return convolve_square<3, 1>;
  if (square(3, 2)) return convolve_square<3, 2>;
  if (square(5, 1)) return convolve_square<5, 1>;
  if (square(5, 2)) return convolve_square<5, 2>;
  return nullptr;
}

}  // namespace

void depthwise(const Bands& b, const ConvShape& shape, const ConvArrays& a, void* scratch, const Parallel& parallel) {
  const auto square = square_kernel(b);
  const int64_t images = shape.batch * shape.groups;
  b.for_each_stack(images, scratch, parallel, [&](const Band& band, int64_t first, int64_t count, float* staged) {
    if (!square) b.stage(band, a.input + first * b.input_size, count, 0, staged);
    for (int64_t i = 0, channel = first % shape.groups; i < count; ++i) {
      const int64_t start = (first + i) * b.input_size, offset = (first + i) * b.output_size + band.offset;
      ConvArrays own{a.input + start,
                     a.weights + channel * b.taps,
                     a.bias ? a.bias + channel : nullptr,
                     a.residual ? a.residual + offset : nullptr,
                     a.output + offset,
                     a.clamp};
      if (square && within_reach(b, band, start, images * b.input_size)) {
        square(b, band, own);
      } else {
        if (square) b.stage(band, own.input, 1, 0, staged);
        own.input = square ? staged : staged + i * b.channel_size;
        convolve_staged(b, band, own);
      }
      if (++channel == shape.groups) channel = 0;
    }
    finish(a.finisher,
           {a.output + first * b.output_size + band.offset, count, band.rows * band.columns, b.output_size});
  });
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {
namespace {

HWY_EXPORT(depthwise);

class Depthwise final : public Conv {
 public:
  explicit Depthwise(const ConvShape& shape) : shape_(shape), bands_(Bands::per_channel(shape.window)) {}

  std::string_view method() const override { return "depthwise"; }
  size_t scratch_size(int32_t threads) const override { return bands_.scratch_size(threads); }

  void run(const ConvArrays& arrays, void* scratch, const Parallel& parallel) const override {
    HWY_DYNAMIC_DISPATCH(depthwise)(bands_, shape_, arrays, scratch, parallel);
  }

 private:
  ConvShape shape_;
  Bands bands_;
};

}  // namespace

std::unique_ptr<Conv> plan_depthwise(const ConvShape& shape) { return std::make_unique<Depthwise>(shape); }

}  // namespace ferrule::kernels
#endif
