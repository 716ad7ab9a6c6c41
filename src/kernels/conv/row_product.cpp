// A convolution whose channels are last, plain or transposed and of any rank, with no matrix of patches.
//
// Along the last axis, the windows of neighbouring outputs start a fixed distance apart, and so do the taps of one
// window. So a row of the input can be the left operand of a GEMM with no copy. Only a block that touches the padding
// is copied first. Each tap of the earlier axes adds one such product to the output.
//
// In a transposed convolution with the stride s, every s-th output meets the same taps. Each of these phases is a plain
// convolution with a stride of 1.
#include <numeric>
#include <ranges>

#include "conv/bands.hpp"
#include "conv/methods.hpp"

namespace ferrule::kernels {
namespace {

/// Enough pixels to repay reading the weights from the last-level cache.
constexpr int64_t kBlockPixels = 192;

class RowProduct final : public Conv {
 public:
  RowProduct(ConvShape shape, Direction direction) : shape_(std::move(shape)), direction_(direction) {
    std::iota(tap_order_.begin(), tap_order_.end(), 0);
    if (is_transposed()) {
      add_transposed_phases();
    } else {
      phases_.push_back({.first_input = -x_.pad_begin, .taps = x_.kernel});
    }
    reach_ = {phases_[0].first_input, phases_[0].first_input + 1};
    for (const Phase& phase : phases_) {
      if (phase.taps == 0) continue;
      reach_ = {std::min(reach_.begin, phase.first_input),
                std::max(reach_.end, phase.first_input + (phase.taps - 1) * tap_step_ + 1)};
    }
    staged_floats_ = round_up((block_ * input_step_ + reach_.size()) * shape_.input_channels, kMaxLanes);
  }

  std::string_view method() const override { return is_transposed() ? "transposed rows" : "channels-last product"; }
  size_t packed_size() const override { return shape_.groups * group_floats_ * sizeof(float); }
  size_t scratch_size(int32_t threads) const override { return threads * staged_floats_ * sizeof(float); }

  void pack(const float* weights, float* packed) const override {
    std::vector<int64_t> taps(outer_taps_ * x_.kernel);
    for (int64_t i = 0; i < std::ssize(taps); ++i) taps[i] = i - i % x_.kernel + tap_order_[i % x_.kernel];
    pack_for_pixels(shape_, direction_, taps, weights, packed);
  }

  void run(const ConvArrays& arrays, void* scratch, const Parallel& parallel) const override {
    const int64_t blocks = ceil_div(positions_, block_), units = shape_.batch * outer_outputs_ * blocks;
    const int64_t parts = shape_.groups == 1 ? parts_for(units, parallel.threads) : 1;
    parallel(units * parts, grain_for(block_ * depth_ * shape_.output_channels / parts),
             [&](int64_t begin, int64_t end, int32_t worker) {
               for (int64_t i = begin; i < end; ++i) {
                 const int64_t first = i / parts % blocks * block_;
                 const Task task{.row = i / parts / blocks,
                                 .positions = {first, std::min(first + block_, positions_)},
                                 .filters = share(shape_.group_outputs(), panel_width(), i % parts, parts)};
                 if (task.filters.size() > 0)
                   compute(arrays, task, static_cast<float*>(scratch) + worker * staged_floats_);
               }
             });
  }

 private:
  /// The outputs that meet the same taps. Output `j` of phase `p` is pixel `j * output_step_ + p`, and its first tap
  /// reads pixel `j * input_step_ + first_input`. The phase's taps are consecutive in the packed weights, from
  /// `first_tap` on.
  struct Phase {
    int64_t first_input = 0, first_tap = 0, taps = 0;
  };

  struct Task {
    int64_t row;     ///< Of the output, counted over the batch and the earlier axes.
    Span positions;  ///< In each phase.
    Span filters;    ///< In each group.
  };

  /// One tap of the earlier axes: the input pixel at the start of the task's reach, and the tap's place in the weights.
  struct Layer {
    const float* input;
    int64_t depth;
    bool is_first, is_last;
  };

  bool is_transposed() const { return direction_ == Direction::kTransposed; }

  /// The packing must not depend on the padding, which may follow from the input's size.
  void add_transposed_phases() {
    const auto residue = [&](int64_t tap) { return tap * x_.dilation % x_.stride; };
    std::ranges::sort(tap_order_, {}, [&](int64_t tap) { return std::pair(residue(tap), -tap); });
    for (int64_t index = 0; index < x_.stride; ++index) {
      const auto taps = std::ranges::equal_range(tap_order_, (index + x_.pad_begin) % x_.stride, {}, residue);
      const int64_t shift = taps.empty() ? 0 : taps.front() * x_.dilation;
      phases_.push_back({.first_input = (index + x_.pad_begin - shift) / x_.stride,
                         .first_tap = taps.begin() - tap_order_.begin(),
                         .taps = std::ssize(taps)});
    }
  }

  /// The input row that a tap of the earlier axes connects with an output row of one image, or -1.
  int64_t source_row(int64_t row, int64_t tap) const {
    if (!is_transposed()) return locate(outer_, row, tap, &WindowAxis::output, &WindowAxis::input);
    int64_t result = 0, scale = 1;
    for (const WindowAxis& axis : std::views::reverse(outer_)) {
      const int64_t distance = row % axis.output - axis.source(0, tap % axis.kernel);
      if (distance < 0 || distance % axis.stride != 0 || distance / axis.stride >= axis.input) return -1;
      result += distance / axis.stride * scale;
      scale *= axis.input;
      row /= axis.output;
      tap /= axis.kernel;
    }
    return result;
  }

  /// The pixels of one input row that the task reads, with zeros for those in the padding.
  const float* pixels_for(const float* row, const Task& task, float* staged) const {
    const int64_t channels = shape_.input_channels, first = task.positions.begin * input_step_ + reach_.begin;
    const int64_t count = (task.positions.size() - 1) * input_step_ + reach_.size();
    const Span valid = inside(first, 1, count, x_.input);
    if (valid.size() == count) return row + first * channels;
    std::fill_n(staged, count * channels, 0.0f);
    if (valid.size() > 0)
      std::copy_n(row + (first + valid.begin) * channels, valid.size() * channels, staged + valid.begin * channels);
    return staged;
  }

  void compute(const ConvArrays& a, const Task& task, float* staged) const {
    const int64_t row = task.row % outer_outputs_, row_floats = x_.input * shape_.input_channels;
    const float* image = a.input + task.row / outer_outputs_ * volume(outer_, &WindowAxis::input) * row_floats;
    int64_t last = outer_taps_ - 1;
    while (last >= 0 && source_row(row, last) < 0) --last;
    // A row that meets only padding still needs its bias and epilogue.
    if (last < 0) add_layer(a, task, {.input = nullptr, .depth = 0, .is_first = true, .is_last = true});
    for (int64_t tap = 0, added = 0; tap <= last; ++tap) {
      const int64_t source = source_row(row, tap);
      if (source < 0) continue;
      add_layer(a, task,
                {.input = pixels_for(image + source * row_floats, task, staged),
                 .depth = tap * x_.kernel * inputs_,
                 .is_first = added++ == 0,
                 .is_last = tap == last});
    }
    const int64_t first = task.positions.begin * output_step_,
                  end = std::min(task.positions.end * output_step_, x_.output);
    const int64_t stride = shape_.output_channels, columns = shape_.groups == 1 ? task.filters.size() : stride;
    finish(a.finisher,
           {a.output + (task.row * x_.output + first) * stride + task.filters.begin, end - first, columns, stride});
  }

  void add_layer(const ConvArrays& a, const Task& task, const Layer& layer) const {
    for (int64_t group = 0; group < shape_.groups; ++group) {
      for (int64_t filter = task.filters.begin; filter < task.filters.end; filter += panel_width()) {
        for (int64_t phase = 0; phase < std::ssize(phases_); ++phase) add_panel(a, task, layer, group, filter, phase);
      }
    }
  }

  void add_panel(const ConvArrays& a, const Task& task, const Layer& layer, int64_t group, int64_t filter,
                 int64_t index) const {
    const Phase& phase = phases_[index];
    const int64_t rows = std::min(task.positions.end, ceil_div(x_.output - index, output_step_)) - task.positions.begin;
    if (rows <= 0) return;
    const int64_t outputs = shape_.group_outputs(), channel = group * outputs + filter, pixel = shape_.input_channels;
    const int64_t offset =
        (task.row * x_.output + task.positions.begin * output_step_ + index) * shape_.output_channels + channel;
    const int64_t c_stride = output_step_ * shape_.output_channels, b_stride = panel_stride(outputs - filter);
    const float* weights =
        a.weights + group * group_floats_ + filter * depth_ + (layer.depth + phase.first_tap * inputs_) * b_stride;
    const int64_t taps = layer.input != nullptr ? phase.taps : 0, step = even_piece(taps, kPassDepth / inputs_);
    const bool is_joined = tap_step_ * pixel == inputs_;  // Whether the taps are neighbours in memory.

    for (int64_t tap = 0; tap == 0 || tap < taps; tap += step) {
      const int64_t count = std::min(step, taps - tap);
      Epilogue epilogue{.residual = a.output + offset, .residual_stride = c_stride};
      if (layer.is_first && tap == 0) {
        epilogue.column_bias = a.bias ? a.bias + channel : nullptr;
        epilogue.residual = a.residual ? a.residual + offset : nullptr;
      }
      if (layer.is_last && tap + count == taps) epilogue.clamp = a.clamp;
      const float* input =
          count == 0 ? a.input
                     : layer.input + (phase.first_input - reach_.begin + tap * tap_step_) * pixel + group * inputs_;
      multiply_panel({.rows = rows,
                      .columns = std::min(panel_width(), outputs - filter),
                      .depth = is_joined || count == 0 ? count * inputs_ : inputs_,
                      .a = {input, count == 0 ? 0 : input_step_ * pixel},
                      .b = {weights + tap * inputs_ * b_stride, b_stride},
                      .c = a.output + offset,
                      .c_stride = c_stride,
                      .epilogue = epilogue,
                      .runs = is_joined || count == 0 ? 1 : count,
                      .run_stride = count == 0 ? 0 : tap_step_ * pixel});
    }
  }

  ConvShape shape_;
  Direction direction_;
  WindowAxis x_ = shape_.window.back();
  Window outer_{shape_.window.begin(), shape_.window.end() - 1};
  int64_t outer_outputs_ = volume(outer_, &WindowAxis::output), outer_taps_ = volume(outer_, &WindowAxis::kernel);
  int64_t inputs_ = shape_.group_inputs(), depth_ = outer_taps_ * x_.kernel * inputs_;
  int64_t group_floats_ = packed_b_size(depth_, shape_.group_outputs()) / sizeof(float);

  // In pixels.
  int64_t input_step_ = is_transposed() ? 1 : x_.stride, output_step_ = is_transposed() ? x_.stride : 1;
  int64_t tap_step_ = is_transposed() ? x_.dilation / std::gcd(x_.dilation, x_.stride) : x_.dilation;
  int64_t positions_ = ceil_div(x_.output, output_step_);
  int64_t block_ = round_up(even_piece(positions_, kBlockPixels), kTileRows);
  Span reach_{};  ///< What the first position of a block reads, over all phases.

  std::vector<int64_t> tap_order_ = std::vector<int64_t>(x_.kernel);
  std::vector<Phase> phases_;
  int64_t staged_floats_ = 0;
};

}  // namespace

void pack_for_pixels(const ConvShape& shape, Direction direction, std::span<const int64_t> taps, const float* weights,
                     float* packed) {
  const int64_t inputs = shape.group_inputs(), outputs = shape.group_outputs(), width = panel_width();
  const int64_t count = std::ssize(taps), depth = count * inputs;
  const int64_t packed_floats = packed_b_size(depth, outputs) / sizeof(float);
  Matrix filters =
      direction == Direction::kPlain ? Matrix{weights, count, depth} : Matrix{weights, outputs * count, count};
  for (int64_t group = 0; group < shape.groups; ++group) {
    for (int64_t first = 0; first < outputs; first += width) {
      const int64_t stride = panel_stride(outputs - first);
      for (int64_t i = 0; i < count; ++i) {
        Matrix tap = filters.from(0, first);
        tap.data += taps[i];
        pack_panel(tap, inputs, std::min(width, outputs - first), packed + first * depth + i * inputs * stride, stride);
      }
    }
    filters.data += outputs * depth;
    packed += packed_floats;
  }
}

std::unique_ptr<Conv> plan_row_product(const ConvShape& shape, Direction direction) {
  return std::make_unique<RowProduct>(shape, direction);
}

}  // namespace ferrule::kernels
