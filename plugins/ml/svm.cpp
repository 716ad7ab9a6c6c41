// Support vector machines, in terms of matrix products. They are laid out as libsvm trains them.
#include <cmath>
#include <numeric>

#include "scores.hpp"

namespace ferrule::ml {
namespace {

/// A classifier has a score for each pair of classes. This cap keeps a small file from exhausting memory.
constexpr int64_t kMaxSvmClasses = 1 << 15;

Value times_rows(Value x, Value rows) { return apply("Gemm", {x, rows}, {{"transB", 1}}); }

/// The list `name` as a matrix of `count` rows.
Value rows_of(const Decomposition& d, const char* name, int64_t count, DType dtype = DType::float32) {
  const auto values = d.attr_or(name, Floats());
  require(count > 0 && !values.empty() && std::ssize(values) % count == 0, "the ", values.size(), " numbers of ", name,
          " do not divide into ", count, " rows");
  return numbers(d, values, {count, std::ssize(values) / count}, dtype);
}

/// The kernel function of each row and each of `count` support vectors.
Value kernel_values(const Decomposition& d, int64_t count) {
  const auto type = d.attr<std::string>("kernel_type");
  Floats parameters = d.attr_or("kernel_params", Floats());
  parameters.resize(3);
  const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
  const Value x = cast(as_table(d.input()), DType::float32);
  if (type == "RBF") {
    // This is computed in float64, because |x|^2 + |v|^2 - 2xv suffers from cancellation when the distance is small.
    const Value rows = cast(x, DType::float64), vectors = rows_of(d, "support_vectors", count, DType::float64);
    const auto squares = [&](Value table, bool keep) {
      return d.op("ReduceSumSquare", {table, d.ints({1})}, {{"keepdims", keep}});
    };
    return exp(-gamma *
               cast(squares(rows, true) + squares(vectors, false) - 2 * times_rows(rows, vectors), DType::float32));
  }
  const Value products = times_rows(x, rows_of(d, "support_vectors", count));
  if (type == "POLY") return pow(gamma * products + offset, degree);
  if (type == "SIGMOID") return tanh(gamma * products + offset);
  require(type == "LINEAR", "kernel_type must be LINEAR, POLY, RBF or SIGMOID, not \"", type, "\"");
  return products;
}

/// The list `name`, which has a number for each of `count` scores.
Value per_score(const Decomposition& d, const char* name, int64_t count) {
  Floats values = d.attr_or(name, Floats());
  require(std::ssize(values) >= count, name, " has ", values.size(), " numbers for ", count, " scores");
  values.resize(count);
  return numbers(d, values);
}

Value decompose_svm_regressor(Decomposition& d) {
  const auto supports = d.attr<int64_t>("n_supports");
  const Value features = supports > 0 ? kernel_values(d, supports) : cast(as_table(d.input()), DType::float32);
  const Value score = times_rows(features, rows_of(d, "coefficients", 1)) + per_score(d, "rho", 1);
  if (d.attr<bool>("one_class")) return d.op("Where", {score > 0, d.scalar(1, score), d.scalar(-1, score)});
  return transformed(score, transform_of(d.node()));
}

/// Index tables for one-vs-one voting. A contest is an entry of a [classes, classes - 1] matrix, in which each class
/// lists its rivals in order. Pairs are numbered by their first class and then their second.
struct Contests {
  explicit Contests(int64_t classes) : pair(classes * (classes - 1)), is_second(pair.size()) {
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) {
        const int64_t of_first = i * (classes - 1) + j - 1, of_second = j * (classes - 1) + i;
        pair[of_first] = pair[of_second] = std::ssize(first);
        is_second[of_second] = 1;
        first.push_back(of_first), second.push_back(of_second);
      }
    }
  }

  Ints pair, is_second;  // For each contest: its pair, and whether this class is the second of that pair.
  Ints first, second;    // For each pair: its contest in the row of the first class, and of the second.
};

/// The score of each pair of classes, which is positive where the first wins.
Value pair_scores(const Decomposition& d, const Ints& vector_counts, const Contests& contests) {
  const int64_t classes = std::ssize(vector_counts);
  const int64_t total = std::accumulate(vector_counts.begin(), vector_counts.end(), Dim(0)).value();
  const Values kernels = d.op("Split", {kernel_values(d, total), d.ints(vector_counts)}, {{"axis", 1}}, classes);
  const Values coefficients =
      d.op("Split", {rows_of(d, "coefficients", classes - 1), d.ints(vector_counts)}, {{"axis", 1}}, classes);
  Values shares(classes);
  std::ranges::transform(kernels, coefficients, shares.begin(), times_rows);
  const Value all = d.op("Concat", shares, {{"axis", 1}});
  const auto share_of = [&](const Ints& side) { return d.op("Gather", {all, d.ints(side)}, {{"axis", 1}}); };
  return share_of(contests.first) + share_of(contests.second) + per_score(d, "rho", std::ssize(contests.first));
}

Values decompose_svm_classifier(Decomposition& d) {
  const Array labels = ints_or_strings(d.context(), d.node(), "classlabels_ints", "classlabels_strings");
  const Transform transform = transform_of(d.node());
  const int64_t classes = labels.size(), pairs = classes * (classes - 1) / 2;
  const auto vector_counts = d.attr_or("vectors_per_class", Ints());
  if (std::ranges::all_of(vector_counts, [](int64_t count) { return count == 0; })) {  // A model of liblinear.
    const Value scores = times_rows(cast(as_table(d.input()), DType::float32), rows_of(d, "coefficients", classes)) +
                         per_score(d, "rho", 1);
    return {best_label(scores, labels), transformed(scores, transform)};
  }
  require(std::ssize(vector_counts) == classes && 2 <= classes && classes <= kMaxSvmClasses, "vectors_per_class has ",
          vector_counts.size(), " numbers for ", classes, " classes");
  require(length_of(d.node(), "rho") >= pairs, "rho must have a number for each of ", pairs, " pairs of classes");

  const Contests contests(classes);
  const Value scores = pair_scores(d, vector_counts, contests);
  const auto by_class = [&](const Ints& list) {
    return d.constant(Array::from(d.context(), {classes, classes - 1}, list));
  };
  const Value first_wins = d.op("Gather", {cast(scores > 0, DType::int64), by_class(contests.pair)}, {{"axis", 1}});
  const Value wins = d.op("BitwiseXor", {first_wins, by_class(contests.is_second)});
  const Value label = best_label(d.op("ReduceSum", {wins, d.ints({2})}, {{"keepdims", 0}}), labels);
  if (length_of(d.node(), "prob_a") == 0)
    return {label,
            classes == 2 ? decide_between_two(scores, false, transform, labels)[1] : transformed(scores, transform)};
  const Value chances = sigmoid(-(scores * per_score(d, "prob_a", pairs) + per_score(d, "prob_b", pairs)));
  return {label,
          transformed(d.op("ferrule.internal::CoupleProbabilities", {chances}, {{"classes", classes}}), transform)};
}

/// Finds the probabilities `p` of the classes that best explain the `chances` of the first class of each pair, by the
/// second method of Wu, Lin and Weng (2004): it minimises p'Qp over those that sum to 1, one coordinate at a time.
/// The stopping rule is libsvm's. That stops before full convergence, so another rule would give different results.
void couple(const float* chances, std::span<double> p, double* q) {
  constexpr double kLeastChance = 1e-7, kTolerance = 0.005;
  constexpr int kMaxSweeps = 100;
  const int64_t n = std::ssize(p);
  std::fill_n(q, n * n, 0);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = i + 1; j < n; ++j) {
      const double win = std::clamp<double>(*chances++, kLeastChance, 1 - kLeastChance), loss = 1 - win;
      q[i * n + i] += loss * loss, q[j * n + j] += win * win;
      q[i * n + j] = q[j * n + i] = -win * loss;
    }
  }
  const auto slope = [&](int64_t i) { return std::inner_product(p.begin(), p.end(), q + i * n, 0.0); };
  std::ranges::fill(p, 1.0 / n);
  for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
    double cost = 0, error = 0;
    for (int64_t i = 0; i < n; ++i) cost += p[i] * slope(i);
    for (int64_t i = 0; i < n; ++i) error = std::max(error, std::abs(slope(i) - cost));
    if (error < kTolerance / n) return;
    for (int64_t i = 0; i < n; ++i) {
      const double rise = slope(i), step = (cost - rise) / q[i * n + i], sum = 1 + step;
      cost = (cost + 2 * step * rise + step * step * q[i * n + i]) / (sum * sum);
      p[i] += step;
      for (double& probability : p) probability /= sum;
    }
  }
}

auto prepare_coupling(Prepare& prepare) {
  const int64_t n = prepare.output_dims()[1], room = n * (n + 1);
  prepare.scratch<double>(room * prepare.threads());
  return [n, room, pairs = prepare.dims()[1]](Call& call) {
    call.parallel_for(call.input().dim(0), 1 + 1024 / room, [&](int64_t begin, int64_t end, int32_t worker) {
      const std::span p(call.scratch<double>() + worker * room, n);
      for (int64_t row = begin; row < end; ++row) {
        couple(&call.in<float>()[row * pairs], p, p.data() + n);
        std::ranges::copy(p, &call.out<float>()[row * n]);
      }
    });
  };
}

OpBuilder& with_svm_attrs(OpBuilder& op) {
  return optional_attrs<Floats>(op, {"coefficients", "kernel_params", "rho", "support_vectors"})
      .attr("kernel_type", "LINEAR");
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Attr vectors("support_vectors", Floats{1, 0, 0, 1, -1, -1}), parameters("kernel_params", Floats{0.5, 1, 2});
  with_svm_attrs(classifier_op(plugin, "SVMClassifier", "classlabels_ints"))
      .doc(
          "Gives the label that wins most contests between two classes, and their scores or the classes' "
          "probabilities.")
      .optional_attr<Floats>("prob_a")
      .optional_attr<Floats>("prob_b")
      .optional_attr<Ints>("vectors_per_class")
      .decompose(decompose_svm_classifier)
      .example({Sample::random({4, 2})}, {vectors,
                                          parameters,
                                          {"kernel_type", "RBF"},
                                          {"classlabels_ints", {3, 4, 5}},
                                          {"vectors_per_class", {1, 1, 1}},
                                          {"coefficients", Floats{1, -1, -1, 1, 1, -1}},
                                          {"rho", Floats{0.1, 0, -0.1}}});

  with_svm_attrs(ml_op(plugin, "SVMRegressor"))
      .doc("Gives the prediction of a support vector machine for each row.")
      .input("X", kFeatures)
      .output("Y", DType::float32)
      .attr("n_supports", 0, "0 makes it a linear model.")
      .attr("one_class", 0, "Whether it gives only the sign, as 1 or -1.")
      .attr("post_transform", "NONE")
      .decompose(decompose_svm_regressor)
      .example({Sample::random({4, 2})}, {vectors,
                                          parameters,
                                          {"kernel_type", "POLY"},
                                          {"n_supports", 3},
                                          {"coefficients", Floats{1, -1, 0.5}},
                                          {"rho", Floats{0.1}}});

  plugin.op("ferrule.internal", "CoupleProbabilities")
      .doc("Turns the chances in each pair of classes into a probability for each class.")
      .pure()
      .input("chances", DType::float32)
      .output("probabilities", DType::float32)
      .required_attr<int64_t>("classes")
      .infer([](Infer& infer) {
        const auto classes = infer.attr<int64_t>("classes");
        require(2 <= classes && classes <= kMaxSvmClasses && infer.rank() == 2 &&
                    !conflict(infer.shape()[1], classes * (classes - 1) / 2),
                "the chances ", infer.shape(), " are not those of the pairs of ", classes, " classes");
        infer.set_shape(0, {infer.shape()[0], classes});
      })
      .kernel(prepare_coupling)
      .example({Sample::random({4, 3}, 0.1, 0.9)}, {{"classes", 3}});
}

}  // namespace ferrule::ml
