/// `ferrule check --bench`.
#pragma once

#include "check/trial.hpp"

namespace ferrule::cli {

/// These time an op against its decomposition, and a graph with a pass against the same graph without it.
void time_op(const Trial& trial, Journal& journal);
void time_pass(const CheckArgs& args, const frl_pass_desc& pass, const PassRequest& request, const Graph& graph,
               const std::string& label, Journal& journal);

}  // namespace ferrule::cli
