/// Inputs like a case's own, in other shapes.
#pragma once

#include "check/cases.hpp"

namespace ferrule::cli {

/// `base` with other sizes, with more axes, and with one input broadcast. The op's inference accepts each.
std::vector<Case> resized_cases(const Context& context, const Case& base, uint64_t seed);

/// Guesses at which inputs go with the first, when that has `factor` times as many rows. The safest comes first.
std::vector<Arrays> with_more_rows(const Context& context, const Arrays& inputs, int64_t factor, uint64_t seed);

}  // namespace ferrule::cli
