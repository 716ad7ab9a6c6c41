/// The checks and helpers that the CUDA lowering passes share when they replace nodes with this plugin's ops.
#pragma once

#include <ferrule/lowering.hpp>

#include "ops/declaring.hpp"

namespace ferrule::cuda {

using namespace lowering;

/// The key in a graph's metadata that the pass `tf32` sets.
constexpr const char* kTf32Key = "ferrule.cuda.tf32";

/// Declares a pass that runs by default when compiling for CUDA, and otherwise only if it is asked for by name.
inline PassBuilder& lowering_pass(Plugin& plugin, const char* name, int32_t order, void (*run)(Pass&)) {
  return plugin.pass(name).stage(FRL_STAGE_LOWERING, order).run([run](Pass& pass) {
    if (pass.device() == "cuda" || pass.device().empty()) run(pass);
  });
}

/// Whether the node's types are known, and no other plugin has given its op a CUDA kernel, which fusing would bypass.
inline bool is_ours(Node node) {
  const auto has_rank = [](Value value) { return !value || is_ranked(value); };
  return node && node.info().op != nullptr && !has_foreign_kernel(node, "cuda", "cuda") && has_plain_values(node) &&
         std::ranges::all_of(node.inputs(), has_rank) && has_rank(node.output());
}

}  // namespace ferrule::cuda
