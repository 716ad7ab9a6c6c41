/// What lasts for one call of a cached op, through all of its subgraphs and segments.
#pragma once

#include <ferrule/run.h>

#include "core/stopper.hpp"
#include "runtime/execute/op_states.hpp"

namespace frl {

struct Run {
  /// The seed and the stream are filled in when they are first needed.
  frl_run_options options{};
  Stopper stopper{options};
  OpStates* states = nullptr;
  std::unique_ptr<OpStates> own_states;  // If there is no state handle.
  uint64_t random_nodes = 0;
  std::atomic<bool> in_tasks{false};  // Whether a kernel is inside `Call::parallel_for`.
};

}  // namespace frl
