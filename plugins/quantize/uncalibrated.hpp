/// The rewrites that need no calibration: dynamic int8 products, 4-bit products, and int8 embeddings.
#pragma once

#include "settings.hpp"

namespace ferrule::quantize {

/// With the static method, these are the embeddings, and the products in subgraphs, which cannot be calibrated.
std::vector<Candidate> find_uncalibrated_nodes(const Graph& model, const Settings& settings);

/// It leaves the nodes that this makes useless to the clean-up.
Graph rewrite_uncalibrated_nodes(const Graph& model, const Settings& settings, const Selection& selection);

}  // namespace ferrule::quantize
