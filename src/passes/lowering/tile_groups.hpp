/// The groups of elementwise nodes that a tile program can run on the CPU.
#pragma once

#include "lowering/replacing.hpp"

namespace ferrule::passes {

/// Whether `value` is known to need broadcasting to reach the shape of `result`.
inline bool is_smaller(Value value, Value result) {
  const Shape full = result.shape();
  Shape own = value.shape();
  own.insert(own.begin(), full.size() - std::min(own.size(), full.size()), 1);
  return !std::ranges::equal(own, full, [](Dim dim, Dim target) { return dim != 1 || target == 1; });
}

/// A group's result must be float32. Values inside it, such as those of comparisons, may have any dtype up to 32 bits.
inline GroupingRules tile_groups() {
  const auto fits = [](Value value) {
    return !value || (is_ranked(value) && kNumbersAndBool.contains(value.dtype()) && bits_of(value.dtype()) <= 32);
  };
  return {.is_elementwise =
              [fits](Node node) {
                return node.find_interface(FRL_ELEMENTWISE_V1) != nullptr && fits(node.output()) &&
                       std::ranges::all_of(node.inputs(), fits) && has_own_kernels(node) && Tile::of(node);
              },
          .may_be_root = [](Node node) { return node.output().dtype() == DType::float32; },
          // A node whose output is broadcast stays outside, because the loop would recompute its elements many times.
          .may_join = [](const Group& group, Node node) { return !is_smaller(node.output(), group.front().output()); }};
}

}  // namespace ferrule::passes
