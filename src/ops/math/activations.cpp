// The activation functions of neural networks.
#include <numbers>

#include "math/elementwise.hpp"

namespace ferrule::ops::math {
namespace {

using kernels::Unary;

constexpr double kInverseSqrt2 = std::numbers::sqrt2 / 2;
constexpr double kGeluSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

double logistic(double x) { return std::exp(std::min(x, 0.0)) / (1 + std::exp(-std::abs(x))); }

double hard_logistic(double x, double alpha, double beta) { return std::clamp(alpha * x + beta, 0.0, 1.0); }

/// `factor * x`, with the limit 0 where x is -infinity and the factor has vanished.
double gated(double x, double factor) { return factor == 0 ? 0 : x * factor; }

/// Declares an op that has no kernel of its own.
OpBuilder& composite(Plugin& plugin, const char* name, Value (*expand)(Decomposition&)) {
  return plugin.op(name)
      .pure()
      .input("X", same(kFloats))
      .output("Y", same(kFloats))
      .infer(infer_same_shape)
      .decompose(widened(expand))
      .example({Sample::random({2, 5})});
}

void infer_prelu(Infer& infer) {
  const Shape x = infer.shape(0), slope = infer.shape(1);
  require(broadcasts_to(slope, x), "the slope ", slope, " does not broadcast to the input ", x);
  infer.set_shape(0, x);
}

void infer_clip(Infer& infer) {
  for (const int64_t bound : {1, 2}) {
    if (!infer.has_input(bound)) continue;
    require(!conflict(product(infer.shape(bound)), 1), "a bound must be one number, not ", infer.shape(bound));
  }
  infer_same_shape(infer);
}

constexpr float kLargestFloat = std::numeric_limits<float>::max();

/// Returns the magnitude of Clip's default bounds, or nothing if those would change no element of `dtype`.
std::optional<double> largest_finite(DType dtype) {
  switch (dtype) {
    case DType::float16: return 0x1.ffcp15;
    case DType::bfloat16: return 0x1.fep127;
    case DType::float32: return kLargestFloat;
    case DType::float64: return std::numeric_limits<double>::max();
    default: return std::nullopt;
  }
}

/// Clip's float32 bounds, from its inputs. Those that are left out are null.
struct Bounds {
  Bounds(const void* min, const void* max)
      : low(min != nullptr ? *static_cast<const float*>(min) : -kLargestFloat),
        high(max != nullptr ? *static_cast<const float*>(max) : kLargestFloat) {}

  /// The vectorised loop would ignore a NaN bound, so this returns a loop that writes NaN in that case.
  kernels::UnaryLoop loop_or_nan(kernels::UnaryLoop loop) const {
    if (!std::isunordered(low, high)) return loop;
    return [](const float*, float* out, int64_t count, float, float) { std::fill_n(out, count, NAN); };
  }

  float low, high;
};

auto prepare_clip(Prepare&) {
  return [loop = kernels::unary_loop(Unary::kClip)](Call& call) {
    const Bounds bounds(call.in<float>(1).data(), call.in<float>(2).data());
    run_unary(call, bounds.loop_or_nan(loop), bounds.low, bounds.high);
  };
}

Tile clip_tile(Node node) {
  // A fused loop broadcasts its inputs, but Clip's bounds must not raise the output's rank, so they must be scalars.
  const auto fits = [](Value bound) { return !bound || (bound.type().ranked && bound.rank() == 0); };
  if (node.input().dtype() != DType::float32 || !fits(node.input(1)) || !fits(node.input(2))) return {};
  return [loop = kernels::unary_loop(Unary::kClip), given = node.input_count()](const void* const* x, void* out,
                                                                                int64_t count) {
    const Bounds bounds(given > 1 ? x[1] : nullptr, given > 2 ? x[2] : nullptr);
    bounds.loop_or_nan(loop)(static_cast<const float*>(x[0]), static_cast<float*>(out), count, bounds.low, bounds.high);
  };
}

/// Returns one of Clip's bounds as a scalar, or an empty `Value` if it is omitted and the dtype needs no default.
Value bound(const Rule& rule, int64_t input) {
  if (const Value value = rule.input(input))
    return value.type().ranked && value.rank() == 0 ? value : rule.op("Squeeze", {value});
  const std::optional<double> largest = largest_finite(rule.input().dtype());
  return largest ? rule.scalar(input == 1 ? -*largest : *largest, rule.input()) : Value();
}

Value decompose_clip(Decomposition& d) {
  const Value low = bound(d, 1), high = bound(d, 2);
  const Value raised = low ? d.op("Max", {d.input(), low}) : d.input();
  return high ? d.op("Min", {raised, high}) : d.op("Identity", {raised});
}

/// Each element's gradient goes to whichever of the input and the bounds became the output.
Values clip_gradient(Gradient& g) {
  const Value x = g.input(), low = bound(g, 1), high = bound(g, 2);
  const Value capped = high ? (low ? g.op("Max", {x, low}) : x) > high : Value();
  const Value rest = high ? where(capped, 0, g.output_grad()) : g.output_grad();
  const auto total = [&](Value grad, int64_t input) {
    const Value sum = g.op("ReduceSum", {grad}, {{"keepdims", 0}});
    return g.op("Reshape", {sum, g.op("Shape", {g.input(input)})});
  };
  return {low && g.wants(0) ? where(x < low, 0, rest) : rest, g.wants(1) ? total(rest * (x < low), 1) : Value(),
          g.wants(2) ? total(g.output_grad() * capped, 2) : Value()};
}

void add_rectifiers(Plugin& plugin) {
  elementwise(plugin, "Relu", kXY, unary(kDouble + kSigned, [](auto x) { return x < 0 ? 0 : x; }) | Unary::kRelu)
      .doc("Replaces negative elements by zero.")
      .precision(Precision::as_inputs)
      .gradient([](Gradient& g) { return g.output_grad() * (g.output() > 0); });

  const auto leaky = []<class T>(T x, T slope) { return x < T{0} ? kTimes(x, slope) : x; };
  elementwise(plugin, "LeakyRelu", kXY, unary(kDouble, leaky) | Unary::kLeakyRelu)
      .doc("Multiplies negative elements by alpha.")
      .precision(Precision::as_inputs)
      .attr("alpha", 0.01f)
      .gradient([](Gradient& g) { return where(g.input() > 0, g.output_grad(), g.output_grad() * g.attr("alpha")); });

  const Loops prelu = binary(Types<double, int32_t, int64_t, uint32_t, uint64_t>(), leaky) | kernels::Binary::kPRelu;
  const Accepts prelu_dtypes = same(prelu.dtypes() | kHalves);
  plugin.op("PRelu")
      .doc("Multiplies negative elements by a slope, which is broadcast to the input.")
      .pure()
      .input("X", prelu_dtypes)
      .input("slope", prelu_dtypes)
      .output("Y", prelu_dtypes)
      .infer(infer_prelu)
      .kernel(prelu, {.dtypes = prelu.dtypes(), .in_place = 1})
      .tile(tile_of(prelu))
      .decompose(via_float32)
      .gradient([](Gradient& g) {
        const Value dy = g.output_grad(), positive = g.input() > 0;
        return partials(g, [&](int64_t i) {
          return i == 0 ? where(positive, dy, dy * g.input(1)) : where(positive, 0, dy * g.input());
        });
      })
      .example({Sample::random({2, 3, 4}), Sample::random({3, 1})});

  elementwise(plugin, "ThresholdedRelu", kXY,
              unary(kDouble, [](double x, double alpha) { return x > alpha ? x : 0; }) |
                  on_vectors([](auto x, auto alpha) { return where(x > alpha, x, 0); }))
      .doc("Replaces elements that are not above alpha by zero.")
      .attr("alpha", 1.0f)
      .gradient([](Gradient& g) { return g.output_grad() * (g.input() > g.attr("alpha")); });

  plugin.op("Clip")
      .doc(
          "Limits each element to the range from min to max. Where those cross, max wins. By default, it is the finite "
          "range.")
      .precision(Precision::as_inputs)
      .pure()
      .input("input", same(kNumbers))
      .optional_input("min", same(kNumbers))
      .optional_input("max", same(kNumbers))
      .output("output", same(kNumbers))
      .infer(infer_clip)
      .kernel(prepare_clip, {.dtypes = DType::float32, .in_place = 1})
      .tile(clip_tile)
      .decompose(decompose_clip)
      .gradient(clip_gradient)
      .example({Sample::random({3, 4}), Sample::scalar(-1), Sample::scalar(0.5)})
      .example({Sample::random({8}, DType::int32), Sample(), Sample::scalar(1, DType::int32)});

  const Loops shrink = unary(kDouble,
                             [](double x, double bias, double limit) {
                               return x < -limit ? x + bias : x > limit ? x - bias : 0;
                             }) |
                       on_vectors([](auto x, auto bias, auto limit) {
                         return where(x < -limit, x + bias, where(x > limit, x - bias, 0));
                       });
  plugin.op("Shrink")
      .doc("Gives zero for elements within lambd of zero, and moves the others towards it by bias.")
      .pure()
      .input("input", same(kNumbers))
      .output("output", same(kNumbers))
      .attr("bias", 0.0f)
      .attr("lambd", 0.5f)
      .infer(infer_same_shape)
      .kernel(shrink, {.dtypes = shrink.dtypes(), .in_place = 1})
      .tile(tile_of(shrink))
      .decompose([](Decomposition& d) {
        if (d.input().dtype() == DType::float64) return Value();
        return cast(d.op("Shrink", {cast(d.input(), DType::float64)}, d.attrs().given()), d.input().dtype());
      })
      .gradient([](Gradient& g) { return g.output_grad() * (abs(g.input()) > g.attr("lambd")); })
      .example({Sample::random({2, 5})}, {{"bias", 0.25}})
      .example({Sample::random({8}, DType::int8)}, {{"bias", 1.0}, {"lambd", 1.5}});
}

void add_exponential_units(Plugin& plugin) {
  const auto elu = [](double x, double alpha) { return x < 0 ? alpha * std::expm1(x) : x; };
  elementwise(plugin, "Elu", kXY, unary(kDouble, elu) | Unary::kElu)
      .doc("Replaces each negative element x by alpha (exp(x) - 1).")
      .attr("alpha", 1.0f)
      .gradient([](Gradient& g) { return g.output_grad() * where(g.input() > 0, 1, g.output() + g.attr("alpha")); });

  elementwise(plugin, "Celu", kXY,
              unary(kDouble, [](double x, double alpha) { return x < 0 ? alpha * std::expm1(x / alpha) : x; }) |
                  on_vectors([](auto x, auto alpha) { return where(x < 0, alpha * expm1(x / alpha), x); }))
      .doc("Replaces each negative element x by alpha (exp(x / alpha) - 1).")
      .attr("alpha", 1.0f)
      .gradient(
          [](Gradient& g) { return g.output_grad() * where(g.input() > 0, 1, g.output() / g.attr("alpha") + 1); });

  composite(plugin, "Selu",
            [](Decomposition& d) { return d.attr("gamma") * d.op("Elu", d.inputs(), {d.attr("alpha")}); })
      .doc("Scales Elu by gamma, which with the defaults keeps the mean and variance of normal inputs.")
      .attr("alpha", 1.67326319f)
      .attr("gamma", 1.05070102f);

  const auto softplus = [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); };
  elementwise(plugin, "Softplus", kXY, unary(kDouble, softplus) | Unary::kSoftplus)
      .doc("Gives log(1 + exp(x)), a smooth Relu.")
      .gradient([](Gradient& g) { return g.output_grad() * sigmoid(g.input()); });
}

void add_sigmoids(Plugin& plugin) {
  elementwise(plugin, "Sigmoid", kXY, unary(kDouble, [](double x) { return logistic(x); }) | Unary::kSigmoid)
      .doc("Gives 1 / (1 + exp(-x)).")
      .precision(Precision::as_inputs)
      .gradient([](Gradient& g) { return g.output_grad() * g.output() * (1 - g.output()); });

  const auto hard = [](double x, double alpha, double beta) { return hard_logistic(x, alpha, beta); };
  elementwise(plugin, "HardSigmoid", kXY, unary(kDouble, hard) | Unary::kHardSigmoid)
      .doc("Gives alpha x + beta, limited to the range from 0 to 1.")
      .precision(Precision::as_inputs)
      .attr("alpha", 0.2f)
      .attr("beta", 0.5f)
      .gradient([](Gradient& g) { return g.output_grad() * g.attr("alpha") * (g.output() > 0) * (g.output() < 1); });

  elementwise(plugin, "Softsign", kInputOutput,
              unary(kDouble, [](double x) { return x / (1 + std::abs(x)); }) |
                  on_vectors([](auto x) { return x / (1 + abs(x)); }))
      .doc("Gives x / (1 + |x|).")
      .gradient([](Gradient& g) { return g.output_grad() / pow(1 + abs(g.input()), 2); });
}

bool approximates(Node gelu) {
  const auto mode = gelu.attr<std::string>("approximate");
  require(mode == "none" || mode == "tanh", R"(approximate must be "none" or "tanh", not ")", mode, "\"");
  return mode == "tanh";
}

Loops gelu_loops(Node node) {
  const auto exact = [](double x) { return gated(x, std::erfc(-x * kInverseSqrt2) / 2); };
  const auto cubic = [](double x) { return gated(x, logistic(2 * kGeluSlope * x * (1 + kGeluCubic * x * x))); };
  return approximates(node) ? unary(kDouble, cubic) | Unary::kGeluTanh : unary(kDouble, exact) | Unary::kGelu;
}

Value gelu_gradient(Gradient& g) {
  const Value x = g.input(), square = x * x;
  if (approximates(g.node())) {
    const Value gate = sigmoid(x * (2 * kGeluSlope + 2 * kGeluSlope * kGeluCubic * square));
    const Value slope = 2 * kGeluSlope + 6 * kGeluSlope * kGeluCubic * square;
    return g.output_grad() * (gate + g.output() * (1 - gate) * slope);
  }
  const Value distribution = 0.5 + 0.5 * g.op("Erf", {x * kInverseSqrt2});
  const Value density = kGeluSlope / 2 * exp(-0.5 * square);
  return g.output_grad() * (distribution + x * density);
}

/// The factor x is clamped to a finite value where the sigmoid is 0, so that an infinite x gives 0 and not NaN.
Value decompose_swish(Decomposition& d) {
  const Value x = d.input();
  const std::optional<double> largest = largest_finite(x.dtype());
  if (!largest) return {};
  const Value factor =
      d.attr<double>("alpha") < 0 ? d.op("Min", {x, d.scalar(*largest, x)}) : d.op("Max", {x, d.scalar(-*largest, x)});
  return factor * sigmoid(d.attr("alpha") * x);
}

void add_gated_units(Plugin& plugin) {
  elementwise(plugin, "Gelu", kXY, dtypes_of<float, double>,
              [](Prepare& prepare) { gelu_loops(prepare.node())(prepare); })
      .tile([](Node node) { return gelu_loops(node).tile(node); })
      .doc("Multiplies each element by the probability that a standard normal variable is below it.")
      .precision(Precision::as_inputs)
      .attr("approximate", "none", R"("tanh" replaces the normal distribution by a tanh of a cubic.)")
      .gradient(gelu_gradient)
      .example({Sample::random({2, 5})}, {{"approximate", "tanh"}});

  elementwise(plugin, "HardSwish", kXY,
              unary(kDouble, [](double x) { return x * hard_logistic(x, 1.0 / 6, 0.5); }) | Unary::kHardSwish, {-5, 5})
      .doc("Multiplies each element x by x / 6 + 1 / 2, limited to the range from 0 to 1.")
      .precision(Precision::as_inputs)
      .gradient([](Gradient& g) {
        const Value x = g.input();
        return g.output_grad() * where(x >= 3, 1, where(x <= -3, 0, x / 3 + 0.5));
      });

  const auto has_unit_alpha = [](Node node) { return node.attr<double>("alpha") == 1; };
  composite(plugin, "Swish", decompose_swish)
      .doc("Gives x sigmoid(alpha x).")
      .attr("alpha", 1.0f)
      .kernel(Loops(Unary::kSilu),
              {.dtypes = DType::float32, .in_place = 1, .flags = FRL_KERNEL_IGNORES_SIZES, .accepts = has_unit_alpha})
      .tile([=](Node node) { return has_unit_alpha(node) ? Loops(Unary::kSilu).tile(node) : Tile(); })
      .example({Sample::random({2, 5})}, {{"alpha", 1.702}});

  composite(plugin, "Mish", [](Decomposition& d) {
    return d.input() * tanh(d.op("Softplus", d.inputs()));
  }).doc("Gives x tanh(softplus(x)).");
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  add_rectifiers(plugin);
  add_exponential_units(plugin);
  add_sigmoids(plugin);
  add_gated_units(plugin);
}

}  // namespace ferrule::ops::math
