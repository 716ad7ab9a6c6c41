#include "graph/dims.hpp"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "core/error.hpp"

namespace frl {
namespace {

/// Larger polynomials stay unexpanded, so that no model can make them grow without bound.
constexpr size_t kMaxTerms = 16;
constexpr size_t kMaxDegree = 8;

int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

void check_operation(int32_t operation, Dim b) {
  if (operation < FRL_DIM_ADD || operation > FRL_DIM_BROADCAST) invalid("there is no dim operation ", operation);
  if (operation == FRL_DIM_DIVIDE && b == 0) invalid("a size is divided by zero");
}

}  // namespace

Dim apply_to_numbers(int32_t operation, Dim a, Dim b) {
  check_operation(operation, b);
  if (a == FRL_DIM_UNKNOWN || b == FRL_DIM_UNKNOWN) {
    const Dim other = a == FRL_DIM_UNKNOWN ? b : a;
    return operation == FRL_DIM_BROADCAST && is_number(other) && other != 1 ? other : FRL_DIM_UNKNOWN;
  }
  if (!is_number(a) || !is_number(b)) invalid("a symbolic dim needs its dim table");
  Dim result = 0;
  bool overflow = false;
  switch (operation) {
    case FRL_DIM_ADD: overflow = __builtin_add_overflow(a, b, &result); break;
    case FRL_DIM_SUBTRACT: overflow = __builtin_sub_overflow(a, b, &result); break;
    case FRL_DIM_MULTIPLY: overflow = __builtin_mul_overflow(a, b, &result); break;
    case FRL_DIM_DIVIDE:
      overflow = a == INT64_MIN && b == -1;
      if (!overflow) result = floor_divide(a, b);
      break;
    case FRL_DIM_MIN: return std::min(a, b);
    case FRL_DIM_MAX: return std::max(a, b);
    default:
      if (a != b && a != 1 && b != 1) invalid("sizes ", a, " and ", b, " do not broadcast");
      return a == 1 ? b : a;
  }
  if (overflow || !is_number(result)) invalid("arithmetic on the sizes ", a, " and ", b, " overflows");
  return result;
}

Dim DimTable::create_symbol(std::string label, bool size) {
  if (frozen) invalid("the dims of a finished graph cannot be added to");
  atoms_.push_back({.operation = 0, .a = 0, .b = 0, .label = label, .never_negative = size, .length = 1});
  const Dim symbol = intern({{{static_cast<int32_t>(atoms_.size() - 1)}, 1}});
  if (label.empty()) return symbol;
  if (const auto [first, is_new] = first_with_label_.try_emplace(std::move(label), symbol); !is_new)
    atoms_.back().shown = first->second;
  return symbol;
}

void DimTable::require_symbol(Dim dim) const {
  check(dim);
  const Atom* only = dim != FRL_DIM_UNKNOWN ? lone_atom(dim) : nullptr;
  if (only == nullptr || only->operation != 0) invalid("the dim ", format(dim), " is no symbol");
}

void DimTable::check(Dim dim) const {
  if (!is_number(dim) && dim - FRL_DIM_UNKNOWN > std::ssize(expressions_)) invalid("a dim belongs to another graph");
}

Dim DimTable::apply(int32_t operation, Dim a, Dim b) {
  if ((is_number(a) && is_number(b)) || a == FRL_DIM_UNKNOWN || b == FRL_DIM_UNKNOWN) {
    return apply_to_numbers(operation, a, b);
  }
  if (frozen) invalid("the dims of a finished graph cannot be added to");
  check_operation(operation, b);
  check(a);
  check(b);
  switch (operation) {
    case FRL_DIM_ADD:
    case FRL_DIM_SUBTRACT: return add(operation, a, b);
    case FRL_DIM_MULTIPLY: return multiply(a, b);
    case FRL_DIM_DIVIDE: return divide(a, b);
    case FRL_DIM_BROADCAST: return broadcast(a, b);
    default: return extreme(operation, a, b);
  }
}

Dim DimTable::evaluate(Dim dim, std::span<const Dim> symbols, std::span<const int64_t> sizes) const {
  if (is_number(dim) || dim == FRL_DIM_UNKNOWN) return dim;
  const auto terms_of = [&](Dim expression) -> const Polynomial& {
    return expressions_[expression - FRL_DIM_UNKNOWN - 1];
  };
  Dim sum = 0;
  for (const auto& [factors, coefficient] : terms_of(dim)) {
    Dim term = coefficient;
    for (const int32_t factor : factors) {
      const Atom& atom = atoms_[factor];
      const auto symbol = std::ranges::find(symbols, factor, [&](Dim own) { return terms_of(own).begin()->first[0]; });
      Dim value = symbol != symbols.end() ? sizes[symbol - symbols.begin()] : FRL_DIM_UNKNOWN;
      if (atom.operation != 0 && atom.length < kMaxLength) {
        const Dim a = evaluate(atom.a, symbols, sizes), b = evaluate(atom.b, symbols, sizes);
        if (is_number(a) && is_number(b)) value = apply_to_numbers(atom.operation, a, b);
      }
      term = apply_to_numbers(FRL_DIM_MULTIPLY, term, value);
    }
    sum = apply_to_numbers(FRL_DIM_ADD, sum, term);
  }
  return sum;
}

/// False on overflow, or if the sum has grown too large.
bool DimTable::add_to(Polynomial& sum, const Factors& factors, int64_t coefficient, int64_t scale) {
  int64_t& total = sum[factors];
  if (__builtin_mul_overflow(coefficient, scale, &coefficient) || __builtin_add_overflow(total, coefficient, &total) ||
      total == INT64_MIN || !is_number(total)) {
    return false;
  }
  if (total == 0) sum.erase(factors);
  return sum.size() <= kMaxTerms && factors.size() <= kMaxDegree;
}

DimTable::Polynomial DimTable::expand(Dim dim) const {
  if (!is_number(dim)) return expressions_[dim - FRL_DIM_UNKNOWN - 1];
  return dim == 0 ? Polynomial() : Polynomial{{{}, dim}};
}

Dim DimTable::intern(Polynomial polynomial) {
  if (polynomial.empty()) return 0;
  if (polynomial.size() == 1 && polynomial.begin()->first.empty()) return polynomial.begin()->second;
  if (const auto found = names_.find(polynomial); found != names_.end()) return found->second;
  expressions_.push_back(polynomial);
  return names_.emplace(std::move(polynomial), FRL_DIM_UNKNOWN + std::ssize(expressions_)).first->second;
}

Dim DimTable::atom(int32_t operation, Dim a, Dim b) {
  if (operation != FRL_DIM_SUBTRACT && operation != FRL_DIM_DIVIDE && b < a) std::swap(a, b);
  auto found = atom_indices_.find({operation, a, b});
  if (found == atom_indices_.end()) {
    const bool first = never_negative(expand(a));
    const bool second = never_negative(expand(b));
    const bool is_never_negative =
        operation == FRL_DIM_MAX ? first || second : operation != FRL_DIM_SUBTRACT && first && second;
    atoms_.push_back({.operation = operation,
                      .a = a,
                      .b = b,
                      .never_negative = is_never_negative,
                      .length = std::min(length(a) + length(b) + 1, kMaxLength)});
    found = atom_indices_.emplace(std::tuple(operation, a, b), atoms_.size() - 1).first;
    const Dim shown = shorten_atom(operation, a, b);
    atoms_[found->second].shown = shown;
  }
  return intern({{{found->second}, 1}});
}

bool DimTable::never_negative(const Polynomial& polynomial) const {
  return std::ranges::all_of(polynomial, [&](const auto& term) {
    return term.second > 0 && std::ranges::all_of(term.first, [&](int32_t i) { return atoms_[i].never_negative; });
  });
}

int64_t DimTable::length(Dim dim) const {
  int64_t total = 1;
  for (const auto& [factors, coefficient] : expand(dim)) {
    for (const int32_t factor : factors) total += atoms_[factor].length;
  }
  return total;
}

Dim DimTable::add(int32_t operation, Dim a, Dim b) {
  Polynomial sum = expand(a);
  for (const auto& [factors, coefficient] : expand(b)) {
    if (!add_to(sum, factors, coefficient, operation == FRL_DIM_ADD ? 1 : -1)) return atom(operation, a, b);
  }
  return intern(std::move(sum));
}

std::optional<DimTable::Polynomial> DimTable::product(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [factors, coefficient] : a) {
    for (const auto& [other_factors, other_coefficient] : b) {
      Factors merged;
      std::ranges::merge(factors, other_factors, std::back_inserter(merged));
      if (!add_to(result, merged, coefficient, other_coefficient)) return std::nullopt;
    }
  }
  return result;
}

Dim DimTable::multiply(Dim a, Dim b) {
  std::optional<Polynomial> result = product(expand(a), expand(b));
  return result ? intern(std::move(*result)) : atom(FRL_DIM_MULTIPLY, a, b);
}

Dim DimTable::divide(Dim a, Dim b) {
  if (a == b) return 1;
  const Polynomial divisor = expand(b);
  if (divisor.size() != 1 || divisor.begin()->second < 0) return atom(FRL_DIM_DIVIDE, a, b);

  // floor((q*b + r) / b) = q + floor(r / b), so the terms that b divides come out.
  const auto& [divisor_factors, divisor_coefficient] = *divisor.begin();
  Polynomial quotient;
  Polynomial remainder;
  for (const auto& [factors, coefficient] : expand(a)) {
    if (coefficient % divisor_coefficient == 0 && std::ranges::includes(factors, divisor_factors)) {
      Factors rest;
      std::ranges::set_difference(factors, divisor_factors, std::back_inserter(rest));
      quotient[rest] = coefficient / divisor_coefficient;
    } else if (factors.empty() && is_number(b)) {
      if (const int64_t whole = floor_divide(coefficient, b); whole != 0) quotient[{}] = whole;
      remainder[{}] = coefficient % b + (coefficient < 0 ? b : 0);
    } else {
      remainder[factors] = coefficient;
    }
  }
  const Dim rest = intern(std::move(remainder));
  const Dim whole = intern(std::move(quotient));
  if (rest == 0 || (is_number(rest) && is_number(b))) return whole;
  return add(FRL_DIM_ADD, whole, atom(FRL_DIM_DIVIDE, rest, b));
}

Dim DimTable::extreme(int32_t operation, Dim a, Dim b) {
  const auto at_least = [&](Dim x, Dim y) {
    if (x == INT64_MAX || y == INT64_MIN) return true;
    Polynomial difference = expand(x);
    const auto subtract = [&](const auto& term) { return add_to(difference, term.first, term.second, -1); };
    return std::ranges::all_of(expand(y), subtract) && never_negative(difference);
  };
  if (at_least(a, b)) return operation == FRL_DIM_MAX ? a : b;
  if (at_least(b, a)) return operation == FRL_DIM_MAX ? b : a;
  return atom(operation, a, b);
}

Dim DimTable::broadcast(Dim a, Dim b) {
  if (is_number(a)) return a == 1 ? b : a;
  if (is_number(b)) return b == 1 ? a : b;
  // Broadcasting with the same size again, as each residual connection does, changes nothing.
  const auto absorbs = [&](Dim whole, Dim part) {
    const Atom* only = lone_atom(whole);
    return only != nullptr && only->operation == FRL_DIM_BROADCAST && (only->a == part || only->b == part);
  };
  // A size of 0 broadcasts only to 0, so it does not matter what the other is then.
  if (a == b || absorbs(a, b) || equals_unless_zero(b, a)) return a;
  return absorbs(b, a) || equals_unless_zero(a, b) ? b : atom(FRL_DIM_BROADCAST, a, b);
}

/// Whether `dim` equals `size` whenever `size` is not 0. It recognises max(size, c * max(1 - size, 0)), which is how
/// Reshape's rule "use `c` if `size` is 0" is written as an expression.
bool DimTable::equals_unless_zero(Dim dim, Dim size) const {
  constexpr int kMaxLinks = 8;
  for (int link = 0; link < kMaxLinks && dim != size; ++link) {
    const Atom* larger = lone_atom(dim);
    if (larger == nullptr || larger->operation != FRL_DIM_MAX) return false;
    if (is_zero_unless_zero(larger->b, larger->a)) {
      dim = larger->a;
    } else if (is_zero_unless_zero(larger->a, larger->b)) {
      dim = larger->b;
    } else {
      return false;
    }
  }
  return dim == size;
}

/// Whether each term of `dim` has the factor max(1 - size, 0).
bool DimTable::is_zero_unless_zero(Dim dim, Dim size) const {
  Polynomial complement{{{}, 1}};
  const auto subtract = [&](const auto& term) { return add_to(complement, term.first, term.second, -1); };
  if (!std::ranges::all_of(expand(size), subtract)) return false;
  const auto is_test = [&](int32_t factor) {
    const Atom& atom = atoms_[factor];
    return atom.operation == FRL_DIM_MAX && atom.b == 0 && expand(atom.a) == complement;
  };
  return std::ranges::all_of(expand(dim), [&](const auto& term) { return std::ranges::any_of(term.first, is_test); });
}

/// Null unless `dim` is one atom and nothing else.
const DimTable::Atom* DimTable::lone_atom(Dim dim) const {
  const Polynomial terms = expand(dim);
  if (terms.size() != 1) return nullptr;
  const auto& [factors, coefficient] = *terms.begin();
  return factors.size() == 1 && coefficient == 1 ? &atoms_[factors.front()] : nullptr;
}

}  // namespace frl
