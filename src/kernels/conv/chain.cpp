#include "kernels/conv_chain.hpp"

#include "gemm/panel.hpp"

namespace ferrule::kernels {

ConvChain::ConvChain(std::span<const ConvShape> shapes) {
  for (const ConvShape& shape : shapes) {
    RowRing input{shape.window[0].input, shape.window[1].input * shape.input_channels};
    const int64_t band = band_floats_;
    if (!stages_.empty()) {
      // Padding between rows keeps those whose size is a power of two out of each other's cache sets.
      constexpr int64_t kRowGap = 11 * kMaxLanes;
      input = {.count = std::min(input.count, shape.window[0].extent()),
               .pitch = round_up(input.pitch, kMaxLanes) + kRowGap};
      band_floats_ += input.count * input.pitch;
    }
    stages_.push_back({shape, plan_conv(shape, false), input, band});
    own_floats_ = std::max<int64_t>(own_floats_, stages_.back().conv->scratch_size(1) / sizeof(float));
  }
  own_floats_ += band_floats_;
}

bool ConvChain::can_run() const {
  return stages_.size() <= kMaxStages &&
         std::ranges::all_of(stages_, [](const Stage& stage) { return stage.conv->has_rows(); });
}

void ConvChain::run(std::span<const ConvArrays> arrays, void* scratch, const Parallel& parallel) const {
  const ConvShape& last = stages_.back().shape;
  // Neighbouring parts both compute the intermediate rows at their border, so an image is cut into as few as possible.
  const int64_t parts = parts_for(last.batch, parallel.threads);
  parallel(last.batch * parts, 1, [&](int64_t begin, int64_t end, int32_t worker) {
    for (int64_t i = begin; i < end; ++i) {
      Sweep sweep{arrays, i / parts, static_cast<float*>(scratch) + worker * own_floats_};
      const Span rows = share(last.window[0].output, 1, i % parts, parts);
      produce(sweep, stages_.size() - 1, rows.begin, rows.end);
    }
  });
}

/// Computes the rows in `[begin, end)` that stage `index` has not done yet, each after the rows that it reads from the
/// previous stage.
void ConvChain::produce(Sweep& sweep, size_t index, int64_t begin, int64_t end) const {
  const auto& [shape, conv, input, band] = stages_[index];
  const WindowAxis& y = shape.window[0];
  int64_t& row = sweep.next[index];
  for (row = std::max(row, begin); row < std::min(end, y.output); ++row) {
    if (index > 0) produce(sweep, index - 1, y.source(row, 0), y.source(row, 0) + y.extent());
    const int64_t offset = (sweep.image * y.output + row) * shape.window[1].output * shape.output_channels;
    ConvArrays a = sweep.arrays[index];
    a.input = index > 0 ? sweep.scratch + band : a.input + sweep.image * input.count * input.pitch;
    if (a.residual) a.residual += offset;
    const Stage* after = index + 1 < stages_.size() ? &stages_[index + 1] : nullptr;
    a.output = after != nullptr ? sweep.scratch + after->band + after->input.offset(row) : a.output + offset;
    Finisher finisher;
    if (a.finisher != nullptr) {
      finisher = {a.finisher->apply, a.finisher->state, a.output, offset};
      a.finisher = &finisher;
    }
    conv->run_row(a, input, row, sweep.scratch + band_floats_);
  }
}

}  // namespace ferrule::kernels
