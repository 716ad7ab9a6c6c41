/// Writing nodes in the QDQ form: DequantizeLinear before each input, and QuantizeLinear after each output.
#pragma once

#include "calibration.hpp"
#include "settings.hpp"

namespace ferrule::quantize {

/// The names of the values whose ranges `rewrite_as_qdq` may need for these nodes, or for any part of them.
Strings values_to_calibrate(const std::vector<Node>& nodes);

/// `nodes` are the editor's, in running order, and each has a role other than `none` and `elementwise`.
void rewrite_as_qdq(const Editor& editor, const std::vector<Node>& nodes, const Ranges& ranges,
                    const Settings& settings);

}  // namespace ferrule::quantize
