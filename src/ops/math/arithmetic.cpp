// Arithmetic on two or more arrays. Integers wrap around, except in a division.
#include "math/elementwise.hpp"
#include "quantized/integer_ops.hpp"

namespace ferrule::ops::math {
namespace {

using kernels::Binary;
using Elements = std::span<const Dim>;

constexpr auto kDivide = []<class T>(T x, T y) {
  if constexpr (std::integral<T>) {
    require(y != 0, "integer division by zero");
    if constexpr (std::is_signed_v<T>) {
      require(x != std::numeric_limits<T>::min() || y != -1, "integer division overflows: ", x, " / -1");
    }
  }
  return x / y;
};

/// Div truncates but `Dim` division rounds down, so a symbolic quotient is inferred only if it cannot be negative.
Dim divide_elements(Elements x) {
  if (known(x)) {
    const Dim quotient = kDivide(x[0].value(), x[1].value());
    return quotient.known() ? quotient : Dim();  // `Dim` uses some very negative numbers to encode symbols.
  }
  return never_negative(x[0]) && x[1].known() && x[1].value() > 0 ? x[0] / x[1] : Dim();
}

/// The remainder has the sign of the dividend, as in C.
constexpr auto kRemainder = []<class T>(T x, T y) -> T {
  if constexpr (std::integral<T>) {
    require(y != 0, "integer division by zero");
    return std::is_signed_v<T> && y == T(-1) ? 0 : x % y;
  } else {
    return std::fmod(x, y);
  }
};

/// The remainder has the sign of the divisor, as in Python.
constexpr auto kModulo = []<class T>(T x, T y) -> T {
  const T rest = kRemainder(x, y);
  return rest != 0 && (rest < T{0}) != (y < T{0}) ? rest + y : rest;
};

Loops mod_loops(Node node) {
  const auto modulo = [](auto x, auto y) {
    const auto rest = fmod(x, y);
    return where((rest < 0 && y > 0) || (rest > 0 && y < 0), rest + y, rest);
  };
  const Loops signed_loops = node.attr<bool>("fmod") ? binary(kDouble + kSigned, kRemainder) |
                                                           on_vectors<2>([](auto x, auto y) { return fmod(x, y); })
                                                     : binary(kDouble + kSigned, kModulo) | on_vectors<2>(modulo);
  return signed_loops | binary(kUnsigned, kRemainder);
}

constexpr auto kPower = []<class T>(T base, T exponent) -> T {
  if constexpr (std::integral<T>) {
    if (exponent < 0) {
      require(base != 0, "integer division by zero: 0 to the power of ", exponent);
      return base == -1 && exponent % 2 != 0 ? -1 : base == 1 || base == -1;
    }
    T result = 1;
    for (; exponent != 0; exponent /= 2, base = kTimes(base, base)) {
      if (exponent % 2 != 0) result = kTimes(result, base);
    }
    return result;
  } else {
    return std::pow(base, exponent);
  }
};

constexpr DTypes kPowerDTypes = dtypes_of<float, double, int32_t, int64_t>;

/// The value of a constant of one element.
std::optional<double> constant_number(Value value) {
  const Array array = value.constant();
  if (!array || array.size() != 1 || !kNative.contains(array.dtype())) return std::nullopt;
  return array.to_vector<double>()[0];
}

Loops power_loops(Node node) {
  const std::optional<double> exponent = constant_number(node.input(1));
  const Loops general =
      binary(kDouble + Types<int32_t, int64_t>(), kPower) | on_vectors<2>([](auto x, auto y) { return pow(x, y); });
  const auto with = [&](auto product) { return binary(kDouble, product) | on_vectors<2>(product) | general; };
  if (exponent == 2) return with([](auto x, auto) { return x * x; });
  if (exponent == 3) return with([](auto x, auto) { return x * x * x; });
  return general;
}

/// Brings base and exponent to one dtype that holds both.
Value decompose_pow(Decomposition& d) {
  const Value base = d.input(0), exponent = d.input(1);
  const std::optional<double> number = constant_number(exponent);
  const bool small_whole = number && std::abs(*number) < 0x1p24 && *number == std::trunc(*number);
  const bool fits_float32 = small_whole || exponent.dtype() == DType::float32 || bits_of(exponent.dtype()) <= 16;
  DType common = DType::float64;
  if (kIntegers.contains(base.dtype()) && kIntegers.contains(exponent.dtype())) common = DType::int64;
  if ((kHalves | DType::float32).contains(base.dtype()) && fits_float32) common = DType::float32;
  if (base.dtype() == common && exponent.dtype() == common) return {};
  const Value converted =
      small_whole ? d.constant(exponent.constant().cast(d.context(), common)) : cast(exponent, common);
  return cast(pow(cast(base, common), converted), base.dtype());
}

/// The guards keep 0 * infinity out of both derivatives.
Values pow_gradient(Gradient& g) {
  const Value base = g.input(0), dz = g.output_grad();
  return partials(g, [&](int64_t i) {
    if (i == 1) return cast_like(dz * g.output() * log(where(equal(base, 0), 1, base)), g.input(1));
    const Value exponent = cast_like(g.input(1), base);
    return dz * exponent * pow(base, where(equal(exponent, 0), 1, exponent - 1));
  });
}

/// Inputs that tie for the extreme share its gradient evenly.
Values extreme_gradient(Gradient& g) {
  Values chosen = g.inputs();
  for (Value& value : chosen) value = cast_like(equal(value, g.output()), value);
  const Value share = g.output_grad() / g.op("Sum", chosen);
  return partials(g, [&](int64_t i) { return share * chosen[i]; });
}

Values sum_gradient(Gradient& g) {
  return partials(g, [&](int64_t) { return g.output_grad(); });
}

Value in_pairs(Decomposition& d) {
  if (d.input_count() == 1) return d.op("Identity", d.inputs());
  if (d.input_count() == 2) return {};
  Value result = d.input(0);
  for (int64_t i = 1; i < d.input_count(); ++i) result = d.op(d.node().op(), {result, d.input(i)});
  return result;
}

OpBuilder& variadic(Plugin& plugin, const char* name, const char* output, DTypes dtypes) {
  return plugin.op(name)
      .pure()
      .commutative()
      .variadic_input("data_0", same(dtypes))
      .output(output, same(dtypes))
      .infer(infer_broadcast())
      .example({Sample::random({2, 3}), Sample::random({2, 3})})
      .example({Sample::random({3}), Sample::random({2, 1}), Sample::random({})});
}

/// A variadic op that has a kernel for two inputs, and takes more of them in pairs.
OpBuilder& variadic(Plugin& plugin, const char* name, const char* output, const Loops& loops) {
  const auto has_two_inputs = [](Node node) { return node.input_count() == 2; };
  return variadic(plugin, name, output, loops.dtypes() | kHalves)
      .kernel(
          loops,
          {.dtypes = loops.dtypes(), .in_place = 0b11, .flags = FRL_KERNEL_IGNORES_SIZES, .accepts = has_two_inputs})
      .tile([=](Node node) { return has_two_inputs(node) ? loops.tile(node) : Tile(); })
      .decompose(widened(in_pairs));
}

void add_binary_ops(Plugin& plugin) {
  elementwise(plugin, "Add", kABC, binary(kDouble + kUnsigned, kPlus).sign_blind() | Binary::kAdd)
      .doc("Adds two arrays.")
      .precision(Precision::as_inputs)
      .commutative()
      .infer(infer_broadcast([](Elements x) { return x[0] + x[1]; }))
      .quantized(quantized_add)
      .gradient(sum_gradient);

  elementwise(plugin, "Sub", kABC,
              binary(kDouble + kUnsigned, [](auto x, auto y) { return x - y; }).sign_blind() | Binary::kSub)
      .doc("Subtracts B from A.")
      .precision(Precision::as_inputs)
      .infer(infer_broadcast([](Elements x) { return x[0] - x[1]; }))
      .gradient([](Gradient& g) {
        return partials(g, [&](int64_t i) { return i == 0 ? g.output_grad() : -g.output_grad(); });
      });

  elementwise(plugin, "Mul", kABC, binary(kDouble + kUnsigned, kTimes).sign_blind() | Binary::kMul)
      .doc("Multiplies two arrays, element by element.")
      .precision(Precision::as_inputs)
      .commutative()
      .infer(infer_broadcast([](Elements x) { return x[0] * x[1]; }))
      .quantized(quantized_mul)
      .gradient([](Gradient& g) { return partials(g, [&](int64_t i) { return g.output_grad() * g.input(1 - i); }); });

  elementwise(plugin, "Div", kABC, binary(kDouble + kSigned + kUnsigned, kDivide) | Binary::kDiv, {1, 4})
      .doc("Divides A by B. Integer quotients are truncated towards zero.")
      .infer(infer_broadcast(divide_elements))
      .gradient([](Gradient& g) {
        const Value scaled = g.output_grad() / g.input(1);
        return partials(g, [&](int64_t i) { return i == 0 ? scaled : -scaled * g.output(); });
      });

  elementwise(plugin, "Mod", kABC, kNumbers - kHalves, [](Prepare& prepare) { mod_loops(prepare.node())(prepare); },
              {1, 7})
      .tile([](Node node) { return mod_loops(node).tile(node); })
      .doc("Gives the remainder of A divided by B.")
      .attr("fmod", 0, "Whether the result has the sign of A, rather than that of B.")
      .example({Sample::random({6}, -9, 9), Sample::scalar(2.5)}, {{"fmod", 1}})
      .gradient([](Gradient& g) {
        return partials(g, [&](int64_t i) {
          return i == 0 ? g.output_grad() : g.output_grad() * g.op("Round", {(g.output() - g.input(0)) / g.input(1)});
        });
      });

  const auto has_one_dtype = [](Node node) { return node.input(0).dtype() == node.input(1).dtype(); };
  plugin.op("Pow")
      .doc("Raises X to the power of Y.")
      .pure()
      .input("X", same(kPowerDTypes | kHalves))
      .input("Y", kNumbers)
      .output("Z", same(kPowerDTypes | kHalves))
      .infer(infer_broadcast())
      .kernel([](Prepare& prepare) { power_loops(prepare.node())(prepare); },
              {.dtypes = kPowerDTypes, .in_place = 0b11, .flags = FRL_KERNEL_IGNORES_SIZES, .accepts = has_one_dtype})
      .tile([](Node node) { return power_loops(node).tile(node); })
      .decompose(decompose_pow)
      .gradient(pow_gradient)
      .example({Sample::random({2, 3}, 0.5, 2), Sample::random({3})})
      .example({Sample::random({2, 3}), Sample::scalar(2, DType::int64)})
      .example({Sample::random({4}, DType::int32), Sample::random({4}, 0, 5, DType::int32)});
}

template <bool kMax>
Dim extreme_element(Elements x) {
  Dim result = x[0];
  for (const Dim dim : x.subspan(1)) result = kMax ? max(result, dim) : min(result, dim);
  return result;
}

void add_variadic_ops(Plugin& plugin) {
  variadic(plugin, "Sum", "sum", binary(kDouble, kPlus) | Binary::kAdd)
      .doc("Adds any number of arrays.")
      .gradient(sum_gradient);

  variadic(plugin, "Mean", "mean", kFloats)
      .doc("Averages any number of arrays, element by element.")
      .decompose(widened([](Decomposition& d) { return d.op("Sum", d.inputs()) / d.input_count(); }));

  variadic(plugin, "Min", "min", binary(kDouble + kSigned + kUnsigned, kSmaller) | Binary::kMin)
      .doc("Takes the smallest of the inputs at each position, or NaN if any is NaN.")
      .infer(infer_broadcast(extreme_element<false>))
      .gradient(extreme_gradient);

  variadic(plugin, "Max", "max", binary(kDouble + kSigned + kUnsigned, kLarger) | Binary::kMax)
      .doc("Takes the largest of the inputs at each position, or NaN if any is NaN.")
      .infer(infer_broadcast(extreme_element<true>))
      .gradient(extreme_gradient);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  add_binary_ops(plugin);
  add_variadic_ops(plugin);
}

}  // namespace ferrule::ops::math
