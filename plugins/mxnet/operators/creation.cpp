// Operators that make arrays from their attributes, or from the shape of another.
#include <cmath>

#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

DType made_dtype(const Op& op) { return op.dtype("dtype", DType::float32); }

/// In a classic shape, 0 means a size that MXNet infers from the array's use, such as a recurrent state's batch size.
/// It becomes 1 here, which broadcasts to any size.
Value made_shape(const Op& op, const char* key = "shape") {
  Ints shape = op.integers(key);
  if (!op.has_numpy_shapes() && shape.empty()) shape = {1};
  std::ranges::replace(shape, op.has_numpy_shapes() ? -1 : 0, 1);
  return op.ints(shape);
}

/// 0, 1, 2... up to a count that the attributes give.
Value counting(const Op& op, double count) {
  require(0 <= count && count <= INT32_MAX, "it would have ", count, " elements");
  const Editor& editor = op;
  return apply("Range", {editor.integer(0), editor.integer(count), editor.integer(1)});
}

/// `start + step * (index // repeat)`.
Value progression(const Op& op, Value indices, double start, double step, DType dtype) {
  const double repeat = op.integer("repeat", 1);
  require(repeat > 0, "repeat is ", repeat);
  return cast(cast(repeat > 1 ? indices / repeat : indices, DType::float64) * step + start, dtype);
}

Value arange(const Op& op) {
  const double start = op.number("start"), step = op.number("step", 1);
  const double first = op.has("stop") ? start : 0, stop = op.number("stop", start);
  const double count = std::max(std::ceil((stop - first) / step), 0.0) * op.integer("repeat", 1);
  return progression(op, counting(op, count), first, step, made_dtype(op));
}

Value arange_like(const Op& op) {
  const Value x = op.in();
  const Value indices =
      op.has("axis") ? positions(x, op.integer("axis")) : reshape(positions(reshape(x, {-1}), 0), {extents(x)});
  return progression(op, indices, op.number("start", 0), op.number("step", 1), element_type(x));
}

Value linspace(const Op& op) {
  const double start = op.number("start"), count = op.integer("num"), steps = count - op.flag("endpoint", true);
  return progression(op, counting(op, count), start, steps > 0 ? (op.number("stop") - start) / steps : 0,
                     made_dtype(op));
}

Value eye(const Op& op) {
  const int64_t rows = op.integer("N"), columns = op.integer("M", rows);
  const Value column = counting(op, columns == 0 && !op.is_numpy_op() ? rows : columns);
  return cast(equal(unsqueeze(counting(op, rows), {1}) + op.number("k", 0), column), made_dtype(op));
}

Value random_like(const Op& op, Value like, bool normal) {
  if (normal)
    return op.emit("RandomNormalLike", {like}, {{"mean", op.number("loc", 0)}, {"scale", op.number("scale", 1)}});
  return op.emit("RandomUniformLike", {like}, {{"low", op.number("low", 0)}, {"high", op.number("high", 1)}});
}

/// Each of the two parameters is a number, or else the next input.
Value numpy_random(const Op& op, bool normal) {
  size_t used = 0;
  const auto parameter = [&](const char* key) {
    return op.has(key) ? op.scalar(op.number(key), made_dtype(op)) : cast(op.in(used++), made_dtype(op));
  };
  const Value a = parameter(normal ? "loc" : "low"), b = parameter(normal ? "scale" : "high");
  const Value like = op.has("size") ? fill(op.scalar(0, a), made_shape(op, "size")) : a + b;
  return a + (normal ? b : b - a) * op.emit(normal ? "RandomNormalLike" : "RandomUniformLike", {like});
}

}  // namespace

void add_creation(Rules& rules) {
  const auto add_filled = [&](const char* names, double number) {
    rules.add(names, "shape dtype value", [number](const Op& op) {
      return fill(op.scalar(op.number("value", number), made_dtype(op)), made_shape(op));
    });
  };
  add_filled("_zeros _zeros_without_dtype _npi_zeros _full _npi_full", 0);
  add_filled("_ones _npi_ones", 1);
  rules.add("zeros_like _np_zeros_like", "", [](const Op& op) { return fill_like(op.in(), 0); }).with(same_shape);
  rules.add("ones_like _np_ones_like", "", [](const Op& op) { return fill_like(op.in(), 1); }).with(same_shape);
  rules
      .add("_npi_full_like", "fill_value dtype",
           [](const Op& op) {
             return fill(op.scalar(op.number("fill_value"), op.dtype("dtype", element_type(op.in()))),
                         extents(op.in()));
           })
      .with(same_shape)
      .converts();

  rules.add("_arange _npi_arange", "start stop step repeat dtype infer_range=0", arange);
  rules.add("_contrib_arange_like", "start step repeat axis", arange_like);
  rules.add("_linspace _npi_linspace", "start stop num endpoint dtype", linspace);
  rules.add("_eye _npi_eye", "N M k dtype", eye);
  rules.add("_npi_identity", "shape dtype",
            [](const Op& op) { return op.emit("EyeLike", {fill(op.scalar(0, made_dtype(op)), made_shape(op))}); });

  for (const bool normal : {false, true}) {
    const std::string name = normal ? "normal" : "uniform", attrs = normal ? "loc scale" : "low high";
    rules.add(concat("_random_", name, " ", name), attrs + " shape dtype", [normal](const Op& op) {
      return random_like(op, fill(op.scalar(0, made_dtype(op)), made_shape(op)), normal);
    });
    rules.add(concat("_random_", name, "_like"), attrs,
              [normal](const Op& op) { return random_like(op, op.in(), normal); });
    rules.add("_npi_" + name, attrs + " size dtype", [normal](const Op& op) { return numpy_random(op, normal); });
  }
}

}  // namespace ferrule::mxnet
