// Boxes: anchors, decoding, overlaps and non-maximum suppression.
#include <cmath>

#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

/// The two halves of boxes along their last axis: two corners, or a centre and a size.
struct Halves {
  Halves(Value first, Value second) : first(first), second(second) {}
  explicit Halves(Value boxes) : Halves(slice(boxes, -1, 0, 2), slice(boxes, -1, 2, 4)) {}

  Halves to_corners() const { return {first - second / 2, first + second / 2}; }
  Halves to_center() const { return {(first + second) / 2, second - first}; }
  Value joined() const { return concatenate({first, second}, -1); }

  Value first, second;
};

Halves corners_of(const Op& op, const char* format_key, Value boxes) {
  return op.text(format_key, "corner") == "center" ? Halves(boxes).to_corners() : Halves(boxes);
}

Value area_between(Value low, Value high) { return reduce("ReduceProd", maximum(high - low, 0), {-1}, false); }

Value box_iou(const Op& op) {
  const Halves a = corners_of(op, "format", reshape(op.in(0), {-1, 1, 4})),
               b = corners_of(op, "format", reshape(op.in(1), {1, -1, 4}));
  const Value shared = area_between(maximum(a.first, b.first), minimum(a.second, b.second));
  const Value ratio = shared / (area_between(a.first, a.second) + area_between(b.first, b.second) - shared);
  return reshape(where(shared > 0, ratio, 0), {extents(op.in(0), 0, -1), extents(op.in(1), 0, -1)});
}

/// Corners, from offsets that are relative to anchors in the centred form.
Value decode(const Op& op, Value offsets, const Halves& anchors, const Floats& deviations, double largest_log = 0) {
  const Halves scaled(offsets * floats(op, deviations, element_type(offsets)));
  const Value growth = exp(largest_log > 0 ? minimum(scaled.second, largest_log) : scaled.second);
  return Halves(anchors.first + scaled.first * anchors.second, growth * anchors.second).to_corners().joined();
}

Value box_decode(const Op& op) {
  const Halves anchors = op.text("format", "center") == "corner" ? Halves(op.in(1)).to_center() : Halves(op.in(1));
  const Floats deviations{op.number("std0", 1), op.number("std1", 1), op.number("std2", 1), op.number("std3", 1)};
  return decode(op, op.in(), anchors, deviations, op.number("clip", -1));
}

Value clipped_to_image(Value boxes) { return minimum(maximum(boxes, 0), 1); }

Value multibox_prior(const Op& op) {
  const Floats sizes = op.numbers("sizes", {1}), ratios = op.numbers("ratios", {1});
  const Floats steps = op.numbers("steps", {-1, -1}), offsets = op.numbers("offsets", {0.5, 0.5});
  require(!sizes.empty() && !ratios.empty() && steps.size() == 2 && offsets.size() == 2, "a list has the wrong length");
  Floats reach;  // From each anchor's centre to its corners, in a square image.
  const auto add_anchor = [&](double size, double ratio) {
    const double x = size * std::sqrt(ratio) / 2, y = size / std::sqrt(ratio) / 2;
    reach.insert(reach.end(), {-x, -y, x, y});
  };
  for (const double size : sizes) add_anchor(size, ratios[0]);
  for (size_t i = 1; i < ratios.size(); ++i) add_anchor(sizes[0], ratios[i]);

  const Value image = op.in(), is_x = floats(op, {1, 0, 1, 0}), is_y = 1 - is_x;
  const auto length = [&](int64_t axis) { return cast(extent(image, 2 + axis), DType::float32); };
  const auto centres = [&](int64_t axis) {
    const Value cells = cast(positions(image, 2 + axis), DType::float32) + offsets[axis];
    return unsqueeze(steps[axis] > 0 ? cells * steps[axis] : cells / length(axis), axes_from(1, 4 - axis));
  };
  const Value corners = reshape(floats(op, reach), {-1, 4}) * (is_x * (length(0) / length(1)) + is_y);
  const Value anchors = reshape(centres(0) * is_y + centres(1) * is_x + corners, {1, -1, 4});
  return cast_like(op.flag("clip") ? clipped_to_image(anchors) : anchors, image);
}

// The rest works on rows [B,N,K], and on keys and flags [B,N].

/// The indices of the `count` largest keys, with ties in order.
Value best_first(Value keys, Value count) { return Editor(keys).op("TopK", {keys, count}, {}, 2)[1]; }
Value rows_at(Value rows, Value indices) {
  return apply("GatherND", {rows, unsqueeze(indices, {2})}, {{"batch_dims", 1}});
}
Value flags_at(Value flags, Value indices) {
  return is_nonzero(apply("GatherElements", {cast(flags, DType::int32), indices}, {{"axis", 1}}));
}
Value blank_unless(Value kept, Value rows) { return where(unsqueeze(kept, {2}), rows, -1); }

/// Non-maximum suppression: flags the valid boxes that overlap no earlier kept box of their class by more than
/// `overlap`. If `classes` is empty, all boxes count as one class.
Value survivors(const Op& op, const Halves& boxes, Value valid, Value classes, double overlap) {
  const Value priority = cast(extent(valid, 1) - positions(valid, 1), DType::float32);
  Value competes = unsqueeze(valid, {1});
  if (classes) {
    const Value ids = where(valid, cast(classes, DType::int64), 0);
    competes = both(competes, equal(unsqueeze(ids, {1}), unsqueeze(apply("Unique", {ids}), {1})));
  }
  // ONNX would swap the corners of an inverted box, whereas MXNet treats it as empty.
  const Value corners = cast(Halves(boxes.first, maximum(boxes.first, boxes.second)).joined(), DType::float32);
  const Value chosen = op.emit("NonMaxSuppression", {corners, where(competes, priority, 0), extent(valid, 1),
                                                     floats(op, {std::clamp(overlap, 0.0, 1.0)}), floats(op, {0.5})});
  const Value places = apply("Gather", {chosen, op.ints({0, 2})}, {{"axis", 1}});
  const Value zeros = fill(op.scalar(0, DType::int32), extents(valid));
  return is_nonzero(apply("ScatterND", {zeros, places, fill(op.scalar(1, zeros), extent(chosen, 0))}));
}

/// The survivors come first, by falling score, and rows of -1 fill the rest.
Value box_nms(const Op& op) {
  const Value x = op.in(), count = extent(x, -2);
  Value rows = reshape(x, {-1, extents(x, -2)});
  const int64_t id = op.integer("id_index", -1), start = op.integer("coord_start", 2), limit = op.integer("topk", -1);
  const Value score = pick(rows, 2, op.integer("score_index", 1));
  Value valid = score > op.number("valid_thresh", 0);
  if (id >= 0 && op.integer("background_id", -1) >= 0)
    valid = both(valid, negation(equal(pick(rows, 2, id), op.number("background_id"))));

  const Value order =
      best_first(where(valid, score, -kInfinity), limit > 0 ? minimum(count, static_cast<double>(limit)) : count);
  rows = rows_at(rows, order);
  const Value boxes = slice(rows, 2, start, start + 4);
  const Value classes = id >= 0 && !op.flag("force_suppress") ? pick(rows, 2, id) : Value();
  const Value kept = survivors(op, corners_of(op, "in_format", boxes), flags_at(valid, order), classes,
                               op.number("overlap_thresh", 0.5));

  if (const std::string format = op.text("out_format", "corner"); format != op.text("in_format", "corner")) {
    const Halves turned = format == "corner" ? Halves(boxes).to_corners() : Halves(boxes).to_center();
    const Value converted = where(slice(boxes, 2, 0, 1) < 0, boxes, turned.joined());  // As MXNet does.
    rows = concatenate({slice(rows, 2, 0, start), converted, slice(rows, 2, start + 4, kEnd)}, 2);
  }
  rows = rows_at(blank_unless(kept, rows), best_first(cast(kept, DType::float32), extent(kept, 1)));
  const Value pads = join_sizes(op, {0, 0, 0, 0, count - extent(kept, 1), 0});
  return reshape(apply("Pad", {rows, pads, op.scalar(-1, x)}), {extents(x)});
}

/// Rows of class, score and corners. A suppressed row stays in its place, with the class -1.
Value multibox_detection(const Op& op) {
  const Value foreground = slice(op.in(0), 1, 1, kEnd), score = reduce("ReduceMax", foreground, {1}, false);
  const Value best = cast_like(apply("ArgMax", {foreground}, {{"axis", 1}, {"keepdims", 0}}), score);
  Value boxes = decode(op, reshape(op.in(1), {0, -1, 4}), Halves(op.in(2)).to_center(),
                       op.numbers("variances", {0.1, 0.1, 0.2, 0.2}));
  if (op.flag("clip", true)) boxes = clipped_to_image(boxes);

  const double overlap = op.number("nms_threshold", 0.5);
  const bool suppresses = 0 < overlap && overlap <= 1;
  Value valid = score >= op.number("threshold", 0.01);
  const Value order =
      best_first(suppresses ? where(valid, score, -kInfinity) : cast_like(valid, score), extent(score, 1));
  valid = flags_at(valid, order);
  const Value rows =
      blank_unless(valid, rows_at(concatenate({unsqueeze(best, {2}), unsqueeze(score, {2}), boxes}, 2), order));
  if (!suppresses) return rows;
  if (op.integer("nms_topk", -1) > 0) valid = both(valid, positions(valid, 1) < op.number("nms_topk"));
  const Value classes = pick(rows, 2, 0);
  const Value kept =
      survivors(op, Halves(slice(rows, 2, 2, 6)), valid, op.flag("force_suppress") ? Value() : classes, overlap);
  return concatenate({unsqueeze(where(kept, classes, -1), {2}), slice(rows, 2, 1, 6)}, 2);
}

}  // namespace

void add_detection(Rules& rules) {
  rules.add("_contrib_box_iou", "format=corner|center", box_iou);
  rules.add("_contrib_box_decode", "std0 std1 std2 std3 clip format=corner|center", box_decode).with(ranks({3, 3}));
  rules
      .add("_contrib_box_nms _contrib_box_non_maximum_suppression",
           "overlap_thresh valid_thresh topk coord_start score_index id_index background_id force_suppress "
           "in_format=corner|center out_format=corner|center",
           box_nms)
      .with(same_shape);
  rules.add("_contrib_MultiBoxPrior MultiBoxPrior", "sizes ratios clip steps offsets", multibox_prior).with(ranks({4}));
  rules
      .add("_contrib_MultiBoxDetection MultiBoxDetection",
           "clip threshold nms_threshold force_suppress variances nms_topk background_id=0", multibox_detection)
      .with(ranks({3, 2, 3}));
}

}  // namespace ferrule::mxnet
