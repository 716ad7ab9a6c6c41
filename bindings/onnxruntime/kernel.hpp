/// One node of a session.
#pragma once

#include <mutex>

#include "convert.hpp"

namespace ferrule::ort {

/// Where each input and output of a graph is among those of the node, which may also have constants and gaps.
struct Slots {
  std::vector<size_t> inputs, outputs;
};

/// Runs a cached op on the tensors of a node.
class Kernel {
 public:
  Kernel(const Graph& graph, Slots slots, const CompileOptions& options = {});

  /// For a node of a plugin's op.
  static std::unique_ptr<Kernel> create(const Op& op, Ort::ConstKernelInfo node);

  /// Thread-safe.
  void run(Ort::KernelContext call, frl_run_options options = {});

 private:
  Context context_;
  CachedOp op_;
  Slots slots_;

  /// Only if an op keeps state, which then lasts as long as the session.
  State state_;
  std::mutex state_mutex_;
};

}  // namespace ferrule::ort
