// An optimizer's tensors are n weights, then n tensors for each kind of state, such as momentum, and then n gradients.
// The weights and the state are updated in place, and are the op's outputs.
#include "kernels/optimizers.hpp"

#include <cmath>

#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

/// The positions of a node's tensors. They form `rows` rows: one of weights, and one for each kind of state.
struct Layout {
  Layout(Node node, int64_t rows) : first(rows == 3 ? 2 : 1), rows(rows), count(node.output_count() / rows) {
    require(node.output_count() == rows * count && node.input_count() == first + (rows + 1) * count, "it has ",
            node.input_count() - first, " tensors and ", node.output_count(), " outputs, but needs ", rows + 1, " and ",
            rows, " for each weight");
  }

  int64_t input(int64_t row, int64_t weight) const { return first + output(row, weight); }
  int64_t output(int64_t row, int64_t weight) const { return row * count + weight; }
  int64_t gradient(int64_t weight) const { return input(rows, weight); }

  int64_t first, rows, count;
};

void infer_update(const Infer& infer, int64_t rows) {
  const Layout layout(infer.node(), rows);
  for (int64_t i = 0; i < layout.first; ++i) require_shape(i == 0 ? "rate" : "step", infer.shape(i), {});
  for (int64_t i = layout.input(1, 0); i < infer.input_count(); ++i) {
    require_shape("a tensor", infer.shape(i), infer.shape(layout.input(0, (i - layout.first) % layout.count)));
  }
}

/// Cuts all weights into pieces, so that threads are balanced for many small tensors as well as for one large one.
class Pieces {
 public:
  Pieces(const Prepare& prepare, int64_t rows) : layout_(prepare.node(), rows) {
    int64_t total = 0;
    for (int64_t weight = 0; weight < layout_.count; ++weight) {
      const int64_t size = prepare.size(layout_.input(0, weight));
      for (int64_t at = 0; at < size; at += kSize) pieces_.push_back({weight, at, std::min(kSize, size - at)});
      total += size;
    }
    grain_ = items_per_task(total / std::max<int64_t>(std::ssize(pieces_), 1));
  }

  /// Calls `body(gradient, rows, count)` for each. A row that the op does not have is null.
  template <class T, class Body>
  void for_each(const Call& call, Body body) const {
    call.parallel_for(std::ssize(pieces_), grain_, [&](int64_t begin, int64_t end) {
      for (const auto [weight, at, count] : std::span(pieces_).subspan(begin, end - begin)) {
        std::array<T*, 3> rows{};
        for (int64_t row = 0; row < layout_.rows; ++row)
          rows[row] = call.out<T>(layout_.output(row, weight)).data() + at;
        body(call.in<T>(layout_.gradient(weight)).data() + at, rows, count);
      }
    });
  }

 private:
  static constexpr int64_t kSize = 1 << 13;

  struct Piece {
    int64_t weight, at, count;
  };

  Layout layout_;
  std::vector<Piece> pieces_;
  int64_t grain_;
};

/// Whether the node leaves its tensors as they are when its rate is NaN.
bool skips(Node node) { return node.attr<bool>("skips"); }

template <class T>
void prepare_descent(Prepare& prepare, int64_t rows) {
  const kernels::DescentStep settings{.decay = prepare.attr<double>("weight_decay"),
                                      .momentum = prepare.attr_or("momentum", 0.0),
                                      .nesterov = prepare.attr_or("nesterov", false)};
  prepare.run([settings, may_skip = skips(prepare.node()), pieces = Pieces(prepare, rows)](Call& call) {
    kernels::DescentStep step = settings;
    step.rate = call.in<double>(0)[0];
    if (may_skip && std::isnan(step.rate)) return;
    pieces.for_each<T>(call,
                       [&](const T* g, auto row, int64_t count) { kernels::descend(step, g, row[0], row[1], count); });
  });
}

template <class T>
void prepare_adam(Prepare& prepare) {
  const auto beta1 = prepare.attr<double>("beta1"), beta2 = prepare.attr<double>("beta2");
  const auto epsilon = prepare.attr<double>("epsilon"), decay = prepare.attr<double>("weight_decay");
  prepare.run([=, may_skip = skips(prepare.node()), pieces = Pieces(prepare, 3)](Call& call) {
    const double rate = call.in<double>(0)[0];
    if (may_skip && std::isnan(rate)) return;
    const int64_t t = call.in<int64_t>(1)[0];
    require(t > 0, "step is ", t, ", but counts from 1");
    const double root = std::sqrt(1 - std::pow(beta2, t));
    const kernels::AdamStep step{rate * root / (1 - std::pow(beta1, t)), 1 - rate * decay, beta1, beta2,
                                 epsilon * root};
    pieces.for_each<T>(
        call, [&](const T* g, auto row, int64_t count) { kernels::adam(step, g, row[0], row[1], row[2], count); });
  });
}

void prepare_update(Prepare& prepare, int64_t rows) {
  dispatch<float, double>(prepare.output_dtype(),
                          [&]<class T> { rows == 3 ? prepare_adam<T>(prepare) : prepare_descent<T>(prepare, rows); });
}

// The decompositions serve devices and 16-bit weights. Each rule takes one weight with its state and gradient, and
// returns the new weight and state.

Values descent_rule(const Decomposition& d, const Values& tensors) {
  const Value w = tensors[0], rate = cast(d.input(0), w.dtype());
  const Value g = tensors.back() + w * d.attr("weight_decay");
  if (tensors.size() == 2) return {w - rate * g};
  const Value v = tensors[1] * d.attr("momentum") + g;
  return {w - rate * (d.attr<bool>("nesterov") ? g + v * d.attr("momentum") : v), v};
}

Values adam_rule(const Decomposition& d, const Values& tensors) {
  const Value w = tensors[0], g = tensors[3], rate = cast(d.input(0), w.dtype());
  const auto beta1 = d.attr<double>("beta1"), beta2 = d.attr<double>("beta2");
  const Value m = tensors[1] * beta1 + g * (1 - beta1), v = tensors[2] * beta2 + g * g * (1 - beta2);
  const auto unbiased = [&](Value x, double beta) {
    return x / cast(1 - pow(beta, cast(d.input(1), DType::float64)), x.dtype());
  };
  const Value direction = unbiased(m, beta1) / (sqrt(unbiased(v, beta2)) + d.attr("epsilon"));
  return {w - rate * (direction + w * d.attr("weight_decay")), m, v};
}

Values decompose_update(const Decomposition& d, int64_t rows) {
  const Layout layout(d.node(), rows);
  const DType dtype = d.input(layout.first).dtype(), wide = kHalves.contains(dtype) ? DType::float32 : dtype;
  const Value skipped = skips(d.node()) ? apply("IsNaN", {d.input(0)}) : Value();
  Values outputs(d.output_count());
  for (int64_t weight = 0; weight < layout.count; ++weight) {
    Values tensors;
    for (int64_t row = 0; row <= rows; ++row) tensors.push_back(cast(d.input(layout.input(row, weight)), wide));
    const Values results = rows == 3 ? adam_rule(d, tensors) : descent_rule(d, tensors);
    for (int64_t row = 0; row < rows; ++row) {
      const Value result = skipped ? apply("Where", {skipped, tensors[row], results[row]}) : results[row];
      outputs[layout.output(row, weight)] = cast(result, dtype);
    }
  }
  return outputs;
}

OpBuilder& optimizer(Plugin& plugin, const char* name, int64_t rows) {
  OpBuilder& op = plugin.op("ferrule", name).pure().input("rate", DType::float64);
  std::vector<Sample> example{Sample::scalar(0.1, DType::float64)};
  if (rows == 3) op.input("step", DType::int64), example.push_back(Sample::scalar(2, DType::int64));
  for (int64_t row = 0; row <= rows; ++row)
    example.insert(example.end(), {Sample::random({3, 7}, 0.5, 2), Sample::random({2}, 0.5, 2)});
  return op.variadic_input("tensors", same(kFloats))
      .mutated_output("updated", rows == 3 ? 2 : 1)
      .attr("weight_decay", 0.0)
      .attr("skips", 0, "Whether a rate that is NaN skips the step, and so changes nothing.")
      .infer([rows](Infer& infer) { infer_update(infer, rows); })
      .kernel([rows](Prepare& prepare) { prepare_update(prepare, rows); },
              {.flags = FRL_KERNEL_IGNORES_SIZES,
               .accepts = [](Node node) { return !kHalves.contains(node.output().dtype()); }})
      .decompose([rows](Decomposition& d) { return decompose_update(d, rows); })
      .example(example, {{"weight_decay", 0.125}}, 2 * rows);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  optimizer(plugin, "SGD", 1).doc("A step of gradient descent. The tensors are n weights, then their n gradients.");

  optimizer(plugin, "Momentum", 2)
      .doc("A step of gradient descent with momentum. The tensors are n weights, n velocities and n gradients.")
      .attr("momentum", 0.9)
      .attr("nesterov", 0);

  optimizer(plugin, "Adam", 3)
      .doc(
          "A step of Adam, counted from 1, with AdamW's decoupled weight decay. The tensors are n weights, n mean "
          "gradients, n mean squares and n gradients.")
      .attr("beta1", 0.9)
      .attr("beta2", 0.999)
      .attr("epsilon", 1e-8);
}

}  // namespace ferrule::ops
