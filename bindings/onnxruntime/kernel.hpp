/// One node of a session.
#pragma once

#include <map>
#include <mutex>

#include "convert.hpp"

namespace ferrule::ort {

/// Runs a cached op of that one node, which keeps a plan for each signature of inputs.
class Kernel {
 public:
  Kernel(const Op& op, Ort::ConstKernelInfo node);

  /// Thread-safe.
  void run(Ort::KernelContext call);

 private:
  /// For each output, its dims if they follow from those of the inputs. It can then be written in place.
  using OutputDims = std::vector<std::optional<Ints>>;

  std::shared_ptr<const OutputDims> output_dims(const std::vector<Array>& inputs);

  Context context_;
  Graph graph_;
  CachedOp op_;
  /// Where each input and output of the graph is among the node's, which also has constants and some left out.
  std::vector<size_t> input_slots_, output_slots_;

  /// Only for an op that keeps state, which then lasts as long as the session.
  State state_;
  std::mutex state_mutex_;

  std::map<Ints, std::shared_ptr<const OutputDims>> output_dims_;
  std::mutex output_dims_mutex_;
};

}  // namespace ferrule::ort
