/// Inputs like a case's own, in other shapes.
#pragma once

#include "check/cases.hpp"

namespace ferrule::cli {

/// `base` with other sizes, with more axes, and with one input broadcast. The op's inference accepts each.
std::vector<Case> resized_cases(const Context& context, const Case& base, uint64_t seed);

/// Returns candidate input sets in which the first input has `factor` times as many rows. They differ in which other
/// inputs grow with it, and the most likely to be valid comes first.
std::vector<Arrays> with_more_rows(const Context& context, const Arrays& inputs, int64_t factor, uint64_t seed);

}  // namespace ferrule::cli
