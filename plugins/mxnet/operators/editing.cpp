// Operators that remove, insert or overwrite parts of an array, and those on diagonals.
#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

Attrs edit_attrs(const Op& op) {
  Attrs attrs;
  for (const char* key : {"axis", "start", "stop", "step"}) {
    if (op.has(key)) attrs.emplace_back(key, op.integer(key));
  }
  return attrs;
}

/// Returns the positions to edit, from an attribute or an input. The result is empty if a slice selects them.
Value edit_positions(const Op& op, size_t input) {
  if (op.has("int_ind")) return op.scalar(op.integer("int_ind"), DType::int64);
  return input < op.count() ? cast(op.in(input), DType::int64) : Value();
}

Value insert(const Op& op) {
  const Value values = op.has("val") ? op.scalar(op.number("val"), op.in()) : cast_like(op.in(1), op.in());
  return op.emit("ferrule::Insert", {op.in(), values, edit_positions(op, op.has("val") ? 1 : 2)}, edit_attrs(op));
}

Value assign_slice(const Op& op) {
  const Value flat = reshape(op.in(), {-1});
  const Value places = strided_slice(op, reshape(positions(flat, 0), {extents(op.in())}));
  const Value values = fill(op.count() > 1 ? op.in(1) : op.scalar(op.number("scalar", 0), flat), extents(places));
  return reshape(op.emit("ScatterElements", {flat, reshape(places, {-1}), reshape(values, {-1})}), {extents(op.in())});
}

/// The diagonal becomes the last axis.
Value diagonal(const Op& op, int64_t offset) {
  const int64_t rank = rank_of(op.in());
  const int64_t rows = normalize_axis(op.integer("axis1", 0), rank),
                columns = normalize_axis(op.integer("axis2", 1), rank);
  require(rows != columns, "its two axes are the same");
  Value x = move_axis(move_axis(op.in(), rows, -1), columns - (rows < columns), -1);
  x = slice(x, offset < 0 ? -2 : -1, std::abs(offset), kEnd);
  const Value steps = slice(positions(x, -1), 0, 0, extent(x, -2));
  return apply(
      "Gather",
      {apply("Reshape", {x, join_sizes(op, {extents(x, 0, -2), extent(x, -2) * extent(x, -1)})}, {{"allowzero", 1}}),
       steps * (extent(x, -1) + 1)},
      {{"axis", -1}});
}

/// Makes a matrix of a vector, and takes the diagonal of anything else.
Value diag(const Op& op) {
  const Value x = op.in();
  const int64_t offset = op.integer("k", 0), up = std::max<int64_t>(offset, 0), down = up - offset;
  if (rank_of(x) != 1) return diagonal(op, offset);
  const Value square = where(equal(unsqueeze(positions(x, 0), {1}), positions(x, 0)), x, 0);
  return op.emit("Pad", {square, op.ints({down, up, up, down})});
}

Value differences(const Op& op) {
  Value x = op.in();
  const int64_t axis = op.integer("axis", -1), order = op.integer("n", 1);
  require(0 <= order && order <= 1024, "n is ", order);
  for (int64_t i = 0; i < order; ++i) x = slice(x, axis, 1, kEnd) - slice(x, axis, 0, -1);
  return x;
}

}  // namespace

void add_editing(Rules& rules) {
  rules.add("_npi_delete", "axis start stop step int_ind",
            [](const Op& op) { return op.emit("ferrule::Delete", {op.in(), edit_positions(op, 1)}, edit_attrs(op)); });
  rules.add("_npi_insert_scalar _npi_insert_slice _npi_insert_tensor", "axis start stop step int_ind val", insert);
  rules
      .add("_slice_assign _crop_assign _slice_assign_scalar _crop_assign_scalar", "begin end step scalar", assign_slice)
      .with(first_has_same_shape);

  rules.add("diag _np_diag _npi_diag", "k axis1 axis2", diag);
  rules.add("_np_diagonal _npi_diagonal", "offset axis1 axis2",
            [](const Op& op) { return diagonal(op, op.integer("offset", 0)); });
  rules.add("_np_trace _npi_trace", "offset axis1 axis2",
            [](const Op& op) { return reduce("ReduceSum", diagonal(op, op.integer("offset", 0)), {-1}, false); });
  rules.add("_npi_diff", "n axis", differences).with(same_rank);
}

}  // namespace ferrule::mxnet
