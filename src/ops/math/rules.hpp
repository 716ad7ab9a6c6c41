/// Helpers for writing inference, gradient rules and decompositions.
#pragma once

#include "support/op.hpp"

namespace ferrule::ops::math {

/// `chosen` where `condition` holds and `otherwise` elsewhere. A number takes the dtype of the other choice.
Value where(Value condition, Value chosen, Value otherwise);
Value where(Value condition, double chosen, Value otherwise);

/// `x` in the dtype of `like`, which may not be known yet.
Value cast_like(Value x, Value like);

/// The gradients of the inputs of an op that broadcasts them. `partial(i)` gives input i's in the output's shape.
Values partials(const Gradient& g, const std::function<Value(int64_t)>& partial);

/// The rule of an op whose derivative is zero wherever it has one.
Value zero_gradient(Gradient& g);

/// A decomposition that runs float16 and bfloat16 nodes in float32, so that they round once, and expands the others.
inline auto widened(Value (*expand)(Decomposition&)) {
  return
      [expand](Decomposition& d) { return kHalves.contains(d.input().dtype()) ? via_float32(d) : Values{expand(d)}; };
}

/// Whether `from` may broadcast to `to` without changing it.
bool broadcasts_to(const Shape& from, const Shape& to);

/// Inference for an output that has the shape of the first input.
void infer_same_shape(Infer& infer);

}  // namespace ferrule::ops::math
