// GroupNormalization and InstanceNormalization of images whose channels are last.
#include "conv/window.hpp"
#include "kernels/channels.hpp"
#include "norm/statistics.hpp"
#include "support/epilogue.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

/// Each image is cut into blocks of pixels. The moments of each block's channels are found while it is in the cache,
/// and are then joined into those of each group. A second sweep normalises.
class PixelGroupNorm {
 public:
  explicit PixelGroupNorm(Prepare& prepare)
      : images_(prepare.dims()[0]),
        channels_(prepare.dims().back()),
        pixels_(prepare.size() / images_ / channels_),
        groups_(prepare.attr_or("num_groups", channels_)),
        epsilon_(prepare.attr<double>("epsilon")),
        epilogue_(EpiloguePlan::take(prepare)) {
    prepare.scratch<float>(images_ * (blocks_ + 1) * 2 * channels_);
  }

  void operator()(Call& call) const {
    const float* x = call.in<float>().data();
    float* const y = call.out<float>().data();
    for_each_block(call, [&](int64_t image, int64_t block, int64_t first, int64_t rows) {
      float* moments = row_of(call, image, block);
      kernels::column_moments(x + first, rows, channels_, moments, moments + channels_);
    });
    for (int64_t image = 0; image < images_; ++image) {
      for (int64_t group = 0; group < groups_; ++group) join_moments(call, image, group);
    }
    for_each_block(call, [&](int64_t image, int64_t /*block*/, int64_t first, int64_t rows) {
      const float* terms = row_of(call, image, blocks_);
      for (int64_t done = 0, step = 1 + kCachedElements / channels_; done < rows; done += step) {
        const int64_t at = first + done * channels_, count = std::min(step, rows - done);
        kernels::normalize_columns(x + at, count, channels_, terms, terms + channels_, call.in<float>(2).data(),
                                   y + at);
        epilogue_.finish(call.get()->follower_inputs, at, {y + at, count, channels_, channels_});
      }
    });
  }

 private:
  static constexpr int64_t kBlockPixels = 128;

  /// Two numbers for each channel: a block's moments, or after the last block each channel's mean and factor.
  float* row_of(const Call& call, int64_t image, int64_t block) const {
    return call.scratch<float>() + (image * (blocks_ + 1) + block) * 2 * channels_;
  }
  int64_t pixels_in(int64_t block) const { return std::min(kBlockPixels, pixels_ - block * kBlockPixels); }

  /// Calls `body(image, block, position of its first element, pixels)`.
  template <class Body>
  void for_each_block(const Call& call, Body body) const {
    call.parallel_for(images_ * blocks_, 1 + kTaskElements / (kBlockPixels * channels_),
                      [&](int64_t begin, int64_t end) {
                        for (int64_t i = begin; i < end; ++i) {
                          const int64_t image = i / blocks_, block = i % blocks_;
                          body(image, block, (image * pixels_ + block * kBlockPixels) * channels_, pixels_in(block));
                        }
                      });
  }

  void join_moments(const Call& call, int64_t image, int64_t group) const {
    const int64_t size = channels_ / groups_, first = group * size;
    // Summing offsets from one of the means avoids the cancellation that summing the raw means would cause.
    const double origin = row_of(call, image, 0)[first];
    double sum = 0, squares = 0;
    for (int64_t block = 0; block < blocks_; ++block) {
      const float* moments = row_of(call, image, block);
      for (int64_t c = first; c < first + size; ++c) {
        const double distance = moments[c] - origin, weighted = distance * static_cast<double>(pixels_in(block));
        sum += weighted;
        squares += weighted * distance + moments[channels_ + c];
      }
    }
    const auto count = static_cast<double>(size * pixels_);
    const double inverse = 1 / std::sqrt((squares - sum * sum / count) / count + epsilon_);
    float* terms = row_of(call, image, blocks_);
    for (int64_t c = first; c < first + size; ++c) {
      terms[c] = static_cast<float>(origin + sum / count);
      terms[channels_ + c] = static_cast<float>(inverse * call.in<float>(1)[c]);
    }
  }

  int64_t images_, channels_, pixels_, groups_, blocks_ = (pixels_ + kBlockPixels - 1) / kBlockPixels;
  double epsilon_;
  EpiloguePlan epilogue_;
};

void infer_pixel_group_norm(Infer& infer) {
  const Dim channels = channels_first(infer.shape())[1];
  require_shape("scale", infer.shape(1), {channels});
  require_shape("bias", infer.shape(2), {channels});
  const auto groups = infer.attr_or<int64_t>("num_groups", 1);
  require(groups > 0 && !conflict(channels / groups * groups, channels), channels, " channels do not divide into ",
          groups, " groups");
  infer.set_shape(0, infer.shape());
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("ferrule.internal", "ChannelsLastGroupNorm")
      .doc("A GroupNormalization or an InstanceNormalization of [batch,spatial...,channels].")
      .input("X", DType::float32)
      .input("scale", DType::float32)
      .input("bias", DType::float32)
      .output("Y", DType::float32)
      .attr("epsilon", kEpsilon)
      .optional_attr<int64_t>("num_groups", "Without it, each channel is a group.")
      .attr("stash_type", 1)
      .pure()
      .infer(infer_pixel_group_norm)
      .kernel([](Prepare& prepare) { return PixelGroupNorm(prepare); }, {.in_place = 1})
      .hosts_epilogue()
      .decompose([](Decomposition& d) {
        return with_channels_first(d.input(), [&](Value x) {
          return apply(d.has_attr("num_groups") ? "GroupNormalization" : "InstanceNormalization",
                       {x, d.input(1), d.input(2)}, attrs_without(d.node(), {"stash_type"}));
        });
      })
      .example({Sample::random({2, 15, 9, 4}), Sample::random({4}), Sample::random({4})}, {{"num_groups", 2}})
      .example({Sample::random({1, 7, 19}), Sample::random({19}), Sample::random({19})});
}

}  // namespace ferrule::ops
