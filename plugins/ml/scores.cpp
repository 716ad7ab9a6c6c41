#include "scores.hpp"

#include <numbers>

namespace ferrule::ml {
namespace {

/// Scores this close to 0 are left out of SOFTMAX_ZERO, as in ONNX Runtime.
constexpr double kNearlyZero = 1e-7;

/// The inverse of the normal distribution, by Winitzki's approximation of the inverse error function. It is only good
/// to three digits, but it is what ONNX's reference and ONNX Runtime compute.
Value probit(Value probability) {
  constexpr double kShape = 0.147;
  const Value x = 2 * probability - 1, logarithm = log((1 - x) * (1 + x));
  const Value middle = 2 / (std::numbers::pi * kShape) + logarithm / 2;
  return std::numbers::sqrt2 * apply("Sign", {x}) * sqrt(sqrt(middle * middle - logarithm / kShape) - middle);
}

Value softmax_without_zeros(Value scores) {
  const Value last_axis = Editor(scores).ints({-1});
  const Value weights = (abs(scores) > kNearlyZero) * exp(scores - apply("ReduceMax", {scores, last_axis}));
  return weights / apply("ReduceSum", {weights, last_axis});
}

}  // namespace

Transform transform_of(Node node) {
  constexpr std::string_view kNames[] = {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  const AttrView given = node.attr("post_transform");
  const int64_t number =
      given.type() == FRL_ATTR_INT ? given.as<int64_t>() : std::ranges::find(kNames, given.as<std::string>()) - kNames;
  require(0 <= number && number < std::ssize(kNames),
          "post_transform must be NONE, SOFTMAX, LOGISTIC, SOFTMAX_ZERO or PROBIT");
  return static_cast<Transform>(number);
}

Value transformed(Value scores, Transform transform) {
  switch (transform) {
    case Transform::softmax: return apply("Softmax", {scores});
    case Transform::logistic: return sigmoid(scores);
    case Transform::softmax_zero: return softmax_without_zeros(scores);
    case Transform::probit: return probit(scores);
    default: return scores;
  }
}

Value best_label(Value scores, const Array& labels) {
  return apply("Gather", {Editor(scores).constant(labels), apply("ArgMax", {scores}, {{"axis", 1}, {"keepdims", 0}})});
}

Values decide_between_two(Value score, bool is_probability, Transform transform, const Array& labels) {
  const Editor editor(score);
  const Value is_second = editor.op("Squeeze", {score, editor.ints({1})}) > (is_probability ? 0.5 : 0);
  const Value both = editor.op("Concat", {is_probability ? 1 - score : -score, score}, {{"axis", 1}});
  return {editor.op("Gather", {editor.constant(labels), cast(is_second, DType::int64)}), transformed(both, transform)};
}

OpBuilder& classifier_op(Plugin& plugin, const char* name, const char* int_labels) {
  return ml_op(plugin, name)
      .input("X", kFeatures)
      .output("Y", kLabels)
      .output("Z", DType::float32)
      .optional_attr<Ints>(int_labels)
      .optional_attr<Strings>("classlabels_strings")
      .attr("post_transform", "NONE");
}

}  // namespace ferrule::ml
