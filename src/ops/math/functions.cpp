// Mathematical functions of one array.
#include <numbers>

#include "math/elementwise.hpp"

namespace ferrule::ops::math {
namespace {

using kernels::Unary;

constexpr Range kPositive{0.25, 4};
constexpr Range kWithinOne{-0.9, 0.9};

constexpr auto kNegate = []<class T>(T x) { return static_cast<T>(-wrapping(x)); };

Value square(Value x) { return x * x; }

void add_signs_and_rounding(Plugin& plugin) {
  elementwise(plugin, "Neg", kXY, unary(kDouble + kSigned, kNegate) | Unary::kNeg)
      .doc("Changes the sign of each element.")
      .precision(Precision::as_inputs)
      .infer(infer_broadcast([](std::span<const Dim> x) { return 0 - x[0]; }))
      .gradient([](Gradient& g) { return -g.output_grad(); });

  const Loops magnitude = unary(kDouble, [](double x) { return std::abs(x); }) |
                          unary(kSigned, [](auto x) { return x < 0 ? kNegate(x) : x; }) |
                          unary(kUnsigned, [](auto x) { return x; }) | Unary::kAbs;
  elementwise(plugin, "Abs", kXY, magnitude).doc("Gives the magnitude of each element.").gradient([](Gradient& g) {
    return g.output_grad() * g.op("Sign", g.inputs());
  });

  const auto sign = []<class T>(T x) -> T { return x > T{0} ? T(1) : x < T{0} ? T(-1) : x; };
  elementwise(plugin, "Sign", kInputOutput, unary(kDouble + kSigned + kUnsigned, sign) | on_vectors([](auto x) {
                                              return where(x > 0, 1, where(x < 0, -1, x));
                                            }))
      .doc("Gives -1, 0 or 1 as each element is negative, zero or positive. NaN stays NaN.")
      .gradient(zero_gradient);

  elementwise(plugin, "Floor", kXY, unary(kDouble, [](double x) { return std::floor(x); }) | Unary::kFloor)
      .doc("Rounds down to a whole number.")
      .gradient(zero_gradient);

  elementwise(plugin, "Ceil", kXY, unary(kDouble, [](double x) { return std::ceil(x); }) | Unary::kCeil)
      .doc("Rounds up to a whole number.")
      .gradient(zero_gradient);

  elementwise(plugin, "Round", kXY, unary(kDouble, [](double x) { return std::nearbyint(x); }) | Unary::kRound)
      .doc("Rounds to the nearest whole number, and halves to the even one.")
      .gradient(zero_gradient);
}

void add_powers(Plugin& plugin) {
  elementwise(plugin, "Reciprocal", kXY, unary(kDouble, [](double x) { return 1 / x; }) | Unary::kReciprocal, kPositive)
      .doc("Divides one by each element.")
      .gradient([](Gradient& g) { return -g.output_grad() * square(g.output()); });

  elementwise(plugin, "Sqrt", kXY, unary(kDouble, [](double x) { return std::sqrt(x); }) | Unary::kSqrt, kPositive)
      .doc("Gives the square root, which for a negative number is NaN.")
      .gradient([](Gradient& g) { return g.output_grad() / (2 * g.output()); });

  elementwise(plugin, "Exp", kInputOutput, unary(kDouble, [](double x) { return std::exp(x); }) | Unary::kExp)
      .doc("Raises e to the power of each element.")
      .gradient([](Gradient& g) { return g.output_grad() * g.output(); });

  elementwise(plugin, "Log", kInputOutput, unary(kDouble, [](double x) { return std::log(x); }) | Unary::kLog,
              kPositive)
      .doc("Gives the natural logarithm.")
      .gradient([](Gradient& g) { return g.output_grad() / g.input(); });

  added_in(29, elementwise(plugin, "Expm1", kInputOutput,
                           unary(kDouble, [](double x) { return std::expm1(x); }) |
                               on_vectors([](auto x) { return expm1(x); })))
      .doc("Gives e to the power of each element, minus 1, without losing a small result to rounding.")
      .gradient([](Gradient& g) { return g.output_grad() * exp(g.input()); });

  added_in(29, elementwise(
                   plugin, "Log1p", kInputOutput,
                   unary(kDouble, [](double x) { return std::log1p(x); }) | on_vectors([](auto x) { return log1p(x); }),
                   {-0.75, 3}))
      .doc("Gives the natural logarithm of 1 plus each element, without losing a small result to rounding.")
      .gradient([](Gradient& g) { return g.output_grad() / (1 + g.input()); });

  elementwise(plugin, "Erf", kInputOutput, unary(kDouble, [](double x) { return std::erf(x); }) | Unary::kErf)
      .doc("Gives the Gauss error function.")
      .gradient([](Gradient& g) { return g.output_grad() * (2 * std::numbers::inv_sqrtpi) * exp(-square(g.input())); });
}

void add_circular(Plugin& plugin) {
  elementwise(plugin, "Sin", kInputOutput,
              unary(kDouble, [](double x) { return std::sin(x); }) | on_vectors([](auto x) { return sin(x); }))
      .doc("Gives the sine of angles in radians.")
      .gradient([](Gradient& g) { return g.output_grad() * g.op("Cos", g.inputs()); });

  elementwise(plugin, "Cos", kInputOutput,
              unary(kDouble, [](double x) { return std::cos(x); }) | on_vectors([](auto x) { return cos(x); }))
      .doc("Gives the cosine of angles in radians.")
      .gradient([](Gradient& g) { return -g.output_grad() * g.op("Sin", g.inputs()); });

  elementwise(plugin, "Tan", kInputOutput,
              unary(kDouble, [](double x) { return std::tan(x); }) | on_vectors([](auto x) { return tan(x); }),
              kWithinOne)
      .doc("Gives the tangent of angles in radians.")
      .gradient([](Gradient& g) { return g.output_grad() * (1 + square(g.output())); });

  elementwise(plugin, "Asin", kInputOutput,
              unary(kDouble, [](double x) { return std::asin(x); }) | on_vectors([](auto x) { return asin(x); }),
              kWithinOne)
      .doc("Gives the inverse sine, in radians.")
      .gradient([](Gradient& g) { return g.output_grad() / sqrt(1 - square(g.input())); });

  elementwise(plugin, "Acos", kInputOutput,
              unary(kDouble, [](double x) { return std::acos(x); }) | on_vectors([](auto x) { return acos(x); }),
              kWithinOne)
      .doc("Gives the inverse cosine, in radians.")
      .gradient([](Gradient& g) { return -g.output_grad() / sqrt(1 - square(g.input())); });

  elementwise(plugin, "Atan", kInputOutput,
              unary(kDouble, [](double x) { return std::atan(x); }) | on_vectors([](auto x) { return atan(x); }))
      .doc("Gives the inverse tangent, in radians.")
      .gradient([](Gradient& g) { return g.output_grad() / (1 + square(g.input())); });
}

void add_hyperbolic(Plugin& plugin) {
  elementwise(plugin, "Sinh", kInputOutput,
              unary(kDouble, [](double x) { return std::sinh(x); }) | on_vectors([](auto x) { return sinh(x); }))
      .doc("Gives the hyperbolic sine.")
      .gradient([](Gradient& g) { return g.output_grad() * g.op("Cosh", g.inputs()); });

  elementwise(plugin, "Cosh", kInputOutput,
              unary(kDouble, [](double x) { return std::cosh(x); }) | on_vectors([](auto x) { return cosh(x); }))
      .doc("Gives the hyperbolic cosine.")
      .gradient([](Gradient& g) { return g.output_grad() * g.op("Sinh", g.inputs()); });

  elementwise(plugin, "Tanh", kInputOutput, unary(kDouble, [](double x) { return std::tanh(x); }) | Unary::kTanh)
      .doc("Gives the hyperbolic tangent.")
      .precision(Precision::as_inputs)
      .gradient([](Gradient& g) { return g.output_grad() * (1 - square(g.output())); });

  elementwise(plugin, "Asinh", kInputOutput,
              unary(kDouble, [](double x) { return std::asinh(x); }) | on_vectors([](auto x) { return asinh(x); }))
      .doc("Gives the inverse hyperbolic sine.")
      .gradient([](Gradient& g) { return g.output_grad() / sqrt(square(g.input()) + 1); });

  elementwise(plugin, "Acosh", kInputOutput,
              unary(kDouble, [](double x) { return std::acosh(x); }) | on_vectors([](auto x) { return acosh(x); }),
              {1.25, 4})
      .doc("Gives the inverse hyperbolic cosine.")
      .gradient([](Gradient& g) { return g.output_grad() / sqrt(square(g.input()) - 1); });

  elementwise(plugin, "Atanh", kInputOutput,
              unary(kDouble, [](double x) { return std::atanh(x); }) | on_vectors([](auto x) { return atanh(x); }),
              kWithinOne)
      .doc("Gives the inverse hyperbolic tangent.")
      .gradient([](Gradient& g) { return g.output_grad() / (1 - square(g.input())); });
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("ferrule", "StopGradient")
      .doc("Gives its input, as a value that no gradient flows back through.")
      .view()
      .input("input", same(kNumbersAndBool))
      .output("output", same(kNumbersAndBool))
      .infer(infer_same_shape)
      .gradient(zero_gradient)
      .decompose([](Decomposition& d) { return apply("Identity", {d.input()}); })  // This lets the op be saved as ONNX.
      .example({Sample::random({2, 3}, DType::int32)});

  add_signs_and_rounding(plugin);
  add_powers(plugin);
  add_circular(plugin);
  add_hyperbolic(plugin);
}

}  // namespace ferrule::ops::math
