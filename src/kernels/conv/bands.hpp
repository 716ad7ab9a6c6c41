// Convolutions and pools work on bands: runs of output that are small enough for their input to stay in cache.
// That input is first staged: it is copied with its padding written out, and its columns are split into one phase for
// each remainder modulo the stride. Every tap is then a fixed offset, and neighbouring outputs read neighbouring
// floats, so the inner loops need not handle edges, strides, dilations or rank.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gemm/panel.hpp"
#include "kernels/pool.hpp"
#include "kernels/window.hpp"

namespace ferrule::kernels {

/// The indices `i` in `[0, count)` for which `first + i * step` lies in `[0, size)`.
inline Span inside(int64_t first, int64_t step, int64_t count, int64_t size) {
  const auto reach = [&](int64_t bound) {
    return std::min(count, bound <= first ? 0 : step == 1 ? bound - first : ceil_div(bound - first, step));
  };
  return {reach(0), reach(size)};
}

/// The taps of the window at `position` that lie inside the input.
inline Span taps_inside(const WindowAxis& axis, int64_t position) {
  return inside(axis.source(position, 0), axis.dilation, axis.kernel, axis.input);
}

/// The taps of the window at `position` that an average divides by.
inline int64_t counted_taps(PoolKind kind, const WindowAxis& axis, int64_t position) {
  const bool padded = kind == PoolKind::kAverageWithPadding;
  const int64_t before = padded ? axis.pad_begin : 0, after = padded ? axis.pad_end : 0;
  return inside(axis.source(position, 0) + before, axis.dilation, axis.kernel, before + axis.input + after).size();
}

/// Where a flat `tap` of the window at a flat `position` lands, or -1 in the padding. `from` names the sizes of the
/// grid that the window moves over, and `to` those of the grid that it lands on.
int64_t locate(const Window& window, int64_t position, int64_t tap, int64_t WindowAxis::* from,
               int64_t WindowAxis::* to);

/// Whole rows of the last two output axes, or a part of one row. Either way it is contiguous in the output.
struct Band {
  int64_t slice;  ///< The flat position along all earlier axes.
  int64_t y, rows;
  int64_t x, columns;
  int64_t offset;  ///< Within one channel of the output.
};

/// How one window's output is cut into bands, and how their input is staged.
class Bands {
 public:
  static constexpr int64_t kMaxColumns = 1024;

  /// Bands for a product over `channels` channels, which are all staged together.
  static Bands across_channels(const Window& window, int64_t channels);
  /// Bands for work on each channel alone. Small images are staged several at a time.
  static Bands per_channel(const Window& window);

  int64_t count() const { return slices_ * row_bands_ * column_bands_; }
  Band at(int64_t index) const;

  /// The floats that `stage` needs, with room for reading whole vectors past the end.
  int64_t staged_floats() const { return round_up(phases * phase_size + 4 * pitch * row_step + 64, kMaxLanes); }
  size_t scratch_size(int32_t threads) const { return threads * staged_floats() * sizeof(float); }
  float* staging_of(void* scratch, int32_t worker) const {
    return static_cast<float*>(scratch) + worker * staged_floats();
  }

  /// Stages up to `channels` channels, with `padding` outside them. Reads nothing outside those channels.
  void stage(const Band& band, const float* input, int64_t count, float padding, float* staged) const;

  /// Packs a panel of the matrix whose columns are the band's patches. May write a vector past its end.
  void pack_patches(const Band& band, const float* staged, Span depth, Span columns, float* panel) const;

  /// The input slice under one tap of the earlier axes, or -1 in the padding.
  int64_t source_slice(int64_t slice, int64_t tap) const {
    return locate(earlier, slice, tap, &WindowAxis::output, &WindowAxis::input);
  }

  /// Calls `body(band, first channel, channel count, staging)` for every band of `total` channels.
  template <class Body>
  void for_each_stack(int64_t total, void* scratch, const Parallel& parallel, Body body) const {
    const int64_t bands = count();
    const int64_t grain = grain_for(channels * channel_size * phases * 8);
    parallel(ceil_div(total, channels) * bands, grain, [&](int64_t begin, int64_t end, int32_t worker) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i / bands * channels;
        body(at(i % bands), first, std::min(channels, total - first), staging_of(scratch, worker));
      }
    });
  }

  Window earlier;  ///< The axes before the last two. Each of their taps is staged as a plane of its own.
  WindowAxis y, x;
  int64_t input_size, output_size;  ///< Of one channel.
  int64_t taps;                     ///< Of one channel.

  // Staged input is laid out as [phase][channel][plane][row][pitch].
  int64_t phases, channels = 1, planes, pitch = 0;
  int64_t row_step;  ///< Staged rows from one output row to the next. Rows that no window touches are left out.
  int64_t plane_size = 0, channel_size = 0, phase_size = 0;
  std::vector<int64_t> offsets;  ///< Of each tap of each channel, in the order of the weights.

 private:
  Bands(const Window& window, int64_t channel_floats, int64_t max_outputs);
  void lay_out(int64_t stacked, int64_t indexed);

  int64_t slices_, rows_, columns_, row_bands_, column_bands_;
};

}  // namespace ferrule::kernels
