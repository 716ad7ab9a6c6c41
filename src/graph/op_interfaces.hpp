/// The interfaces that an op can offer, as far as the host knows them.
#pragma once

#include <ferrule/op.h>

namespace frl {

/// Fails if the table of a known interface is too short or lacks a required callback. Any other name is accepted, since
/// plugins may define interfaces of their own.
void check_op_interface(const frl_interface& offered);

}  // namespace frl
