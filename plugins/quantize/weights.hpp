/// Rounding constant weights to integers.
#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::quantize {

/// Returns the contents of a float32 value that is a constant or the Cast of one, or else an empty Array.
Array float_constant(Value value);

/// Whether the value is such a constant, with elements, all of which are finite.
bool is_weights(Value value);

/// The weights are the codes times the scales.
struct RoundedWeights {
  Array codes, scales;
};

/// Rounds to int8 codes within `[-limit, limit]`, with a scale for each position along `axis`. `least_scales`, if
/// given, has a lower bound for each.
RoundedWeights round_channels(const Context& context, const Array& weights, int64_t axis, int limit,
                              const Floats& least_scales = {});

/// Rounds a matrix to int4 codes, with a scale for each `block` rows of each column.
RoundedWeights round_blocks(const Context& context, const Array& weights, int64_t block);

}  // namespace ferrule::quantize
