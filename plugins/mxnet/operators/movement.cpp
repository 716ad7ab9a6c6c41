// Slicing, joining, splitting and padding.
#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

Value slice_like(const Op& op) {
  Value x = op.in();
  const Ints axes = op.integers("axes");
  for (int64_t axis : axes.empty() ? axes_from(0, rank_of(x)) : axes) {
    if (axis < 0) axis += rank_of(x);
    x = slice(x, axis, 0, extent(op.in(1), axis));
  }
  return x;
}

Value crop(const Op& op) {
  const Value x = op.in();
  const Value size = op.count() > 1 ? extents(op.in(1), 2) : op.ints(op.integers("h_w"));
  const Value start =
      op.flag("center_crop") ? (extents(x, 2) - size) / 2 : op.ints(op.has("offset") ? op.integers("offset") : Ints(2));
  return op.emit("Slice", {x, start, start + size, op.ints({2, 3})});
}

Value flipped(Value x, const Ints& axes) {
  const Editor editor(x);
  const auto each = [&](int64_t number) { return editor.ints(Ints(axes.size(), number)); };
  return axes.empty() ? x : apply("Slice", {x, each(-1), each(-kEnd), editor.ints(axes), each(-1)});
}

Value roll(const Op& op) {
  const Ints shifts = op.integers("shift"), axes = op.has("axis") ? op.integers("axis") : Ints{0};
  require(shifts.size() == 1 || shifts.size() == axes.size(), "it has the shifts ", shifts, " for the axes ", axes);
  Value x = op.has("axis") ? op.in() : reshape(op.in(), {-1});
  for (size_t i = 0; i < axes.size(); ++i) {
    const Value cut = apply("Mod", {op.ints({-shifts[i % shifts.size()]}), maximum(extent(x, axes[i]), 1)});
    x = concatenate({slice(x, axes[i], cut, kEnd), slice(x, axes[i], 0, cut)}, axes[i]);
  }
  return op.has("axis") ? x : reshape(x, {extents(op.in())});
}

/// NumPy's form flattens its inputs if the axis is None. MXNet 1 calls that attribute dim, and MXNet 2 axis.
Value join_arrays(const Op& op) {
  Values parts = op.is_numpy_op() ? promoted(op.all_in()) : op.all_in();
  const char* key = op.values.contains("axis") ? "axis" : "dim";
  const bool flat = op.values.contains(key) && !op.has(key);
  for (Value& part : parts) part = flat ? reshape(part, {-1}) : part;
  return op.emit("Concat", parts, {{"axis", op.integer(key, flat ? 0 : 1)}});
}

Value stack(const Op& op) {
  Values parts = op.all_in();
  for (Value& part : parts) part = unsqueeze(part, {op.integer("axis", 0)});
  return concatenate(parts, op.integer("axis", 0));
}

/// Into `sections` equal parts, or else at `indices`, whose first is 0.
Values split_array(const Op& op, int64_t axis, int64_t sections) {
  const Value x = op.in();
  Values parts;
  if (sections > 0) {
    const Shape size = extent(x, axis).elements().value_or(Shape(1));
    require(!conflict(size.at(0) / sections * sections, size[0]), "it cannot split ", size[0], " into ", sections,
            " equal parts");
    parts = op.emit("Split", {x}, {{"axis", axis}, {"num_outputs", sections}}, sections);
  } else {
    const Ints starts = op.integers("indices");
    for (size_t i = 0; i < starts.size(); ++i)
      parts.push_back(slice(x, axis, starts[i], i + 1 < starts.size() ? starts[i + 1] : kEnd));
  }
  for (Value& part : parts) part = op.flag("squeeze_axis") ? squeeze(part, {axis}) : part;
  return parts;
}

Dims split_needs(const Use& use) {
  return use.output ? Ints(use.output->size() + use.settings.flag("squeeze_axis"), kOpen) : Dims();
}

/// `pad_width` lists what goes before and after each axis in turn.
Value pad(const Op& op) {
  Value x = op.in();
  Ints widths = op.integers("pad_width");
  if (widths.size() <= 2 && !widths.empty()) {
    widths.resize(2, widths[0]);
    for (int64_t axis = 1; axis < rank_of(x); ++axis) widths.insert(widths.end(), {widths[0], widths[1]});
  }
  const int64_t rank = std::ssize(widths) / 2;
  const std::string mode = op.text("mode", "constant");
  Ints pads(widths.size());
  for (int64_t axis = 0; axis < rank; ++axis) pads[axis] = widths[2 * axis], pads[rank + axis] = widths[2 * axis + 1];
  if (mode != "symmetric") {
    return op.emit("Pad",
                   {x, op.ints(pads), op.scalar(op.number("constant_value", op.number("constant_values", 0)), x)},
                   {{"mode", mode}});
  }
  for (int64_t axis = 0; axis < rank; ++axis) {
    // The array and its mirror image repeat without end.
    const Value size = extent(x, axis), period = size * 2;
    const Value stop = squeeze(size + static_cast<double>(pads[rank + axis]), {0});
    const Value phase =
        apply("Mod", {apply("Range", {op.Editor::integer(-pads[axis]), stop, op.Editor::integer(1)}), period});
    x = apply("Gather", {x, minimum(phase, period - 1 - phase)}, {{"axis", axis}});
  }
  return x;
}

}  // namespace

Value strided_slice(const Op& op, Value x) {
  const auto begin = op.bounds("begin"), end = op.bounds("end"), step = op.bounds("step");
  require(begin.size() == end.size() && (step.empty() || step.size() == begin.size()),
          "begin, end and step differ in length");
  Ints starts, stops, steps;
  for (size_t i = 0; i < begin.size(); ++i) {
    steps.push_back(step.empty() ? 1 : step[i].value_or(1));
    starts.push_back(begin[i].value_or(steps[i] > 0 ? 0 : -1));
    stops.push_back(end[i].value_or(steps[i] > 0 ? kEnd : -kEnd));
  }
  return op.emit("Slice",
                 {x, op.ints(starts), op.ints(stops), op.ints(axes_from(0, std::ssize(starts))), op.ints(steps)});
}

void add_movement(Rules& rules) {
  rules.add("slice crop _npi_slice", "begin end step", [](const Op& op) { return strided_slice(op, op.in()); })
      .with(same_rank);
  rules
      .add(
          "slice_axis", "axis begin end",
          [](const Op& op) { return slice(op.in(), op.integer("axis"), op.integer("begin"), op.integer("end", kEnd)); })
      .with(same_rank);
  rules.add("slice_like", "axes", slice_like).with(first_has_same_rank);
  rules.add("Crop", "offset h_w center_crop", crop).with(ranks({4, 4}));
  rules
      .add("reverse flip _npi_flip", "axis",
           [](const Op& op) {
             const Ints axes = op.integers("axis");
             return flipped(op.in(), axes.empty() ? axes_from(0, rank_of(op.in())) : axes);
           })
      .with(same_shape);
  rules.add("_np_roll _npi_roll", "shift axis", roll).with(same_shape);
  rules
      .add("Pad pad _npi_pad",
           "mode=constant|edge|reflect|symmetric pad_width constant_value constant_values reflect_type=even", pad)
      .with([](const Use& use) {
        const size_t count = use.settings.integers("pad_width").size();
        return count > 2 ? Ints(count / 2, kOpen) : same_rank(use);
      });
  for (const bool upper : {false, true}) {
    rules.add(upper ? "_npi_triu" : "_npi_tril", "k", [upper](const Op& op) {
      const Value x = rank_of(op.in()) == 1 ? fill(op.in(), join_sizes(op, {extent(op.in(), 0), 1})) : op.in();
      return op.emit("Trilu", {x, op.Editor::integer(op.integer("k", 0))}, {{"upper", upper}});
    });
  }

  rules.add("Concat concat _rnn_param_concat _npi_concatenate", "dim axis", join_arrays).with(same_rank);
  rules.add("stack _npi_stack", "axis", stack);
  for (const std::string& pair : split("hstack=HStack vstack=VStack dstack=DStack column_stack=ColumnStack", " ")) {
    const Strings names = split(pair, "=");
    rules.add("_npi_" + names[0], "dim",
              [name = names[1]](const Op& op) { return op.emit("ferrule::" + name, op.all_in()); });
  }
  rules
      .add("SliceChannel split", "num_outputs axis squeeze_axis",
           [](const Op& op) {
             require(op.integer("num_outputs") > 0, "num_outputs is not positive");
             return split_array(op, op.integer("axis", 1), op.integer("num_outputs"));
           })
      .with(split_needs);
  constexpr const char* kSplit = "indices sections axis squeeze_axis";
  rules
      .add("_split_v2 _npi_split", kSplit,
           [](const Op& op) { return split_array(op, op.integer("axis", 1), op.integer("sections", 0)); })
      .with(split_needs);
  rules.add("_npi_hsplit", kSplit,
            [](const Op& op) { return split_array(op, rank_of(op.in()) > 1, op.integer("sections", 0)); });
  rules.add("_npi_dsplit", kSplit, [](const Op& op) { return split_array(op, 2, op.integer("sections", 0)); });
}

}  // namespace ferrule::mxnet
