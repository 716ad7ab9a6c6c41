#include "conv/bands.hpp"

#include <ranges>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/bands.cpp"
#include <hwy/foreach_target.h>

#include "gemm/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::kernels::HWY_NAMESPACE {
namespace {

/// Loads every `kStride`th float from `kStride` whole vectors.
template <int kStride>
HWY_INLINE Vector load_every(const float* from) {
  static_assert(kStride == 1 || kStride == 2);
  const Vector first = hn::LoadU(kFloats, from);
  return kStride == 1 ? first : hn::ConcatEven(kFloats, hn::LoadU(kFloats, from + kLanes), first);
}

// These write whole vectors in order of address, so the next run overwrites whatever spills past the end of this one.

HWY_INLINE void fill(Vector value, float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) hn::StoreU(value, kFloats, to + i);
}

/// Copies every `stride`th float, of which `readable` may be touched. `kStride` is that stride, or 0 for any.
template <int kStride>
HWY_INLINE void gather(const float* from, int64_t stride, int64_t count, int64_t readable, float* to) {
  int64_t i = 0;
  if constexpr (kStride != 0) {
    const int64_t whole = std::min(count, readable / kStride - kLanes + 1);
    for (; i < whole; i += kLanes) hn::StoreU(load_every<kStride>(from + i * kStride), kFloats, to + i);
  }
  for (; i < count; ++i) to[i] = from[i * stride];
}

template <int kStride>
void stage_phase(const Bands& b, const Band& band, const float* input, int64_t count, int64_t phase, float padding,
                 float* staged) {
  const WindowAxis x = b.x, y = b.y;
  const int64_t pitch = b.pitch, row_step = b.row_step, end = count * b.input_size;
  const int64_t left = x.source(band.x, 0) + phase;
  const Span valid = inside(left, kStride ? kStride : x.stride, pitch, x.input);
  const int64_t rows = (band.rows - 1) * row_step + y.extent();
  const Vector pad = hn::Set(kFloats, padding);
  for (int64_t channel = 0; channel < count; ++channel) {
    for (int64_t plane = 0; plane < b.planes; ++plane) {
      const int64_t slice = b.earlier.empty() ? 0 : b.source_slice(band.slice, plane);
      const int64_t origin = channel * b.input_size + slice * y.input * x.input + left + valid.begin * x.stride;
      const int64_t height = slice < 0 || valid.size() == 0 ? 0 : y.input;
      float* to = staged + channel * b.channel_size + plane * b.plane_size;
      for (int64_t row = 0, source = y.source(band.y, 0), run = 0; row < rows; ++row, ++source, to += pitch) {
        if (source >= 0 && source < height) {
          const int64_t start = origin + source * x.input;
          fill(pad, to, valid.begin);
          gather<kStride>(input + start, x.stride, valid.size(), end - start, to + valid.begin);
          fill(pad, to + valid.end, pitch - valid.end);
        } else {
          fill(pad, to, pitch);
        }
        if (++run == row_step) {
          run = 0;
          source += y.stride - row_step;
        }
      }
    }
  }
}

/// Makes each row of a panel from `count` vectors of one tap. `kCount` is that count, or 0 for any.
template <int kCount>
HWY_INLINE void copy_pieces(const float* staged, const int64_t* offsets, int64_t depth, const int64_t* from,
                            const int64_t* to, int64_t count, float* panel) {
  for (int64_t k = 0; k < depth; ++k, panel += kWidth) {
    const float* tap = staged + offsets[k];
    const auto copy = [&](int64_t i)
                          HWY_ATTR { hn::StoreU(hn::LoadU(kFloats, tap + from[i]), kFloats, panel + to[i]); };
    FERRULE_UNROLL for (int i = 0; i < kCount; ++i) copy(i);
    for (int64_t i = 0; kCount == 0 && i < count; ++i) copy(i);
  }
}

}  // namespace

void stage_band(const Bands& b, const Band& band, const float* input, int64_t count, float padding, float* staged) {
  const auto stage = b.x.stride == 1 ? stage_phase<1> : b.x.stride == 2 ? stage_phase<2> : stage_phase<0>;
  for (int64_t phase = 0; phase < b.phases; ++phase) {
    stage(b, band, input, count, phase, padding, staged + phase * b.phase_size);
  }
}

void pack_band(const Bands& b, const Band& band, const float* staged, Span depth, Span columns, float* panel) {
  // The panel's columns as pieces of at most a vector, each from one output row.
  int64_t from[kWidth] = {}, to[kWidth] = {}, pieces = 0;
  for (int64_t done = 0, row = columns.begin / band.columns, x = columns.begin % band.columns; done < columns.size();) {
    from[pieces] = row * b.row_step * b.pitch + x;
    to[pieces++] = done;
    const int64_t length = std::min(kLanes, band.columns - x);
    done += length;
    x += length;
    if (x == band.columns) {
      x = 0;
      ++row;
    }
  }
  const int64_t* offsets = b.offsets.data() + depth.begin;
  switch (pieces) {
    case 2: return copy_pieces<2>(staged, offsets, depth.size(), from, to, pieces, panel);
    case 3: return copy_pieces<3>(staged, offsets, depth.size(), from, to, pieces, panel);
    case 4: return copy_pieces<4>(staged, offsets, depth.size(), from, to, pieces, panel);
    case 5: return copy_pieces<5>(staged, offsets, depth.size(), from, to, pieces, panel);
    default: return copy_pieces<0>(staged, offsets, depth.size(), from, to, pieces, panel);
  }
}

}  // namespace ferrule::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::kernels {

HWY_EXPORT(stage_band);
HWY_EXPORT(pack_band);

Bands::Bands(const Window& window, int64_t channel_floats, int64_t max_outputs)
    : earlier(window),
      input_size(volume(window, &WindowAxis::input)),
      output_size(volume(window, &WindowAxis::output)),
      taps(volume(window, &WindowAxis::kernel)) {
  for (WindowAxis* axis : {&x, &y}) {
    if (earlier.empty()) break;
    *axis = earlier.back();
    earlier.pop_back();
  }
  slices_ = volume(earlier, &WindowAxis::output);
  planes = volume(earlier, &WindowAxis::kernel);
  phases = std::min(x.stride, x.extent());
  row_step = std::min(y.stride, y.extent());

  // A band may exceed its cache budget to reach these sizes, since a tiny band would spend its time on staging.
  constexpr int64_t kLeastColumns = 256, kLeastOutputs = 64;
  const int64_t budget = channel_floats / (planes * phases);
  const int64_t fitting_columns = std::clamp<int64_t>(budget / y.extent(), kLeastColumns, kMaxColumns);
  columns_ = x.output <= fitting_columns ? std::max<int64_t>(x.output, 1)
                                         : round_up(even_piece(x.output, fitting_columns), 2 * kMaxLanes);
  pitch = columns_ + (x.extent() - 1) / x.stride;
  const int64_t fitting_rows = (budget / pitch - y.extent()) / row_step + 1;
  const int64_t rows = std::min(max_outputs / columns_, std::max(fitting_rows, ceil_div(kLeastOutputs, columns_)));
  rows_ = columns_ < x.output ? 1 : std::min(std::max<int64_t>(y.output, 1), round_up(even_piece(y.output, rows), 4));
  row_bands_ = ceil_div(y.output, rows_);
  column_bands_ = ceil_div(x.output, columns_);
  plane_size = ((rows_ - 1) * row_step + y.extent()) * pitch;
  channel_size = planes * plane_size;
}

void Bands::lay_out(int64_t stacked, int64_t indexed) {
  channels = stacked;
  phase_size = channels * channel_size;
  offsets.reserve(indexed * taps);
  for (int64_t plane = 0; plane < indexed * planes; ++plane) {
    for (int64_t row = 0; row < y.extent(); row += y.dilation) {
      for (int64_t column = 0; column < x.extent(); column += x.dilation) {
        offsets.push_back(column % x.stride * phase_size + plane * plane_size + row * pitch + column / x.stride);
      }
    }
  }
}

Bands Bands::across_channels(const Window& window, int64_t channels) {
  constexpr int64_t kFloats = 64 * 1024;  // Half of an L2 cache of 512 KiB.
  constexpr int64_t kMostOutputs = 2048;  // Even with few channels, a large image makes enough bands to share.
  Bands bands(window, kFloats / std::max<int64_t>(channels, 1), kMostOutputs);
  bands.lay_out(channels, channels);
  return bands;
}

Bands Bands::per_channel(const Window& window) {
  constexpr int64_t kFloats = 3 * 1024;  // Leaves room in the first-level cache for the input and the output.
  Bands bands(window, kFloats, kFloats);
  bands.lay_out(std::clamp<int64_t>(kFloats / (bands.channel_size * bands.phases), 1, 16), 1);
  return bands;
}

Band Bands::at(int64_t index) const {
  const int64_t column = index % column_bands_ * columns_;
  const int64_t row = index / column_bands_ % row_bands_ * rows_;
  const int64_t slice = index / column_bands_ / row_bands_;
  return {.slice = slice,
          .y = row,
          .rows = std::min(rows_, y.output - row),
          .x = column,
          .columns = std::min(columns_, x.output - column),
          .offset = (slice * y.output + row) * x.output + column};
}

int64_t locate(const Window& window, int64_t position, int64_t tap, int64_t WindowAxis::* from,
               int64_t WindowAxis::* to) {
  int64_t result = 0, scale = 1;
  for (const WindowAxis& axis : std::views::reverse(window)) {
    const int64_t place = axis.source(position % axis.*from, tap % axis.kernel);
    if (place < 0 || place >= axis.*to) return -1;
    result += place * scale;
    scale *= axis.*to;
    position /= axis.*from;
    tap /= axis.kernel;
  }
  return result;
}

void Bands::stage(const Band& band, const float* input, int64_t count, float padding, float* staged) const {
  HWY_DYNAMIC_DISPATCH(stage_band)(*this, band, input, count, padding, staged);
}

void Bands::pack_patches(const Band& band, const float* staged, Span depth, Span columns, float* panel) const {
  HWY_DYNAMIC_DISPATCH(pack_band)(*this, band, staged, depth, columns, panel);
}

}  // namespace ferrule::kernels
#endif
