// NumPy's functions for stacking and editing arrays, in terms of ONNX's ops.
#include "shape/movement.hpp"

namespace ferrule::ops {
namespace {

Value unsqueeze(Value x, const Ints& axes) { return axes.empty() ? x : apply("Unsqueeze", {x, Editor(x).ints(axes)}); }

/// Adds leading axes up to `rank`.
Value with_rank(Value x, int64_t rank) { return unsqueeze(x, counting(std::max<int64_t>(rank - x.rank(), 0))); }

Value at_least_1d(Value x) { return with_rank(x, 1); }
Value at_least_2d(Value x) { return with_rank(x, 2); }
Value at_least_3d(Value x) { return x.rank() >= 3 ? x : unsqueeze(at_least_2d(x), {2}); }
Value as_columns(Value x) { return x.rank() >= 2 ? x : unsqueeze(at_least_1d(x), {1}); }

OpBuilder& raising_op(OpBuilder& op, Value (*raise)(Value)) {
  return op.input("data", kMoved).output("output", kMoved).pure().decompose([raise](Decomposition& d) {
    return d.op("Identity", {raise(d.input())});
  });
}

/// Declares an op that applies `raise` to each input and concatenates them along `axis`, or along their last axis if
/// their rank is too low for that.
OpBuilder& stacking_op(OpBuilder& op, Value (*raise)(Value), int64_t axis) {
  return op.variadic_input("inputs", kMoved).output("output", kMoved).pure().decompose([=](Decomposition& d) {
    Values parts = d.inputs();
    std::ranges::transform(parts, parts.begin(), raise);
    return join(parts, std::min(axis, parts[0].rank() - 1));
  });
}

/// The array that Delete or Insert edits: the input, flattened if no axis is given.
struct Edited {
  explicit Edited(const Decomposition& d)
      : data(d.has_attr("axis") ? d.input() : flatten(d.input())),
        axis(normalize_axis(d.attr_or<int64_t>("axis", 0), data.rank())),
        extent(extent_of(data, axis)) {}

  Value take(Value from, Value positions) const { return apply("Gather", {from, positions}, {{"axis", axis}}); }

  Value data;
  int64_t axis;
  Value extent;
};

/// Returns the positions below `extent` that the attributes select as a Python slice, or an empty `Value` if `indices`
/// are given instead.
Value slice_positions(const Decomposition& d, Value indices, Value extent) {
  const bool has_slice = d.has_attr("start") || d.has_attr("stop") || d.has_attr("step");
  require(has_slice == !indices, "give either indices, or a slice by start, stop and step");
  if (!has_slice) return {};
  const auto step = d.attr_or<int64_t>("step", 1);
  const auto start = d.attr_or<int64_t>("start", step > 0 ? 0 : -1);
  const auto stop = d.attr_or<int64_t>("stop", step > 0 ? INT64_MAX : INT64_MIN);
  if (step > 0) return d.op("Slice", {iota(extent), d.ints({start}), d.ints({stop}), Value(), d.ints({step})});
  // With a negative step, Slice clamps a start before the first element to that element, whereas Python selects
  // nothing. Slicing the reversed positions forwards, where index i becomes ~i, avoids that difference.
  const Value reversed = d.op("Range", {extent - 1, d.integer(-1), d.integer(-1)});
  return d.op("Slice", {reversed, d.ints({~start}), d.ints({~stop}), Value(), d.ints({-std::max(step, -INT64_MAX)})});
}

Value delete_slices(Decomposition& d) {
  const Edited array(d);
  const Value indices = d.input(1);
  Value doomed = slice_positions(d, indices, array.extent);
  Value keep;
  if (indices && indices.dtype() == DType::boolean) {
    require(!shapes_conflict(indices.shape(), {array.data.shape()[array.axis]}), "the mask is ", indices.shape(),
            " for axis ", array.axis, " of ", array.data.shape());
    keep = d.op("Not", {indices});
  } else {
    if (!doomed) doomed = flatten(indices);
    const auto filled = [&](bool value, Value shape) {
      return d.op("Expand", {d.scalar(value, DType::boolean), shape});
    };
    // ScatterElements has nothing to do, and so checks nothing, along an empty axis; Gather checks the indices anyway.
    doomed = d.op("Gather", {iota(array.extent), doomed});
    keep = d.op("ScatterElements", {filled(true, array.extent), doomed, filled(false, shape_of(doomed))});
  }
  // An integer or a slice names no position twice, so the size of the result is known beforehand.
  const bool distinct = !indices || (doomed && indices.rank() == 0);
  const Value kept = d.op("NonZero", {keep});
  return array.take(array.data,
                    distinct ? reshape(kept, array.extent - shape_of(doomed)) : d.op("Squeeze", {kept, d.ints({0})}));
}

/// Counts negative insertion points from the end. Gather refuses those beyond either end.
Value resolve_insertion_points(Value indices, Value extent) {
  const Value distance = apply("Gather", {iota(extent + 1), abs(indices)});
  return apply("Where", {indices < 0, extent - distance, distance});
}

Value insert_slices(Decomposition& d) {
  const Edited array(d);
  const int64_t rank = array.data.rank();
  const Value indices = d.input(2);
  require(!indices || indices.rank() <= 1, "the indices must be a number or a vector");
  require(d.input(1).rank() <= rank, "the values ", d.input(1).shape(), " have more axes than ", array.data.shape());
  Value points = slice_positions(d, indices, array.extent);
  if (!points) points = resolve_insertion_points(flatten(cast(indices, DType::int64)), array.extent);

  Value values = with_rank(d.input(1), rank);
  if (indices && indices.rank() == 0) {
    // With an integer, the first axis of the values runs over the slices to insert.
    Ints order = counting(rank);
    std::rotate(order.begin(), order.begin() + 1, order.begin() + array.axis + 1);
    values = d.op("Transpose", {values}, {{"perm", order}});
  }
  const auto dims = [&](int64_t start, int64_t end) {
    return d.op("Shape", {array.data}, {{"start", start}, {"end", end}});
  };
  values = d.op("Expand", {values, join({dims(0, array.axis), shape_of(points), dims(array.axis + 1, rank)})});
  points = d.op("Expand", {points, extent_of(values, array.axis)});

  // A stable sort puts each new slice before the old one at its point, and after earlier new ones there.
  const Value keys = join({points, iota(array.extent)});
  const Value order = d.op("TopK", {keys, shape_of(keys)}, {{"largest", 0}}, 2)[1];
  return array.take(join({values, array.data}, array.axis), order);
}

OpBuilder& editing_op(OpBuilder& op) {
  return op.output("output", kMoved)
      .optional_attr<int64_t>("axis", "Without one, the data is flattened.")
      .optional_attr<int64_t>("start", "With `stop` and `step`, a slice in place of `indices`.")
      .optional_attr<int64_t>("stop")
      .optional_attr<int64_t>("step")
      .pure();
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  raising_op(plugin.op("ferrule", "AtLeast1d"), at_least_1d)
      .doc("Makes a scalar a vector, and leaves other arrays as they are.")
      .example({Sample::random({})});

  raising_op(plugin.op("ferrule", "AtLeast2d"), at_least_2d)
      .doc("Adds leading axes of size 1, up to rank 2.")
      .example({Sample::random({3})})
      .example({Sample::random({2, 3})});

  raising_op(plugin.op("ferrule", "AtLeast3d"), at_least_3d)
      .doc("Makes [] into [1,1,1], [n] into [1,n,1] and [m,n] into [m,n,1].")
      .example({Sample::random({3})})
      .example({Sample::random({2, 3})});

  stacking_op(plugin.op("ferrule", "HStack"), at_least_1d, 1)
      .doc("Joins arrays along their second axis, or vectors end to end.")
      .example({Sample::random({2}), Sample::random({})})
      .example({Sample::random({2, 3}), Sample::random({2, 1})});

  stacking_op(plugin.op("ferrule", "VStack"), at_least_2d, 0)
      .doc("Joins arrays along their first axis, taking a vector as one row.")
      .example({Sample::random({2, 3}), Sample::random({3})});

  stacking_op(plugin.op("ferrule", "DStack"), at_least_3d, 2)
      .doc("Joins arrays along their third axis, after AtLeast3d.")
      .example({Sample::random({2, 3}), Sample::random({2, 3, 2})});

  stacking_op(plugin.op("ferrule", "ColumnStack"), as_columns, 1)
      .doc("Joins arrays along their second axis, taking a vector as one column.")
      .example({Sample::random({3}), Sample::random({3, 2})});

  editing_op(plugin.op("ferrule", "Delete"))
      .doc("Removes the slices along an axis that an integer, a tensor of indices, a mask or a slice names.")
      .input("data", kMoved)
      .optional_input("indices", kIndices | DType::boolean)
      .decompose(delete_slices)
      .example({Sample::random({3, 4}), Sample::ints({-1, 0, 3})}, {{"axis", 1}})
      .example({Sample::random({3, 2}), Sample::scalar(1, DType::int64)}, {{"axis", 0}})
      .example({Sample::random({2, 3})}, {{"start", 1}, {"step", 2}});

  editing_op(plugin.op("ferrule", "Insert"))
      .doc("Inserts values, broadcast, before the slices that an integer, a vector of indices or a slice names.")
      .input("data", kMoved)
      .input("values", kMoved)
      .optional_input("indices", kIndices)
      .decompose(insert_slices)
      .example({Sample::random({2, 3}), Sample::random({2, 3}), Sample::ints({3, -3, 0})}, {{"axis", 1}})
      .example({Sample::random({2, 3}), Sample::random({2}), Sample::scalar(1, DType::int64)}, {{"axis", 1}})
      .example({Sample::random({2, 2}), Sample::random({})}, {{"step", -2}});
}

}  // namespace ferrule::ops
