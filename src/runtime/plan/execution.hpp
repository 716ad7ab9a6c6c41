/// The functions that planning needs from the layers above it, which define them. Planning and execution call each
/// other: a plan may hold subgraphs that are planned when they run, and planning folds small values by running nodes.
#pragma once

#include "runtime/plan/segment.hpp"

namespace frl {

std::shared_ptr<Executable> make_executable(Program& program, Segment segment);
const Segment& segment_of(const Executable& executable);

/// The outputs of a node whose inputs are all constants, computed on the CPU.
std::vector<Ref<Array>> evaluate(Context& context, const Node& node);

// The kernels of the host's own steps.
frl_error* run_copy(void* unused, const frl_call* call);
/// Runs a subgraph on the call's inputs, into its outputs.
frl_error* run_subgraph(void* executable, const frl_call* call);

/// The current length of the KV caches. The call must belong to a plan that serves all lengths.
int64_t cache_length(const frl_call* call);

}  // namespace frl
