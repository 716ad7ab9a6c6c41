/// Calibration, which finds the range that each quantised value must cover.
#pragma once

#include <map>

#include "samples.hpp"

namespace ferrule::quantize {

/// The range of a value's elements, widened if necessary to include 0.
struct Range {
  float low = 0, high = 0;
};

/// The range of each value, by its name.
using Ranges = std::map<std::string, Range>;

struct Calibration {
  Ranges full;     ///< From the least to the greatest element in any sample.
  Ranges clipped;  ///< The ranges with the least squared error, which clip rare outliers to get finer steps.
};

/// Runs the model twice on each sample, and looks at the float32 values that `names` lists.
Calibration calibrate(const Graph& model, const Strings& names, Samples& samples);

}  // namespace ferrule::quantize
