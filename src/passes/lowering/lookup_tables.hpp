#pragma once

#include "lowering/replacing.hpp"

namespace ferrule::passes {

inline constexpr const char* kLookup = "ferrule.internal::Lookup";

/// Replaces each array of bytes that is an elementwise function of one other by a table of 256 entries, or by that
/// other array if the table changes nothing. The nodes must be in running order.
void make_lookup_tables(const Pass& pass);

/// Converts int8 to uint8 by adding 128, or uint8 to int8 by subtracting 128.
Value flip_sign(Value bytes);

}  // namespace ferrule::passes
