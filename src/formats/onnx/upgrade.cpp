/// From every earlier form of ONNX's ops to the canonical one. Types may be unknown here: inside a subgraph, and after
/// an op that no plugin provides.
#include <cmath>
#include <limits>
#include <numeric>

#include "onnx/draft.hpp"

namespace ferrule::formats::onnx {
namespace {

Value floats(const Editor& editor, const Floats& values) {
  return editor.constant(Array::from_numbers(editor.context(), DType::float32, {std::ssize(values)}, values));
}

void ints_to_input(Draft& node, const char* name, size_t index) {
  if (node.has_attr(name)) node.set_input(index, node.editor.ints(node.take(name, Ints())));
}

/// Moves the numeric attribute `name` to input `index`, as a scalar with the dtype of the first input.
void number_to_input(Draft& node, const char* name, size_t index) {
  if (!node.has_attr(name)) return;
  const Value x = node.input();
  const double number = node.take(name, 0.0);
  if (kIntegers.contains(x.dtype())) {
    const Context context = node.editor.context();
    const double held = Array::from(context, {}, Floats{number}).cast(context, x.dtype()).to_vector<double>()[0];
    require(held == std::trunc(number), name, " is ", number, ", which ", x.dtype(), " cannot hold");
  }
  node.set_input(index, node.editor.scalar(number, x));
}

/// Clip's bounds used to be float attributes, so they defaulted to the limits of float32 whatever the input's dtype.
void bounds_to_inputs(Draft& node) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  if (kFloats.contains(node.input().dtype())) {
    node.set({"min", node.attr_or("min", -kLargest)});
    node.set({"max", node.attr_or("max", kLargest)});
  }
  number_to_input(node, "min", 1);
  number_to_input(node, "max", 2);
}

void axes_to_input(Draft& node) {
  if (node.attr_or("axes", Ints()).empty()) node.drop("axes");
  ints_to_input(node, "axes", 1);
}

void refuse(Draft& /*node*/) { unsupported("this form of the op, from before opset 6, is not supported"); }

/// Appends axes of size 1 to `b`, so that NumPy's rule lines its first axis up with `axis` of `a`.
Value align_at(Value a, Value b, int64_t axis) {
  const Editor editor(a);
  require(-FRL_MAX_RANK <= axis && axis <= FRL_MAX_RANK, "axis ", axis, " is out of range");
  if (a.type().ranked && b.type().ranked) {
    Ints axes(std::max<int64_t>((axis < 0 ? -axis : a.rank() - axis) - b.rank(), 0));
    std::iota(axes.begin(), axes.end(), b.rank());
    return axes.empty() ? b : apply("Unsqueeze", {b, editor.ints(axes)});
  }
  const Value shape = apply("Shape", {b});
  const Value missing = apply("Shape", {apply("Shape", {a}, {{"start", axis}})}) - apply("Shape", {shape});
  const Value ones = apply("Expand", {editor.ints({1}), apply("Max", {missing, editor.ints({0})})});
  return apply("Reshape", {b, apply("Concat", {shape, ones}, {{"axis", 0}})}, {{"allowzero", 1}});
}

void explicit_broadcast(Draft& node) {
  if (node.take("broadcast", false) && node.has_attr("axis")) {
    node.set_input(1, align_at(node.input(0), node.input(1), node.attr<int64_t>("axis")));
  }
  node.drop("axis");
}

void slope_per_channel(Draft& node) {
  const Value slope = node.input(1);
  if (!slope.type().ranked || slope.rank() == 1) node.set_input(1, align_at(node.input(), slope, 1));
}

/// Runs the node on its input as a matrix, split at `axis`, and gives the result the input's shape.
void run_on_matrix(Draft& node, int64_t axis) {
  const Value x = node.input();
  node.set_input(0, apply("Flatten", {x}, {{"axis", axis}}));
  node.follower = {0, "Reshape", {apply("Shape", {x})}, {{"allowzero", 1}}};
}

void softmax_over_trailing_axes(Draft& node) {
  const auto axis = node.take<int64_t>("axis", 1);
  const Type x = node.input().type();
  const bool is_last = axis == -1 || (x.ranked && axis == std::ssize(x.shape) - 1);
  if (!is_last) run_on_matrix(node, axis);
}

void statistics_per_activation(Draft& node) {
  if (node.take("spatial", true)) return;
  run_on_matrix(node, 1);
  for (size_t i = 1; i <= 4; ++i) node.set_input(i, apply("Reshape", {node.input(i), node.editor.ints({-1})}));
}

/// An old BatchNormalization was in training mode if it had more than one output. Its last two outputs, which were
/// meant for a backward pass, no longer exist.
void training_by_outputs(Draft& node) {
  Strings& outputs = node.desc.output_names;
  const bool training = outputs.size() > 1;
  if (training) node.set({"training_mode", 1});
  outputs.resize(training ? 3 : 1);
}

void mask_of_numbers(Draft& node) { node.follower = {1, "CastLike", {node.input()}, {}}; }

void ratio_to_input(Draft& node) {
  if (node.has_attr("ratio")) node.set_input(1, node.editor.scalar(node.take("ratio", 0.0), DType::float32));
}

void scales_of_image(Draft& node) {
  node.set({"scales", Floats{1, 1, node.take("height_scale", 1.0), node.take("width_scale", 1.0)}});
}

void scales_to_input(Draft& node) { node.set_input(1, floats(node.editor, node.take("scales", Floats()))); }

void scales_after_roi(Draft& node) {
  node.inputs = {node.input(0), {}, node.input(1)};
  node.set({"coordinate_transformation_mode", "asymmetric"});
  node.set({"nearest_mode", "floor"});
}

void upsample_to_resize(Draft& node) {
  node.desc.op = "Resize";
  if (node.attr_or<std::string>("mode", "") == "bilinear") node.set({"mode", "linear"});
  scales_after_roi(node);
}

/// Resize in opset 10 rounds coordinates down on an axis that grows, and up on one that shrinks.
void resize_with_fixed_rounding(Draft& node) {
  const Value scales = node.input(1);
  scales_after_roi(node);
  if (node.attr_or<std::string>("mode", "nearest") != "nearest") return;
  if (const Array known = scales.constant(); known && !scales.is_default()) {
    if (std::ranges::all_of(known.to_vector<float>(), [](float scale) { return scale >= 1; })) return;
  }
  const Value one = floats(node.editor, {1});
  const Value shrunk = apply("Resize", {node.input(), {}, apply("Min", {scales, one})},
                             {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "ceil"}});
  node.inputs = {shrunk, {}, apply("Max", {scales, one})};
}

/// Early Resize took unused inputs as empty tensors. Its mode "tf_half_pixel_for_nn" gave coordinates half a pixel
/// greater than "half_pixel" does.
void resize_with_placeholders(Draft& node) {
  const auto transformation = node.attr_or<std::string>("coordinate_transformation_mode", "");
  if (transformation != "tf_crop_and_resize") node.set_input(1, {});
  if (const Value sizes = node.optional_input(3)) {
    node.set_input(sizes.constant() && sizes.constant().size() == 0 ? 3 : 2, {});
  }
  if (transformation != "tf_half_pixel_for_nn") return;
  const auto rounding = node.attr_or<std::string>("nearest_mode", "round_prefer_floor");
  if (node.attr_or<std::string>("mode", "nearest") != "nearest" || !rounding.ends_with("floor")) {
    unsupported("tf_half_pixel_for_nn is supported only for nearest neighbours by floor or round_prefer_floor");
  }
  node.set({"coordinate_transformation_mode", "half_pixel"});
  node.set({"nearest_mode", rounding == "floor" ? "round_prefer_ceil" : "ceil"});
}

/// The first Scan had a batch axis in front of every input and output. It becomes a Scan over that axis, whose body
/// scans one sequence.
void scan_over_batch(Draft& node) {
  if (node.optional_input(0)) unsupported("sequence_lens is not supported");
  require(std::ssize(node.inputs) > 1 + node.desc.capture_count, "it has nothing to scan");
  node.inputs.erase(node.inputs.begin());
  if (node.has_attr("directions")) node.set({"scan_input_directions", node.take("directions", Ints())});

  const GraphBuilder body(node.editor.context(), {}, FRL_EDITOR_DEFER_ERRORS);
  Values inputs;
  while (inputs.size() < node.inputs.size()) inputs.push_back(body.add_input(concat("input_", inputs.size())));
  NodeDesc inner = node.desc;
  inner.output_count = std::ssize(std::exchange(inner.output_names, {}));
  for (const Value output : body.add_node(inner, inputs).outputs()) body.add_output(output);
  node.desc.attrs = {{"body", body.finish()}, {"num_scan_inputs", std::ssize(inputs) - inner.capture_count}};
}

/// The experimental form had flags in the place of axes.
void mean_and_variance_by_flags(Draft& node) {
  const Ints axes = node.take("across_channels", false) ? Ints{0, 1, 2, 3} : Ints{0, 2, 3};
  if (node.take("normalize_variance", true)) return node.set({"axes", node.attr_or("axes", axes)});
  node.desc.op = "Sub";
  node.inputs = {node.input(), apply("ReduceMean", {node.input(), node.editor.ints(axes)})};
}

void count_outputs(Draft& node) {
  if (!node.optional_input(1)) node.set({"num_outputs", std::ssize(node.desc.output_names)});
}

void interpolation_of_any_rank(Draft& node) {
  const auto mode = node.attr_or<std::string>("mode", "");
  if (mode.starts_with("bi")) node.set({"mode", mode.substr(2)});
}

void scale_per_group(Draft& node) {
  const Editor& editor = node.editor;
  const Value channels = apply("Shape", {node.input()}, {{"start", 1}, {"end", 2}});
  const Value per_group = channels / editor.ints({node.attr<int64_t>("num_groups")});
  for (const size_t i : {1, 2}) {
    const Value column = apply("Unsqueeze", {node.input(i), editor.ints({1})});
    node.set_input(i, apply("Reshape", {apply("Expand", {column, per_group}), channels}));
  }
}

/// The opset of a change that always applies. It is for withdrawn ops, which files of later opsets still use.
constexpr int64_t kWithdrawn = kNewestOpset + 1;

/// The changes that need an old node to be converted, oldest first. All other changes only added dtypes, or optional
/// inputs and attributes whose defaults keep the old meaning.
constexpr Change kUpgrades[] = {
    {" GlobalLpPool LpPool Pad ", 2, refuse},
    {" Concat ", 4, [](Draft& node) { node.set({"axis", node.attr_or<int64_t>("axis", 1)}); }},
    {" Reshape ", 5, [](Draft& node) { ints_to_input(node, "shape", 1); }},
    {" Cast Tile ", 6, refuse},
    {" Add And Div Equal Greater Less Mul Or Pow Sub Xor ", 7, explicit_broadcast},
    {" BatchNormalization Dropout ", 7, [](Draft& node) { node.drop("is_test"); }},
    {" Gemm ", 7, [](Draft& node) { node.drop("broadcast"); }},
    {" GRU LSTM RNN ", 7, [](Draft& node) { node.drop("output_sequence"); }},
    {" PRelu ", 7, slope_per_channel},
    {" Upsample ", 7, scales_of_image},
    {" BatchNormalization ", 9, statistics_per_activation},
    {" MeanVarianceNormalization ", 9, mean_and_variance_by_flags},
    {" Scan ", 9, scan_over_batch},
    {" Upsample ", 9, scales_to_input},
    {" Dropout ", 10, mask_of_numbers},
    {" Slice ", 10, [](Draft& node) { ints_to_input(node, "starts", 1); }},
    {" Slice ", 10, [](Draft& node) { ints_to_input(node, "ends", 2); }},
    {" Slice ", 10, [](Draft& node) { ints_to_input(node, "axes", 3); }},
    {" TopK ", 10, [](Draft& node) { node.set_input(1, node.editor.ints({node.attr<int64_t>("k")})), node.drop("k"); }},
    {" Clip ", 11, bounds_to_inputs},
    {" Pad ", 11, [](Draft& node) { ints_to_input(node, "pads", 1); }},
    {" Pad ", 11, [](Draft& node) { number_to_input(node, "value", 2); }},
    {" Resize ", 11, resize_with_fixed_rounding},
    {" Dropout ", 12, ratio_to_input},
    {" Hardmax LogSoftmax Softmax ", 13, softmax_over_trailing_axes},
    {" ReduceSum Squeeze ", 13, axes_to_input},
    {" Resize ", 13, resize_with_placeholders},
    {" Split ", 13, [](Draft& node) { ints_to_input(node, "split", 1); }},
    {" Unsqueeze ", 13, [](Draft& node) { ints_to_input(node, "axes", 1); }},
    {" BatchNormalization ", 14, training_by_outputs},
    {" RoiAlign ", 16, [](Draft& node) { node.set({"coordinate_transformation_mode", "output_half_pixel"}); }},
    {kReductionsWithLateAxes, 18, axes_to_input},
    {" Split ", 18, count_outputs},
    {" DFT ", 20, [](Draft& node) { node.set_input(2, node.editor.integer(node.take<int64_t>("axis", 1))); }},
    {" GridSample ", 20, interpolation_of_any_rank},
    {" GroupNormalization ", 21, scale_per_group},
    {" Scatter ", kWithdrawn, [](Draft& node) { node.desc.op = "ScatterElements"; }},
    {" Upsample ", kWithdrawn, upsample_to_resize},
};

}  // namespace

void upgrade(Draft& node, int64_t opset) {
  if (opset < 6) node.drop("consumed_inputs");
  for (const Change& change : kUpgrades) {
    if (opset < change.opset && change.ops.contains(node.desc.op)) change.apply(node);
  }
}

}  // namespace ferrule::formats::onnx
