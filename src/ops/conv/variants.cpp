// Convolutions that are written in terms of other ops.
#include <numeric>

#include "conv/window.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {
namespace {

Value dims_of(Value x, int64_t start, int64_t end) { return apply("Shape", {x}, {{"start", start}, {"end", end}}); }

/// Reshapes to the dims that `parts` list between them.
Value reshape(Value x, const Values& parts) {
  return apply("Reshape", {x, apply("Concat", parts, {{"axis", 0}})}, {{"allowzero", 1}});
}

/// Appends `count` axes of size 1.
Value widen(Value x, int64_t count) {
  if (count == 0) return x;
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), -count);
  return apply("Unsqueeze", {x, Editor(x).ints(axes)});
}

void infer_deform(Infer& infer) {
  const Shape x = infer.shape(0), w = infer.shape(1), y = conv_output_shape(infer.node(), x, w);
  const auto groups = infer.attr<int64_t>("offset_group");
  require(groups > 0 && !conflict(x[1] / groups * groups, x[1]), "the channels of ", x, " do not divide into ", groups,
          " offset groups");
  Shape expected = y;
  expected[1] = product(std::span(w).subspan(2)) * groups;
  if (infer.has_input(4)) require_shape("mask", infer.shape(4), expected);
  expected[1] = expected[1] * (std::ssize(x) - 2);
  require_shape("offset", infer.shape(2), expected);
  require_bias(infer, 3, y[1]);
  infer.set_shape(0, y);
}

/// The points that DeformConv samples, in pixels, as `[batch * offset groups, taps, output positions..., rank]`.
Value deformed_grid(const Decomposition& d, const Ints& kernel, Value images) {
  const Value x = d.input(0), offsets = d.input(2);
  const int64_t rank = std::ssize(kernel), taps = product(kernel);
  const Ints strides = window_attr(d.node(), "strides", rank, 1),
             dilations = window_attr(d.node(), "dilations", rank, 1);
  const Ints pads = window_attr(d.node(), "pads", 2 * rank, 0);
  const Value shifts = reshape(offsets, {images, d.ints({taps, rank}), dims_of(offsets, 2, rank + 2)});
  const auto size = [&](Value value, int64_t axis) {
    return apply("Gather", {apply("Shape", {value}), d.integer(axis + 2)});
  };
  const auto count_to = [&](Value end) { return apply("Range", {d.integer(0), end, d.integer(1)}); };

  Values coordinates;
  for (int64_t axis = rank - 1, step = 1; axis >= 0; step *= kernel[axis--]) {
    const Value tap = apply("Mod", {count_to(d.integer(taps)) / d.integer(step), d.integer(kernel[axis])});
    const Value origin = count_to(size(offsets, axis)) * d.integer(strides[axis]) - d.integer(pads[axis]);
    const Value regular = widen(tap * d.integer(dilations[axis]), rank) + widen(origin, rank - 1 - axis);
    const Value position = cast(regular, x.dtype()) + apply("Gather", {shifts, d.integer(axis)}, {{"axis", 2}});
    coordinates.push_back(widen(position, 1));
  }
  return apply("Concat", coordinates, {{"axis", -1}});
}

/// Samples the matrix of patches with GridSample, and multiplies the weights with it.
Values decompose_deform(Decomposition& d) {
  const Value x = d.input(0), w = d.input(1), offsets = d.input(2), bias = d.input(3), mask = d.input(4);
  if (kHalves.contains(x.dtype())) return via_float32(d);
  const Shape filters = w.shape();
  if (!known(filters)) return {};
  const Ints dims = to_ints(filters), kernel(dims.begin() + 2, dims.end());
  const int64_t rank = std::ssize(kernel), taps = product(kernel), depth = dims[1] * taps;
  const auto groups = d.attr<int64_t>("group"), offset_groups = d.attr<int64_t>("offset_group");
  const Value batch = dims_of(x, 0, 1), images = batch * d.integer(offset_groups);
  const Value outputs = dims_of(offsets, 2, rank + 2), positions = apply("ReduceProd", {outputs});

  // A grid has as many axes as its image, so all the points go along the first.
  const Value points = apply("Concat", {positions * d.integer(taps), d.ints(Ints(rank - 1, 1))}, {{"axis", 0}});
  const Value grid = reshape(deformed_grid(d, kernel, images), {images, points, d.ints({rank})});
  const Value split = reshape(x, {images, d.ints({dims[1] * groups / offset_groups}), dims_of(x, 2, rank + 2)});
  Value patches = apply("ferrule::GridSample", {split, grid}, {{"normalized", 0}});
  if (mask) patches = patches * reshape(mask, {images, d.ints({1}), points});

  const Value products = apply("MatMul", {reshape(w, {d.ints({groups, dims[0] / groups, depth})}),
                                          reshape(patches, {batch, d.ints({groups, depth}), positions})});
  const Value y = reshape(products, {batch, d.ints({dims[0]}), outputs});
  return {bias ? y + widen(bias, rank) : y};
}

enum class Activation { kNone, kSilu, kSwish };

/// Only the form of opset 29 has the attribute.
int64_t causal_dilation(Node node) {
  const auto dilation = node.attr_or<int64_t>("dilation", 1);
  require(dilation >= 1, "dilation must be at least 1, not ", dilation);
  return dilation;
}

void infer_causal(Infer& infer) {
  const Shape x = infer.shape(0), w = infer.shape(1);
  require(x.size() == 3 && w.size() == 3 && w[2] != 0, "the input ", x, " and the weights ", w,
          " are not [batch,channels,length] and [channels,1,k]");
  const Shape state{x[0], x[1], (w[2] - 1) * causal_dilation(infer.node())};
  require_shape("weight", w, {x[1], 1, w[2]});
  require_bias(infer, 2, x[1]);
  if (infer.has_input(3)) require_shape("past_state", infer.shape(3), state);
  infer.set_shape(0, x);
  infer.set_shape(1, state);
}

Values decompose_causal(Decomposition& d) {
  const Value x = d.input(0), w = d.input(1), past = d.input(3);
  if (kHalves.contains(x.dtype())) return via_float32(d);
  const Dim channels = w.shape()[0], taps = w.shape()[2];
  if (!channels.known() || !taps.known()) return {};
  const int64_t dilation = causal_dilation(d.node()), reach = ((taps - 1) * dilation).value();
  const Value history =
      past ? apply("Concat", {past, x}, {{"axis", 2}}) : apply("Pad", {x, d.ints({0, 0, reach, 0, 0, 0})});
  const Value state = apply("Slice", {history, dims_of(x, 2, 3), dims_of(history, 2, 3), d.ints({2})});
  if (x.shape()[2] == 0 || channels == 0) return {x, state};
  const Value y = apply("Conv", {history, w, d.input(2)}, {{"group", channels.value()}, {"dilations", Ints{dilation}}});
  const auto activation = enum_attr<Activation>(d.node(), "activation", {"none", "silu", "swish"});
  return {activation == Activation::kNone ? y : y * sigmoid(y), state};
}

OpBuilder& causal_conv_op(OpBuilder& op) {
  constexpr Accepts kReal = same(kFloats);
  return op.input("input", kReal)
      .input("weight", kReal)
      .optional_input("bias", kReal)
      .optional_input("past_state", kReal)
      .output("output", kReal)
      .output("present_state", kReal)
      .attr("activation", "none")
      .pure()
      .infer(infer_causal)
      .decompose(decompose_causal);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;

  plugin.op("DeformConv")
      .doc("A convolution whose taps are each moved by an offset, interpolated linearly, and scaled by a mask.")
      .input("X", same(kFloats))
      .input("W", same(kFloats))
      .input("offset", same(kFloats))
      .optional_input("B", same(kFloats))
      .optional_input("mask", same(kFloats))
      .output("Y", same(kFloats))
      .optional_attr<Ints>("dilations")
      .attr("group", 1)
      .optional_attr<Ints>("kernel_shape")
      .attr("offset_group", 1)
      .optional_attr<Ints>("pads")
      .optional_attr<Ints>("strides")
      .pure()
      .infer(infer_deform)
      .decompose(decompose_deform)
      .example({S::random({1, 2, 3, 4}), S::random({3, 2, 2, 2}), S::random({1, 16, 2, 3}, 0.1, 0.9), S::random({3}),
                S::random({1, 8, 2, 3})},
               {{"offset_group", 2}});

  causal_conv_op(later_form(plugin, "CausalConvWithState"))
      .doc("CausalConvWithState as in opset 29, whose taps may be spaced out.")
      .attr("dilation", 1)
      .example({S::random({2, 3, 5}), S::random({3, 1, 3})}, {{"dilation", 2}});

  causal_conv_op(plugin.op("CausalConvWithState"))
      .doc("A depthwise convolution over each position and those before it, which carries its history between calls.")
      .example({S::random({2, 3, 5}), S::random({3, 1, 3})})
      .example({S::random({2, 3, 1}), S::random({3, 1, 4}), S::random({3}), S::random({2, 3, 3})},
               {{"activation", "silu"}});
}

}  // namespace ferrule::ops
