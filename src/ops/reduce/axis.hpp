/// Arrays seen as lines along one axis.
#pragma once

#include "kernels/reduce.hpp"
#include "support/op.hpp"

namespace ferrule::ops::reduce {

using kernels::AxisView;

/// A negative `axis` counts from the end.
inline AxisView along(std::span<const int64_t> dims, int64_t axis) {
  axis = normalize_axis(axis, std::ssize(dims));
  return {product(dims.first(axis)), dims[axis], product(dims.subspan(axis + 1))};
}

/// The first input along the node's attribute `axis`.
inline AxisView along_axis(const Prepare& prepare) { return along(prepare.dims(), prepare.attr<int64_t>("axis")); }

/// The position of the first element of line number `line`. The others follow `view.inner` apart.
inline int64_t line_start(const AxisView& view, int64_t line) {
  return view.inner == 1 ? line * view.n : line / view.inner * view.n * view.inner + line % view.inner;
}

/// Returns the fewest items, of `size` elements each, that repay using another thread.
inline int64_t grain_for(int64_t size) { return (1 << 14) / (size + 1) + 1; }

/// Calls `body(line, worker)` for each line, on the call's threads.
template <class Body>
void for_each_line(const Call& call, const AxisView& view, Body body) {
  parallel(call)(view.outer * view.inner, grain_for(view.n), [&](int64_t begin, int64_t end, int32_t worker) {
    for (int64_t line = begin; line < end; ++line) body(line, worker);
  });
}

/// Inference for an op that works along its attribute `axis` and keeps the shape.
inline void infer_along_axis(Infer& infer) {
  normalize_axis(infer.attr<int64_t>("axis"), infer.rank());
  infer.set_shape(0, infer.shape());
}

}  // namespace ferrule::ops::reduce
