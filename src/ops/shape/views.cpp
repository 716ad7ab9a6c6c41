// Ops that read or change a shape, and touch no element.
#include "shape/movement.hpp"

namespace ferrule::ops {
namespace {

constexpr Kinds kShaped = Kind::dense | Kind::csr | Kind::row_sparse;
constexpr Kinds kAnyKind =
    kShaped | Kind::sequence | Kind::optional | Kind::optional_sequence | Kind::int_map | Kind::string_map;

/// The axes that Shape reports, as `[first, end)`.
std::pair<int64_t, int64_t> reported_axes(Node node, int64_t rank) {
  const auto clamp = [rank](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t first = clamp(node.attr<int64_t>("start"));
  return {first, std::max(first, clamp(node.attr_or("end", rank)))};
}

void infer_shape(Infer& infer) {
  const Type type = infer.type();
  if (!type.ranked) return infer.set_shape(0, {Dim()});
  const auto [first, end] = reported_axes(infer.node(), infer.rank());
  infer.set_shape(0, {end - first});
  infer.set_elements(0, {type.shape.begin() + first, type.shape.begin() + end});
}

void infer_size(Infer& infer) {
  infer.set_shape(0, {});
  if (infer.type().ranked) infer.set_elements(0, {product(infer.shape())});
}

void pass_elements(const Infer& infer) {
  if (const auto elements = infer.elements(0)) infer.set_elements(0, *elements);
}

/// Whether `dim` is sure to be 0 whenever `factor` is.
bool is_multiple_of(Dim dim, Dim factor) { return dim / factor * factor == dim; }

/// Whether Reshape is sure to fail if the entry for `axis` is 0: the input is then empty, and the output is not.
bool cannot_be_zero(const Shape& target, size_t axis, const Shape& input) {
  if (axis >= input.size()) return true;
  Shape copied = target;
  copied[axis] = input[axis];
  return std::ranges::all_of(copied, [](Dim dim) { return at_least(dim, 1); }) &&
         is_multiple_of(product(input), target[axis]);
}

/// The size that a symbolic entry of Reshape's shape stands for. In a run it may turn out to be -1, or a 0 that copies
/// the input's size.
Dim size_for_entry(const Shape& target, size_t axis, const Type& input, bool allow_zero) {
  const Dim entry = target[axis];
  if (at_least(entry, allow_zero ? 0 : 1)) return entry;
  const bool is_size = at_least(entry, 0) || std::ranges::find(input.shape, entry) != input.shape.end();
  if (!is_size || !input.ranked || entry.get() == FRL_DIM_UNKNOWN) return {};
  if (allow_zero || cannot_be_zero(target, axis, input.shape) || is_multiple_of(input.shape[axis], entry)) return entry;
  const Dim is_zero = max(1 - entry, 0);
  return max(entry, input.shape[axis] * is_zero);
}

/// The quotient of two products. Equal dims are cancelled first, since a sum such as n+1 does not divide out later.
Dim quotient(Shape dividend, const Shape& divisor) {
  Dim rest = 1;
  for (const Dim dim : divisor) {
    const auto match = std::ranges::find(dividend, dim);
    if (match == dividend.end()) {
      rest = rest * dim;
    } else {
      dividend.erase(match);
    }
  }
  return product(dividend) / rest;
}

std::optional<Shape> reshaped(const Infer& infer) {
  const std::optional<Shape> target = per_axis_input(infer, 1);
  if (!target) return std::nullopt;
  const Type input = infer.type();
  const bool allow_zero = infer.attr<bool>("allowzero");

  Shape shape = *target;
  Dim* rest = nullptr;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& dim = shape[axis];
    if (dim == -1) {
      require(rest == nullptr, "the shape ", *target, " has more than one -1");
      rest = &(dim = 1);
    } else if (dim == 0 && !allow_zero) {
      require(!input.ranked || axis < input.shape.size(), "the 0 in ", *target, " has no dim of ", input.shape,
              " to copy");
      dim = input.ranked ? input.shape[axis] : Dim();
    } else if (dim.known()) {
      require(dim.value() >= 0, "the shape ", *target, " has a negative size");
    } else {
      dim = size_for_entry(*target, axis, input, allow_zero);
    }
  }

  const Dim size = input.ranked ? product(input.shape) : Dim();
  if (rest != nullptr) {
    require(product(shape) != 0, "cannot reshape ", input.shape, " to ", *target,
            ": beside a 0, the -1 could be any size");
    *rest = input.ranked ? quotient(input.shape, shape) : Dim();
  }
  require(!conflict(product(shape), size), "cannot reshape ", input.shape, " to ", *target);
  return shape;
}

std::optional<Shape> flattened(const Infer& infer) {
  const Shape shape = infer.shape();
  const auto axis = infer.attr<int64_t>("axis");
  const int64_t split = axis == infer.rank() ? axis : normalize_axis(axis, infer.rank());
  return Shape{product(std::span(shape).first(split)), product(std::span(shape).subspan(split))};
}

std::optional<Shape> squeezed(const Infer& infer) {
  Shape shape = infer.shape();
  const std::optional<Shape> given = infer.has_input(1) ? per_axis_input(infer, 1) : Shape();
  if (!given) return std::nullopt;
  if (given->empty()) {
    if (!std::ranges::all_of(shape, [](Dim dim) { return dim.known() || at_least(dim, 2); })) return std::nullopt;
    std::erase(shape, 1);
    return shape;
  }
  require(given->size() <= shape.size(), "cannot squeeze ", given->size(), " axes out of ", shape);
  if (!known(*given)) return Shape(shape.size() - given->size());
  Ints axes = normalize_axes(to_ints(*given), infer.rank());
  std::ranges::sort(axes, std::greater{});
  for (const int64_t axis : axes) {
    require(!conflict(shape[axis], 1), "axis ", axis, " of ", infer.shape(), " is not of size 1");
    shape.erase(shape.begin() + axis);
  }
  return shape;
}

std::optional<Shape> unsqueezed(const Infer& infer) {
  const std::optional<Shape> given = per_axis_input(infer, 1);
  if (!given) return std::nullopt;
  const int64_t rank = infer.rank() + std::ssize(*given);
  if (!known(*given)) return Shape(rank);
  Ints axes = normalize_axes(to_ints(*given), rank);
  std::ranges::sort(axes);
  Shape shape = infer.shape();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return shape;
}

std::optional<Shape> trimmed(const Infer& infer) {
  Shape shape = infer.shape();
  while (!shape.empty() && shape.back() == 1) shape.pop_back();
  if (!shape.empty() && !shape.back().known() && !at_least(shape.back(), 2)) return std::nullopt;
  return shape;
}

auto reshape_strings(Prepare& prepare) {
  return [type = Type(DType::string, to_shape(prepare.output_dims()))](Call& call) {
    call.set_output(0, Array::compose(call.context(), type, call.input().parts()));
  };
}

/// Makes `op` give its first input the shape that `rule` finds, once that knows the rank.
OpBuilder& view_as(OpBuilder& op, std::optional<Shape> (*rule)(const Infer&)) {
  return op.view()
      .infer([rule](Infer& infer) {
        const std::optional<Shape> shape = rule(infer);
        if (!shape) return;
        infer.set_shape(0, *shape);
        if (known(*shape)) pass_elements(infer);
      })
      .kernel(reshape_strings, {.dtypes = DType::string})
      .quantized(on_bytes)
      .gradient(reshape_back);
}

bool is_made_of_parts(Node node) {
  const Type type = node.input().type();
  return type.kind != Kind::dense || type.dtype == DType::string;
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.op("Identity")
      .doc("Returns its input.")
      .precision(Precision::as_inputs)
      .input("input", kMoved.as(kAnyKind))
      .output("output", kMoved.as(kAnyKind))
      .view()
      .partial_types()
      .infer([](Infer& infer) {
        infer.set_type(0, infer.type());
        pass_elements(infer);
      })
      .kernel([](Call& call) { call.set_output(0, Array::from_view(call.context(), call.input())); },
              {.kinds = kAnyKind, .accepts = is_made_of_parts})
      .gradient([](Gradient& g) { return g.output_grad(); })
      .example({Sample::random({2, 3})})
      .example([](Editor& editor, uint64_t /*seed*/) {
        editor.op("Identity", {editor.constant(Array::from_strings(editor.context(), {2}, {"a", "two words"}))});
      });

  plugin.op("Shape")
      .doc("Lists the sizes of the input's axes, from `start` up to `end`.")
      .layout([](const LayoutQuery&) { return LayoutOffer{1, 0}; },
              [](const LayoutChange& change) {
                const auto [first, end] = reported_axes(change.node(), change.rank());
                const Ints all = change.moved(counting(change.rank()));
                return change.op("Gather",
                                 {shape_of(change.input()), change.ints({all.begin() + first, all.begin() + end})});
              })
      .precision(Precision::as_inputs)
      .input("data", {kAnyDType, kShaped})
      .output("shape", DType::int64)
      .attr("start", 0)
      .optional_attr<int64_t>("end")
      .pure()
      .partial_types()
      .infer(infer_shape)
      .kernel(
          [](Prepare& prepare) {
            const int64_t first = reported_axes(prepare.node(), std::ssize(prepare.dims())).first;
            return [first](Call& call) {
              std::copy_n(call.input().dims().begin() + first, call.output().size(), call.output().data<int64_t>());
            };
          },
          {.kinds = kShaped})
      .gradient(no_gradient)
      .example({Sample::random({2, 3, 4})})
      .example({Sample::random({2, 3, 4})}, {{"start", 1}, {"end", -1}});

  plugin.op("Size")
      .doc("Counts the input's elements.")
      .input("data", {kAnyDType, kShaped})
      .output("size", DType::int64)
      .pure()
      .partial_types()
      .infer(infer_size)
      .kernel([](Call& call) { call.out<int64_t>()[0] = product(call.input().dims()); }, {.kinds = kShaped})
      .gradient(no_gradient)
      .example({Sample::random({2, 3})});

  view_as(plugin.op("Reshape"), reshaped)
      .doc("Gives the elements another shape, in which one -1 stands for whatever size is left.")
      .precision(Precision::as_inputs)
      .input("data", kMoved)
      .input("shape", DType::int64)
      .output("reshaped", kMoved)
      .attr("allowzero", 0, "Whether a 0 is a size. Otherwise it copies the input's dim.")
      .partial_types()
      .example({Sample::random({2, 3, 4}), Sample::ints({0, -1, 2})})
      .example({Sample::random({0, 3}), Sample::ints({3, 0})}, {{"allowzero", 1}});

  view_as(plugin.op("Flatten"), flattened)
      .doc("Makes a matrix whose rows stand for the axes before `axis`, and its columns for the rest.")
      .precision(Precision::as_inputs)
      .input("input", kMoved)
      .output("output", kMoved)
      .attr("axis", 1)
      .example({Sample::random({2, 3, 4})}, {{"axis", -1}});

  view_as(plugin.op("Squeeze"), squeezed)
      .doc("Removes the given axes of size 1, or all of them if none is given.")
      .precision(Precision::as_inputs)
      .input("data", kMoved)
      .optional_input("axes", DType::int64)
      .output("squeezed", kMoved)
      .example({Sample::random({1, 3, 1})})
      .example({Sample::random({1, 3, 1}), Sample::ints({-1})});

  view_as(plugin.op("Unsqueeze"), unsqueezed)
      .doc("Adds axes of size 1, at the given positions of the output.")
      .precision(Precision::as_inputs)
      .input("data", kMoved)
      .input("axes", DType::int64)
      .output("expanded", kMoved)
      .example({Sample::random({2, 3}), Sample::ints({-1, 1})});

  view_as(plugin.op("ferrule", "TrimTrailingOnes"), trimmed)
      .doc("Removes the axes of size 1 at the end of the shape, down to rank 0 if there are no others.")
      .input("data", kMoved)
      .output("trimmed", kMoved)
      .example({Sample::random({1, 3, 1, 1})});
}

}  // namespace ferrule::ops
