/// `ferrule check --bench`.
#pragma once

#include "check/trial.hpp"

namespace ferrule::cli {

/// These record how much time an op takes beside its decomposition, and a graph with a pass beside it without.
void time_op(const Trial& trial, Journal& journal);
void time_pass(const CheckArgs& args, const frl_pass_desc& pass, const PassRequest& request, const Graph& graph,
               const std::string& label, Journal& journal);

}  // namespace ferrule::cli
