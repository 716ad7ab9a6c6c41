/// The types of ports and values that may be of any kind.
#pragma once

#include "support/op.hpp"

namespace ferrule::ops {

constexpr Kinds kAnyKind =
    Kind::dense | Kind::csr | Kind::row_sparse | Kind::sequence | Kind::optional | Kind::optional_sequence;
constexpr Accepts kAnyValue{kAnyDType, kAnyKind};
constexpr Accepts kAnySequence{kAnyDType, Kind::sequence};

/// Returns the kind of value that an optional holds. Any other kind is returned unchanged.
constexpr Kind held_kind(Kind kind) {
  return kind == Kind::optional ? Kind::dense : kind == Kind::optional_sequence ? Kind::sequence : kind;
}

/// What is known of a value that has one type or the other, with the kind of `b`.
inline Type either(const Type& a, const Type& b) {
  const bool typed = a.dtype != DType::unknown && b.dtype != DType::unknown;
  require(!typed || (a.dtype == b.dtype && held_kind(a.kind) == held_kind(b.kind)), "types differ: ", a, " and ", b);
  const Type& basis = b.dtype != DType::unknown ? b : a;
  if (!a.ranked || !b.ranked || a.shape.size() != b.shape.size()) return Type(basis.dtype, basis.kind);
  Shape shape(a.shape.size());
  std::ranges::transform(a.shape, b.shape, shape.begin(), [](Dim x, Dim y) { return x == y ? x : Dim(); });
  return {basis.dtype, shape, basis.kind};
}

/// Converts between the type of a sequence and that of its items. Symbolic dims become unknown, because they may differ
/// from item to item.
inline Type across_items(Type type, Kind kind) {
  std::ranges::replace_if(type.shape, [](Dim dim) { return !dim.known(); }, Dim());
  type.kind = kind;
  return type;
}

}  // namespace ferrule::ops
