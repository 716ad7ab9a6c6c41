#include "training/loss_scaling.hpp"

#include "training/scope.hpp"

namespace ferrule::passes {
namespace {

/// The scale doubles after this many steps without an overflow. A smaller number would recover from a low scale sooner,
/// but skip more steps because the scale has grown too far.
constexpr int64_t kStepsToGrow = 200;
constexpr double kLeastScale = 0x1p-14, kGreatestScale = 0x1p64;

bool is_float16(Value value) { return value && value.dtype() == DType::float16; }

bool computes_in_float16(const std::vector<Node>& nodes) {
  return std::ranges::any_of(nodes, [](Node node) {
    return std::ranges::any_of(node.outputs(), is_float16) ||
           std::ranges::any_of(subgraphs_of(node), [](const Graph& body) { return computes_in_float16(body.nodes()); });
  });
}

}  // namespace

bool needs_loss_scaling(const Editor& editor, const Values& weights) {
  return !std::ranges::all_of(weights, is_float16) && computes_in_float16(editor.nodes());
}

LossScaling::LossScaling(const Editor& editor, double initial_scale) : editor_(editor) {
  require(kLeastScale <= initial_scale && initial_scale <= kGreatestScale, "loss_scale is ", initial_scale,
          ", not from 2^-14 to 2^64");
  const Context context = editor.context();
  scale_ = editor.add_parameter("optimizer.loss_scale", Array::from(context, {}, Floats{initial_scale}));
  steps_ = editor.add_parameter("optimizer.steps_since_overflow", Array::from(context, {}, Ints{0}));
}

Value LossScaling::seed(Value loss) const {
  return apply("Expand", {apply("CastLike", {scale_, loss}), apply("Shape", {loss})});
}

Value LossScaling::unscale(Values& gradients) const {
  const Value inverse = 1 / scale_;
  for (Value& gradient : gradients) {
    const DType dtype = gradient.dtype(), wide = dtype == DType::float64 ? dtype : DType::float32;
    gradient = apply("CastLike", {cast(gradient, wide) * cast(inverse, wide), gradient});
  }
  const Value finite = editor_.op("ferrule::AllFinite", gradients), steps = steps_ + 1;
  const Value grows = equal(apply("Mod", {steps, editor_.integer(kStepsToGrow)}), 0);
  const Value next = apply("Where", {finite, apply("Where", {grows, scale_ * 2, scale_}), scale_ / 2});
  editor_.update_parameter(
      scale_, apply("Clip", {next, editor_.scalar(kLeastScale, next), editor_.scalar(kGreatestScale, next)}));
  editor_.update_parameter(steps_, apply("Where", {finite, steps, editor_.integer(0)}));
  return finite;
}

}  // namespace ferrule::passes
