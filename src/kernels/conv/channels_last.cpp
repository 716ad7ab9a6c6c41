// Convolution and pooling in the channels-last (NHWC) layout. Vectors run across channels, so strides and padding cost
// nothing inside a vector, and a GEMM can often read its pixels straight from the input.
#include <cstring>
#include <numeric>
#include <optional>

#include "conv/bands.hpp"
#include "conv/methods.hpp"
#include "kernels/pool.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/channels_last.cpp"
#include <hwy/foreach_target.h>

#include "gemm/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// Calls `body(channel, count)` for each vector of channels. The count of a whole one is a constant.
template <class Body>
HWY_INLINE void for_each_channels(int64_t channels, Body body) {
  int64_t channel = 0;
  for (; channel + kLanes <= channels; channel += kLanes) body(channel, kLanes);
  if (channel < channels) body(channel, channels - channel);
}

/// Hides a pointer's origin from the optimiser. Otherwise the compiler would precompute an offset for each step of an
/// unrolled loop, and spill those offsets to the stack.
template <class T>
HWY_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// One row of one image's output. `a` points at that image's input, and at the row's residual and output.
struct DepthwiseRow {
  const WindowAxis &y, &x;
  int64_t channels, row;
  const ConvArrays a;
  RowRing ring;
  int64_t tap_stride = round_up(channels, kMaxLanes);
  bool is_clamped = a.clamp.min != Clamp{}.min || a.clamp.max != Clamp{}.max;
  const float* zeros = a.weights + y.kernel * x.kernel * tap_stride;

  HWY_INLINE Vector bias(int64_t channel, int64_t count) const {
    return a.bias ? load_up_to(kFloats, a.bias + channel, count) : hn::Zero(kFloats);
  }
  template <int kPixels>
  HWY_INLINE void write_sums(Vector (&sums)[kPixels], int64_t offset, int64_t count) const {
    if (HWY_UNLIKELY(a.residual)) {
      FERRULE_UNROLL for (int p = 0; p < kPixels; ++p) {
        sums[p] = hn::Add(sums[p], load_up_to(kFloats, a.residual + offset + p * channels, count));
      }
    }
    if (is_clamped) {
      FERRULE_UNROLL for (Vector& sum : sums) sum = clamped(sum, a.clamp);
    }
    float* to = a.output + offset;
    FERRULE_UNROLL for (int p = 0; p < kPixels; ++p)
        store_up_to(kFloats, sums[p], to = p == 0 ? to : opaque(to + channels), count);
  }

  /// Computes one pixel, for any window.
  void pixel(int64_t column) const {
    const Span rows = taps_inside(y, row), columns = taps_inside(x, column);
    for_each_channels(channels, [&](int64_t channel, int64_t count) FERRULE_INLINE_LAMBDA {
      Vector sums[] = {bias(channel, count)};
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        const float* line = a.input + ring.offset(y.source(row, i));
        for (int64_t j = columns.begin; j < columns.end; ++j) {
          const float* from = line + x.source(column, j) * channels + channel;
          const Vector weight = hn::Load(kFloats, a.weights + (i * x.kernel + j) * tap_stride + channel);
          sums[0] = hn::MulAdd(load_up_to(kFloats, from, count), weight, sums[0]);
        }
      }
      write_sums(sums, column * channels + channel, count);
    });
  }

  /// Computes neighbouring pixels under a dense square window, sharing the loads of their input and weights. `lines`
  /// are the input rows under the window, with null for a row in the padding.
  template <int kSize, int kStride, int kPixels>
  HWY_INLINE void pixels(const float* const (&lines)[kSize], int64_t column) const {
    constexpr int kSpan = (kPixels - 1) * kStride + kSize;
    const int64_t left = x.source(column, 0), step = channels;
    const auto sweep = [&](auto source) FERRULE_INLINE_LAMBDA {
      for_each_channels(step, [&](int64_t channel, int64_t count) FERRULE_INLINE_LAMBDA {
        Vector sums[kPixels];
        FERRULE_UNROLL for (Vector& sum : sums) sum = bias(channel, count);
        const float* weights = a.weights + channel;
        for (int i = 0; i < kSize; ++i) {
          Vector w[kSize];
          FERRULE_UNROLL for (int j = 0; j < kSize; ++j, weights += tap_stride) w[j] = hn::Load(kFloats, weights);
          const float* from = nullptr;
          FERRULE_UNROLL for (int j = 0; j < kSpan; ++j) {
            const Vector v = load_up_to(kFloats, from = source(i, j, channel, from), count);
            FERRULE_UNROLL for (int p = 0; p < kPixels; ++p) {
              const int tap = j - p * kStride;
              if (tap >= 0 && tap < kSize) sums[p] = hn::MulAdd(v, w[tap], sums[p]);
            }
          }
        }
        write_sums(sums, column * step + channel, count);
      });
    };
    if (lines[0] && lines[kSize - 1] && left >= 0 && left + kSpan <= x.input) {
      return sweep([&](int i, int j, int64_t channel, const float* before) {
        return opaque(j == 0 ? lines[i] + left * step + channel : before + step);
      });
    }
    const float* sources[kSize][kSpan];
    for (int i = 0; i < kSize; ++i) {
      for (int j = 0; j < kSpan; ++j) {
        sources[i][j] = lines[i] && left + j >= 0 && left + j < x.input ? lines[i] + (left + j) * step : zeros;
      }
    }
    sweep([&](int i, int j, int64_t channel, const float*) { return sources[i][j] + channel; });
  }

  /// Computes neighbouring pixels for any window, provided that none of their taps lies in the left or right padding.
  template <int kPixels>
  HWY_NOINLINE void inner_pixels(int64_t column) const {
    const DepthwiseRow self = *this;  // Stores cannot alias a copy.
    const Span rows = taps_inside(y, row);
    const int64_t taps = x.kernel, pixel_step = x.stride * channels, tap_step = x.dilation * channels,
                  left = x.source(column, 0) * channels;
    for_each_channels(channels, [&](int64_t channel, int64_t count) FERRULE_INLINE_LAMBDA {
      Vector sums[kPixels];
      FERRULE_UNROLL for (Vector& sum : sums) sum = self.bias(channel, count);
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        const float* from = self.a.input + ring.offset(y.source(row, i)) + left + channel;
        const float* weights = self.a.weights + i * taps * self.tap_stride + channel;
        for (int64_t j = 0; j < taps; ++j) {
          const Vector weight = hn::Load(kFloats, weights + j * self.tap_stride);
          FERRULE_UNROLL for (int p = 0; p < kPixels; ++p) sums[p] =
              hn::MulAdd(load_up_to(kFloats, from + j * tap_step + p * pixel_step, count), weight, sums[p]);
        }
      }
      self.write_sums(sums, column * self.channels + channel, count);
    });
  }

  /// Computes as many of the columns as it can for a dense square window, and returns the first one that is left.
  template <int kSize, int kStride>
  HWY_NOINLINE int64_t square(Span columns) const {
    constexpr int kPixels = 7;
    const DepthwiseRow self = *this;  // Stores cannot alias a copy.
    const float* lines[kSize] = {};
    const Span rows = taps_inside(y, row);
    for (int64_t i = rows.begin; i < rows.end; ++i) lines[i] = a.input + ring.offset(y.source(row, i));
    int64_t column = columns.begin;
    for (; column + kPixels <= columns.end; column += kPixels) self.pixels<kSize, kStride, kPixels>(lines, column);
    for (; column + 2 <= columns.end; column += 2) self.pixels<kSize, kStride, 2>(lines, column);
    return column;
  }
};

}  // namespace

void depthwise_row(const WindowAxis& y, const WindowAxis& x, int64_t channels, int64_t row, Span columns,
                   const ConvArrays& arrays, RowRing input) {
  const DepthwiseRow work{y, x, channels, row, arrays, input};
  const auto is = [&](int64_t size, int64_t stride) {
    const auto fits = [&](const WindowAxis& axis) {
      return axis.kernel == size && axis.stride == stride && axis.dilation == 1;
    };
    return fits(y) && fits(x);
  };
  int64_t column = is(3, 1)   ? work.square<3, 1>(columns)
                   : is(3, 2) ? work.square<3, 2>(columns)
                   : is(5, 1) ? work.square<5, 1>(columns)
                   : is(5, 2) ? work.square<5, 2>(columns)
                   : is(7, 1) ? work.square<7, 1>(columns)
                              : columns.begin;
  constexpr int kPixels = 8;
  while (column < columns.end) {
    const bool is_inner = column + kPixels <= columns.end && x.source(column, 0) >= 0 &&
                          x.source(column + kPixels - 1, x.kernel - 1) < x.input;
    is_inner ? work.inner_pixels<kPixels>(column) : work.pixel(column);
    column += is_inner ? kPixels : 1;
  }
  finish(arrays.finisher, {arrays.output + columns.begin * channels, columns.size(), channels, channels});
}

void pool_row(PoolKind kind, const Window& window, int64_t channels, int64_t row, const float* input, float* output) {
  const WindowAxis y = window[0], x = window[1];
  const Span rows = taps_inside(y, row);
  const int64_t across = x.dilation * channels, down = y.dilation * x.input * channels;
  const auto fold_pixel = [&](int64_t column, Vector initial, auto fold, auto finish) FERRULE_INLINE_LAMBDA {
    const Span columns = taps_inside(x, column);
    const int64_t first = (y.source(row, rows.begin) * x.input + x.source(column, columns.begin)) * channels;
    for_each_channels(channels, [&](int64_t channel, int64_t count) FERRULE_INLINE_LAMBDA {
      Vector result = initial;
      for (int64_t i = rows.size(), start = first + channel; i > 0; --i, start += down) {
        for (int64_t j = columns.size(), offset = start; j > 0; --j, offset += across) {
          result = fold(result, load_up_to(kFloats, input + offset, count));
        }
      }
      store_up_to(kFloats, finish(result), output + column * channels + channel, count);
    });
  };
  for (int64_t column = 0; column < x.output; ++column) {
    if (kind == PoolKind::kMax) {
      fold_pixel(
          column, hn::Neg(hn::Inf(kFloats)), [](Vector a, Vector b) HWY_ATTR { return maximum(a, b); },
          [](Vector v) HWY_ATTR { return v; });
    } else {
      const int64_t taps = std::max<int64_t>(counted_taps(kind, y, row) * counted_taps(kind, x, column), 1);
      fold_pixel(
          column, hn::Zero(kFloats), [](Vector a, Vector b) HWY_ATTR { return hn::Add(a, b); },
          [taps](Vector v) HWY_ATTR { return hn::Div(v, hn::Set(kFloats, taps)); });
    }
  }
}

/// Writes one row of patches, [tap][channel], for each of the `pixels` of the whole batch, and up to a vector more.
void gather_patches(const ConvShape& shape, const float* input, int64_t group, Span pixels, float* to) {
  const WindowAxis y = shape.window[0], x = shape.window[1];
  const int64_t channels = shape.input_channels, own = shape.group_inputs();
  const int64_t total = shape.batch * y.input * x.input * channels;
  const bool joined = x.dilation == 1 && own == channels;  // Whether the taps of a row are neighbours in memory.
  // These write whole vectors in order of address, so the next run overwrites whatever spills past the end of this one.
  const auto clear = [&](int64_t count) FERRULE_INLINE_LAMBDA {
    for (int64_t i = 0; i < count; i += kLanes) hn::StoreU(hn::Zero(kFloats), kFloats, to + i);
    to += count;
  };
  const auto copy = [&](int64_t offset, int64_t count) FERRULE_INLINE_LAMBDA {
    if (HWY_UNLIKELY(offset + count + kLanes > total)) {
      std::copy_n(input + offset, count, to);
    } else {
      for (int64_t i = 0; i < count; i += kLanes) hn::StoreU(hn::LoadU(kFloats, input + offset + i), kFloats, to + i);
    }
    to += count;
  };
  for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
    const int64_t image = pixel / x.output / y.output, row = pixel / x.output % y.output, first = pixel % x.output;
    const int64_t last = std::min(x.output, first + pixels.end - pixel);
    const Span rows = taps_inside(y, row);
    for (int64_t column = first; column < last; ++column, ++pixel) {
      const int64_t left = x.source(column, 0);
      const bool whole = left >= 0 && left + x.extent() <= x.input;
      const Span taps = whole ? Span{0, x.kernel} : taps_inside(x, column);
      if (taps.size() == 0) {
        clear(y.kernel * x.kernel * own);
        continue;
      }
      clear(rows.begin * x.kernel * own);
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        const int64_t start = ((image * y.input + y.source(row, i)) * x.input + left) * channels + group * own;
        if (whole && joined) {
          copy(start, x.kernel * own);
          continue;
        }
        clear(taps.begin * own);
        for (int64_t j = taps.begin; j < taps.end; ++j) copy(start + j * x.dilation * channels, own);
        clear((x.kernel - taps.end) * own);
      }
      clear((y.kernel - rows.end) * x.kernel * own);
    }
  }
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {
namespace {

HWY_EXPORT(depthwise_row);
HWY_EXPORT(pool_row);
HWY_EXPORT(gather_patches);

/// A row of at least this many output pixels fills enough register tiles to be worth a GEMM of its own.
constexpr int64_t kLongRowPixels = 4 * kTileRows;

/// Advances the input pointer by `input` floats, and the output and residual pointers by `output`.
ConvArrays advanced(ConvArrays a, int64_t input, int64_t output) {
  a.input += input;
  a.output += output;
  if (a.residual) a.residual += output;
  return a;
}

RowRing whole_image(const ConvShape& shape) {
  return {shape.window[0].input, shape.window[1].input * shape.input_channels};
}

class PixelDepthwise final : public Conv {
 public:
  explicit PixelDepthwise(ConvShape shape) : shape_(std::move(shape)) {}

  std::string_view method() const override { return "channels-last depthwise"; }
  size_t scratch_size(int32_t) const override { return 0; }

  // One row for each tap, and a last one of zeros, which stands for a pixel in the padding.
  size_t packed_size() const override { return (taps_ + 1) * tap_stride_ * sizeof(float); }
  void pack(const float* weights, float* packed) const override {
    std::memset(packed, 0, packed_size());
    for (int64_t i = 0; i < shape_.groups * taps_; ++i) packed[i % taps_ * tap_stride_ + i / taps_] = weights[i];
  }

  void run(const ConvArrays& a, void*, const Parallel& parallel) const override {
    // A 1-D signal such as audio is one long row. It is cut into pieces that threads can share and that fit the cache.
    constexpr int64_t kMostPixels = 280;
    const auto &y = shape_.window[0], &x = shape_.window[1];
    const int64_t channels = shape_.groups, pieces = ceil_div(x.output, kMostPixels),
                  width = std::min(x.output, kMostPixels);
    parallel(shape_.batch * y.output * pieces, grain_for(width * channels * taps_ * 4),
             [&](int64_t begin, int64_t end, int32_t) {
               for (int64_t i = begin; i < end; ++i) {
                 const int64_t row = i / pieces, first = i % pieces * width;
                 const ConvArrays own =
                     advanced(a, row / y.output * y.input * x.input * channels, row * x.output * channels);
                 HWY_DYNAMIC_DISPATCH(depthwise_row)(y, x, channels, row % y.output,
                                                     {first, std::min(first + width, x.output)}, own,
                                                     whole_image(shape_));
               }
             });
  }

  bool has_rows() const override { return true; }
  void run_row(const ConvArrays& arrays, RowRing input, int64_t row, void*) const override {
    HWY_DYNAMIC_DISPATCH(depthwise_row)(shape_.window[0], shape_.window[1], shape_.groups, row,
                                        {0, shape_.window[1].output}, arrays, input);
  }

 private:
  ConvShape shape_;
  int64_t taps_ = volume(shape_.window, &WindowAxis::kernel);
  int64_t tap_stride_ = round_up(shape_.groups, kMaxLanes);
};

/// Handles any window as a GEMM of its patches, one row for each pixel, with the packed weights.
class PixelProduct final : public Conv {
 public:
  explicit PixelProduct(ConvShape shape) : shape_(std::move(shape)) {}

  std::string_view method() const override { return "channels-last product"; }
  size_t packed_size() const override { return shape_.groups * group_floats_ * sizeof(float); }
  size_t scratch_size(int32_t threads) const override {
    return in_place_ ? 0 : threads * (by_rows_ ? staged_floats_ : block_floats_) * sizeof(float);
  }

  void pack(const float* weights, float* packed) const override {
    std::vector<int64_t> taps(taps_);
    std::iota(taps.begin(), taps.end(), 0);
    pack_for_pixels(shape_, Direction::kPlain, taps, weights, packed);
  }

  void run(const ConvArrays& a, void* scratch, const Parallel& parallel) const override {
    if (by_rows_) return run_images(a, static_cast<float*>(scratch), parallel);
    const int64_t blocks = ceil_div(pixels_, block_), outputs = shape_.group_outputs();
    for (int64_t group = 0; group < shape_.groups; ++group) {
      if (in_place_) {
        const Matrix pixels{a.input + group * depth_, shape_.input_channels};
        gemm(product(a, group, {0, pixels_}, {0, outputs}, pixels), parallel);
        continue;
      }
      // With few blocks, reading the weights dominates. Threads then split the output channels, and each gathers the
      // same patches.
      const int64_t parts = parts_for(blocks, parallel.threads);
      parallel(blocks * parts, grain_for(block_ * depth_ * outputs / parts),
               [&](int64_t begin, int64_t end, int32_t worker) {
                 float* patches = static_cast<float*>(scratch) + worker * block_floats_;
                 for (int64_t i = begin; i < end; ++i) {
                   const Span pixels{i / parts * block_, std::min(pixels_, (i / parts + 1) * block_)};
                   if (i == begin || i % parts == 0)
                     HWY_DYNAMIC_DISPATCH(gather_patches)(shape_, a.input, group, pixels, patches);
                   const Span columns = share(outputs, panel_width(), i % parts, parts);
                   if (columns.size() > 0) gemm(product(a, group, pixels, columns, {patches, depth_}));
                 }
               });
    }
  }

  bool has_rows() const override { return by_rows_ || (in_place_ && shape_.groups == 1); }

  /// Within one row of output, patches lie a fixed distance apart in the padded input, so none needs gathering.
  void run_row(const ConvArrays& a, RowRing input, int64_t row, void* scratch) const override {
    const WindowAxis &y = shape_.window[0], &x = shape_.window[1];
    const int64_t channels = shape_.input_channels, outputs = shape_.output_channels, width = panel_width();
    if (in_place_) return gemm(product(a, 0, {0, x.output}, {0, outputs}, {a.input + input.offset(row), channels}));
    const Span valid = inside(-x.pad_begin, 1, row_floats_ / channels, x.input);
    auto* staged = static_cast<float*>(scratch);
    for (int64_t tap = 0; tap < y.kernel; ++tap) {
      const int64_t source = y.source(row, tap);
      float *to = staged + tap * row_floats_, *end = to + row_floats_;
      if (source >= 0 && source < y.input && valid.size() > 0) {
        to = std::copy_n(a.input + input.offset(source) + (valid.begin - x.pad_begin) * channels,
                         valid.size() * channels, std::fill_n(to, valid.begin * channels, 0.0f));
      }
      std::fill(to, end, 0.0f);
    }
    for (const Span columns : {Span{0, outputs / width * width}, Span{outputs / width * width, outputs}}) {
      if (columns.size() == 0) continue;
      const Gemm g = product(a, 0, {0, x.output}, columns, {staged, x.stride * channels});
      multiply_panel({.rows = g.m,
                      .columns = std::min(g.n, width),
                      .depth = x.kernel * channels,
                      .a = g.a,
                      .b = {.data = g.packed_b, .stride = panel_stride(g.n), .step = width * depth_},
                      .c = g.c,
                      .c_stride = g.c_stride,
                      .epilogue = g.epilogue,
                      .panels = ceil_div(g.n, width),
                      .runs = y.kernel,
                      .run_stride = row_floats_});
    }
    finish(a.finisher, {a.output, x.output, outputs, outputs});
  }

 private:
  void run_images(const ConvArrays& a, float* scratch, const Parallel& parallel) const {
    const int64_t height = shape_.window[0].output, pitch = shape_.window[1].output * shape_.output_channels;
    const int64_t image_size = volume(shape_.window, &WindowAxis::input) * shape_.input_channels;
    parallel(shape_.batch * height, grain_for(pitch * depth_), [&](int64_t begin, int64_t end, int32_t worker) {
      for (int64_t i = begin; i < end; ++i) {
        run_row(advanced(a, i / height * image_size, i * pitch), whole_image(shape_), i % height,
                scratch + worker * staged_floats_);
      }
    });
  }

  Gemm product(const ConvArrays& a, int64_t group, Span pixels, Span columns, Matrix patches) const {
    const int64_t stride = shape_.output_channels, channel = group * shape_.group_outputs() + columns.begin;
    const int64_t offset = pixels.begin * stride + channel;
    return {.m = pixels.size(),
            .n = columns.size(),
            .k = depth_,
            .a = patches,
            .packed_b = a.weights + group * group_floats_ + columns.begin * depth_,
            .c = a.output + offset,
            .c_stride = stride,
            .epilogue = {.column_bias = a.bias ? a.bias + channel : nullptr,
                         .residual = a.residual ? a.residual + offset : nullptr,
                         .residual_stride = stride,
                         .clamp = a.clamp,
                         .finisher = a.finisher}};
  }

  ConvShape shape_;
  bool in_place_ = std::ranges::all_of(shape_.window, is_pointwise);
  int64_t taps_ = volume(shape_.window, &WindowAxis::kernel);
  int64_t depth_ = taps_ * shape_.group_inputs();
  int64_t pixels_ = shape_.batch * volume(shape_.window, &WindowAxis::output);
  int64_t group_floats_ = packed_b_size(depth_, shape_.group_outputs()) / sizeof(float);
  /// Working row by row reads all the weights for each row, so they must be small enough to stay in the L2 cache.
  static constexpr int64_t kMostWeightsByRows = 80 * 1024;
  /// Whether to compute each row of output straight from padded input rows, instead of gathering patches.
  bool by_rows_ = !in_place_ && shape_.groups == 1 && shape_.window[1].dilation == 1 && depth_ > 0 &&
                  (shape_.window[1].output >= kLongRowPixels) && (group_floats_ <= kMostWeightsByRows);
  int64_t row_floats_ =
      ((shape_.window[1].output - 1) * shape_.window[1].stride + shape_.window[1].kernel) * shape_.input_channels;
  int64_t staged_floats_ = round_up(shape_.window[0].kernel * row_floats_, kMaxLanes);
  /// Each block of pixels reads all the weights, so large weights need a large block to pay for that. Otherwise a small
  /// block is better, because its patches stay in a nearer cache.
  static constexpr int64_t kLargeWeightFloats = 64 * 1024, kLargeBlockPixels = 108, kSmallBlockPixels = 48;
  bool has_large_weights_ = (depth_ * shape_.group_outputs()) > kLargeWeightFloats;
  int64_t block_ = round_up(even_piece(pixels_, has_large_weights_ ? kLargeBlockPixels : kSmallBlockPixels), kTileRows);
  int64_t block_floats_ = round_up(block_ * depth_ + kMaxLanes, kMaxLanes);
};

/// The window as one axis over all the pixels of an image, if it moves along only one of its two axes.
std::optional<WindowAxis> as_one_axis(const WindowAxis& y, const WindowAxis& x) {
  if (is_pointwise(y) && y.input == 1) return x;
  if (!is_pointwise(x) || (y.stride > 1 && x.input > 1)) return std::nullopt;
  return WindowAxis{.input = y.input * x.input,
                    .output = y.output * x.input,
                    .kernel = y.kernel,
                    .stride = y.stride,
                    .dilation = y.dilation * x.input,
                    .pad_begin = y.pad_begin * x.input};
}

}  // namespace

std::unique_ptr<Conv> plan_channels_last(const ConvShape& given, bool allow_winograd) {
  if (given.window.size() > 2) return plan_row_product(given, Direction::kPlain);
  ConvShape shape = given;
  if (shape.window.size() == 1) shape.window.insert(shape.window.begin(), WindowAxis());
  if (shape.group_inputs() == 1 && shape.group_outputs() == 1) return std::make_unique<PixelDepthwise>(shape);
  // A window that moves along one long axis can use the 1-D methods. Short rows are faster with patches gathered
  // across the batch.
  const std::optional<WindowAxis> line = as_one_axis(shape.window[0], shape.window[1]);
  const bool is_long = line && line->output >= kLongRowPixels && !is_pointwise(*line) &&
                       row_product_supports(line->stride, line->extent());
  // An image with few channels may be a stage of a `ConvChain`, which needs `run_row`. The 1-D methods lack that.
  constexpr int64_t kFewChannels = 8;
  const bool may_be_chained = shape.group_inputs() < kFewChannels && shape.window[0].input > 1;
  if (!is_long || may_be_chained) return std::make_unique<PixelProduct>(shape);
  shape.window = {*line};
  if (allow_winograd && winograd_pays_along_rows(shape)) return plan_winograd_rows(shape);
  return plan_row_product(shape, Direction::kPlain);
}

void pool_channels_last(PoolKind kind, const Window& window, int64_t batch, int64_t channels, const float* input,
                        float* output, const Parallel& parallel) {
  const int64_t rows = window[0].output, row_size = window[1].output * channels;
  const int64_t image_size = volume(window, &WindowAxis::input) * channels;
  parallel(batch * rows, grain_for(row_size * volume(window, &WindowAxis::kernel) * 4),
           [&](int64_t begin, int64_t end, int32_t) {
             for (int64_t i = begin; i < end; ++i)
               HWY_DYNAMIC_DISPATCH(pool_row)(kind, window, channels, i % rows, input + i / rows * image_size,
                                              output + i * row_size);
           });
}

}  // namespace ferrule::kernels
#endif
