#include "ops/elementwise.hpp"

#include <cctype>
#include <limits>
#include <map>

namespace ferrule::cuda {
namespace {

/// In the form of FRL_CUDA_EXPRESSION_V1, with the functions of kernels/scalars.cuh.
constexpr std::pair<std::string_view, std::string_view> kExpressions[] = {
    {"Abs", "magnitude(x)"},
    {"Acos", "acos(x)"},
    {"Acosh", "acosh(x)"},
    {"Add", "plus(x0, x1)"},
    {"And", "x0 && x1"},
    {"Asin", "asin(x)"},
    {"Asinh", "asinh(x)"},
    {"Atan", "atan(x)"},
    {"Atanh", "atanh(x)"},
    {"BitwiseAnd", "x0 & x1"},
    {"BitwiseNot", "~x"},
    {"BitwiseOr", "x0 | x1"},
    {"BitwiseXor", "x0 ^ x1"},
    {"Ceil", "ceil(x)"},
    {"Celu", "x < 0 ? alpha * expm1(x / alpha) : x"},
    {"Cos", "cos(x)"},
    {"Cosh", "cosh(x)"},
    {"Div", "quotient(x0, x1, fault)"},
    {"Elu", "x < 0 ? alpha * expm1(x) : x"},
    {"Equal", "x0 == x1"},
    {"Erf", "erf(x)"},
    {"Exp", "exp(x)"},
    {"Floor", "floor(x)"},
    {"Greater", "x0 > x1"},
    {"GreaterOrEqual", "x0 >= x1"},
    {"HardSigmoid", "saturated(alpha * x + beta)"},
    {"HardSwish", "x * saturated(x / 6 + T(0.5))"},
    {"IsInf", "(detect_positive && x == infinity()) || (detect_negative && x == -infinity())"},
    {"IsNaN", "x != x"},
    {"LeakyRelu", "x < 0 ? alpha * x : x"},
    {"Less", "x0 < x1"},
    {"LessOrEqual", "x0 <= x1"},
    {"Log", "log(x)"},
    {"Mul", "times(x0, x1)"},
    {"Neg", "negated(x)"},
    {"Not", "!x"},
    {"Or", "x0 || x1"},
    {"PRelu", "x0 >= 0 ? x0 : times(x0, x1)"},
    {"Reciprocal", "1 / x"},
    {"Relu", "x < 0 ? 0 : x"},
    {"Round", "rint(x)"},
    {"Shrink", "narrow<T>(x < -lambd ? x + bias : x > lambd ? x - bias : 0)"},
    {"Sigmoid", "logistic(x)"},
    {"Sign", "x > 0 ? T(1) : x < 0 ? T(-1) : x"},
    {"Sin", "sin(x)"},
    {"Sinh", "sinh(x)"},
    {"Softplus", "softplus(x)"},
    {"Softsign", "x / (1 + fabs(x))"},
    {"Sqrt", "sqrt(x)"},
    {"Sub", "minus(x0, x1)"},
    {"Swish", "gated(x, logistic(alpha * x))"},
    {"Tan", "tan(x)"},
    {"Tanh", "tanh(x)"},
    {"ThresholdedRelu", "x > alpha ? x : 0"},
    {"Where", "x0 ? x1 : x2"},
    {"Xor", "x0 != x1"},
};

std::string fold_inputs(Node node, const char* function) {
  std::string text = "x0";
  for (int64_t i = 1; i < node.input_count(); ++i) text = concat(function, "(", text, ", x", i, ")");
  return text;
}

/// Empty for an unknown mode, which the CPU's kernel then names in its error.
std::string by_mode(Node node, const char* attribute, const std::map<std::string, std::string>& expressions) {
  const auto found = expressions.find(node.attr<std::string>(attribute));
  return found != expressions.end() ? found->second : "";
}

/// Returns a literal for the largest finite number of the node's dtype, or for the lowest if `sign` is negative.
std::string finite_limit(Node node, double sign) {
  switch (node.input().dtype()) {
    case DType::float16: return literal(sign * 0x1.ffcp15, "T");
    case DType::bfloat16: return literal(sign * 0x1.fep127, "T");
    case DType::float32: return literal(sign * std::numeric_limits<float>::max(), "T");
    case DType::float64: return literal(sign * std::numeric_limits<double>::max(), "T");
    default: return sign < 0 ? "lowest<T>()" : "highest<T>()";
  }
}

/// The ops whose CUDA expression depends on the node. An empty expression means that the node is not supported.
constexpr std::pair<std::string_view, std::string (*)(Node)> kExpressionMakers[] = {
    {"BitShift",
     [](Node node) {
       return by_mode(
           node, "direction",
           {{"LEFT", "x1 < 8 * sizeof(T) ? u64{x0} << x1 : 0"}, {"RIGHT", "x1 < 8 * sizeof(T) ? x0 >> x1 : 0"}});
     }},
    {"Cast", [](Node node) { return concat("widen(narrow<", c_type(node.output().dtype()), ">(x))"); }},
    {"Clip",
     [](Node node) {
       const std::string raised = concat("larger(x0, ", node.input(1) ? "x1" : finite_limit(node, -1), ")");
       return concat("smaller(", raised, ", ", node.input(2) ? "x2" : finite_limit(node, 1), ")");
     }},
    {"Gelu",
     [](Node node) { return by_mode(node, "approximate", {{"none", "gelu(x)"}, {"tanh", "gelu_by_tanh(x)"}}); }},
    {"Max", [](Node node) { return fold_inputs(node, "larger"); }},
    {"Min", [](Node node) { return fold_inputs(node, "smaller"); }},
    {"Mod",
     [](Node node) { return concat(node.attr<bool>("fmod") ? "truncated" : "floored", "_remainder(x0, x1, fault)"); }},
    {"Pow",
     [](Node node) {
       return std::string(node.input(0).dtype() == node.input(1).dtype() ? "power(x0, x1, fault)" : "");
     }},
    {"Sum", [](Node node) { return fold_inputs(node, "plus"); }},
};

std::string expression_of(Node node) {
  if (const frl_interface* offered = node.find_interface(FRL_CUDA_EXPRESSION_V1)) {
    const char* text = static_cast<const frl_cuda_expression_v1*>(offered->table)->expression;
    return text != nullptr && std::ranges::count(node.inputs(), Value()) == 0 ? text : "";
  }
  const std::string op = node.op();
  if (!node.is(op)) return {};
  for (const auto& [name, text] : kExpressions) {
    if (name == op) return std::string(text);
  }
  for (const auto& [name, make] : kExpressionMakers) {
    if (name == op) return make(node);
  }
  return {};
}

bool mentions(std::string text, std::string_view identifier) {
  std::ranges::replace_if(text, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; }, ' ');
  return concat(" ", text, " ").find(concat(" ", identifier, " ")) != std::string::npos;
}

/// Adds the node's expression on `arguments`, which are empty where an input is left out.
std::string add_expression(Formula& formula, Node node, const Strings& arguments) {
  const std::string expression = expression_of(node);
  const DType dtype = node.input().dtype();
  std::string names = with_type("T", concat("Wide<", c_type(dtype), ">"));
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].empty()) names += concat("const auto x", i, " = ", arguments[i], "; ");
  }
  names += "const T x = x0; ";
  for (const AttrView attr : node.attrs()) {
    if (!mentions(expression, attr.name())) continue;
    require(attr.type() == FRL_ATTR_INT || attr.type() == FRL_ATTR_FLOAT, "the CUDA expression uses the attribute ",
            attr.name(), ", which is no number");
    const std::string value = attr.type() == FRL_ATTR_INT
                                  ? concat("i64(", attr.as<uint64_t>(), "ULL)")
                                  : literal(attr.as<double>(), kFloats.contains(dtype) ? "T" : "double");
    names += concat("const auto ", attr.name(), " = ", value, "; ");
  }
  if (!kFloats.contains(dtype) && mentions(expression, "fault"))
    formula.may_fail("integer division by zero, or one that overflows");
  return formula.let(node.output().dtype(), expression, names);
}

Runner prepare_expression(Prepare& prepare) {
  Formula formula(prepare);
  Strings arguments(prepare.input_count());
  for (int64_t i = 0; i < prepare.input_count(); ++i) {
    if (prepare.has_input(i)) arguments[i] = formula.input(i);
  }
  return formula.finish(add_expression(formula, prepare.node(), arguments));
}

/// Whether the body can still be compiled as one kernel. Clean-up passes may have changed it since it was fused.
bool has_one_formula(Node node) {
  const auto body = node.attr<Graph>("body");
  const int64_t operands = node.input_count() + std::ranges::count_if(body.constants(), std::not_fn(is_literal));
  return operands <= Formula::kMaxOperands && std::ranges::all_of(body.nodes(), has_expression);
}

Runner prepare_fused(Prepare& prepare) {
  const auto body = prepare.attr<Graph>("body");
  Formula formula(prepare);
  std::map<const frl_value*, std::string> names;
  for (int64_t i = 0; const Value input : body.inputs()) names[input.get()] = formula.input(i++);
  for (const Value value : body.constants()) names[value.get()] = formula.constant(value.constant());
  for (const Node node : body.nodes()) {
    Strings arguments;
    for (const Value input : node.inputs()) arguments.push_back(names[input.get()]);
    names[node.output().get()] = add_expression(formula, node, arguments);
  }
  return formula.finish(names.at(body.outputs()[0].get()));
}

Runner prepare_body(Prepare& prepare) {
  return [body = prepare.subgraph(prepare.attr<Graph>("body"))](Call& call) { call.forward(body, call.input_count()); };
}

Runner prepare_batch_norm(Prepare& prepare) {
  const Ints dims = prepare.dims();
  Ints per_channel(std::max<size_t>(dims.size(), 2) - 1, 1);
  per_channel[0] = prepare.size(1);
  Formula formula(prepare);
  const std::string x = formula.input(0);
  Strings given;
  for (int64_t i = 1; i <= 4; ++i) given.push_back(formula.input(i, per_channel));
  const std::string epsilon = literal(prepare.attr<double>("epsilon"), "Wide<Out>");
  return formula.finish(
      concat("(", x, " - ", given[2], ") / sqrt(", given[3], " + ", epsilon, ") * ", given[0], " + ", given[1]));
}

Runner prepare_range(Prepare& prepare) {
  Formula formula(prepare);
  const std::string start = formula.input(0), step = formula.input(2);
  const char* type = kFloats.contains(prepare.dtype()) ? "double" : "i64";
  return formula.finish(concat("plus<", type, ">(", start, ", times<", type, ">(index, ", step, "))"));
}

Runner prepare_trilu(Prepare& prepare) {
  const Ints dims = prepare.dims();
  Formula formula(prepare);
  const std::string x = formula.input(0), diagonal = prepare.has_input(1) ? formula.input(1) : "0";
  const std::string rows = formula.number(dims.end()[-2]), columns = formula.number(dims.back());
  return formula.finish(
      formula.let(prepare.dtype(), concat("index % ", columns, " - index / ", columns, " % ", rows,
                                          prepare.attr<bool>("upper") ? " >= " : " <= ", diagonal, " ? ", x, " : 0")));
}

void add_fused_example(Editor& graph, uint64_t seed) {
  const GraphBuilder body(graph.context());
  const Value x = body.add_input("x", Type(DType::float32)), y = body.add_input("y", Type(DType::float32));
  body.add_output(sigmoid(x * y - 1) + Sample::random({8}).add_to(body, seed), "z");
  graph.add_node({.op = "ferrule.cuda::Elementwise", .attrs = {{"body", body.finish()}}, .capture_count = 2},
                 {Sample::random({3, 8}).add_to(graph, seed), Sample::random({3, 1}).add_to(graph, seed)});
}

}  // namespace

bool has_expression(Node node) {
  return node.is_pure() && node.output_count() == 1 && node.output() && node.input() &&
         node.input_count() <= Formula::kMaxOperands && has_plain_values(node) && !expression_of(node).empty();
}

constexpr frl_kernel_desc kExpressionKernel{
    .struct_size = sizeof(frl_kernel_desc),
    .prepare =
        [](void*, frl_prepare* raw) {
          return guard([&] {
            Prepare prepare(raw);
            prepare.run(prepare_expression(prepare));
          });
        },
    .accepts = [](void*, const frl_node* node,
                  int32_t* accepted) { return guard([&] { *accepted = has_expression(Node(node)); }); },
    .in_place = UINT64_MAX,
    .flags = FRL_KERNEL_CAPTURE_SAFE};

FERRULE_PLUGIN_PART(plugin) {
  // The general kernel would run these ops anyway. Attaching them makes them listed and checked as this plugin's.
  const auto attach = [&](std::string_view name) {
    add_kernel(plugin.attach("", std::string(name)), prepare_expression,
               {.in_place = UINT64_MAX, .accepts = has_expression});
  };
  for (const auto& entry : kExpressions) attach(entry.first);
  for (const auto& entry : kExpressionMakers) attach(entry.first);

  add_kernel(plugin.attach("", "BatchNormalization"), prepare_batch_norm,
             {.in_place = 1, .accepts = [](Node node) { return !node.attr<bool>("training_mode"); }});
  add_kernel(plugin.attach("", "Range"), prepare_range, {.host_inputs = FRL_BIT(1)});
  add_kernel(plugin.attach("", "Trilu"), prepare_trilu, {.in_place = 1});

  add_kernel(plugin.op(kDomain, "Elementwise"), prepare_fused, {.in_place = UINT64_MAX, .accepts = has_one_formula})
      .doc("Runs a subgraph of elementwise nodes, whose inputs are its captures, as one generated kernel.")
      .output("Y")
      .required_attr<Graph>("body")
      .pure()
      .infer([](Infer& infer) { infer.set_type(0, infer.subgraph(infer.attr<Graph>("body")).at(0)); })
      .kernel(prepare_body, {.priority = -1, .device = "cuda"})
      .kernel(prepare_body)
      .example(add_fused_example)
      .example([](Editor& graph, uint64_t seed) {  // Softmax has no expression, so this body runs node by node.
        const GraphBuilder body(graph.context());
        body.add_output(apply("Softmax", {body.add_input("x", Type(DType::float32))}), "y");
        graph.add_node({.op = concat(kDomain, "::Elementwise"), .attrs = {{"body", body.finish()}}, .capture_count = 1},
                       {Sample::random({2, 5}).add_to(graph, seed)});
      });
}

}  // namespace ferrule::cuda
