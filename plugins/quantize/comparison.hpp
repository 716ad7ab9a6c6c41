/// Measuring how far a quantised model is from the float one.
#pragma once

#include <ferrule/cpp/cached_op.hpp>

#include "samples.hpp"

namespace ferrule::quantize {

/// An error is that of the worst output, over all samples. For floats it is the norm of the difference, divided by the
/// norm of the float model's output. For other dtypes it is the share of the elements that differ.
class Comparison {
 public:
  /// The first `probe_count` samples are the probes.
  Comparison(const Graph& model, Samples& samples, int64_t probe_count);

  double error_on_all(const Graph& quantized, const std::string& activity) const;
  double error_on_probes(const Graph& quantized) const;

 private:
  CachedOp original_;
  Samples& samples_;
  std::vector<std::vector<Array>> probe_outputs_;
};

}  // namespace ferrule::quantize
