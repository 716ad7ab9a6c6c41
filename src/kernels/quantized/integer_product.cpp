// An integer convolution as a matrix product, without an im2col matrix.
//
// A task computes a band of output rows. It first stages the input rows under them: it copies them with their padding
// written out, into one plane for each remainder of the vertical stride. Neighbouring windows then start a fixed
// distance apart, from one row of output into the next, and each tap lies at a fixed offset from that start. So the
// staged band is the left operand, with no further copy. A few positions at the end of each row belong to no output.
#include <cstring>
#include <optional>
#include <utility>

#include "conv/bands.hpp"
#include "conv/methods.hpp"
#include "quantized/amx.hpp"
#include "quantized/integer_strips.hpp"

namespace ferrule::kernels {
namespace {

constexpr int64_t kCacheLine = 64;
/// The most input bytes that a band reads, unless a few blocks need more. They share the L2 cache with the output.
constexpr int64_t kBandBytes = 128 << 10;
/// Weights up to this size stay in the L1 cache, so each block of rows is multiplied by all of them in turn.
constexpr int64_t kSmallWeightsBytes = 24 << 10;
/// The fewest byte multiply-adds that repay waking another thread.
constexpr int64_t kIntegerTaskWork = 16 * kTaskWork;

/// Reshapes the convolution to have at least two spatial axes. A pointwise one becomes a single column of all pixels.
ConvShape as_images(ConvShape shape) {
  for (WindowAxis& axis : shape.window) {
    if (axis.output == 1) axis.stride = 1;
  }
  if (std::ranges::all_of(shape.window, is_pointwise)) {
    const int64_t pixels = std::exchange(shape.batch, 1) * volume(shape.window, &WindowAxis::output);
    shape.window = {{.input = pixels, .output = pixels}};
  }
  if (shape.window.size() == 1) shape.window.emplace_back();
  return shape;
}

/// The positions in a staged row. The padding before each row also serves as the padding after the row before.
int64_t positions_per_row(const WindowAxis& x) {
  const int64_t needed = (x.output - 1) * x.stride + x.extent();
  const int64_t own = std::max(std::min(x.pad_begin + x.input, needed), needed - x.pad_begin);
  return std::max(ceil_div(own, x.stride), x.output);
}

class IntegerProduct final : public IntegerConv {
 public:
  IntegerProduct(const ConvShape& shape, const IntegerConvOptions& options)
      : layout_(shape, options), shape_(as_images(shape)) {
    for (int64_t tap = 0; tap < y_.kernel; ++tap) {
      const int64_t phase = tap * y_.dilation % y_.stride;
      if (std::ranges::count(phases_, phase) == 0) phases_.push_back(phase);
    }
    const int64_t planes = outer_taps_ * std::ssize(phases_);
    const int64_t most_positions = std::max(kBandBytes / std::max<int64_t>(planes * step_, 1), 4 * block_rows_);
    most_rows_ = std::min(y_.output, round_up(ceil_div(most_positions, pitch_), row_unit_));
    plane_size_ = (most_rows_ + extra_rows_) * row_size_;
    // AMX reads up to 15 positions before the first. The last run may be read to the end of its last word or tile.
    lead_ = round_up(kAmxRows * step_, kCacheLine);
    staged_size_ = in_place_ ? 0 : lead_ + round_up(planes * plane_size_ + 4 * layout_.run_words, kCacheLine);

    for (int64_t tap = 0; tap < layout_.runs * layout_.taps_per_run; tap += layout_.taps_per_run) {
      const int64_t down = tap / x_.kernel % y_.kernel * y_.dilation, across = tap % x_.kernel * x_.dilation;
      const int64_t phase = std::ranges::find(phases_, down % y_.stride) - phases_.begin();
      const int64_t plane = tap / x_.kernel / y_.kernel * std::ssize(phases_) + phase;
      run_offsets_.push_back(plane * plane_size_ + down / y_.stride * row_size_ + across * pixel_size_);
    }
  }

  size_t packed_size() const override { return layout_.packed_size(); }
  void pack(const IntegerWeights& weights, void* packed) const override { layout_.pack(weights, packed); }

  size_t scratch_size(int32_t threads) const override {
    return ResultWriter::scratch_size(shape_.output_channels) + threads * worker_size();
  }

  void run(const IntegerArrays& arrays, void* scratch, const Parallel& parallel) const override {
    const ResultWriter writer(arrays, shape_.output_channels, layout_.unit, scratch);
    uint8_t* const workers = static_cast<uint8_t*>(scratch) + ResultWriter::scratch_size(shape_.output_channels);
    const int64_t images = shape_.batch * slices_, row_work = x_.output * layout_.ones_offset() * 4;
    const double shares = static_cast<double>(images * y_.output) * static_cast<double>(row_work) / kIntegerTaskWork;
    const auto threads = static_cast<int32_t>(std::clamp<double>(shares, 1, parallel.threads));

    // Threads split whichever is larger, the input or the weights, so that each thread reads only a part of it.
    int64_t bands = ceil_div(y_.output, most_rows_), parts = parts_for(images * bands, threads);
    if (parts > 1 && (panels_ < parts || y_.output * row_size_ >= 4 * layout_.ones_offset())) {
      bands = round_up(bands, parts);
      parts = 1;
    }
    const int64_t tasks = images * bands * parts;
    parallel(tasks, shares < 2 ? tasks : 1, [&](int64_t begin, int64_t end, int32_t worker) {
      std::optional<AmxTiles> tiles;
      if (layout_.unit == IntegerUnit::kTiles) tiles.emplace(layout_.tile_words);
      uint8_t* const own = workers + worker * worker_size();
      for (int64_t i = begin; i < end; ++i) {
        const int64_t image = i / parts / bands;
        const Span rows = share(y_.output, row_unit_, i / parts % bands, bands);
        if (rows.size() == 0) continue;
        if (!in_place_ && (i == begin || i % parts == 0)) stage(arrays, image, rows, own + lead_);
        // Where every position is an output, the band is one long row.
        const bool dense = pitch_ == x_.output;
        const int64_t width = dense ? rows.size() * pitch_ : x_.output;
        const Band band{.input = in_place_ ? arrays.input + rows.begin * row_size_ : own + lead_,
                        .first_pixel = (image * y_.output + rows.begin) * x_.output,
                        .width = width,
                        .pitch = dense ? width : pitch_,
                        .positions = (rows.size() - 1) * pitch_ + x_.output,
                        .row_sums = reinterpret_cast<int32_t*>(own + staged_size_)};
        multiply_band(writer, band, share(panels_, 1, i % parts, parts));
      }
    });
  }

 private:
  /// The left operand of one task. Of every `pitch` positions, the first `width` are outputs.
  struct Band {
    const uint8_t* input;
    int64_t first_pixel, width, pitch, positions;
    int32_t* row_sums;

    /// The first output at or after a position.
    int64_t skip_gap(int64_t position) const { return position % pitch < width ? position : round_up(position, pitch); }
    /// Up to `count` positions from `first`, which start and end with an output.
    Span block_at(int64_t first, int64_t count) const {
      const int64_t last = std::min(first + count, positions) - 1;
      return {first, last + 1 - std::max<int64_t>(last % pitch + 1 - width, 0)};
    }
  };

  /// The filters that one block computes: a few strips of one group.
  struct Panel {
    int64_t group, strip;
    Span filters;
  };

  int64_t worker_size() const {
    return staged_size_ + (layout_.sums_rows ? round_up(most_rows_ * pitch_, kMaxLanes) * sizeof(int32_t) : 0);
  }

  Panel panel_at(int64_t index) const {
    const int64_t group = index / group_panels_, strip = index % group_panels_ * kBlockVectors;
    const int64_t first = group * layout_.filters;
    const int64_t end = std::min((strip + kBlockVectors) * layout_.lanes, layout_.filters);
    return {group, strip, {first + strip * layout_.lanes, first + end}};
  }

  void fill(uint8_t* to, int64_t elements, int32_t value) const {
    if (layout_.element_size == 1) return void(std::memset(to, value, elements));
    std::fill_n(reinterpret_cast<int16_t*>(to), elements, value);
  }

  void copy(const uint8_t* from, int64_t elements, uint8_t* to) const {
    if (layout_.element_size == 1) return void(std::copy_n(from, elements, to));
    widen_bytes(from, elements, reinterpret_cast<int16_t*>(to));
  }

  void stage(const IntegerArrays& arrays, int64_t image, Span rows, uint8_t* plane) const {
    const int64_t channels = shape_.input_channels, line = x_.input * channels, size = layout_.element_size;
    const int64_t row_elements = pitch_ * x_.stride * channels, count = rows.size() + extra_rows_;
    const int64_t before = std::min(x_.pad_begin * channels, row_elements),
                  kept = std::min(line, row_elements - before);
    const int32_t padding = arrays.input_quantization.zero_point;
    for (int64_t tap = 0; tap < outer_taps_; ++tap) {
      const int64_t slice = locate(outer_, image % slices_, tap, &WindowAxis::output, &WindowAxis::input);
      const int64_t top = (image / slices_ * volume(outer_, &WindowAxis::input) + slice) * y_.input;
      for (const int64_t phase : phases_) {
        const int64_t first = y_.source(rows.begin, 0) + phase;
        const Span present = slice < 0 || kept == 0 ? Span{0, 0} : inside(first, y_.stride, count, y_.input);
        // Rows with no padding and no gaps between them are copied all at once.
        const int64_t together = y_.stride == 1 && kept == line && line == row_elements ? present.size() : 1;
        int64_t done = 0;
        for (int64_t row = present.begin; row < present.end; row += together) {
          const int64_t start = row * row_elements + before;
          if (start > done) fill(plane + done * size, start - done, padding);
          copy(arrays.input + (top + first + row * y_.stride) * line, together * kept, plane + start * size);
          done = start + together * kept;
        }
        fill(plane + done * size, count * row_elements - done, padding);
        plane += plane_size_;
      }
    }
  }

  void multiply_band(const ResultWriter& writer, const Band& band, Span panels) const {
    if (4 * layout_.ones_offset() <= kSmallWeightsBytes) {
      for (Span rows{0, 0}; (rows.begin = band.skip_gap(rows.end)) < band.positions;) {
        rows = band.block_at(rows.begin, block_rows_);
        for (int64_t i = panels.begin; i < panels.end; ++i)
          multiply(writer, band, rows, panel_at(i), i == panels.begin);
      }
      return;
    }
    // Otherwise each panel is multiplied by all blocks in turn, and each block prefetches a share of the next panel.
    const int64_t panel_size = 4 * kBlockVectors * layout_.strip_size();
    const int64_t share = round_up(ceil_div(panel_size, ceil_div(band.positions, block_rows_)), kCacheLine);
    for (int64_t i = panels.begin; i < panels.end; ++i) {
      const Panel panel = panel_at(i), next = panel_at(i + 1);
      int64_t fetched = 4 * layout_.strip_offset(next.group, next.strip);
      const int64_t end = i + 1 < panels.end ? std::min(fetched + panel_size, 4 * layout_.ones_offset()) : fetched;
      for (Span rows{0, 0}; (rows.begin = band.skip_gap(rows.end)) < band.positions;) {
        rows = band.block_at(rows.begin, block_rows_);
        const Span ahead{fetched, std::min(fetched + share, end)};
        multiply(writer, band, rows, panel, i == panels.begin, ahead);
        fetched = ahead.end;
      }
    }
  }

  /// Computes and writes one block, and meanwhile fetches the bytes `ahead` of the packed weights.
  void multiply(const ResultWriter& writer, const Band& band, Span rows, const Panel& panel, bool is_first_panel,
                Span ahead = {0, 0}) const {
    const int64_t sums_stride = kBlockVectors * layout_.lanes;
    alignas(64) int32_t buffer[(kAmxRows + kBlockRows) * kBlockVectors * kMaxLanes];
    int32_t* const sums = buffer + kAmxRows * sums_stride;
    const auto* packed = static_cast<const int32_t*>(writer.arrays.weights);
    IntegerBlock block{.input = band.input + rows.begin * step_ + panel.group * layout_.channels * layout_.element_size,
                       .rows = rows.size(),
                       .row_stride = step_,
                       .run_offsets = run_offsets_.data(),
                       .runs = layout_.runs,
                       .run_words = layout_.run_words,
                       .tile_words = layout_.tile_words,
                       .sums = sums};
    if (layout_.sums_rows && (is_first_panel || panel.strip == 0)) {
      static constexpr int32_t kZeros[kMaxLanes] = {};
      // Multiplying by a strip of ones gives the sum of each row.
      block.weights = packed + layout_.ones_offset();
      block.strips = 1;
      block.initial = kZeros;
      multiply_block_(block);
      for (int64_t i = 0; i < rows.size(); ++i) band.row_sums[rows.begin + i] = sums[i * sums_stride];
    }
    block.weights = packed + layout_.strip_offset(panel.group, panel.strip);
    block.strips = std::min(kBlockVectors, layout_.strips - panel.strip);
    block.initial = writer.initial + panel.filters.begin;
    block.ahead = reinterpret_cast<const uint8_t*>(packed) + ahead.begin;
    block.ahead_bytes = ahead.size();
    multiply_block_(block);
    if (layout_.sums_rows) {
      const int32_t* zero_points = FilterTotals(packed, writer.filters).zero_points + panel.filters.begin;
      subtract_row_sums(sums, rows.size(), band.row_sums + rows.begin, zero_points);
    }

    for (int64_t row = rows.begin / band.pitch; row * band.pitch < rows.end; ++row) {
      const int64_t start = row * band.pitch, to_pixel = band.first_pixel + row * band.width - start;
      const int64_t first = std::max(start, rows.begin), end = std::min(start + band.width, rows.end);
      writer.write(sums + (first - rows.begin) * sums_stride, {first + to_pixel, end + to_pixel}, panel.filters);
    }
  }

  StripLayout layout_;
  MultiplyBlock multiply_block_ = find_block_loop(layout_.unit);
  int64_t block_rows_ = layout_.unit == IntegerUnit::kTiles ? kBlockRows : kBlockRows / 6 * 6;
  int64_t group_panels_ = ceil_div(layout_.strips, kBlockVectors), panels_ = layout_.groups * group_panels_;

  ConvShape shape_;
  /// Bands cover the last two axes. Each position along the `outer_` axes is a slice, which is treated as an image.
  WindowAxis y_ = shape_.window.end()[-2], x_ = shape_.window.back();
  Window outer_{shape_.window.begin(), shape_.window.end() - 2};
  int64_t slices_ = volume(outer_, &WindowAxis::output), outer_taps_ = volume(outer_, &WindowAxis::kernel);

  int64_t pitch_ = positions_per_row(x_);
  int64_t pixel_size_ = shape_.input_channels * layout_.element_size;  // This and the sizes below are in bytes.
  int64_t step_ = x_.stride * pixel_size_, row_size_ = pitch_ * step_;
  /// A plane's extra rows beyond its band: those that the window's lower taps reach, and one for the last padding.
  int64_t extra_rows_ = (y_.extent() - 1) / y_.stride + (x_.pad_begin > 0 ? 1 : 0);
  int64_t row_unit_ = pitch_ == 1 ? block_rows_ : 1;  ///< Bands start at multiples of this.
  /// Whether the input can be the left operand without staging, and without any read going outside it.
  bool in_place_ = std::ranges::all_of(shape_.window, is_pointwise) && layout_.element_size == 1 &&
                   4 * layout_.run_words == layout_.channels &&
                   (layout_.unit != IntegerUnit::kTiles || y_.output >= kAmxRows);

  std::vector<int64_t> phases_, run_offsets_;
  int64_t most_rows_ = 0, plane_size_ = 0, lead_ = 0, staged_size_ = 0;
};

}  // namespace

std::unique_ptr<IntegerConv> plan_integer_product(const ConvShape& shape, const IntegerConvOptions& options) {
  return std::make_unique<IntegerProduct>(shape, options);
}

}  // namespace ferrule::kernels
