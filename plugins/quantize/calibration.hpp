/// Finding the range of numbers that each value's bytes must stand for.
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
  Ranges clipped;  ///< What minimises the squared error, by giving up rare extremes for finer steps.
};

/// Runs the model twice on each sample, and looks at the float32 values that `names` lists.
Calibration calibrate(const Graph& model, const Strings& names, Samples& samples);

}  // namespace ferrule::quantize
