// Dims as text. Inference never trusts a label, and allows for sizes of 0, so its expressions are long where a reader
// expects one name: `broadcast(batch,batch)` for `batch`. Text is made from a shorter form that assumes both away.
#include <algorithm>
#include <ranges>

#include "core/error.hpp"
#include "graph/dims.hpp"

namespace frl {

/// The dim's polynomial, with each atom replaced by what is shown for it.
DimTable::Polynomial DimTable::shortened(Dim dim) const {
  Polynomial sum;
  for (const auto& [factors, coefficient] : expand(dim)) {
    Polynomial term{{{}, coefficient}};
    for (const int32_t factor : factors) {
      const Dim shown = atoms_[factor].shown;
      std::optional<Polynomial> longer =
          product(term, shown == FRL_DIM_UNKNOWN ? Polynomial{{{factor}, 1}} : expand(shown));
      if (!longer) return expand(dim);
      term = std::move(*longer);
    }
    const auto add_term = [&](const auto& entry) { return add_to(sum, entry.first, entry.second, 1); };
    if (!std::ranges::all_of(term, add_term)) return expand(dim);
  }
  return sum;
}

/// What to show for a new atom: the same operation on the short forms of its operands.
Dim DimTable::shorten_atom(int32_t operation, Dim a, Dim b) {
  if (is_shortening_) return FRL_DIM_UNKNOWN;
  const Dim short_a = intern(shortened(a)), short_b = intern(shortened(b));
  if (is_test_for_zero(operation, short_a, short_b) || is_test_for_zero(operation, short_b, short_a)) return 0;
  // A table of positions is sliced to the length, and then broadcast with something that has that length.
  if (operation == FRL_DIM_BROADCAST && is_capped(short_b, short_a)) return short_a;
  if (operation == FRL_DIM_BROADCAST && is_capped(short_a, short_b)) return short_b;
  if (short_a == a && short_b == b) return FRL_DIM_UNKNOWN;
  is_shortening_ = true;
  Dim shown = FRL_DIM_UNKNOWN;
  try {
    shown = apply(operation, short_a, short_b);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the labels were wrong, so the long form is shown.
  }
  is_shortening_ = false;
  return shown;
}

/// Whether `dim` is the minimum of `size` and something else.
bool DimTable::is_capped(Dim dim, Dim size) const {
  const Atom* only = lone_atom(dim);
  return only != nullptr && only->operation == FRL_DIM_MIN && (only->a == size || only->b == size);
}

/// Whether it is max(1 - size, 0), by which a reshape asks whether a size is 0.
bool DimTable::is_test_for_zero(int32_t operation, Dim a, Dim b) const {
  if (operation != FRL_DIM_MAX || b != 0 || is_number(a)) return false;
  Polynomial size{{{}, 1}};
  const auto subtract = [&](const auto& term) { return add_to(size, term.first, term.second, -1); };
  return std::ranges::all_of(expand(a), subtract) && !size.contains({}) && never_negative(size);
}

std::string DimTable::format(Dim dim) const {
  if (is_number(dim)) return std::to_string(dim);
  if (dim == FRL_DIM_UNKNOWN) return "?";
  check(dim);
  std::string text;
  const Polynomial terms = shortened(dim);
  if (terms.empty()) return "0";
  for (const auto& [factors, coefficient] : terms | std::views::reverse) {
    text += coefficient < 0 ? "-" : text.empty() ? "" : "+";
    const uint64_t magnitude = coefficient < 0 ? 0 - static_cast<uint64_t>(coefficient) : coefficient;
    std::string term = magnitude != 1 || factors.empty() ? std::to_string(magnitude) : "";
    for (const int32_t factor : factors) {
      const bool binds = atoms_[factor].operation == FRL_DIM_DIVIDE && (coefficient != 1 || factors.size() > 1);
      term += concat(term.empty() ? "" : "*", binds ? "(" : "", format_atom(factor), binds ? ")" : "");
    }
    text += term;
  }
  return text;
}

std::string DimTable::format_atom(int32_t index) const {
  const Atom& atom = atoms_[index];
  if (!atom.label.empty()) return atom.label;
  if (atom.operation == 0 || atom.length == kMaxLength) return concat("?", index);
  const auto grouped = [&](Dim dim) {
    const std::string text = format(dim);
    return text.find_first_of("+-*/") == std::string::npos ? text : concat("(", text, ")");
  };
  if (atom.operation == FRL_DIM_DIVIDE) return concat(grouped(atom.a), "/", grouped(atom.b));
  constexpr const char* kNames[] = {"", "add", "subtract", "multiply", "", "min", "max", "broadcast"};
  return concat(kNames[atom.operation], "(", format(atom.a), ",", format(atom.b), ")");
}

}  // namespace frl
