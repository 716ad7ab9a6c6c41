/// Checks an op's gradient rule against central finite differences.
///
/// Both differentiate the sum of the float outputs times random weights. Each difference comes with an estimate of its
/// own error, so that a kink or rounding makes one element inconclusive, and loosens nothing for the others.
#include <cmath>
#include <numeric>

#include "check/trial.hpp"

namespace ferrule::cli {
namespace {

/// How many elements of each input are probed. A shape error affects most elements, so resized cases need only a few.
constexpr size_t kMostElements = 48, kMostWhenResized = 6;
constexpr double kConclusive = 0.05;  ///< A finite difference with a larger relative error is inconclusive.

struct Precision {
  double epsilon;
  double tolerance;
  int step_exponents[3];  ///< Steps are powers of two, so that adding one is all but exact.
};
constexpr Precision kDouble{0x1p-52, 1e-5, {-14, -20, -8}};
constexpr Precision kSingle{0x1p-23, 2e-3, {-8, -5, -11}};

struct Estimate {
  double slope = 0;
  double error = INFINITY;
};

/// Finite differences along one input.
class Prober {
 public:
  /// `weights` has one entry for each output. An output whose entry is empty is left out of the sum.
  Prober(const Trial& trial, const Arrays& weights, size_t input)
      : trial_(trial),
        program_(trial.program(kConcreteData)),
        input_(input),
        point_(numbers_of(trial.context(), trial.inputs()[input])) {
    for (size_t i = 0; i < weights.size(); ++i) {
      weights_.push_back(weights[i] ? numbers_of(trial.context(), weights[i]) : Floats());
      const Floats values = weights[i] ? numbers_of(trial.context(), trial.outputs()[i]) : Floats();
      for (size_t k = 0; k < values.size(); ++k) {
        const double term = std::abs(weights_[i][k] * values[k]);
        if (std::isfinite(term)) largest_term_ = std::max(largest_term_, term);
      }
    }
  }

  Estimate estimate(int64_t element, int step_exponent, double epsilon) const {
    const double step = std::ldexp(1, step_exponent + std::ilogb(std::max(1.0, std::abs(point_[element]))));
    double noise = 0;
    const auto change = [&](double offset) { return change_of_sum(element, offset, noise); };
    const double up = change(step), down = change(-step), half_up = change(step / 2), half_down = change(-step / 2);
    const double coarse = (up - down) / (2 * step);
    const double fine = (half_up - half_down) / step;
    // Where the function is smooth, halving the step quarters the second difference. At a kink it does not.
    const double kink = std::abs((up + down) - 4 * (half_up + half_down)) / step;
    const double error = 2 * std::abs(coarse - fine) + kink + 4 * epsilon * noise / step;
    return std::isfinite(error) ? Estimate{fine, error} : Estimate{};
  }

 private:
  /// Returns how the weighted sum changes when `element` moves by `offset`, or NaN if the op rejects that input. Raises
  /// `noise` to the magnitude of the terms whose rounding errors are in the result.
  double change_of_sum(int64_t element, double offset, double& noise) const {
    Arrays inputs = trial_.inputs();
    const Array moved = inputs[input_] = inputs[input_].copy(trial_.context());
    dispatch<float, double>(moved.dtype(), [&]<class T> { moved.data<T>()[element] = point_[element] + offset; });
    Arrays outputs;
    try {
      outputs = program_.run(inputs);
    } catch (const Error&) {
      return NAN;
    }

    // The change is summed term by term, so that unchanged terms cancel exactly.
    double change = 0, moved_terms = 0;
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (weights_[i].empty()) continue;
      const Array& unmoved = trial_.outputs()[i];
      if (dims_of(outputs[i]) != dims_of(unmoved)) return NAN;
      dispatch<float, double>(unmoved.dtype(), [&]<class T> {
        const T *before = unmoved.data<T>(), *after = outputs[i].data<T>();
        for (int64_t k = 0, size = unmoved.size(); k < size; ++k) {
          if (after[k] == before[k] || (std::isnan(after[k]) && std::isnan(before[k]))) continue;
          change += weights_[i][k] * (static_cast<double>(after[k]) - before[k]);
          moved_terms += std::abs(weights_[i][k] * before[k]);
        }
      });
    }
    noise = std::max(noise, moved_terms + largest_term_);
    return change;
  }

  const Trial& trial_;
  Program program_;
  size_t input_;
  Floats point_;
  std::vector<Floats> weights_;
  double largest_term_ = 0;
};

/// Builds the gradient graph with the pass "gradient", which can differentiate through a decomposition.
Graph differentiate_by_pass(const Sketch& sketch, const Values& output_grads, size_t input) {
  Value loss;
  for (size_t i = 0; i < output_grads.size(); ++i) {
    if (!output_grads[i]) continue;
    const Value term = apply("ReduceSum", {sketch.node.output(i) * output_grads[i]}, {{"keepdims", 0}});
    loss = loss ? loss + cast(term, loss.dtype()) : term;
  }
  const Graph graph = sketch.finish({loss});
  const Attrs options{{"of", graph.output_names()[0]}, {"wrt", Strings{sketch.node.input(input).name()}}};
  return optimize(graph, {.passes = {{"gradient", options}}, .default_passes = false});
}

/// Returns the gradient that the op's rule computes for `input`, or an empty Array if it gives none.
Array gradient_by_rule(const Trial& trial, const Form& form, const Arrays& weights, size_t input) {
  const Sketch sketch = trial.sketch(form);
  Values output_grads(sketch.node.output_count());
  for (size_t i = 0; i < weights.size(); ++i) {
    if (weights[i]) output_grads[trial.output_index(i)] = sketch.editor.constant(weights[i]);
  }
  std::vector<uint8_t> wanted(sketch.node.input_count());
  wanted[input] = 1;
  const auto grads = sketch.editor.differentiate(sketch.node, output_grads, wanted);
  if (grads && !(*grads)[input]) return {};
  const Graph graph = grads ? sketch.finish({(*grads)[input]}) : differentiate_by_pass(sketch, output_grads, input);
  return trial.compile(sketch, graph, trial.compile_options()).run(trial.inputs()).back();
}

/// Throws if the two disagree. Returns whether they were seen to agree on a slope other than zero.
bool compare_with_differences(const Trial& trial, const Arrays& weights, size_t input, const Array& gradient,
                              Random& random) {
  const Array& point = trial.inputs()[input];
  const Floats claimed = gradient ? numbers_of(trial.context(), gradient) : Floats(point.size());
  double largest = 0;
  for (const double slope : claimed) largest = std::isfinite(slope) ? std::max(largest, std::abs(slope)) : largest;
  const bool single = (dtypes_in({point}) | dtypes_in(weights)).contains(DType::float32);
  const Precision& precision = single ? kSingle : kDouble;

  Ints elements(point.size());
  std::iota(elements.begin(), elements.end(), 0);
  // The first and last elements are always probed, because loops tend to go wrong at their ends.
  const size_t most = trial.source().origin == Case::Origin::resized ? kMostWhenResized : kMostElements;
  if (elements.size() > most) {
    std::swap(elements[1], elements.back());
    std::shuffle(elements.begin() + 2, elements.end(), random);
    elements.resize(most);
  }

  const Prober prober(trial, weights, input);
  bool confirmed = false;
  for (const int64_t element : elements) {
    const auto scale = [&](const Estimate& estimate) { return std::abs(estimate.slope) + largest / 100; };
    const auto agrees = [&](const Estimate& estimate) {
      return std::abs(claimed[element] - estimate.slope) <= precision.tolerance * scale(estimate) + estimate.error;
    };
    Estimate best;
    for (const int exponent : precision.step_exponents) {
      const Estimate estimate = prober.estimate(element, exponent, precision.epsilon);
      const bool settles = agrees(estimate) && estimate.error <= 10 * precision.tolerance * scale(estimate);
      if (settles || estimate.error < best.error) best = estimate;
      if (settles) break;
    }
    const bool conclusive = best.error <= kConclusive * scale(best);
    if (!agrees(best) && (conclusive || std::isfinite(claimed[element] + best.error))) {
      throw Finding(concat("for ", trial.input_label(input), " at ", position(point, element), ", the rule gives ",
                           gradient ? concat(claimed[element]) : "no gradient", ", but finite differences in ",
                           point.dtype(), " give ", best.slope));
    }
    confirmed |= conclusive && std::abs(best.slope) > best.error;
  }
  return confirmed;
}

/// Random gradients for all float outputs together, and then, if there are several, for each alone.
std::vector<Arrays> draw_weights(const Trial& trial, Random& random) {
  Arrays all;
  for (const Array& output : trial.outputs()) {
    all.push_back(is_float(output) ? random_array(trial.context(), output.dtype(), dims_of(output), random) : Array());
  }
  std::vector<Arrays> choices{all};
  if (std::ranges::count_if(all, is_float) == 1) return choices;
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i]) choices.emplace_back(all.size())[i] = all[i];
  }
  return choices;
}

/// Returns whether anything but zeros was compared.
bool check_input(const Trial& trial, size_t input) {
  Random random(trial.args().seed);
  const Array& point = trial.inputs()[input];
  bool confirmed = point.size() == 0 || trial.source().origin == Case::Origin::other_shape;
  for (const Arrays& weights : draw_weights(trial, random)) {
    const Array gradient = gradient_by_rule(trial, kConcreteData, weights, input);
    if (gradient && gradient.kind() != Kind::dense) throw NotChecked("the gradient is sparse");
    if (gradient && (gradient.dtype() != point.dtype() || dims_of(gradient) != dims_of(point))) {
      throw Finding(
          concat("the gradient for ", trial.input_label(input), " is ", gradient.type(), ", not ", point.type()));
    }
    confirmed |= compare_with_differences(trial, weights, input, gradient, random);
    if (!gradient) continue;

    const std::string when = concat("with symbolic shapes, the gradient for ", trial.input_label(input));
    try {
      const Array symbolic = gradient_by_rule(trial, kSymbolicData, weights, input);
      const auto found = symbolic ? difference(trial.context(), symbolic, gradient, trial.rounding()) : "is missing";
      if (found) throw Finding(concat(when, " ", *found));
    } catch (const Error& error) {
      throw error.within(when);
    }
  }
  return confirmed;
}

/// Returns the trial with its floats converted to `dtype`, or nothing if the op rejects that or 16-bit floats remain.
std::optional<Trial> widened(const Trial& trial, DType dtype) {
  try {
    Trial wide = trial.on(converted(trial.context(), trial.op(), trial.source(), kFloats, dtype));
    const DTypes dtypes = dtypes_in(wide.inputs()) | dtypes_in(wide.outputs());
    if (dtypes.contains(DType::float16) || dtypes.contains(DType::bfloat16)) return std::nullopt;
    return wide;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

void check_gradient(const Trial& trial) {
  trial.need_repeatable();
  const std::optional<Trial> widths[] = {widened(trial, DType::float64), widened(trial, DType::float32)};
  Strings gaps;
  for (size_t input = 0; input < trial.inputs().size(); ++input) {
    if (!is_float(trial.inputs()[input])) continue;
    std::string gap = "half precision is too coarse for finite differences";
    for (const std::optional<Trial>& wide : widths) {
      if (!wide) continue;
      try {
        gap = check_input(*wide, input) ? "" : "the gradient is zero, or the op is not smooth here";
        break;
      } catch (const Error& error) {
        // The rule declines, or an op that it adds lacks this dtype.
        if (error.code() != FRL_ERROR_UNSUPPORTED) throw;
        gap = error.what();
      }
    }
    if (!gap.empty()) gaps.push_back(concat("for ", trial.input_label(input), ", ", gap));
  }
  if (!gaps.empty()) throw NotChecked(join(gaps, "; "));
}

}  // namespace ferrule::cli
