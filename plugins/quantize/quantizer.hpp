/// Makes quantised versions of one model, each with a different selection of its nodes.
#pragma once

#include "calibration.hpp"
#include "settings.hpp"

namespace ferrule::quantize {

class Quantizer {
 public:
  Quantizer(Graph model, Settings settings);

  /// Returns the nodes that can be quantised, and throws if there are none.
  std::vector<Candidate> candidates() const;
  /// The values whose ranges must be in `ranges` before any model is made.
  Strings calibrated_values() const;

  /// The model with these nodes quantised, other than those that would lie between floats and gain nothing.
  Graph with(std::span<const Candidate> nodes) const;
  /// The model with this node alone quantised, even if it gains nothing.
  Graph with_only(const Candidate& node) const;

  Ranges ranges;

 private:
  std::vector<Node> static_nodes() const;
  Graph finish(const Editor& editor, const std::vector<Node>& static_nodes, const Selection& selection) const;

  Graph model_;
  Settings settings_;
};

}  // namespace ferrule::quantize
