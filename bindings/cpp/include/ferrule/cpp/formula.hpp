/// A formula as a list of steps, from which come its decomposition, and so its gradient, and its CUDA expression.
#pragma once

#include <charconv>
#include <ferrule/cpp/rules.hpp>
#include <ferrule/cpp/simd/functions.hpp>

namespace ferrule::tracing {

struct Step {
  bool operator==(const Step&) const = default;

  /// ONNX's op, or "Argument" or "Number".
  std::string_view op;
  /// In CUDA C++, with `$0`, `$1` and `$2` for the operands.
  std::string_view cuda;
  std::vector<size_t> operands;
  uint64_t payload = 0;  ///< The argument's position, or the bits of the number as a double.
};

class Trace {
 public:
  /// Returns the step's position. A step that is there already is not added again.
  size_t add(Step step) {
    const size_t position = std::ranges::find(steps_, step) - steps_.begin();
    if (position == steps_.size()) steps_.push_back(std::move(step));
    return position;
  }

  /// The arguments are the node's inputs, and then its attributes. 16-bit floats are computed in float32.
  Value decompose(const Decomposition& d) const {
    const DType dtype = d.input().dtype(), wide = dtype == DType::float64 ? dtype : DType::float32;
    Values values;
    for (const Step& step : steps_) {
      Values operands;
      for (const size_t operand : step.operands) operands.push_back(values[operand]);
      const int64_t attr = static_cast<int64_t>(step.payload) - d.input_count();
      if (step.op == "Number") {
        values.push_back(d.scalar(std::bit_cast<double>(step.payload), wide));
      } else if (step.op != "Argument") {
        values.push_back(add_node(step.op, operands));
      } else if (attr < 0) {
        values.push_back(cast(d.input(static_cast<int64_t>(step.payload)), wide));
      } else {
        values.push_back(d.scalar(AttrView(d.attrs().begin()[attr]).as<double>(), wide));
      }
    }
    // An input that the result does not depend on still has a part in its shape.
    Value y = cast(values[result], dtype);
    for (int64_t i = 0; i < d.input_count(); ++i) {
      if (!reads_argument(i)) y = apply("Expand", {y, apply("Shape", {d.input(i)})});
    }
    return y;
  }

  /// `arguments` has the name of each. See `frl_cuda_expression_v1`.
  std::string cuda_expression(const Strings& arguments) const {
    std::string text = "[&] {";
    for (size_t i = 0; i < steps_.size(); ++i)
      text += concat(" const auto step_", i, " = ", spell(steps_[i], arguments), ";");
    return concat(text, " return step_", result, "; }()");
  }

  size_t result = 0;

 private:
  bool reads_argument(uint64_t position) const {
    return std::ranges::count(steps_, Step{"Argument", {}, {}, position}) > 0;
  }

  static Value add_node(std::string_view op, const Values& x) {
    if (op == "Expm1") return ferrule::exp(x[0]) - 1;
    if (op == "Log1p") return ferrule::log(x[0] + 1);
    return ferrule::apply(std::string(op), x, op == "Mod" ? Attrs{{"fmod", 1}} : Attrs());
  }

  static std::string spell(const Step& step, const Strings& arguments) {
    if (step.op == "Argument") return concat("T(", arguments[step.payload], ")");
    if (step.op == "Number") return spell(std::bit_cast<double>(step.payload));
    std::string text(step.cuda);
    for (size_t at = 0; (at = text.find('$')) != std::string::npos;)
      text.replace(at, 2, concat("step_", step.operands[text[at + 1] - '0']));
    return text;
  }

  static std::string spell(double number) {
    if (std::isnan(number)) return "sqrt(T(-1))";
    if (std::isinf(number)) return number < 0 ? "log(T(0))" : "-log(T(0))";
    char digits[32];
    return concat(
        "T(", std::string(digits, std::to_chars(digits, std::end(digits), number, std::chars_format::scientific).ptr),
        ")");
  }

  std::vector<Step> steps_;
};

/// What a formula computes with while it is traced: a number, or a step with its operands.
class Term {
 public:
  class Condition;

  Term() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Term(Number number) : number_(static_cast<double>(number)) {}

  /// Records what `formula` does with as many arguments as the sequence has.
  template <class Formula, size_t... kArgument>
  static Trace trace(const Formula& formula, std::index_sequence<kArgument...> /*arguments*/) {
    const Term result = formula(Term(Step{"Argument", {}, {}, kArgument})...);
    Trace trace;
    std::vector<std::pair<const Term::Node*, size_t>> seen;
    trace.result = result.record(trace, seen);
    return trace;
  }

#define FERRULE_ARITHMETIC(symbol, op)                                                                          \
  friend Term operator symbol(const Term& a, const Term& b) { return Term({op, "$0 " #symbol " $1"}, {a, b}); } \
  Term& operator symbol## = (const Term& other) { return *this = *this symbol other; }
  FERRULE_ARITHMETIC(+, "Add")
  FERRULE_ARITHMETIC(-, "Sub")
  FERRULE_ARITHMETIC(*, "Mul")
  FERRULE_ARITHMETIC(/, "Div")
#undef FERRULE_ARITHMETIC

#define FERRULE_TERM_FUNCTION(name, op) \
  friend Term name(const Term& x) { return Term({op, #name "($0)"}, {x}); }
  FERRULE_FORMULA_FUNCTIONS(FERRULE_TERM_FUNCTION)
  FERRULE_TERM_FUNCTION(sqrt, "Sqrt")
#undef FERRULE_TERM_FUNCTION

  friend Term operator-(const Term& x) { return Term({"Neg", "-$0"}, {x}); }
  friend Term abs(const Term& x) { return Term({"Abs", "fabs($0)"}, {x}); }
  friend Term sigmoid(const Term& x) {
    return Term({"Sigmoid", "($0 < 0 ? exp($0) : T(1)) / (1 + exp(-fabs($0)))"}, {x});
  }
  friend Term pow(const Term& base, const Term& exponent) { return Term({"Pow", "pow($0, $1)"}, {base, exponent}); }
  friend Term fmod(const Term& x, const Term& divisor) { return Term({"Mod", "fmod($0, $1)"}, {x, divisor}); }
  friend Term min(const Term& a, const Term& b) { return Term({"Min", "$0 < $1 || $0 != $0 ? $0 : $1"}, {a, b}); }
  friend Term max(const Term& a, const Term& b) { return Term({"Max", "$0 > $1 || $0 != $0 ? $0 : $1"}, {a, b}); }
  friend Term clamp(const Term& x, const Term& low, const Term& high) { return min(max(x, low), high); }

  explicit Term(Step step, std::vector<Term> operands = {})
      : node_(std::make_shared<Node>(Node{std::move(step), std::move(operands)})) {}

 private:
  struct Node {
    Step step;
    std::vector<Term> operands;
  };

  size_t record(Trace& trace, std::vector<std::pair<const Node*, size_t>>& seen) const {
    if (!node_) return trace.add({"Number", {}, {}, std::bit_cast<uint64_t>(number_)});
    for (const auto& [node, position] : seen) {
      if (node == node_.get()) return position;
    }
    Step step = node_->step;
    for (const Term& operand : node_->operands) step.operands.push_back(operand.record(trace, seen));
    const size_t position = trace.add(std::move(step));
    return seen.emplace_back(node_.get(), position).second;
  }

  std::shared_ptr<const Node> node_;
  double number_ = 0;
};

class Term::Condition {
 public:
  explicit Condition(Step step, std::vector<Term> operands) : term_(std::move(step), std::move(operands)) {}

  friend Condition operator&&(const Condition& a, const Condition& b) {
    return Condition({"And", "$0 && $1"}, {a.term_, b.term_});
  }
  friend Condition operator||(const Condition& a, const Condition& b) {
    return Condition({"Or", "$0 || $1"}, {a.term_, b.term_});
  }
  friend Condition operator!(const Condition& a) { return Condition({"Not", "!$0"}, {a.term_}); }
  friend Term where(const Condition& condition, const Term& chosen, const Term& other) {
    return Term({"Where", "$0 ? $1 : $2"}, {condition.term_, chosen, other});
  }

 private:
  Term term_;
};

inline Term::Condition operator<(const Term& a, const Term& b) { return Term::Condition({"Less", "$0 < $1"}, {a, b}); }
inline Term::Condition operator<=(const Term& a, const Term& b) {
  return Term::Condition({"LessOrEqual", "$0 <= $1"}, {a, b});
}
inline Term::Condition operator==(const Term& a, const Term& b) {
  return Term::Condition({"Equal", "$0 == $1"}, {a, b});
}
inline Term::Condition operator>(const Term& a, const Term& b) { return b < a; }
inline Term::Condition operator>=(const Term& a, const Term& b) { return b <= a; }
inline Term::Condition operator!=(const Term& a, const Term& b) { return !(a == b); }

}  // namespace ferrule::tracing
