/// The rewrites that need no calibration: dynamic int8 products, 4-bit products, and int8 embeddings.
#pragma once

#include "settings.hpp"

namespace ferrule::quantize {

/// With the static method, these are the embeddings, and the products in subgraphs, which cannot be calibrated.
std::vector<Candidate> find_uncalibrated_nodes(const Graph& model, const Settings& settings);

/// Rewrites the selected nodes. Any nodes that become unused are left for the clean-up passes to remove.
Graph rewrite_uncalibrated_nodes(const Graph& model, const Settings& settings, const Selection& selection);

}  // namespace ferrule::quantize
