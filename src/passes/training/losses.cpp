// The pass that gives a model a loss to minimise.
#include "training/losses.hpp"

#include <charconv>
#include <map>
#include <ranges>

#include "training/scope.hpp"

namespace ferrule::passes {
namespace {

/// A loss that the model defines: a kind, and then settings such as "scale=0.5", with spaces between.
class DeclaredLoss {
 public:
  explicit DeclaredLoss(std::string_view text) {
    for (const auto part : std::views::split(text, ' ')) {
      const std::string_view word(part.begin(), part.end());
      const size_t equals = word.find('=');
      if (equals == std::string_view::npos) {
        kind_ = word;
        continue;
      }
      const char* end = word.data() + word.size();
      const auto [stop, error] = std::from_chars(&word[equals] + 1, end, settings_[std::string(word, 0, equals)]);
      require(stop == end && error == std::errc(), "\"", word, "\" in the model's loss is no number");
    }
  }

  const std::string& kind() const { return kind_; }
  std::optional<double> setting(const std::string& name) const {
    const auto found = settings_.find(name);
    return found != settings_.end() ? std::optional(found->second) : std::nullopt;
  }

 private:
  std::string kind_;
  std::map<std::string, double> settings_;
};

Value mean_of(Value x) { return apply("ReduceMean", {x}, {{"keepdims", 0}}); }
Value sum_of(Value x) { return apply("ReduceSum", {x}, {{"keepdims", 0}}); }

/// Adds a graph input for the labels, with one class index for each vector of `scores` along `axis`.
Value add_labels(const Pass& pass, Value scores, int64_t axis) {
  Type type(DType::int64);
  if (scores.type().ranked) {
    Shape shape = scores.shape();
    require(shape.size() >= 2, "the scores ", shape, " are not [batch,classes,...]");
    shape.erase(shape.begin() + normalize_axis(axis, scores.rank()));
    type = {DType::int64, shape};
  }
  return pass.add_input(pass.option<std::string>("target"), type);
}

Value add_target(const Pass& pass, Value prediction) {
  return pass.add_input(pass.option<std::string>("target"), prediction.type());
}

Value cross_entropy(const Pass& pass, Value scores) {
  return apply("SoftmaxCrossEntropyLoss", {scores, add_labels(pass, scores, 1)});
}

Value mean_squared_error(const Pass& pass, Value prediction) {
  const Value error = prediction - add_target(pass, prediction);
  return mean_of(error * error);
}

/// Returns the `op` node that produces `prediction`, looking through Reshape and Identity. The loss is computed from
/// that node's input, because probabilities can round to 0 or 1, where the gradient is lost.
Node activation_of(Value prediction, std::string_view op) {
  Node node = prediction.producer();
  while (node.is("Reshape") || node.is("Identity")) node = node.input().producer();
  require(node.is(op), "the model's loss needs \"", prediction.name(), "\" to be the result of a ", op);
  return node;
}

Value declared_cross_entropy(const Pass& pass, Value probabilities, const DeclaredLoss& loss) {
  const Node softmax = activation_of(probabilities, "Softmax");
  const auto axis = softmax.attr<int64_t>("axis");
  require(axis == 1 || axis == -1, "the classes of \"", probabilities.name(), "\" are along axis ", axis);
  Value labels = add_labels(pass, softmax.input(), axis), scores = softmax.input();
  if (axis == -1) {
    scores = apply("Flatten", {scores}, {{"axis", -1}});
    labels = apply("Reshape", {labels, pass.ints({-1})});
  }
  const auto differs_from = [&](double label) {
    return apply("CastLike", {apply("Not", {equal(labels, label)}), scores});
  };

  Attrs attrs{{"reduction", "none"}};
  const std::optional<double> ignored = loss.setting("ignore");
  if (ignored) {
    require(std::abs(*ignored) <= INT32_MAX, "the label to ignore is ", *ignored);
    attrs.emplace_back("ignore_index", static_cast<int64_t>(*ignored));
  }
  const Value logarithms = apply("LogSoftmax", {scores}, {{"axis", 1}});
  Value terms = apply("NegativeLogLikelihoodLoss", {logarithms, labels}, attrs);
  if (const double smoothing = loss.setting("smoothing").value_or(0); smoothing != 0) {
    // Label smoothing spreads the fraction `smoothing` of the probability evenly over the wrong classes.
    const Value classes = apply("CastLike", {apply("Gather", {apply("Shape", {scores}), pass.integer(1)}), scores});
    Value all = -apply("ReduceSum", {logarithms, pass.ints({1})}, {{"keepdims", 0}});
    if (ignored) all = all * differs_from(*ignored);
    terms = terms * (1 - smoothing) + (all - terms) * smoothing / (classes - 1);
  }
  const std::optional<double> uncounted = loss.setting("uncounted");
  if (!uncounted) return mean_of(terms);
  return sum_of(terms) / apply("Max", {sum_of(differs_from(*uncounted)), pass.scalar(1, terms)});
}

Value unscaled_loss(const Pass& pass, Value prediction, const DeclaredLoss& loss) {
  if (loss.kind() == "cross_entropy") return declared_cross_entropy(pass, prediction, loss);
  if (loss.kind() == "squared_error") return mean_squared_error(pass, prediction);
  if (loss.kind() == "absolute_error") return mean_of(abs(prediction - add_target(pass, prediction)));
  if (loss.kind() == "logistic") {
    const Value scores = activation_of(prediction, "Sigmoid").input();
    return mean_of(apply("Softplus", {scores}) - scores * add_target(pass, scores));
  }
  throw Error(FRL_ERROR_UNSUPPORTED, concat("the model's loss, \"", loss.kind(), "\", is not supported"));
}

Value add_loss(const Pass& pass, const std::string& name) {
  const auto kind = pass.option<std::string>("kind");
  require(kind == "cross_entropy" || kind == "mean_squared_error" || kind == "declared", "kind is \"", kind,
          "\", not cross_entropy, mean_squared_error or declared");
  const Value prediction = pass.value(name);
  if (const std::optional<std::string> text = metadata_of(pass, kLossKeyPrefix + name)) {
    // An output that declares a cross-entropy loss holds probabilities, which must not be treated as logits.
    const DeclaredLoss loss(*text);
    if (kind == "declared" || (kind == "cross_entropy" && loss.kind() == kind)) {
      return unscaled_loss(pass, prediction, loss) * loss.setting("scale").value_or(1);
    }
  }
  require(kind != "declared", "the model declares no loss for \"", name, "\"");
  return kind == "cross_entropy" ? cross_entropy(pass, prediction) : mean_squared_error(pass, prediction);
}

void append_loss(Pass& pass) {
  const auto of = pass.option<std::string>("of");
  require(!of.empty() || !pass.outputs().empty(), "the graph has no output");
  pass.add_output(add_loss(pass, of.empty() ? pass.output_names().front() : of), pass.option<std::string>("name"));
  pass.count_match();
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("append_loss")
      .doc("Appends an input for the right answers, and an output with the mean loss against them.")
      .option("kind", "cross_entropy",
              "cross_entropy, of scores against class indices; mean_squared_error; or declared, for the model's own.")
      .option("of", "", "The prediction. By default the first output.")
      .option("target", "target", "The new input's name.")
      .option("name", "loss", "The new output's name.")
      .flags(FRL_PASS_MAIN_GRAPH_ONLY | FRL_PASS_EXTENDS_SIGNATURE | FRL_PASS_BEFORE_CLEAN_UP)
      .run(append_loss);
}

}  // namespace ferrule::passes
