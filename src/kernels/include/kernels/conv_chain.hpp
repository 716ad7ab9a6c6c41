#pragma once

#include <span>
#include <vector>

#include "kernels/conv.hpp"

namespace ferrule::kernels {

/// A sequence of channels-last convolutions, each of which reads the result of the one before. They advance together,
/// row by row, so only a few rows of each intermediate image exist at a time, and those stay in the cache.
class ConvChain {
 public:
  static constexpr size_t kMaxStages = 8;

  /// No size may be 0.
  explicit ConvChain(std::span<const ConvShape> shapes);

  /// Whether there are at most `kMaxStages` stages, and the method of each can compute one row at a time.
  bool can_run() const;

  /// The convolution of one stage, which the caller needs to pack that stage's weights.
  const Conv& stage(size_t index) const { return *stages_[index].conv; }
  size_t scratch_size(int32_t threads) const { return threads * own_floats_ * sizeof(float); }

  /// Takes the arrays of each stage, with only the first one's input and the last one's output. It sets the origin of
  /// each finisher itself, and allocates nothing.
  void run(std::span<const ConvArrays> arrays, void* scratch, const Parallel& parallel) const;

 private:
  struct Stage {
    ConvShape shape;
    std::unique_ptr<Conv> conv;
    RowRing input;
    int64_t band = 0;  // Where that ring lies in a thread's scratch, unless it is the first stage's.
  };

  /// One thread's progress through one image.
  struct Sweep {
    std::span<const ConvArrays> arrays;
    int64_t image;
    float* scratch;
    int64_t next[kMaxStages] = {};  // The first row that each stage has not yet computed.
  };

  void produce(Sweep& sweep, size_t index, int64_t begin, int64_t end) const;

  std::vector<Stage> stages_;
  int64_t band_floats_ = 0, own_floats_ = 0;
};

}  // namespace ferrule::kernels
