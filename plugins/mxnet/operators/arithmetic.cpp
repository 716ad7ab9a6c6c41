// Operators on two arrays, or on an array and a number, in their classic, broadcasting and NumPy-style forms.
#include <cmath>
#include <numbers>
#include <numeric>

#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

/// The sign follows the divisor, and a divisor of 0 gives 0.
Value modulo(Value a, Value b) {
  const Value divides = is_nonzero(b), divisor = where(divides, b, 1);
  if (!kFloats.contains(element_type(a))) return apply("Mod", {a, divisor});
  const Value rest = apply("Mod", {a, divisor}, {{"fmod", 1}});
  return where(divides, where(rest * apply("Sign", {b}) < 0, rest + b, rest), 0);
}

Value floor_divide(Value a, Value b) {
  return kFloats.contains(element_type(a)) ? floor(a / b) : (a - modulo(a, b)) / b;
}

Value angle(Value y, Value x) {
  const Value half_turn = where(y < 0, Editor(y).scalar(-std::numbers::pi, y), std::numbers::pi);
  const Value principal = apply("Atan", {where(is_nonzero(y), y / x, 0)});
  return where(x < 0, principal + half_turn, principal);
}

struct Binary {
  const char* classic;  ///< The names of the same-shape forms. Those that start with '_' also get a `_scalar` form.
  const char* broadcasting;
  const char* numpy;
  std::function<Value(Value, Value)> function;
  bool real = false;  ///< Whether the NumPy-style form turns integers into floats.
};

std::function<Value(Value, Value)> onnx_op(const char* name) {
  return [name](Value a, Value b) { return apply(name, {a, b}); };
}

std::function<Value(Value, Value)> logical_op(const char* name) {
  return [name](Value a, Value b) { return apply(name, {is_nonzero(a), is_nonzero(b)}); };
}

std::function<Value(Value, Value)> bitwise_op(const char* name) {
  return [name](Value a, Value b) {
    return apply(concat(element_type(a) == DType::boolean ? "" : "Bitwise", name), {a, b});
  };
}

/// Classic comparisons give 0 and 1 in the dtype of their operands.
Value compute(const Op& op, const Binary& binary, Value a, Value b) {
  if (!op.is_numpy_op()) return cast_like(binary.function(a, b), a);
  const Values alike = promoted({a, b});
  return binary.real ? binary.function(as_float(alike[0]), as_float(alike[1])) : binary.function(alike[0], alike[1]);
}

Value compute_with_number(const Op& op, const Binary& binary, bool reversed) {
  Value x = op.in();
  const double number = op.number("scalar", 1);
  const bool whole = op.flag("is_int", !op.is_numpy_op() || number == std::trunc(number));
  if (binary.real && op.is_numpy_op()) x = as_float(x);
  if (!whole && !kFloats.contains(element_type(x))) x = cast(x, DType::float64);
  if (x.dtype() == DType::boolean) x = cast(x, DType::int64);
  const Value y = op.scalar(number, x);
  return reversed ? compute(op, binary, y, x) : compute(op, binary, x, y);
}

/// An operand may have fewer axes than the result, but is unlikely to if the other is a constant.
Dims broadcast_needs(const Use& use) { return use.alone_varies ? same_rank(use) : Dims(); }

void add_forms(Rules& rules, const Binary& binary) {
  const auto on_arrays = [binary](const Op& op) { return compute(op, binary, op.in(0), op.in(1)); };
  rules.add(binary.classic, "", on_arrays).with(same_shape);
  rules.add(concat(binary.broadcasting, " ", binary.numpy), "", on_arrays).with(broadcast_needs);
  for (const bool reversed : {false, true}) {
    std::string names;
    for (const std::string& stem : split(concat(binary.classic, " ", binary.numpy), " ")) {
      const size_t start = stem.starts_with("_npi_") ? 5 : 1;
      if (stem[0] == '_') names += concat(stem.substr(0, start), reversed ? "r" : "", stem.substr(start), "_scalar ");
    }
    rules.add(names, "scalar is_int", [=](const Op& op) { return compute_with_number(op, binary, reversed); })
        .with(same_shape);
  }
}

/// In classic form, the condition may also be a vector that chooses rows.
Value choose(const Op& op) {
  const Value condition = is_nonzero(op.in());
  const bool by_rows = !op.is_numpy_op() && rank_of(condition) == 1;
  const Values choices = promoted({op.in(1), op.in(2)});
  return where(by_rows ? along(condition, choices[0], 0) : condition, choices[0], choices[1]);
}

}  // namespace

Values promoted(Values values) {
  const auto precedence = [](Value x) {
    const DType dtype = element_type(x);
    return dtype == DType::boolean ? 0 : bits_of(dtype) + (kFloats.contains(dtype) ? 64 : 0);
  };
  const DType widest = std::ranges::max_element(values, {}, precedence)->dtype();
  for (Value& value : values) value = cast(value, widest);
  return values;
}

void add_arithmetic(Rules& rules) {
  const Binary binaries[] = {
      {"_plus _add elemwise_add ", "broadcast_add broadcast_plus", "_npi_add", onnx_op("Add")},
      {"_minus _sub elemwise_sub", "broadcast_sub broadcast_minus", "_npi_subtract", onnx_op("Sub")},
      {"_mul elemwise_mul", "broadcast_mul", "_npi_multiply", onnx_op("Mul")},
      {"_div elemwise_div", "broadcast_div", "_npi_true_divide", onnx_op("Div"), true},
      {"_mod", "broadcast_mod", "_npi_mod", modulo},
      {"_power", "broadcast_power", "_npi_power", onnx_op("Pow")},
      {"_maximum", "broadcast_maximum", "_npi_maximum", onnx_op("Max")},
      {"_minimum", "broadcast_minimum", "_npi_minimum", onnx_op("Min")},
      {"_hypot", "broadcast_hypot", "_npi_hypot", [](Value a, Value b) { return sqrt(a * a + b * b); }, true},
      {"_equal", "broadcast_equal", "_npi_equal", onnx_op("Equal")},
      {"_not_equal", "broadcast_not_equal", "_npi_not_equal", [](Value a, Value b) { return negation(equal(a, b)); }},
      {"_greater", "broadcast_greater", "_npi_greater", onnx_op("Greater")},
      {"_greater_equal", "broadcast_greater_equal", "_npi_greater_equal", onnx_op("GreaterOrEqual")},
      {"_lesser", "broadcast_lesser", "_npi_less", onnx_op("Less")},
      {"_lesser_equal", "broadcast_lesser_equal", "_npi_less_equal", onnx_op("LessOrEqual")},
      {"_logical_and", "broadcast_logical_and", "_npi_logical_and", logical_op("And")},
      {"_logical_or", "broadcast_logical_or", "_npi_logical_or", logical_op("Or")},
      {"_logical_xor", "broadcast_logical_xor", "_npi_logical_xor", logical_op("Xor")},
      {"", "", "_npi_bitwise_and", bitwise_op("And")},
      {"", "", "_npi_bitwise_or", bitwise_op("Or")},
      {"", "", "_npi_bitwise_xor", bitwise_op("Xor")},
      {"", "", "_npi_floor_divide", floor_divide},
      {"", "", "_npi_arctan2", angle, true},
      {"", "", "_npi_copysign", [](Value a, Value b) { return where(b < 0, -abs(a), abs(a)); }},
      {"", "", "_npi_ldexp", [](Value a, Value b) { return a * pow(2, b); }, true}};
  for (const Binary& binary : binaries) add_forms(rules, binary);

  rules
      .add("add_n ElementWiseSum", "",
           [](const Op& op) {
             const Values terms = op.all_in();
             return std::accumulate(terms.begin() + 1, terms.end(), terms[0],
                                    [](Value sum, Value term) { return sum + term; });
           })
      .with(same_shape);

  rules.add("where _npi_where", "", choose).converts();

  rules
      .add("_npi_where_rscalar", "scalar",
           [](const Op& op) { return where(is_nonzero(op.in()), op.in(1), op.number("scalar", 0)); })
      .converts();
  rules
      .add("_npi_where_lscalar", "scalar",
           [](const Op& op) {
             return where(is_nonzero(op.in()), op.scalar(op.number("scalar", 0), op.in(1)), op.in(1));
           })
      .converts();
  rules
      .add("_npi_where_scalar2", "x y",
           [](const Op& op) {
             return where(is_nonzero(op.in()), op.scalar(op.number("x", 0), DType::float32), op.number("y", 0));
           })
      .converts();
}

}  // namespace ferrule::mxnet
