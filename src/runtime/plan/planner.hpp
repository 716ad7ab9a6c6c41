/// Making a plan.
#pragma once

#include "runtime/plan/segment.hpp"

namespace frl {

/// Plans `source` for these inputs. With a `growth`, the plan serves every length of the KV caches among them.
std::shared_ptr<const Plan> make_plan(Program& program, const Segment& source, std::span<const View* const> inputs,
                                      const Growth* growth, Segments& segments);

}  // namespace frl
