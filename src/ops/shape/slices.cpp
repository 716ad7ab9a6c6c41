// Cutting arrays apart, and putting them together.
#include <numeric>

#include "quantized/integer_ops.hpp"
#include "shape/movement.hpp"
#include "support/layouts.hpp"

namespace ferrule::ops {
namespace {

/// What a slice takes of one axis.
struct Cut {
  int64_t axis;
  Dim start;
  Dim size;
  int64_t step = 1;
};

/// Counts a negative index from the end, and clamps it to `[low, high]`. The result is unknown if the index's sign is.
Dim resolve_bound(Dim index, Dim extent, int64_t low, Dim high) {
  constexpr int64_t kBeyondMemory = int64_t{1} << 56;  // Models write "to the end" as an index larger than any array.
  if (!extent.known() && index.known()) {
    if (index.value() >= kBeyondMemory) return high;
    if (index.value() <= -kBeyondMemory) return min(low, high);
  }
  if (index == extent) return high;
  if (index == 0 && high == extent) return 0;
  if (at_least(index, 0)) return min(index, high);
  if (min(index, -1) == index) return min(max(extent + index, low), high);
  return {};
}

Cut cut_axis(int64_t axis, Dim extent, Dim start, Dim end, Dim step) {
  if (!step.known()) return {axis};
  require(step != 0, "the step along axis ", axis, " is 0");
  const bool forward = step.value() > 0;
  const Dim high = forward ? extent : extent - 1;
  start = resolve_bound(start, extent, 0, high);
  end = resolve_bound(end, extent, forward ? 0 : -1, high);
  const Dim distance = forward && start == 0 ? end : max(forward ? end - start : start - end, 0);
  const int64_t stride = std::abs(step.value());
  return {axis, start, stride == 1 ? distance : (distance - 1) / stride + 1, step.value()};
}

/// The cuts that the inputs from `first` on describe: starts, ends, axes and steps. Nothing while the axes are unknown.
template <class Phase>
std::optional<std::vector<Cut>> read_cuts(const Phase& phase, int64_t first, const Shape& shape) {
  const auto starts = dims_input(phase, first);
  const auto ends = dims_input(phase, first + 1);
  const auto steps = phase.has_input(first + 3) ? dims_input(phase, first + 3) : std::nullopt;
  std::optional<Ints> axes;
  if (phase.has_input(first + 2)) {
    axes = ints_input(phase, first + 2);
  } else if (const Dim count = product(phase.node().input(first).shape()); count.known()) {
    require(count.value() <= std::ssize(shape), "there are ", count, " starts for the shape ", shape);
    axes = counting(count.value());
  }
  if (!axes) return std::nullopt;

  const auto entry = [&](const std::optional<Shape>& list, size_t i) {
    if (!list) return Dim();
    require(list->size() == axes->size(), "starts, ends and steps need one entry for each of the axes ", *axes,
            ", not ", *list);
    return (*list)[i];
  };
  std::vector<Cut> cuts;
  for (const int64_t axis : normalize_axes(*axes, std::ssize(shape))) {
    const size_t i = cuts.size();
    const Dim step = phase.has_input(first + 3) ? entry(steps, i) : 1;
    cuts.push_back(cut_axis(axis, shape[axis], entry(starts, i), entry(ends, i), step));
  }
  return cuts;
}

Shape sliced_shape(Shape shape, const std::vector<Cut>& cuts) {
  for (const Cut& cut : cuts) shape[cut.axis] = cut.size;
  return shape;
}

Layout sliced_window(const Ints& dims, const std::vector<Cut>& cuts) {
  Layout window(dims);
  for (const Cut& cut : cuts) window = window.narrowed(cut.axis, cut.start.value(), cut.size.value(), cut.step);
  return window;
}

void infer_slice(Infer& infer) {
  const Shape input = infer.shape();
  const auto cuts = read_cuts(infer, 1, input);
  if (!cuts) return infer.set_shape(0, Shape(input.size()));
  const Shape shape = sliced_shape(input, *cuts);
  if (!std::ranges::all_of(*cuts, &Dim::known, &Cut::start)) return infer.set_shape(0, shape);
  infer_window(infer, shape, [&] { return sliced_window(to_ints(input), *cuts); });
}

auto prepare_slice(Prepare& prepare) {
  const Ints dims = prepare.dims();
  return copy_window(prepare, sliced_window(dims, planned(read_cuts(prepare, 1, to_shape(dims)))));
}

/// Slices with bounds that are read during the run, so that bounds that change on every call do not each need a plan.
void slice_at_run_time(Call& call) {
  const Ints dims(call.input().dims().begin(), call.input().dims().end());
  const int64_t count = call.input(1).size();
  const auto entry = [&](int64_t input, int64_t i, int64_t otherwise) {
    const View list = call.input(input);
    if (!list) return otherwise;
    require(list.size() == count, "starts, ends, axes and steps differ in their lengths");
    const int64_t number = list.dtype() == DType::int32 ? list.data<int32_t>()[i] : list.data<int64_t>()[i];
    return std::max(number, -(int64_t{1} << 62));  // `dims_input` clamps in the same way.
  };
  Ints axes(count);
  for (int64_t i = 0; i < count; ++i) axes[i] = entry(3, i, i);
  std::vector<Cut> cuts;
  for (int64_t i = 0; const int64_t axis : normalize_axes(axes, std::ssize(dims))) {
    cuts.push_back(cut_axis(axis, dims[axis], entry(1, i, 0), entry(2, i, 0), entry(4, i, 1)));
    ++i;
  }
  const Layout window = sliced_window(dims, cuts);
  const View output = call.allocate(0, call.input().dtype(), window.dims);
  if (output.size() == 0) return;
  Copy(bytes_of(output.dtype()), window, Layout(window.dims))(call.input().data(), output.data(), parallel(call));
}

void infer_unslice(Infer& infer) {
  const std::optional<Shape> shape = shape_input(infer, 1);
  if (!shape) return infer.set_shape(0, Shape(infer.rank()));
  if (const auto cuts = read_cuts(infer, 2, *shape)) {
    const Shape slice = sliced_shape(*shape, *cuts);
    require(!shapes_conflict(slice, infer.shape()), infer.shape(), " does not fit a slice of ", slice);
  }
  infer.set_shape(0, *shape);
}

auto prepare_unslice(Prepare& prepare) {
  const Ints dims = prepare.output_dims();
  const Layout window = sliced_window(dims, planned(read_cuts(prepare, 2, to_shape(dims))));
  return [copy = Copy(bytes_of(prepare.dtype()), Layout(window.dims), window)](Call& call) {
    std::memset(call.output().data(), 0, call.output().byte_size());
    copy(call.input().data(), call.output().data(), parallel(call));
  };
}

Dim count_starts(Node slice) { return slice.input(1).type().ranked ? product(slice.input(1).shape()) : Dim(); }

OpBuilder& with_bounds(OpBuilder& op) {
  return op.input("starts", kIndex)
      .input("ends", kIndex)
      .optional_input("axes", kIndex)
      .optional_input("steps", kIndex);
}

/// The windows of `whole` that `parts` take up when they lie end to end along `axis`.
std::vector<Layout> lay_end_to_end(const Ints& whole, int64_t axis, const Values& parts) {
  const Layout all(whole);
  std::vector<Layout> windows;
  windows.reserve(parts.size());
  int64_t start = 0;
  for (const Value part : parts) {
    const int64_t size = part.shape()[axis].value();
    windows.push_back(all.narrowed(axis, start, size));
    start += size;
  }
  return windows;
}

void concat_elements(const Infer& infer, const Ints& dims, int64_t axis) {
  const Values inputs = infer.node().inputs();
  std::vector<Shape> parts;
  for (const Value input : inputs) {
    std::optional<Shape> elements = input.elements();
    if (!elements) return;
    parts.push_back(*std::move(elements));
  }
  Shape joined(product(dims));
  auto part = parts.begin();
  for (const Layout& window : lay_end_to_end(dims, axis, inputs)) {
    Copy(sizeof(Dim), Layout(window.dims), window)((part++)->data(), joined.data());
  }
  infer.set_elements(0, joined);
}

/// Returns the shape that the parts share on all axes but `axis`. A part that is empty along `axis` may have any other
/// sizes, as in the [0,0,0] of a detector that found nothing. If all parts are empty, the first one decides.
Shape shared_shape(const std::vector<Shape>& parts, int64_t axis) {
  const auto has_length = [axis](const Shape& part) { return at_least(part[axis], 1); };
  const auto sure = std::ranges::find_if(parts, has_length);
  Shape shape = sure != parts.end() ? *sure : parts.front();
  for (const Shape& part : parts) {
    for (int64_t i = 0; i < std::ssize(shape); ++i) {
      if (i == axis) continue;
      if (has_length(part) && part[i].known()) {
        if (conflict(shape[i], part[i])) fail("shapes differ off axis ", axis, ": ", *sure, " and ", part);
        shape[i] = part[i];
      } else if (sure == parts.end() && part[axis] != 0 && part[i] != shape[i]) {
        shape[i] = Dim();  // It depends on which parts turn out to be empty.
      }
    }
  }
  return shape;
}

void infer_concat(Infer& infer) {
  const int64_t axis = axis_of(infer.node());
  std::vector<Shape> parts;
  Dim length = 0;
  for (int64_t input = 0; input < infer.input_count(); ++input) {
    const Shape& part = parts.emplace_back(infer.shape(input));
    require(part.size() == parts.front().size(), "ranks differ: ", parts.front(), " and ", part);
    length = length + part[axis];
  }
  Shape shape = shared_shape(parts, axis);
  shape[axis] = length;
  infer.set_shape(0, shape);
  if (can_have_elements(shape)) concat_elements(infer, to_ints(shape), axis);
}

/// Concatenates by extending the first input, whose size may vary between calls. A KV cache is extended in place.
void append(Call& call, int64_t axis) {
  const View first = call.input();
  const auto dims = first.dims();
  int64_t length = 0;
  for (int64_t i = 0; i < call.input_count(); ++i) {
    const auto part = call.input(i).dims();
    const bool fits = std::ranges::equal(part.first(axis), dims.first(axis)) &&
                      std::ranges::equal(part.subspan(axis + 1), dims.subspan(axis + 1));
    require(fits || part[axis] == 0, "shapes differ off axis ", axis, ": ", dims, " and ", part);
    length += part[axis];
  }
  const View joined = call.extend(0, 0, axis, length);
  if (joined.size() == 0) return;
  const int64_t element = bytes_of(first.dtype()), step = product(dims.subspan(axis + 1)) * element;
  for (int64_t outer = 0, count = product(dims.first(axis)); outer < count; ++outer) {
    std::byte* to = joined.data<std::byte>() + dims[axis] * step;
    for (int64_t i = axis - 1, rest = outer; i >= 0; rest /= dims[i--])
      to += rest % dims[i] * joined.stride(i) * element;
    for (int64_t i = 1; i < call.input_count(); ++i) {
      const int64_t run = call.input(i).dim(axis) * step;
      to = std::copy_n(call.input(i).data<std::byte>() + outer * run, run, to);
    }
  }
}

void prepare_concat(Prepare& prepare) {
  if (!prepare.is_sized()) return prepare.run([axis = axis_of(prepare.node())](Call& call) { append(call, axis); });
  std::vector<Copy> copies;
  for (const Layout& window : lay_end_to_end(prepare.output_dims(), axis_of(prepare.node()), prepare.node().inputs())) {
    copies.emplace_back(bytes_of(prepare.dtype()), Layout(window.dims), window);
  }
  prepare.run([copies = std::move(copies)](Call& call) {
    const kernels::Parallel pool = parallel(call);
    void* joined = call.output().data();
    for (int64_t i = 0; const Copy& copy : copies) copy(call.input(i++).data(), joined, pool);
  });
}

Values concat_gradient(Gradient& g) {
  const auto axis = g.attr<int64_t>("axis");
  Values sizes = g.inputs();
  for (Value& input : sizes) input = extent_of(input, axis);
  Values grads = g.op("Split", {g.output_grad(), join(sizes)}, {{"axis", axis}}, g.input_count());
  for (int64_t i = 0; i < g.input_count(); ++i) {
    const Type part = g.input(i).type();
    const bool has_length = part.ranked && at_least(part.shape[normalize_axis(axis, std::ssize(part.shape))], 1);
    if (!has_length) grads[i] = reshape(grads[i], shape_of(g.input(i)));  // An empty part may have any other sizes.
  }
  return grads;
}

Shape split_sizes(const Infer& infer, Dim extent) {
  const int64_t count = infer.output_count();
  if (infer.has_input(1)) {
    require(!infer.has_attr("num_outputs"), "split and num_outputs cannot both be given");
    Shape sizes = dims_input(infer, 1).value_or(Shape(count));
    require(std::ssize(sizes) == count, "the sizes ", sizes, " are not one for each of ", count, " outputs");
    require(std::ranges::all_of(sizes, may_be_valid_size) &&
                !conflict(std::accumulate(sizes.begin(), sizes.end(), Dim(0)), extent),
            "cannot split an axis of ", extent, " into ", sizes);
    return sizes;
  }
  const int64_t declared = infer.attr_or("num_outputs", count);
  require(declared == count, "num_outputs is ", declared, ", but the node has ", count, " outputs");
  Shape sizes(count, ceil_div(extent, count));
  sizes.back() = extent - sizes.back() * (count - 1);
  require(may_be_valid_size(sizes.back()), "cannot split an axis of ", extent, " into ", count, " parts");
  return sizes;
}

void infer_split(Infer& infer) {
  const int64_t axis = axis_of(infer.node());
  const Shape whole = infer.shape();
  const Shape sizes = split_sizes(infer, whole[axis]);
  const std::optional<Shape> elements = known(sizes) ? infer.elements(0) : std::nullopt;
  Shape part = whole;
  for (int64_t output = 0, start = 0; output < infer.output_count(); ++output) {
    part[axis] = sizes[output];
    infer.set_shape(output, part);
    if (!elements) continue;
    const int64_t size = sizes[output].value();
    infer.set_elements(output, elements_in(*elements, Layout(to_ints(whole)).narrowed(axis, start, size)));
    start += size;
  }
}

auto prepare_split(Prepare& prepare) {
  std::vector<Copy> copies;
  for (const Layout& window : lay_end_to_end(prepare.dims(), axis_of(prepare.node()), prepare.node().outputs())) {
    copies.emplace_back(bytes_of(prepare.dtype()), window, Layout(window.dims));
  }
  return [copies = std::move(copies)](Call& call) {
    const kernels::Parallel pool = parallel(call);
    const void* whole = call.input().data();
    for (int64_t i = 0; const Copy& copy : copies) copy(whole, call.output(i++).data(), pool);
  };
}

Value split_gradient(Gradient& g) {
  Values parts = g.outputs();
  for (int64_t i = 0; i < std::ssize(parts); ++i) parts[i] = g.output_grad(i) ? g.output_grad(i) : zeros_like(parts[i]);
  return join(parts, g.attr<int64_t>("axis"));
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  with_bounds(plugin.op("ferrule.internal", "SliceAtRunTime").input("data", same(kWholeBytes)))
      .doc("A Slice whose kernel reads the bounds, so that they are no part of a plan.")
      .output("output", same(kWholeBytes))
      .pure()
      .infer([](Infer& infer) {
        Shape shape = infer.shape();
        const Array axes = infer.has_input(3) ? infer.node().input(3).constant() : Array();
        const Ints cut = axes ? axes.to_vector<int64_t>() : counting(infer.rank());
        for (const int64_t axis : normalize_axes(cut, infer.rank())) shape[axis] = Dim();
        infer.set_shape(0, shape);
      })
      .kernel(slice_at_run_time)
      .example({Sample::random({4, 3}), Sample::ints({1}), Sample::ints({3}), Sample::ints({0})});

  with_axes_input(with_bounds(plugin.op("Slice").input("data", kMoved)), 3, count_starts)
      .doc("Takes every `steps`-th element from `starts` up to `ends` along `axes`, with the bounds clamped.")
      .precision(Precision::as_inputs)
      .output("output", kMoved)
      .pure()
      .infer(infer_slice)
      .kernel(prepare_slice, kBytewise)
      .decompose(by_position)
      .quantized(on_bytes)
      .gradient([](Gradient& g) {
        return g.op("ferrule::Unslice",
                    {g.output_grad(), shape_of(g.input()), g.input(1), g.input(2), g.input(3), g.input(4)});
      })
      .example({Sample::random({4, 5}), Sample::ints({1, -3}), Sample::ints({3, 100})})
      .example(
          {Sample::random({3, 6}), Sample::ints({-1}), Sample::ints({-100}), Sample::ints({1}), Sample::ints({-2})});

  with_bounds(plugin.op("ferrule", "Unslice").input("slice", same(kNumbersAndBool)).input("shape", DType::int64))
      .doc("Makes zeros of `shape`, with `slice` where Slice would take it from.")
      .output("output", same(kNumbersAndBool))
      .pure()
      .infer(infer_unslice)
      .kernel(prepare_unslice)
      .gradient(
          [](Gradient& g) { return g.op("Slice", {g.output_grad(), g.input(2), g.input(3), g.input(4), g.input(5)}); })
      .example({Sample::random({2, 3}), Sample::ints({4, 5}), Sample::ints({1, -3}), Sample::ints({3, 100})});

  plugin.op("Concat")
      .doc("Joins arrays end to end along an axis.")
      .layout([](const LayoutQuery&) { return LayoutOffer{UINT64_MAX, 1}; }, with_moved_axis)
      .precision(Precision::as_inputs)
      .variadic_input("inputs", kMoved)
      .output("concat_result", kMoved)
      .required_attr<int64_t>("axis")
      .pure()
      .infer(infer_concat)
      .kernel(prepare_concat, {.dtypes = kWholeBytes, .growing_inputs = 1})
      .decompose(by_position)
      .quantized(quantized_concat)
      .gradient(concat_gradient)
      .example({Sample::random({2, 3}), Sample::random({1, 3})}, {{"axis", 0}})
      .example({Sample::random({2, 3}), Sample::random({2, 0}), Sample::random({2, 1})}, {{"axis", -1}});

  plugin.op("Split")
      .doc("Cuts an array along an axis, into the given sizes or into equal parts of which the last may be smaller.")
      .layout(follows_first_input, with_moved_axis)
      .precision(Precision::as_inputs)
      .input("input", kMoved)
      .optional_input("split", DType::int64)
      .variadic_output("outputs", kMoved)
      .attr("axis", 0)
      .optional_attr<int64_t>("num_outputs")
      .pure()
      .infer(infer_split)
      .kernel(prepare_split, kBytewise)
      .decompose(by_position)
      .quantized(on_bytes)
      .gradient(split_gradient)
      .example({Sample::random({5, 2})}, {{"num_outputs", 3}}, 3)
      .example({Sample::random({2, 5}), Sample::ints({1, 4})}, {{"axis", 1}}, 2);
}

}  // namespace ferrule::ops
