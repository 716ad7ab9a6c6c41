/// Running one node at once, as a graph of its own.
#pragma once

#include <ferrule/run.h>

#include "graph/graph.hpp"
#include "runtime/context/context.hpp"

namespace frl {

void run_op(Context& context, frl_node_desc desc, const frl_run_options* options, std::span<frl_array* const> inputs,
            std::span<frl_array*> outputs);

}  // namespace frl
