/// Making a plan.
#pragma once

#include "runtime/plan/segment.hpp"

namespace frl {

/// `growth` is null unless the plan is to serve every length of a state's caches.
std::shared_ptr<const Plan> make_plan(Program& program, const Segment& source, std::span<const View* const> inputs,
                                      const Growth* growth, Segments& segments);

}  // namespace frl
