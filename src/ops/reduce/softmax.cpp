// Softmax, and the classification losses that go with it.
#include "math/numbers.hpp"
#include "math/rules.hpp"
#include "reduce/axis.hpp"
#include "support/layouts.hpp"

namespace ferrule::ops::reduce {
namespace {

using namespace math;

template <bool kLog>
void softmax_line(const double* x, double* y, int64_t n, int64_t stride) {
  const int64_t end = n * stride;
  double peak = -std::numeric_limits<double>::infinity();
  for (int64_t i = 0; i < end; i += stride) peak = kLarger(peak, x[i]);
  // The maximum's own term, 1, is summed separately, because adding it would round away a small sum of the others.
  double others = 0, peaks = 0;
  for (int64_t i = 0; i < end; i += stride) (x[i] == peak ? peaks : others) += std::exp(x[i] - peak);
  const double sum = others + peaks, log_sum = std::log1p(others + (peaks - 1));
  for (int64_t i = 0; i < end; i += stride) y[i] = kLog ? x[i] - peak - log_sum : std::exp(x[i] - peak) / sum;
}

template <bool kLog>
void prepare_softmax(Prepare& prepare) {
  const AxisView view = along_axis(prepare);
  if (prepare.dtype() == DType::float32) {
    return prepare.run([view, kernel = kLog ? kernels::log_softmax_kernel() : kernels::softmax_kernel()](Call& call) {
      kernel(call.in<float>().data(), call.out<float>().data(), view, parallel(call));
    });
  }
  prepare.run([view](Call& call) {
    for_each_line(call, view, [&](int64_t line, int32_t) {
      const int64_t start = line_start(view, line);
      softmax_line<kLog>(&call.in<double>()[start], &call.out<double>()[start], view.n, view.inner);
    });
  });
}

OpBuilder& softmax(Plugin& plugin, const char* name, void (*prepare)(Prepare&)) {
  return plugin.op(name)
      .pure()
      .input("input", same(kFloats))
      .output("output", same(kFloats))
      .attr("axis", -1)
      .infer(infer_along_axis)
      .kernel(prepare, {.dtypes = dtypes_of<float, double>, .in_place = 1})
      .decompose(via_float32)
      .layout(follows_first_input, with_moved_axis)
      .example({Sample::random({2, 5})})
      .example({Sample::random({2, 3, 4})}, {{"axis", 1}});
}

Value sum_along_axis(const Gradient& g, Value x) { return g.op("ReduceSum", {x, g.ints({g.attr<int64_t>("axis")})}); }

void infer_loss(Infer& infer) {
  const auto reduction = infer.attr<std::string>("reduction");
  require(reduction == "none" || reduction == "sum" || reduction == "mean",
          R"(reduction must be "none", "sum" or "mean", not ")", reduction, "\"");
  const Shape scores = infer.shape(0), labels = infer.shape(1);
  require(scores.size() >= 2, "the scores need a batch axis and a class axis, but have the shape ", scores);
  Shape samples = scores;
  samples.erase(samples.begin() + 1);
  const auto agree = [](const Shape& a, const Shape& b) {
    return std::ranges::equal(a, b, [](Dim x, Dim y) { return !conflict(x, y); });
  };
  require(agree(labels, samples), "the labels ", labels, " do not match the scores ", scores);
  if (infer.has_input(2)) {
    require(agree(infer.shape(2), {scores[1]}), "the weights ", infer.shape(2), " do not match ", scores[1],
            " classes");
  }
  infer.set_shape(0, reduction == "none" ? samples : Shape());
  infer.set_shape(1, scores);
}

Value negative_log_likelihood(const Decomposition& d, Value log_probabilities) {
  Value labels = cast(d.input(1), DType::int64);
  Value ignored;
  if (d.has_attr("ignore_index")) {
    ignored = equal(labels, d.integer(d.attr<int64_t>("ignore_index")));
    labels = where(ignored, 0, labels);
  }
  const auto counted = [&](Value x) { return ignored ? where(ignored, 0, x) : x; };
  const auto total = [&](Value x) { return d.op("ReduceSum", {x}, {{"keepdims", 0}}); };

  const Value class_axis = d.ints({1});
  const Value picked =
      d.op("GatherElements", {log_probabilities, d.op("Unsqueeze", {labels, class_axis})}, {{"axis", 1}});
  const Value unweighted = -d.op("Squeeze", {picked, class_axis});
  const Value weights = d.input(2) ? d.op("Gather", {d.input(2), labels}) : Value();
  const Value losses = counted(weights ? unweighted * weights : unweighted);

  const auto reduction = d.attr<std::string>("reduction");
  if (reduction != "mean") return reduction == "sum" ? total(losses) : losses;
  if (!weights && !ignored) return d.op("ReduceMean", {losses}, {{"keepdims", 0}});
  return total(losses) / total(counted(weights ? weights : d.scalar(1, losses)));
}

Values decompose_cross_entropy(Decomposition& d) {
  if (kHalves.contains(d.input().dtype())) return via_float32(d);
  const Value log_probabilities = d.op("LogSoftmax", {d.input()}, {{"axis", 1}});
  return {negative_log_likelihood(d, log_probabilities), log_probabilities};
}

OpBuilder& loss(Plugin& plugin, const char* name, const Strings& ports) {
  const Sample scores = Sample::random({4, 3, 2}), labels = Sample::random({4, 2}, 0, 2, DType::int64);
  return plugin.op(name)
      .pure()
      .input(ports[0], same(kFloats))
      .input(ports[1], kIndices)
      .optional_input(ports[2], same(kFloats))
      .output(ports[3], same(kFloats))
      .optional_attr<int64_t>("ignore_index", "A label whose samples do not count.")
      .attr("reduction", "mean", R"("none", "sum", or "mean", which divides by the total weight.)")
      .infer(infer_loss)
      .example({scores, labels})
      .example({scores, labels}, {{"reduction", "none"}})
      .example({Sample::random({3, 3}), Sample::ints({2, -1, 0}), Sample::random({3}, 0.5, 2)}, {{"ignore_index", -1}});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  softmax(plugin, "Softmax", prepare_softmax<false>)
      .doc("Exponentiates the elements and scales them to sum to one along an axis.")
      .gradient(
          [](Gradient& g) { return g.output() * (g.output_grad() - sum_along_axis(g, g.output_grad() * g.output())); });

  softmax(plugin, "LogSoftmax", prepare_softmax<true>)
      .doc("Gives the logarithm of Softmax, which stays finite where Softmax rounds to zero.")
      .gradient([](Gradient& g) { return g.output_grad() - exp(g.output()) * sum_along_axis(g, g.output_grad()); });

  loss(plugin, "NegativeLogLikelihoodLoss", {"input", "target", "weight", "loss"})
      .doc("Negates the log-probability of each sample's class, and weights it by that class.")
      .decompose(widened([](Decomposition& d) { return negative_log_likelihood(d, d.input()); }));

  loss(plugin, "SoftmaxCrossEntropyLoss", {"scores", "labels", "weights", "output"})
      .doc("Gives the negative log-likelihood of the labels under the softmax of the scores.")
      .optional_output("log_prob", same(kFloats))
      .decompose(decompose_cross_entropy);
}

}  // namespace ferrule::ops::reduce
