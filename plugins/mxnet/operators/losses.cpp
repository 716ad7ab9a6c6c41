// Operators whose gradient is not that of their result: loss outputs, and those that pass their input on.
#include <charconv>

#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

/// By default over all axes but the first.
Value softmax_output(const Op& op) {
  const Value x = op.in();
  if (op.flag("multi_output")) return op.emit("Softmax", {x}, {{"axis", 1}});
  if (op.flag("preserve_shape") || (x.type().ranked && x.rank() == 2)) return op.emit("Softmax", {x});
  return reshape(op.emit("Softmax", {reshape(x, {0, -1})}), {extents(x)});
}

/// Such as " scale=0.5", with all of the number's digits.
std::string setting(const char* name, double number) {
  std::array<char, 32> digits{};
  std::to_chars(digits.data(), &digits.back(), number);
  return concat(" ", name, "=", digits.data());
}

/// Declares a loss of this `kind` for the pass `append_loss`, scaled by `factor` times the node's grad_scale.
auto scaled_loss(const char* kind, double factor = 1) {
  return [=](const Settings& node) { return kind + setting("scale", factor * node.number("grad_scale", 1)); };
}

std::string softmax_loss(const Settings& node) {
  std::string text = scaled_loss("cross_entropy")(node);
  const double ignored = node.number("ignore_label", -1), smoothing = node.number("smooth_alpha", 0);
  if (node.flag("use_ignore")) text += setting("ignore", ignored);
  if (node.text("normalization", "") == "valid") text += setting("uncounted", ignored);
  if (smoothing != 0 && !node.flag("multi_output")) text += setting("smoothing", smoothing);
  return text;
}

Value make_loss(const Op& op) {
  const Value x = op.in();
  const std::string normalization = op.text("normalization", "null");
  if (normalization == "null" && op.number("grad_scale", 1) == 1) return x;
  Value weighted = x * op.number("grad_scale", 1);
  if (normalization == "batch") weighted = weighted / cast_like(extent(x, 0), x);
  if (normalization == "valid") {
    const Value count = apply("ReduceSum", {cast_like(x > op.number("valid_thresh", 0), x)}, {{"keepdims", 0}});
    weighted = weighted / maximum(count, 1);
  }
  return straight_through(x, weighted);
}

}  // namespace

void add_losses(Rules& rules) {
  const auto add = [&](const char* names, const char* attrs, Value (*translate)(const Op&)) -> Rule& {
    return rules.add(names, attrs, translate).with(first_has_same_shape).reads_only(1);
  };
  const auto pass_on = [](const Op& op) { return op.in(); };
  add("SoftmaxOutput Softmax",
      "multi_output preserve_shape grad_scale ignore_label use_ignore normalization out_grad smooth_alpha",
      softmax_output)
      .declares(softmax_loss);
  add("LinearRegressionOutput", "", pass_on).declares(scaled_loss("squared_error", 0.5));
  add("MAERegressionOutput", "", pass_on).declares(scaled_loss("absolute_error"));
  add("LogisticRegressionOutput", "grad_scale", [](const Op& op) {
    return sigmoid(op.in());
  }).declares(scaled_loss("logistic"));
  add("SVMOutput", "", pass_on).declares(scaled_loss("hinge"));

  add("make_loss MakeLoss", "", make_loss);
  add("_contrib_gradientmultiplier", "",
      [](const Op& op) { return straight_through(op.in(), op.in() * op.number("scalar", 1)); });
  add("IdentityAttachKLSparseReg", "", pass_on).untrainable([](const Settings&) { return true; });
}

}  // namespace ferrule::mxnet
