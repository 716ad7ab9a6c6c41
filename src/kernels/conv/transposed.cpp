#include <algorithm>

#include "conv/bands.hpp"
#include "conv/methods.hpp"
#include "gemm/panel.hpp"
#include "kernels/conv.hpp"

namespace ferrule::kernels {
namespace {

/// Multiplies the transposed weights with a run of input positions, which gives what each tap contributes to each
/// output channel, and adds those contributions into place. Tasks own whole output channels, so none collide.
class Scatter final : public Conv {
 public:
  // These bound the rows and columns of one GEMM, so that its result is still in the cache when it is scattered.
  static constexpr int64_t kBlockRows = 96, kBlockPositions = 256;

  explicit Scatter(const ConvShape& shape)
      : shape_(shape),
        earlier_(shape.window),
        input_size_(volume(shape.window, &WindowAxis::input)),
        output_size_(volume(shape.window, &WindowAxis::output)),
        taps_(volume(shape.window, &WindowAxis::kernel)),
        channel_step_(even_piece(shape.group_outputs(), kBlockRows / taps_)),
        position_step_(even_piece(input_size_, kBlockPositions)) {
    if (earlier_.empty()) return;
    x_ = earlier_.back();
    earlier_.pop_back();
  }

  std::string_view method() const override { return "scatter"; }
  size_t scratch_size(int32_t threads) const override { return threads * worker_floats() * sizeof(float); }

  void run(const ConvArrays& arrays, void* scratch, const Parallel& parallel) const override {
    const int64_t outputs = shape_.group_outputs(), chunks = ceil_div(outputs, channel_step_);
    const int64_t grain = grain_for(channel_step_ * taps_ * shape_.group_inputs() * input_size_);
    parallel(shape_.batch * shape_.groups * chunks, grain, [&](int64_t begin, int64_t end, int32_t worker) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i % chunks * channel_step_;
        compute(arrays, i / chunks, {first, std::min(outputs, first + channel_step_)},
                static_cast<float*>(scratch) + worker * worker_floats());
      }
    });
  }

 private:
  int64_t worker_floats() const { return round_up(channel_step_ * taps_ * position_step_, kMaxLanes); }

  /// Computes some output channels of one group of one batch item.
  void compute(const ConvArrays& arrays, int64_t image, Span channels, float* terms) const {
    const int64_t inputs = shape_.group_inputs(), outputs = shape_.group_outputs(), group = image % shape_.groups;
    const int64_t offset = (image * outputs + channels.begin) * output_size_;
    float* output = arrays.output + offset;
    for (int64_t channel = 0; channel < channels.size(); ++channel) {
      const float bias = arrays.bias ? arrays.bias[group * outputs + channels.begin + channel] : 0;
      for (int64_t i = channel * output_size_; i < (channel + 1) * output_size_; ++i) {
        output[i] = arrays.residual ? arrays.residual[offset + i] + bias : bias;
      }
    }
    for (int64_t position = 0; position < input_size_; position += position_step_) {
      const int64_t count = std::min(position_step_, input_size_ - position);
      gemm({.m = channels.size() * taps_,
            .n = count,
            .k = inputs,
            .a = {arrays.weights + (group * inputs * outputs + channels.begin) * taps_, 1, outputs * taps_},
            .b = {arrays.input + image * inputs * input_size_ + position, input_size_},
            .c = terms,
            .c_stride = count});
      for (int64_t tap = 0; tap < taps_; ++tap) {
        add_tap(tap, {position, position + count}, channels.size(), terms + tap * count, output);
      }
    }
    const auto [low, high] = arrays.clamp;
    if (low != Clamp{}.min || high != Clamp{}.max) {
      std::transform(output, output + channels.size() * output_size_, output,
                     [=](float value) { return std::min(std::max(value, low), high); });
    }
    finish(arrays.finisher, {output, channels.size(), output_size_, output_size_});
  }

  /// Adds one tap's terms for a run of input positions to each of `channels` output channels.
  void add_tap(int64_t tap, Span positions, int64_t channels, const float* terms, float* output) const {
    for (int64_t position = positions.begin, length = 0; position < positions.end; position += length) {
      const int64_t column = position % x_.input;
      length = std::min(x_.input - column, positions.end - position);
      const int64_t row = target_row(position / x_.input, tap / x_.kernel);
      if (row < 0) continue;
      const int64_t first = x_.source(column, tap % x_.kernel), stride = x_.stride;
      const Span valid = inside(first, stride, length, x_.output);
      for (int64_t channel = 0; channel < channels; ++channel) {
        const float* from = terms + channel * taps_ * positions.size() + position - positions.begin;
        float* to = output + channel * output_size_ + row * x_.output;
        for (int64_t i = valid.begin; i < valid.end; ++i) to[first + i * stride] += from[i];
      }
    }
  }

  int64_t target_row(int64_t row, int64_t tap) const {
    return locate(earlier_, row, tap, &WindowAxis::input, &WindowAxis::output);
  }

  ConvShape shape_;
  Window earlier_;  ///< All axes but the last.
  WindowAxis x_;
  int64_t input_size_, output_size_, taps_, channel_step_, position_step_;
};

/// With strides of 1, a transposed convolution is a plain one with each filter mirrored and the input and output
/// channels exchanged. That form accumulates in registers, whereas `Scatter` accumulates in memory.
class Mirrored final : public Conv {
 public:
  explicit Mirrored(ConvShape shape) : shape_(std::move(shape)), taps_(volume(shape_.window, &WindowAxis::kernel)) {
    for (WindowAxis& axis : shape_.window) axis.pad_begin = axis.extent() - 1 - axis.pad_begin;
    plain_ = plan_conv(shape_, false);
  }

  static bool is_preferred_for(const ConvShape& shape) {
    const auto fits = [](const WindowAxis& axis) { return axis.stride == 1 && axis.pad_begin < axis.extent(); };
    // The weights may have to be mirrored on every call, which takes this many input positions to pay for. With one
    // input channel in each group, `Scatter` would run GEMMs of depth 1, so mirroring is preferred at any size.
    constexpr int64_t kLeastPositions = 128;
    return std::ranges::all_of(shape.window, fits) &&
           (shape.group_inputs() == 1 || shape.batch * volume(shape.window, &WindowAxis::input) >= kLeastPositions);
  }

  std::string_view method() const override { return "mirrored"; }
  size_t scratch_size(int32_t threads) const override { return plain_->scratch_size(threads); }
  size_t packed_size() const override {
    return round_up(shape_.input_channels * shape_.group_outputs() * taps_, kMaxLanes) * sizeof(float);
  }

  void pack(const float* weights, float* packed) const override {
    const int64_t inputs = shape_.group_inputs(), outputs = shape_.group_outputs();
    for (int64_t filter = 0; filter < shape_.output_channels; ++filter) {
      for (int64_t input = 0; input < inputs; ++input) {
        const float* taps = weights + ((filter / outputs * inputs + input) * outputs + filter % outputs) * taps_;
        packed = std::reverse_copy(taps, taps + taps_, packed);
      }
    }
  }

  void run(const ConvArrays& arrays, void* scratch, const Parallel& parallel) const override {
    plain_->run(arrays, scratch, parallel);
  }

 private:
  ConvShape shape_;
  int64_t taps_;
  std::unique_ptr<Conv> plain_;
};

}  // namespace

std::unique_ptr<Conv> plan_conv_transpose(const ConvShape& shape) {
  if (shape.channels_last) return plan_row_product(shape, Direction::kTransposed);
  if (Mirrored::is_preferred_for(shape)) return std::make_unique<Mirrored>(shape);
  return std::make_unique<Scatter>(shape);
}

}  // namespace ferrule::kernels
