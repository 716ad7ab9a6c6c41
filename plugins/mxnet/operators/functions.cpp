// Functions of one array, element by element.
#include <cmath>
#include <numbers>

#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

using Function = Value (*)(Value);

Value sign(Value x) { return apply("Sign", {x}); }
Value truncated(Value x) { return sign(x) * floor(abs(x)); }
Value rounded(Value x) { return truncated(x) + truncated(2 * (x - truncated(x))); }
Value cube_root(Value x) { return sign(x) * pow(abs(x), 1.0 / 3); }

Value activation(const Op& op) {
  const std::string& kind = op.text("act_type");
  if (kind == "log_sigmoid") return -apply("Softplus", {-op.in()});
  const std::map<std::string, const char*> names{{"relu", "Relu"},         {"sigmoid", "Sigmoid"},   {"tanh", "Tanh"},
                                                 {"softrelu", "Softplus"}, {"softsign", "Softsign"}, {"mish", "Mish"}};
  return op.emit(names.at(kind), {op.in()});
}

Value leaky_relu(const Op& op) {
  const std::string kind = op.text("act_type", "leaky");
  const Value x = op.in();
  if (kind == "prelu") {
    const Value slope = op.in(1);
    return op.emit("PRelu", {x, rank_of(slope) == 1 && rank_of(x) > 2 ? along(slope, x, 1) : slope});
  }
  if (kind == "selu") return op.emit("Selu", {x});
  if (kind.starts_with("gelu")) return op.emit("Gelu", {x}, {{"approximate", kind == "gelu_tanh" ? "tanh" : "none"}});
  const double mean_slope = (op.number("lower_bound", 0.125) + op.number("upper_bound", 0.334)) / 2;
  return op.emit(kind == "elu" ? "Elu" : "LeakyRelu", {x},
                 {{"alpha", kind == "rrelu" ? mean_slope : op.number("slope", 0.25)}});
}

Value smooth_l1(const Op& op) {
  const Value x = op.in();
  const double square = op.number("scalar") * op.number("scalar");
  return where(abs(x) > 1 / square, abs(x) - 0.5 / square, 0.5 * square * (x * x));
}

/// The shape of `x`, with a size of 1 along `axes`.
Value shape_without(const Op& op, Value x, const Ints& axes) {
  if (!x.type().ranked) return apply("ScatterElements", {extents(x), op.ints(axes), op.ints(Ints(axes.size(), 1))});
  std::vector<Sizes> shape;
  shape.reserve(x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) shape.emplace_back(extent(x, axis));
  for (const int64_t axis : axes) shape[normalize_axis(axis, x.rank())] = 1;
  return join_sizes(op, shape);
}

/// Unless its mode is "always", the Dropout is active only in training mode, and clean-up removes it for inference.
Value dropout(const Op& op) {
  const Value x = op.in(), ratio = op.scalar(op.number("p", 0.5), DType::float32);
  const Value drops = op.scalar(op.text("mode", "training") == "always", DType::boolean);
  const Ints axes = op.integers("axes");
  if (axes.empty()) return op.emit("Dropout", {x, ratio, drops});
  return x * op.emit("Dropout", {fill(op.scalar(1, x), shape_without(op, x, axes)), ratio, drops});
}

Value nan_to_number(const Op& op) {
  const Value x = op.in();
  if (!kFloats.contains(element_type(x))) return x;
  const double largest = x.dtype() == DType::float64   ? std::numeric_limits<double>::max()
                         : x.dtype() == DType::float16 ? 65504.0
                                                       : std::numeric_limits<float>::max();
  const Value finite = where(equal(x, kInfinity), op.scalar(op.number("posinf", largest), x),
                             where(equal(x, -kInfinity), op.scalar(op.number("neginf", -largest), x), x));
  return where(apply("IsNaN", {x}), op.scalar(op.number("nan", 0), x), finite);
}

Values multicast(const Op& op) {
  Values inputs = op.all_in();
  const auto is_half = [](Value x) { return element_type(x) == DType::float16 || x.dtype() == DType::bfloat16; };
  const auto half = std::ranges::find_if(inputs, is_half);
  if (!op.flag("cast_narrow") || half == inputs.end()) return op.emit("ferrule::AmpMultiCast", inputs, {}, op.count());
  const DType narrow = half->dtype();
  for (Value& input : inputs) input = apply("ferrule::AmpCast", {input}, {{"to", narrow}});
  return inputs;
}

void add_real_functions(Rules& rules) {
  const auto add = [&](const std::string& name, const std::function<Value(Value)>& function) {
    rules.add(name, "", [=](const Op& op) { return cast_like(function(as_float(op.in())), op.in()); }).with(same_shape);
    rules.add("_npi_" + name, "", [=](const Op& op) { return function(as_float(op.in())); }).with(same_shape);
  };
  for (const std::string& pair : split("exp=Exp log=Log sqrt=Sqrt sin=Sin cos=Cos tan=Tan arcsin=Asin arccos=Acos "
                                       "arctan=Atan sinh=Sinh cosh=Cosh tanh=Tanh arcsinh=Asinh arccosh=Acosh "
                                       "arctanh=Atanh erf=Erf reciprocal=Reciprocal sigmoid=Sigmoid softsign=Softsign",
                                       " ")) {
    const Strings names = split(pair, "=");
    add(names[0], [target = names[1]](Value x) { return apply(target, {x}); });
  }
  const std::pair<const char*, Function> composed[] = {
      {"rsqrt", [](Value x) { return 1 / sqrt(x); }},
      {"cbrt", cube_root},
      {"rcbrt", [](Value x) { return 1 / cube_root(x); }},
      {"log2", [](Value x) { return log(x) * std::numbers::log2e; }},
      {"log10", [](Value x) { return log(x) * std::numbers::log10e; }},
      // These two forms keep their precision near 0.
      {"log1p", [](Value x) { return where(abs(x) < 0.5, 2 * apply("Atanh", {x / (x + 2)}), log(x + 1)); }},
      {"expm1", [](Value x) { return where(abs(x) < 0.5, 2 * apply("Sinh", {x / 2}) * exp(x / 2), exp(x) - 1); }},
      {"degrees", [](Value x) { return x * (180 / std::numbers::pi); }},
      {"radians", [](Value x) { return x * (std::numbers::pi / 180); }}};
  for (const auto& [name, function] : composed) add(name, function);
}

void add_rounding(Rules& rules) {
  const std::pair<const char*, Function> functions[] = {
      {"floor _npi_floor", floor},
      {"ceil _npi_ceil", [](Value x) { return apply("Ceil", {x}); }},
      {"trunc fix _npi_trunc _npi_fix", truncated},
      {"round", rounded},
      {"_contrib_round_ste", [](Value x) { return straight_through(rounded(x), x); }},
      {"rint _npi_rint", [](Value x) { return where(x - floor(x) > 0.5, floor(x) + 1, floor(x)); }}};
  for (const auto& [names, function] : functions) {
    rules
        .add(names, "",
             [round = function](const Op& op) {
               return kFloats.contains(element_type(op.in())) ? round(op.in()) : op.in();
             })
        .with(same_shape);
  }
  rules
      .add("_npi_around", "decimals",
           [](const Op& op) {
             const double scale = std::pow(10.0, op.integer("decimals", 0));
             return cast_like(apply("Round", {as_float(op.in()) * scale}) / scale, op.in());
           })
      .with(same_shape);
}

void add_tests(Rules& rules) {
  const std::pair<const char*, Function> tests[] = {
      {"_npi_logical_not", [](Value x) { return negation(is_nonzero(x)); }},
      {"_npi_isnan", [](Value x) { return apply("IsNaN", {as_float(x)}); }},
      {"_npi_isinf", [](Value x) { return apply("IsInf", {as_float(x)}); }},
      {"_npi_isposinf", [](Value x) { return equal(as_float(x), kInfinity); }},
      {"_npi_isneginf", [](Value x) { return equal(as_float(x), -kInfinity); }},
      {"_npi_isfinite", [](Value x) { return abs(as_float(x)) < kInfinity; }}};
  for (const auto& [name, test] : tests)
    rules.add(name, "", [holds = test](const Op& op) { return holds(op.in()); }).with(same_shape).converts();
}

}  // namespace

void add_functions(Rules& rules) {
  add_real_functions(rules);
  add_rounding(rules);
  add_tests(rules);
  const std::pair<const char*, Function> exact[] = {
      {"abs _npi_absolute", abs},
      {"sign _npi_sign", sign},
      {"_contrib_sign_ste", [](Value x) { return straight_through(sign(x), x); }},
      {"negative _npi_negative", [](Value x) { return -x; }},
      {"square _npi_square", [](Value x) { return x * x; }},
      {"relu _npx_relu", [](Value x) { return apply("Relu", {x}); }},
      {"logical_not", [](Value x) { return cast_like(negation(is_nonzero(x)), x); }},
      {"_npi_bitwise_not",
       [](Value x) { return apply(element_type(x) == DType::boolean ? "Not" : "BitwiseNot", {x}); }},
      {"BlockGrad stop_gradient", [](Value x) { return apply("ferrule::StopGradient", {x}); }},
      {"_contrib_div_sqrt_dim", [](Value x) { return x / sqrt(cast_like(extent(x, -1), x)); }}};
  for (const auto& [names, function] : exact)
    rules.add(names, "", [f = function](const Op& op) { return f(op.in()); }).with(same_shape);

  const auto add = [&](const char* names, const char* attrs, Value (*translate)(const Op&)) -> Rule& {
    return rules.add(names, attrs, translate).with(first_has_same_shape);
  };
  add("Activation", "act_type=relu|sigmoid|tanh|softrelu|softsign|log_sigmoid|mish", activation);
  add("LeakyReLU", "act_type=leaky|prelu|rrelu|elu|selu|gelu|gelu_erf|gelu_tanh slope lower_bound upper_bound",
      leaky_relu)
      .untrainable([](const Settings& node) { return node.text("act_type", "") == "rrelu"; });
  add("hard_sigmoid", "alpha beta", [](const Op& op) {
    return op.emit("HardSigmoid", {op.in()}, {{"alpha", op.number("alpha", 0.2)}, {"beta", op.number("beta", 0.5)}});
  });
  add("clip _npi_clip", "a_min a_max", [](const Op& op) {
    const Value x = op.in();
    const auto bound = [&](const char* key) {
      return std::isfinite(op.number(key, kInfinity)) ? op.scalar(op.number(key), x) : Value();
    };
    return op.emit("Clip", {x, bound("a_min"), bound("a_max")});
  });
  add("smooth_l1", "scalar", smooth_l1);
  add("_contrib_quadratic", "a b c",
      [](const Op& op) { return (op.number("a", 0) * op.in() + op.number("b", 0)) * op.in() + op.number("c", 0); });
  add("_npi_nan_to_num", "copy nan posinf neginf", nan_to_number);
  add("Dropout", "p mode=training|always axes", dropout);

  add("_copy identity _np_copy _npi_copy _copyto _identity_with_attr_like_rhs", "", [](const Op& op) {
    return op.in();
  }).reads_only(1);

  add("Cast cast _npi_cast", "dtype", [](const Op& op) {
    return cast(op.in(), dtype_named(op.text("dtype")));
  }).converts();
  add("amp_cast", "dtype", [](const Op& op) {
    const DTypes changed = DType::float32 | DType::float16 | DType::bfloat16;
    return changed.contains(element_type(op.in())) ? cast(op.in(), dtype_named(op.text("dtype"))) : op.in();
  }).converts();
  rules.add("amp_multicast", "num_outputs cast_narrow", multicast).with(first_has_same_shape).converts();
  add("cast_storage", "stype=default|csr|row_sparse", [](const Op& op) {
    const std::string& kind = op.text("stype");
    return kind == "default" ? op.in() : op.emit(kind == "csr" ? "ferrule::ToCsr" : "ferrule::ToRowSparse", {op.in()});
  });
}

}  // namespace ferrule::mxnet
