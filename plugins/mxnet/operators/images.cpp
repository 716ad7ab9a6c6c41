// Resizing, warping and preparing images.
#include "operators/rules.hpp"

namespace ferrule::mxnet {
namespace {

/// Two numbers, from an attribute that may give one for both.
Ints pair_of(const Op& op, const char* key, int64_t fallback) {
  Ints pair = op.integers(key);
  require(pair.size() <= 2, key, " is ", pair);
  pair.resize(2, pair.empty() ? fallback : pair[0]);
  return pair;
}

Value resized_extent(const Op& op, int64_t axis, const char* size_key, const char* scale_key) {
  const std::string mode = op.text("mode", "size");
  if (mode == "like") return extent(op.in(1), axis);
  const Value size = extent(op.in(), axis), odd = apply("Mod", {size, op.ints({2})});
  const auto scaled = [&](Value x) { return cast(cast(x, DType::float32) * op.number(scale_key), DType::int64); };
  if (mode == "size") return op.has(scale_key) ? scaled(size) : op.ints({op.integer(size_key, 1)});
  if (mode == "odd_scale") return scaled(size - odd) + odd;
  const Value change = mode.starts_with("to_even") ? odd : 1 - odd;
  return mode.ends_with("up") ? size + change : size - change;
}

Value bilinear_resize(const Op& op) {
  const Value sizes = join_sizes(op, {extents(op.in(), 0, 2), resized_extent(op, 2, "height", "scale_height"),
                                      resized_extent(op, 3, "width", "scale_width")});
  return op.emit(
      "Resize", {op.in(), {}, {}, sizes},
      {{"mode", "linear"},
       {"coordinate_transformation_mode", op.flag("align_corners", true) ? "align_corners" : "pytorch_half_pixel"}});
}

/// The matrix [count, size] whose rows average the overlapping bins of an axis.
Value averaging_bins(const Op& op, int64_t axis, int64_t count) {
  const Editor& editor = op;
  const Value size = extent(op.in(), axis), cell = positions(op.in(), axis);
  const Value bin = unsqueeze(apply("Range", {editor.integer(0), editor.integer(count), editor.integer(1)}), {1});
  const auto bins = static_cast<double>(count);
  const Value inside = cast_like(both((cell + 1) * bins > bin * size, cell * bins < (bin + 1) * size), op.in());
  return inside / reduce("ReduceSum", inside, {1}, true);
}

Value adaptive_average(const Op& op) {
  const Ints size = pair_of(op, "output_size", 1);
  if (size == Ints{1, 1}) return op.emit("GlobalAveragePool", {op.in()});
  const Value narrowed = apply("MatMul", {op.in(), transpose(averaging_bins(op, 3, size[1]), {1, 0})});
  return op.emit("MatMul", {averaging_bins(op, 2, size[0]), narrowed});
}

/// [N,H,W,2], from matrices [N,6].
Value affine_grid(const Op& op, Value matrices) {
  const Value shape = join_sizes(op, {extent(matrices, 0), 1, pair_of(op, "target_shape", 0)});
  return op.emit("AffineGrid", {reshape(matrices, {0, 2, 3}), shape}, {{"align_corners", 1}});
}

Value generate_grid(const Op& op) {
  const Value x = op.in();
  if (op.text("transform_type") == "affine") return transpose(affine_grid(op, x), {0, 3, 1, 2});
  const auto warped = [&](int64_t channel, int64_t axis) {
    const Value pixels = slice(x, 1, channel, channel + 1) + along(cast_like(positions(x, axis), x), x, axis);
    return pixels / ((cast_like(extent(x, axis), x) - 1) / 2) - 1;
  };
  return concatenate({warped(0, -1), warped(1, -2)}, 1);
}

Value roi_align(const Op& op) {
  const Value regions = op.in(1);
  const Ints size = pair_of(op, "pooled_size", 0);
  return op.emit("RoiAlign", {op.in(), slice(regions, 1, 1, 5), cast(pick(regions, 1, 0), DType::int64)},
                 {{"output_height", size[0]},
                  {"output_width", size[1]},
                  {"spatial_scale", op.number("spatial_scale")},
                  {"sampling_ratio", std::max<int64_t>(op.integer("sample_ratio", 0), 0)},
                  {"coordinate_transformation_mode", op.flag("aligned") ? "half_pixel" : "output_half_pixel"}});
}

Value normalize_image(const Op& op) {
  const Value x = op.in();
  const auto per_channel = [&](const char* key, double fallback) {
    return along(slice(floats(op, op.numbers(key, {fallback}), element_type(x)), 0, 0, extent(x, -3)), x, -3);
  };
  return (x - per_channel("mean", 0)) / per_channel("std", 1);
}

}  // namespace

void add_images(Rules& rules) {
  rules
      .add("UpSampling", "scale num_filter sample_type=nearest|bilinear multi_input_mode=concat|sum",
           [](const Op& op) {
             return op.emit("ferrule::UpSampling", op.all_in(),
                            {{"scale", op.integer("scale")},
                             {"sample_type", op.text("sample_type")},
                             {"multi_input_mode", op.text("multi_input_mode", "concat")}});
           })
      .with([](const Use&) { return Dims(Ints(4, kOpen)); });
  rules
      .add("_contrib_BilinearResize2D",
           "height width scale_height scale_width align_corners "
           "mode=size|like|odd_scale|to_even_down|to_even_up|to_odd_down|to_odd_up",
           bilinear_resize)
      .with(ranks({4, 4}));
  rules.add("_contrib_AdaptiveAvgPooling2D", "output_size", adaptive_average).with(ranks({4}));

  rules.add("BilinearSampler", "", [](const Op& op) { return op.emit("ferrule::BilinearSampler", op.all_in()); })
      .with(ranks({4, 4}));
  rules.add("GridGenerator", "transform_type=affine|warp target_shape", generate_grid).with([](const Use& use) {
    return Dims(Ints(use.settings.text("transform_type") == "affine" ? 2 : 4, kOpen));
  });
  rules
      .add("SpatialTransformer", "target_shape transform_type=affine sampler_type=bilinear",
           [](const Op& op) {
             return op.emit("GridSample", {op.in(), affine_grid(op, op.in(1))}, {{"align_corners", 1}});
           })
      .with(ranks({4, 2}));

  rules
      .add("ROIPooling", "pooled_size spatial_scale",
           [](const Op& op) {
             return op.emit(
                 "MaxRoiPool", op.all_in(),
                 {{"pooled_shape", op.integers("pooled_size")}, {"spatial_scale", op.number("spatial_scale")}});
           })
      .with(ranks({4, 2}));
  rules.add("_contrib_ROIAlign", "pooled_size spatial_scale sample_ratio aligned position_sensitive=0", roi_align)
      .with(ranks({4, 2}));

  rules.add("_image_to_tensor", "", [](const Op& op) { return move_axis(cast(op.in(), DType::float32), -1, -3) / 255; })
      .with(same_rank)
      .converts();
  rules
      .add("_image_crop", "x y width height",
           [](const Op& op) {
             const Value start = op.ints({op.integer("y"), op.integer("x")});
             return op.emit("Slice", {op.in(), start, start + op.ints({op.integer("height"), op.integer("width")}),
                                      op.ints({-3, -2})});
           })
      .with(same_rank);
  rules.add("_image_normalize", "mean std", normalize_image).with(same_shape);
}

}  // namespace ferrule::mxnet
