/// The parts from which the lowering passes of the CPU and of CUDA are made, for the passes of other devices too. They
/// find what can be fused or moved. A device's pass supplies its predicate, and the op that it emits.
#pragma once

#include <ferrule/plugin.hpp>

#if FRL_TARGET_ABI < 2
#error "ferrule/lowering.hpp needs FRL_TARGET_ABI to be 2 or more"
#endif

#include <ferrule/cpp/lowering/attention.hpp>
#include <ferrule/cpp/lowering/chain.hpp>
#include <ferrule/cpp/lowering/channels_last.hpp>
#include <ferrule/cpp/lowering/elementwise_groups.hpp>
