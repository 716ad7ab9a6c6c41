// Reductions and running sums.
#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

/// Returns the axes to reduce. An empty list means all axes, but to a NumPy-style op an empty tuple means none.
Ints reduced_axes(const Op& op, const char* key = "axis") {
  Ints axes = op.integers(key);
  if (axes.empty()) return op.is_numpy_op() && op.has(key) ? axes : axes_from(0, rank_of(op.in()));
  if (!op.flag("exclude")) return axes;
  Ints others = axes_from(0, rank_of(op.in()));
  for (const int64_t axis : axes) std::erase(others, normalize_axis(axis, rank_of(op.in())));
  return others;
}

Value reduced(const Op& op, const char* kind, Value x, const char* key = "axis") {
  if (!op.has(key) && !op.flag("keepdims")) {  // Flattening first lets a full reduction work at unknown rank.
    return reduce(kind, reshape(x, {-1}), {0}, !op.has_numpy_shapes());
  }
  const Value y = reduce(kind, x, reduced_axes(op, key), op.flag("keepdims"));
  return op.flag("keepdims") ? y : op.no_scalar(y);
}

/// The input in the dtype that NumPy sums in.
Value summand(const Op& op) {
  const Value x = op.in();
  if (op.has("dtype")) return cast(x, op.dtype("dtype", DType::unknown));
  return x.dtype() == DType::boolean ? cast(x, DType::int64) : x;
}

Value squared_deviations(const Op& op, const char* key) {
  const Value x = as_float(summand(op)), deviation = x - reduce("ReduceMean", x, reduced_axes(op, key), true);
  return deviation * deviation;
}

Value variance(const Op& op) {
  const Value squares = squared_deviations(op, "axis");
  Value count = op.ints({1});
  for (const int64_t axis : reduced_axes(op)) count = count * extent(squares, axis);
  return reduced(op, "ReduceSum", squares) / (cast_like(squeeze(count, {0}), squares) - op.number("ddof", 0));
}

/// Classic forms give the index in the input's dtype.
Value arg_extreme(const Op& op, const char* kind) {
  const Value x = op.in();
  const bool keep = op.flag("keepdims");
  Value index = op.has("axis") ? op.emit(kind, {x}, {{"axis", op.integer("axis")}, {"keepdims", keep}})
                               : op.emit(kind, {reshape(x, {-1})}, {{"keepdims", 0}});
  if (!op.has("axis") && keep) index = reshape(index, {Ints(rank_of(x), 1)});
  return op.is_numpy_op() ? index : cast_like(op.no_scalar(index), x);
}

/// Over two axes, only Frobenius's norm is a plain reduction. The flags 1 and -2 ask for that.
Value numpy_norm(const Op& op) {
  const double order = op.number("ord", 2);
  const int64_t kind = op.integer("flag", -1);
  if (kind != 1 && kind != -2 && reduced_axes(op).size() != 1) {
    throw Error(FRL_ERROR_UNSUPPORTED, concat("the matrix norm of order ", order, " is not supported"));
  }
  const Value x = as_float(op.in());
  if (order == 0) return reduced(op, "ReduceSum", cast_like(is_nonzero(x), x));
  return order == 2 ? reduced(op, "ReduceL2", x) : pow(reduced(op, "ReduceSum", pow(abs(x), order)), 1 / order);
}

Value average(const Op& op) {
  const Value x = as_float(op.in());
  if (!op.flag("weighted", true)) return reduced(op, "ReduceMean", x);
  Value weights = cast_like(op.in(1), x);
  if (rank_of(weights) < rank_of(x))
    weights = along(weights, x, op.integers("axis").size() == 1 ? op.integers("axis")[0] : -1);
  return reduced(op, "ReduceSum", x * weights) / reduced(op, "ReduceSum", fill(weights, extents(x)));
}

Dims reduction_needs(const Use& use) {
  const size_t count = use.settings.integers("axis").size();
  if (use.settings.flag("keepdims")) return same_rank(use);
  return use.output && use.output->size() > 1 && count > 0 && !use.settings.flag("exclude")
             ? Ints(use.output->size() + count, kOpen)
             : Dims();
}

}  // namespace

void add_reductions(Rules& rules) {
  const auto add = [&](const char* names, const std::function<Value(const Op&)>& translate, const char* more = "") {
    rules.add(names, concat("axis keepdims exclude dtype ", more), translate).with(reduction_needs);
  };
  const std::pair<const char*, const char*> plain[] = {{"sum sum_axis _np_sum _npi_sum", "ReduceSum"},
                                                       {"prod _np_prod _npi_prod", "ReduceProd"},
                                                       {"max max_axis _np_max _npi_max", "ReduceMax"},
                                                       {"min min_axis _np_min _npi_min", "ReduceMin"},
                                                       {"mean", "ReduceMean"},
                                                       {"_square_sum", "ReduceSumSquare"}};
  for (const auto& [names, kind] : plain)
    add(names, [target = kind](const Op& op) { return reduced(op, target, summand(op)); });
  add("_npi_mean",
      [](const Op& op) { return reduced(op, "ReduceMean", op.has("dtype") ? summand(op) : as_float(op.in())); });
  add("nansum", [](const Op& op) { return reduced(op, "ReduceSum", where(equal(op.in(), op.in()), op.in(), 0)); });
  add("nanprod", [](const Op& op) { return reduced(op, "ReduceProd", where(equal(op.in(), op.in()), op.in(), 1)); });
  add("_np_all _npi_all",
      [](const Op& op) { return is_nonzero(reduced(op, "ReduceMin", cast(is_nonzero(op.in()), DType::int32))); });
  add("_np_any _npi_any",
      [](const Op& op) { return is_nonzero(reduced(op, "ReduceMax", cast(is_nonzero(op.in()), DType::int32))); });
  add("_npi_norm", numpy_norm, "ord flag=-2|-1|1");
  add("_npi_average", average, "weighted returned=0");
  add("_npi_var", variance, "ddof");
  add("_npi_std", [](const Op& op) { return sqrt(variance(op)); }, "ddof");
  add(
      "norm",
      [](const Op& op) {
        const Value x = cast(op.in(), op.dtype("out_dtype", element_type(op.in())));
        return reduced(op, op.integer("ord", 2) == 1 ? "ReduceL1" : "ReduceL2", x);
      },
      "ord=1|2 out_dtype");
  add("argmax _npi_argmax", [](const Op& op) { return arg_extreme(op, "ArgMax"); });
  add("argmin _npi_argmin", [](const Op& op) { return arg_extreme(op, "ArgMin"); });
  rules.add("argmax_channel", "", [](const Op& op) {
    return cast_like(op.emit("ArgMax", {op.in()}, {{"axis", 1}, {"keepdims", 0}}), op.in());
  });

  rules.add("moments", "axes keepdims", [](const Op& op) {
    return Values{reduced(op, "ReduceMean", op.in(), "axes"),
                  reduced(op, "ReduceMean", squared_deviations(op, "axes"), "axes")};
  });
  rules.add("_np_cumsum _npi_cumsum cumsum", "axis dtype", [](const Op& op) {
    const Value x = op.has("axis") ? summand(op) : reshape(summand(op), {-1});
    return op.emit("CumSum", {x, op.Editor::integer(op.integer("axis", 0))});
  });
}

}  // namespace ferrule::mxnet
