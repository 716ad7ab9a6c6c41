/// Reshaping by heads, for sizes that may be symbolic.
#pragma once

#include "support/op.hpp"

namespace ferrule::ops::inline heads {

/// The sizes of the axes `[start, end)`, as a vector.
inline Value sizes(Value x, int64_t start, int64_t end) {
  return apply("Shape", {x}, {{"start", start}, {"end", end}});
}

inline Value reshape(Value x, const Values& parts) {
  return apply("Reshape", {x, apply("Concat", parts, {{"axis", 0}})}, {{"allowzero", 1}});
}

/// Repeats each head of [batch, heads, rows, columns] in its place. `times` is a vector of one number.
inline Value repeat_heads(Value x, Value times) {
  const Value shape = apply("Concat", {sizes(x, 0, 2), times, sizes(x, 2, 4)}, {{"axis", 0}});
  const Value spread = apply("Expand", {apply("Unsqueeze", {x, Editor(x).ints({2})}), shape});
  return reshape(spread, {sizes(x, 0, 1), sizes(x, 1, 2) * times, sizes(x, 2, 4)});
}

/// [batch, length, heads * size] as [batch, length, heads, size], where `attribute` gives the heads.
inline Value split_heads(const Decomposition& d, Value x, const char* attribute) {
  const auto heads = d.attr_or<int64_t>(attribute, 0);
  const Dim width = x.shape()[2];
  require(heads > 0, "inputs of rank 3 need a positive ", attribute);
  require(!width.known() || width.value() % heads == 0, "a width of ", width, " does not divide into ", heads,
          " heads");
  return reshape(x, {sizes(x, 0, 2), d.ints({heads}), sizes(x, 2, 3) / d.ints({heads})});
}

}  // namespace ferrule::ops::inline heads
