/// Helpers that let an op with axis arguments run on a permuted layout, such as channels-last. See `frl_layout_v1`.
#pragma once

#include "support/op.hpp"

namespace ferrule::ops {

/// The layout offer of an op that has no preferred layout, and whose outputs all follow its first input's.
inline LayoutOffer follows_first_input(const LayoutQuery& /*query*/) { return {1, UINT64_MAX}; }

/// Rebuilds a node for a new layout by remapping its attribute "axis".
inline Values with_moved_axis(const LayoutChange& change) {
  return change.rebuilt(change.inputs(), {{"axis", change.moved({change.attr<int64_t>("axis")})[0]}});
}

/// The constant axes in an input, or the first `count` if it is left out. Nothing if they may differ between calls.
inline std::optional<Ints> constant_axes(Node node, int64_t input, Dim count) {
  if (!node.input(input)) return count.known() ? std::optional(axes::unchanged(count.value())) : std::nullopt;
  const Array given = node.input(input).constant();
  return given ? std::optional(given.to_vector<int64_t>()) : std::nullopt;
}

/// Gives the layout interface to an op that works along the axes in its input `input`. Without that input, they are the
/// first `count(node)`.
inline OpBuilder& with_axes_input(OpBuilder& op, int64_t input, Dim (*count)(Node)) {
  const auto axes_of = [=](Node node) { return constant_axes(node, input, count(node)); };
  return op.layout([=](const LayoutQuery& query) { return axes_of(query.node()) ? LayoutOffer{1, 1} : LayoutOffer(); },
                   [=](const LayoutChange& change) {
                     Values inputs = change.inputs();
                     inputs.resize(std::max<size_t>(inputs.size(), input + 1));
                     const Ints moved = change.moved(axes_of(change.node()).value_or(Ints()));
                     const bool is_narrow = (inputs[input] ? inputs[input] : inputs[1]).dtype() == DType::int32;
                     const Array array = Array::from(change.context(), {std::ssize(moved)}, moved);
                     inputs[input] = change.constant(is_narrow ? array.cast(change.context(), DType::int32) : array);
                     return change.rebuilt(inputs);
                   });
}

}  // namespace ferrule::ops
