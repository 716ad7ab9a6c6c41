/// Small helpers for reading a node and preparing its kernel.
#pragma once

#include <algorithm>

#include "support/op.hpp"

namespace ferrule::ops {

/// A string attribute as the enumerator at its position in `names`.
template <class Enum>
Enum enum_attr(Node node, const char* name, std::initializer_list<std::string_view> names) {
  const auto value = node.attr<std::string>(name);
  const auto found = std::ranges::find(names, value);
  require(found != names.end(), name, " is \"", value, "\", not one of ", names);
  return static_cast<Enum>(found - names.begin());
}

/// The node's given attributes, less those with these names.
inline Attrs attrs_without(Node node, std::initializer_list<std::string_view> names) {
  Attrs attrs = node.attrs().given();
  std::erase_if(attrs, [&](const Attr& attr) { return std::ranges::count(names, attr.name()) > 0; });
  return attrs;
}

/// Returns the fewest items, of `work` scalar operations each, that repay using another thread.
inline int64_t items_per_task(int64_t work) { return 1 + (int64_t{1} << 15) / std::max<int64_t>(work, 1); }

/// Rounds a size up so that what follows it in scratch or packed memory is aligned too.
inline int64_t aligned_bytes(int64_t bytes) { return product(Ints{bytes / 64 + (bytes % 64 != 0), 64}); }

/// The shape that a backward op is given as an int64 vector; nothing while its length is unknown.
inline std::optional<Shape> shape_from_input(const Infer& infer, int64_t input) {
  require(infer.rank(input) == 1, "a shape must be a vector, not ", infer.shape(input));
  std::optional<Shape> shape = infer.require_dims(input);
  const Dim rank = infer.shape(input)[0];
  if (!shape && rank.known() && rank.value() <= FRL_MAX_RANK) shape = Shape(rank.value());
  for (const Dim dim : shape.value_or(Shape())) require(!dim.known() || dim.value() >= 0, "a size is ", dim);
  return shape;
}

/// Fails if the shapes are sure to differ.
inline void require_shape(const char* name, const Shape& actual, const Shape& expected) {
  require(std::ranges::equal(actual, expected, [](Dim a, Dim b) { return !conflict(a, b); }), name, " has the shape ",
          actual, ", not ", expected);
}

}  // namespace ferrule::ops
