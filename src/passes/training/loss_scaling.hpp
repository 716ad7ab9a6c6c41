/// Dynamic loss scaling, which keeps small gradients from vanishing where they pass through float16.
#pragma once

#include <ferrule/plugin.hpp>

namespace ferrule::passes {

/// Whether the gradients of `weights` may pass through float16 on their way to a dtype that holds smaller numbers.
bool needs_loss_scaling(const Editor& editor, const Values& weights);

/// The gradients are computed for a multiple of the loss, and divided again. If one overflows, the step is skipped and
/// the factor is halved. The factor doubles after each run of steps without an overflow.
class LossScaling {
 public:
  /// Adds the parameters `optimizer.loss_scale` and `optimizer.steps_since_overflow`.
  LossScaling(const Editor& editor, double initial_scale);

  /// Returns the gradient that the backward pass starts from: the scale factor, in the shape of `loss`.
  Value seed(Value loss) const;
  /// Divides the gradients by the scale factor, and updates the factor. Returns whether all gradients are finite.
  Value unscale(Values& gradients) const;

 private:
  Editor editor_;
  Value scale_, steps_;
};

}  // namespace ferrule::passes
