/// Orders of axes, as a Transpose has them: for each axis of the result, the axis that it comes from.
#pragma once

#include <ferrule/cpp/editor.hpp>
#include <numeric>

namespace ferrule::axes {

/// The items of `list` at the positions in `order`. A negative position counts from the end.
template <class List>
List permuted(const List& list, const Ints& order) {
  List result;
  result.reserve(order.size());
  for (const int64_t axis : order) result.push_back(list[normalize_axis(axis, std::ssize(list))]);
  return result;
}

/// The order that changes nothing: 0, 1, and so on up to `rank - 1`.
inline Ints unchanged(int64_t rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// The order that undoes this one. It also gives each axis's new position.
inline Ints inverse(const Ints& order) {
  Ints result(order.size());
  for (int64_t i = 0; const int64_t axis : order) result[axis] = i++;
  return result;
}

/// From `[batch, channels, spatial...]` to `[batch, spatial..., channels]`, and back.
inline Ints to_channels_last(int64_t rank) {
  Ints order = unchanged(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}
inline Ints to_channels_first(int64_t rank) { return inverse(to_channels_last(rank)); }

/// The order of a Transpose node. The rank of its input must be known.
inline Ints order_of(Node transpose) {
  const Ints all = unchanged(transpose.input().rank());
  return permuted(all, transpose.attr_or("perm", Ints(all.rbegin(), all.rend())));
}

/// Adds a Transpose, unless the order changes nothing.
inline Value transposed(Value x, const Ints& order) {
  return std::ranges::is_sorted(order) ? x : apply("Transpose", {x}, {{"perm", order}});
}

}  // namespace ferrule::axes
