/// Symbolic dims.
#pragma once

#include <ferrule/type.h>

#include <compare>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "core/object.hpp"

namespace frl {

using Dim = frl_dim;

inline bool is_number(Dim dim) { return dim < FRL_DIM_UNKNOWN || dim > FRL_DIM_LAST_SYMBOL; }

/// `a operation b`, where each is a number or FRL_DIM_UNKNOWN.
Dim apply_to_numbers(int32_t operation, Dim a, Dim b);

/// The symbolic expressions of one graph. Each is a polynomial in canonical form with a unique id, so equal ids mean
/// equal values. A polynomial's variables are called atoms: symbols, and other operations such as a quotient or a
/// minimum.
class DimTable : public TaggedAs<Tag::dim_table> {
 public:
  /// With `size`, the symbol is known never to be negative. An element of an integer array has no such guarantee.
  Dim create_symbol(std::string label = {}, bool size = true);
  Dim apply(int32_t operation, Dim a, Dim b);

  /// The number that `dim` is where `symbols` have `sizes`. FRL_DIM_UNKNOWN if it has other symbols, or is very long.
  Dim evaluate(Dim dim, std::span<const Dim> symbols, std::span<const int64_t> sizes) const;
  Dim evaluate(Dim dim, Dim symbol, int64_t size) const { return evaluate(dim, {&symbol, 1}, {&size, 1}); }

  /// Fails if `dim` is an expression that this table does not have.
  void check(Dim dim) const;
  void require_symbol(Dim dim) const;
  /// See `frl_dim_format`.
  std::string format(Dim dim) const;
  /// Whether the dim's text is made of numbers and labels alone.
  bool has_name(Dim dim) const { return format(dim).find('?') == std::string::npos; }

  /// A finished graph is shared between threads, so nothing more may be added to its table.
  bool frozen = false;

 private:
  using Factors = std::vector<int32_t>;           // Sorted atoms; none for the constant term.
  using Polynomial = std::map<Factors, int64_t>;  // Coefficients, none of them zero.

  static constexpr int64_t kMaxLength = 48;  // An atom this long is no longer evaluated or printed in full.

  struct Atom {
    int32_t operation;  // 0 for a symbol.
    Dim a, b;
    std::string label;
    bool never_negative;
    int64_t length;  // Roughly the length of its text, which can grow exponentially with nesting.
    /// What its text shows in its place, or FRL_DIM_UNKNOWN for itself. See `shortened`.
    Dim shown = FRL_DIM_UNKNOWN;
  };

  static bool add_to(Polynomial& sum, const Factors& factors, int64_t coefficient, int64_t scale);
  /// None on overflow, or if it would be too large.
  static std::optional<Polynomial> product(const Polynomial& a, const Polynomial& b);

  Polynomial expand(Dim dim) const;
  Dim intern(Polynomial polynomial);
  Dim atom(int32_t operation, Dim a, Dim b);
  bool never_negative(const Polynomial& polynomial) const;
  int64_t length(Dim dim) const;
  const Atom* lone_atom(Dim dim) const;
  bool equals_unless_zero(Dim dim, Dim size) const;
  bool is_zero_unless_zero(Dim dim, Dim size) const;

  Dim add(int32_t operation, Dim a, Dim b);
  Dim multiply(Dim a, Dim b);
  Dim divide(Dim a, Dim b);
  Dim extreme(int32_t operation, Dim a, Dim b);
  Dim broadcast(Dim a, Dim b);

  // For text.
  Polynomial shortened(Dim dim) const;
  Dim shorten_atom(int32_t operation, Dim a, Dim b);
  bool is_capped(Dim dim, Dim size) const;
  bool is_test_for_zero(int32_t operation, Dim a, Dim b) const;
  std::string format_atom(int32_t index) const;

  std::vector<Atom> atoms_;
  std::vector<Polynomial> expressions_;
  std::map<std::tuple<int32_t, Dim, Dim>, int32_t> atom_indices_;
  std::map<Polynomial, Dim> names_;
  std::map<std::string, Dim> first_with_label_;
  bool is_shortening_ = false;  // The atoms that are made meanwhile are short already.
};

}  // namespace frl
