// Linear models, in terms of Gemm.
#include "scores.hpp"

namespace ferrule::ml {
namespace {

/// The coefficients are a row for each of `count` scores.
Value linear_scores(const Decomposition& d, int64_t count) {
  const auto coefficients = d.attr<Floats>("coefficients");
  const auto intercepts = d.attr_or("intercepts", Floats());
  require(count > 0 && std::ssize(coefficients) % count == 0, coefficients.size(), " coefficients do not divide into ",
          count, " rows");
  require(intercepts.empty() || std::ssize(intercepts) == count, "it has ", intercepts.size(), " intercepts for ",
          count, " scores");
  const Value weights = numbers(d, coefficients, {count, std::ssize(coefficients) / count});
  return d.op(
      "Gemm",
      {cast(as_table(d.input()), DType::float32), weights, intercepts.empty() ? Value() : numbers(d, intercepts)},
      {{"transB", 1}});
}

Values decompose_linear_classifier(Decomposition& d) {
  const Array labels = ints_or_strings(d.context(), d.node(), "classlabels_ints", "classlabels_strings");
  const Transform transform = transform_of(d.node());
  if (labels.size() == 2 && length_of(d.node(), "intercepts") == 1)
    return decide_between_two(linear_scores(d, 1), false, transform, labels);
  const Value scores = linear_scores(d, labels.size());
  return {best_label(scores, labels), transformed(scores, transform)};
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Attr coefficients("coefficients", Floats{1, -2, 0.5, 0.25, 3, -1}), intercepts("intercepts", Floats{0.5, -1});
  classifier_op(plugin, "LinearClassifier", "classlabels_ints")
      .doc("Gives the label and the scores of a linear model for each row.")
      .required_attr<Floats>("coefficients")
      .optional_attr<Floats>("intercepts")
      .attr("multi_class", 0, "Has no effect.")
      .decompose(decompose_linear_classifier)
      .example({Sample::random({4, 3})},
               {coefficients, intercepts, {"classlabels_ints", {5, 7}}, {"post_transform", "SOFTMAX"}});

  ml_op(plugin, "LinearRegressor")
      .doc("Gives the predictions of a linear model for each row.")
      .input("X", kFeatures)
      .output("Y", DType::float32)
      .required_attr<Floats>("coefficients")
      .optional_attr<Floats>("intercepts")
      .attr("post_transform", "NONE")
      .attr("targets", 1)
      .decompose([](Decomposition& d) {
        return transformed(linear_scores(d, d.attr<int64_t>("targets")), transform_of(d.node()));
      })
      .example({Sample::random({4, 3})}, {coefficients, intercepts, {"targets", 2}});
}

}  // namespace ferrule::ml
