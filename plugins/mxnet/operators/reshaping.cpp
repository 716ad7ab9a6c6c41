// Operators that change a shape, and repeat elements at most.
#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

/// The special entries of a new shape. -1 stands for the rest in both dialects.
struct ReshapeCodes {
  int64_t copy, copy_rest, merge, split, drop;
};
constexpr ReshapeCodes kClassicCodes{0, -2, -3, -4, INT64_MIN}, kNumpyCodes{-2, -4, -5, -6, -3};

Value reshape_by_codes(const Op& op, Ints codes, const ReshapeCodes& special) {
  const Value x = op.in();
  const bool reversed = op.flag("reverse");
  if (reversed) std::ranges::reverse(codes);
  std::vector<Sizes> sizes;
  int64_t used = 0;
  const auto next = [&] { return extent(x, reversed ? -++used : used++); };
  for (size_t i = 0; i < codes.size(); ++i) {
    if (codes[i] == special.copy) {
      sizes.push_back(!reversed && used == std::ssize(sizes) ? Sizes((++used, 0)) : next());
    } else if (codes[i] == special.copy_rest) {
      while (used < rank_of(x)) sizes.emplace_back(next());
    } else if (codes[i] == special.merge) {
      const Value first = next();
      sizes.emplace_back(first * next());
    } else if (codes[i] == special.split) {
      require(i + 2 < codes.size(), "the code ", codes[i], " needs two sizes after it");
      const int64_t a = codes[++i], b = codes[++i];
      require((a > 0 || a == -1) && (b > 0 || b == -1) && a + b > -2, "it cannot split an axis into ", a, " and ", b);
      const Value whole = next();
      sizes.push_back(a < 0 ? Sizes(whole / static_cast<double>(b)) : a);
      sizes.push_back(b < 0 ? Sizes(whole / static_cast<double>(a)) : b);
    } else if (++used; codes[i] != special.drop) {
      sizes.emplace_back(codes[i]);
    }
  }
  if (reversed) std::ranges::reverse(sizes);
  return op.emit("Reshape", {x, join_sizes(op, sizes)});
}

Value classic_reshape(const Op& op) {
  Ints codes = op.integers("shape");
  if (codes.empty()) {  // The oldest form, in which 0 stands for the rest.
    codes = op.integers("target_shape");
    std::ranges::replace(codes, 0, -1);
    if (op.flag("keep_highest") && !codes.empty()) codes[0] = 0;
  }
  return reshape_by_codes(op, codes, kClassicCodes);
}

Value reshape_like(const Op& op) {
  const Value x = op.in();
  return reshape(x, {extents(x, 0, op.integer("lhs_begin", 0)),
                     extents(op.in(1), op.integer("rhs_begin", 0), op.integer("rhs_end", kEnd)),
                     op.has("lhs_end") ? Sizes(extents(x, op.integer("lhs_end"))) : Ints()});
}

Value permute(const Op& op) {
  Ints order = op.integers("axes");
  if (order.empty() || order == Ints{-1}) return op.emit("Transpose", {op.in()});
  for (int64_t& axis : order) axis = normalize_axis(axis, std::ssize(order));
  return op.emit("Transpose", {op.in()}, {{"perm", order}});
}

Value move_axes(const Op& op) {
  const Ints from = op.integers("source"), to = op.integers("destination");
  require(from.size() == to.size(), "it moves the axes ", from, " to ", to);
  const int64_t rank = rank_of(op.in());
  Ints order(rank, -1), rest = axes_from(0, rank);
  for (size_t i = 0; i < from.size(); ++i)
    std::erase(rest, order[normalize_axis(to[i], rank)] = normalize_axis(from[i], rank));
  require(std::ranges::count(order, -1) == std::ssize(rest) && rest.size() + from.size() == rank,
          "an axis is repeated");
  for (const int64_t axis : rest) *std::ranges::find(order, -1) = axis;
  return transpose(op.in(), order);
}

/// Broadcasts some axes of `x` to these sizes.
Value broadcast_axes(const Op& op, const Ints& axes, const std::vector<Sizes>& sizes) {
  require(axes.size() == sizes.size(), "it has ", axes.size(), " axes and ", sizes.size(), " sizes");
  std::vector<Sizes> shape(rank_of(op.in()), 1);
  for (size_t i = 0; i < axes.size(); ++i) shape[normalize_axis(axes[i], std::ssize(shape))] = sizes[i];
  return op.emit("Expand", {op.in(), join_sizes(op, shape)});
}

Value broadcast_like(const Op& op) {
  if (!op.has("lhs_axes")) return op.emit("Expand", {op.in(), extents(op.in(1))});
  std::vector<Sizes> sizes;
  for (const int64_t axis : op.integers("rhs_axes")) sizes.emplace_back(extent(op.in(1), axis));
  return broadcast_axes(op, op.integers("lhs_axes"), sizes);
}

Value broadcast_to(const Op& op) {
  Ints shape = op.integers("shape");
  // These codes mean "keep the input's size", as 1 does in Expand.
  std::ranges::replace(shape, op.is_numpy_op() ? -2 : 0, 1);
  return op.emit("Expand", {op.in(), op.ints(shape)});
}

Value tile(const Op& op) {
  Ints times = op.integers("reps");
  const int64_t missing = std::ssize(times) - rank_of(op.in());
  if (missing < 0) times.insert(times.begin(), -missing, 1);
  return op.emit("Tile", {unsqueeze(op.in(), axes_from(0, missing)), op.ints(times)});
}

Value repeat(const Op& op) {
  const Value x = op.has("axis") ? op.in() : reshape(op.in(), {-1});
  const int64_t rank = rank_of(x), axis = normalize_axis(op.integer("axis", 0), rank);
  Ints times(rank + 1, 1);
  const Ints repeats = op.integers("repeats");
  if (repeats.size() != 1) throw Error(FRL_ERROR_UNSUPPORTED, concat("repeats=", repeats, " is not one number"));
  times[axis + 1] = repeats[0];
  const Value size = extent(x, axis) * static_cast<double>(times[axis + 1]);
  return reshape(fill(unsqueeze(x, {axis + 1}), op.ints(times)), {extents(x, 0, axis), size, extents(x, axis + 1)});
}

}  // namespace

void add_reshaping(Rules& rules) {
  rules.add("Reshape reshape", "shape reverse target_shape keep_highest", classic_reshape);
  rules.add("_npx_reshape", "newshape reverse order=C",
            [](const Op& op) { return reshape_by_codes(op, op.integers("newshape"), kNumpyCodes); });
  rules.add("_np_reshape _npi_reshape", "newshape order=C", [](const Op& op) {
    const Ints shape = op.integers("newshape");
    return op.emit("Reshape", {op.in(), op.ints(shape)}, {{"allowzero", std::ranges::count(shape, 0) > 0}});
  });
  rules.add("reshape_like", "lhs_begin lhs_end rhs_begin rhs_end", reshape_like);
  rules.add("Flatten flatten _npx_batch_flatten", "", [](const Op& op) {
    return op.in().type().ranked ? op.emit("Flatten", {op.in()}) : reshape(op.in(), {0, -1});
  });
  rules
      .add("expand_dims _npi_expand_dims", "axis",
           [](const Op& op) { return unsqueeze(op.in(), {op.integer("axis")}); })
      .with([](const Use& use) {
        return use.output && !use.output->empty() ? Ints(use.output->size() - 1, kOpen) : Dims();
      });
  rules.add("squeeze _np_squeeze _npi_squeeze", "axis", [](const Op& op) {
    if (op.has("axis")) return op.no_scalar(squeeze(op.in(), op.integers("axis")));
    // This defers the node until all sizes are known, because they determine the output's rank.
    for (int64_t axis = 0; axis < rank_of(op.in()); ++axis) size_of(op.in(), axis);
    return op.no_scalar(op.emit("Squeeze", {op.in()}));
  });
  for (const char* rank : {"1", "2", "3"}) {
    rules.add(concat("_np_atleast_", rank, "d _npi_atleast_", rank, "d"), "", [rank](const Op& op) {
      Values raised = op.all_in();
      for (Value& x : raised) x = apply(concat("ferrule::AtLeast", rank, "d"), {x});
      return raised;
    });
  }

  rules.add("transpose _np_transpose _npi_transpose", "axes", permute).with([](const Use& use) {
    const Ints order = use.settings.integers("axes");
    if (order.size() < 2) return same_rank(use);
    Ints dims(order.size(), kOpen);
    for (size_t i = 0; use.output && use.output->size() == dims.size() && i < dims.size(); ++i) {
      dims[normalize_axis(order[i], std::ssize(dims))] = (*use.output)[i];
    }
    return Dims(dims);
  });
  rules
      .add("SwapAxis swapaxes _npi_swapaxes", "dim1 dim2",
           [](const Op& op) { return swap_axes(op.in(), op.integer("dim1", 0), op.integer("dim2", 0)); })
      .with(same_rank);
  rules.add("_np_moveaxis _npi_moveaxis", "source destination", move_axes).with(same_rank);
  rules
      .add("depth_to_space", "block_size",
           [](const Op& op) { return op.emit("DepthToSpace", {op.in()}, {{"blocksize", op.integer("block_size")}}); })
      .with(ranks({4}));
  rules
      .add("space_to_depth", "block_size",
           [](const Op& op) { return op.emit("SpaceToDepth", {op.in()}, {{"blocksize", op.integer("block_size")}}); })
      .with(ranks({4}));

  rules.add("broadcast_to _npi_broadcast_to", "shape", broadcast_to);
  rules.add("broadcast_like", "lhs_axes rhs_axes", broadcast_like);
  rules
      .add("broadcast_axis broadcast_axes", "axis size",
           [](const Op& op) {
             const Ints sizes = op.integers("size");
             return broadcast_axes(op, op.integers("axis"), {sizes.begin(), sizes.end()});
           })
      .with(same_rank);
  rules.add("tile _npi_tile", "reps", tile);
  rules.add("repeat _npi_repeat _npi_repeats", "repeats axis", repeat).with([](const Use& use) {
    return use.settings.has("axis") ? same_rank(use) : Dims();
  });

  rules.add("shape_array", "", [](const Op& op) { return extents(op.in()); }).converts();
  rules.add("size_array", "", [](const Op& op) { return reshape(op.emit("Size", {op.in()}), {1}); }).converts();
}

}  // namespace ferrule::mxnet
