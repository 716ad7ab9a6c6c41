#include "conv/correlation.hpp"

#include "conv/window.hpp"
#include "kernels/gemm.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

/// Computes the gradient of a convolution's weights: the sum, over the batch, of each group's patches times its output
/// gradient. The GEMM gives the result transposed, so that the patches, which are the larger operand, need no packing.
/// Each thread sums a part of the batch.
class Correlation {
 public:
  Correlation(const kernels::ConvShape& shape, int64_t source, int64_t threads)
      : shape_(shape),
        sizes_(shape.window),
        source_(source),
        filters_(shape.group_outputs()),
        depth_(shape.group_inputs() * sizes_.taps),
        sum_count_(shape.output_channels * depth_),
        part_size_(sum_count_ + product(Ints{depth_, sizes_.output})),
        parts_(std::clamp<int64_t>(shape.batch / items_per_task(sum_count_ * sizes_.output / 8), 1, threads)),
        runs_(tap_runs(shape.window)) {}

  int64_t scratch_floats() const { return product(Ints{parts_, part_size_}); }

  void operator()(const Call& call) const {
    call.parallel_for(parts_, 1, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) sum_part(call, part);
    });
    float* out = call.out<float>().data();
    std::fill_n(out, sum_count_, 0.0f);
    for (int64_t part = 0; part < parts_; ++part) {
      for (int64_t filter = 0; filter < shape_.output_channels; ++filter) {
        const float* sums =
            call.scratch<float>() + part * part_size_ + filter / filters_ * filters_ * depth_ + filter % filters_;
        for (int64_t i = 0; i < depth_; ++i) out[filter * depth_ + i] += sums[i * filters_];
      }
    }
  }

 private:
  void sum_part(const Call& call, int64_t part) const {
    float *sums = call.scratch<float>() + part * part_size_, *patches = sums + sum_count_;
    std::fill_n(sums, part_size_, 0.0f);  // The padding among the patches stays zero.
    const float *x = call.in<float>(source_).data(), *dy = call.in<float>(1 - source_).data();
    const auto first_image = [&](int64_t of_part) { return shape_.batch * of_part / parts_ * shape_.groups; };
    for (int64_t image = first_image(part); image < first_image(part + 1); ++image) {
      const float* channels = x + image * shape_.group_inputs() * sizes_.input;
      for (const TapRun run : runs_)
        unfold_run(run, sizes_, shape_.window.back().stride, shape_.group_inputs(), channels, patches);
      float* group_sums = sums + image % shape_.groups * filters_ * depth_;
      kernels::gemm({.m = depth_,
                     .n = filters_,
                     .k = sizes_.output,
                     .a = {patches, sizes_.output},
                     .b = {dy + image * filters_ * sizes_.output, 1, sizes_.output},
                     .c = group_sums,
                     .c_stride = filters_,
                     .epilogue = {.residual = group_sums, .residual_stride = filters_}},
                    parts_ == 1 ? parallel(call) : kernels::Parallel());
    }
  }

  kernels::ConvShape shape_;
  WindowSizes sizes_;
  int64_t source_, filters_, depth_, sum_count_, part_size_, parts_;
  std::vector<TapRun> runs_;
};

}  // namespace

void prepare_correlation(Prepare& prepare, const kernels::ConvShape& shape, int64_t source) {
  Correlation correlation(shape, source, prepare.threads());
  prepare.scratch<float>(correlation.scratch_floats());
  prepare.run(std::move(correlation));
}

}  // namespace ferrule::ops
