/// From the canonical form of ONNX's ops back to that of an earlier opset.
#include "onnx/draft.hpp"

namespace ferrule::formats::onnx {
namespace {

/// Throws `NeedsOpset` for `feature` unless `condition` holds. The opset is left as 0 for `downgrade` to fill in.
void expressible(bool condition, std::string_view feature) {
  if (!condition) throw NeedsOpset(std::string(feature), 0);
}

/// Removes an attribute that the older form lacks, which must have the value that the older form implies.
template <class T>
void implied(Draft& node, const char* name, const T& value) {
  const T given = node.take(name, value);
  expressible(given == value, concat(name, "=", given));
}

void off(Draft& node, const char* name) { implied<int64_t>(node, name, 0); }

void except(const Draft& node, const char* name, std::string_view value) {
  expressible(node.attr_or<std::string>(name, "") != value, concat(name, "=", value));
}

void no_dilations(Draft& node) {
  expressible(std::ranges::all_of(node.take("dilations", Ints()), [](int64_t step) { return step == 1; }), "dilations");
}

/// Removes an input, and returns its contents.
Ints take_constant(Draft& node, size_t index, const char* name, Ints otherwise) {
  const Value input = node.optional_input(index);
  if (!input) return otherwise;
  expressible(static_cast<bool>(input.constant()), concat(name, " that is not constant"));
  node.set_input(index, {});
  return input.constant().to_vector<int64_t>();
}

void axes_to_attribute(Draft& node) {
  const Ints axes = take_constant(node, 1, "an axes input", {});
  if (axes.empty()) return off(node, "noop_with_empty_axes");
  node.drop("noop_with_empty_axes");
  node.set({"axes", axes});
}

void axis_to_attribute(Draft& node) {
  const Ints axis = take_constant(node, 2, "an axis", {-2});
  require(axis.size() == 1, "the axis is ", axis);
  node.set({"axis", axis[0]});
}

/// Before opset 18, Split has no `num_outputs`, so it needs explicit sizes unless the parts are known to be equal.
void explicit_parts(Draft& node) {
  const auto count = node.take<int64_t>("num_outputs", 0);
  if (count <= 1) return;
  const Value x = node.input();
  const auto axis = node.attr_or<int64_t>("axis", 0);
  const Dim size = x.type().ranked ? x.shape()[normalize_axis(axis, x.rank())] : Dim();
  if (size.known() && size.value() % count == 0) return;
  const Editor& editor = node.editor;
  const Value length = apply("Gather", {apply("Shape", {x}), editor.ints({axis})});
  const Value leading = editor.ints({count - 1});
  const Value part = (length + leading) / editor.ints({count});
  node.set_input(1, apply("Concat", {apply("Expand", {part, leading}), length - part * leading}, {{"axis", 0}}));
}

void interpolation_of_images(Draft& node) {
  expressible(node.input().type().ranked && node.input().rank() == 4, "an input that may not have rank 4");
  const auto mode = node.attr_or<std::string>("mode", "linear");
  if (mode != "nearest") node.set({"mode", "bi" + mode});
}

void whole_shape(Draft& node) {
  const auto start = node.take<int64_t>("start", 0), end = node.take<int64_t>("end", INT64_MAX);
  if (start == 0 && end == INT64_MAX) return;
  node.desc.op = "Slice";
  node.inputs = {apply("Shape", {node.input()}), node.editor.ints({start}), node.editor.ints({end})};
}

void cast_to_known_dtype(Draft& node) {
  const DType dtype = node.input(1).dtype();
  expressible(dtype != DType::unknown, "a dtype that is not known");
  node.desc.op = "Cast";
  node.set({"to", dtype});
  node.set_input(1, {});
}

/// Removes Reshape's `allowzero`. That is safe if either the input's shape or the new shape is known to have no zero.
void without_allowzero(Draft& node) {
  if (!node.take("allowzero", false)) return;
  const auto has_no_zero = [](const Shape& shape) {
    return known(shape) && std::ranges::count(to_ints(shape), 0) == 0;
  };
  const Type x = node.input().type();
  const std::optional<Shape> shape = node.input(1).elements();
  expressible((x.ranked && has_no_zero(x.shape)) || (shape && has_no_zero(*shape)), "allowzero=1");
}

void only_optionals(Draft& node) {
  const Kind kind = node.optional_input(0) ? node.input().type().kind : Kind::dense;
  expressible(kind == Kind::optional || kind == Kind::optional_sequence, "an input that is no optional");
}

void half_pixel_output(Draft& node) {
  const auto mode = node.take<std::string>("coordinate_transformation_mode", "half_pixel");
  expressible(mode == "output_half_pixel", concat("coordinate_transformation_mode=", mode));
}

/// Since opset 22, `ceil_mode` adds no window that would start in the trailing padding. Before, it counted one.
void no_window_in_padding(Draft& node) {
  if (!node.attr_or("ceil_mode", false)) return;
  const Ints kernel = node.attr<Ints>("kernel_shape"), ones(kernel.size(), 1);
  const size_t rank = kernel.size();
  const Ints strides = node.attr_or("strides", ones), dilations = node.attr_or("dilations", ones);
  const Ints pads = node.attr_or("pads", Ints(2 * rank));
  require(strides.size() == rank && dilations.size() == rank && pads.size() == 2 * rank,
          "the strides, dilations and pads do not fit the kernel ", kernel);
  const Shape x = node.input().type().shape;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim extent = (Dim(kernel[axis]) - 1) * dilations[axis] + 1;
    // This is where the input ends, counting the leading padding.
    const Dim end = x.size() == rank + 2 ? x[axis + 2] + pads[axis] : Dim();
    // This is an upper bound on how far past `end` the last window starts.
    const Dim overshoot = end.known() ? ceil_div(end + pads[rank + axis] - extent, strides[axis]) * strides[axis] - end
                                      : Dim(pads[rank + axis]) - extent + strides[axis] - 1;
    expressible(overshoot.value() < 0, "ceil_mode=1 with a window that would start in the padding");
  }
}

void unlimited_window(Draft& node) {
  implied<int64_t>(node, "left_window_size", -1);
  implied<int64_t>(node, "right_window_size", -1);
}

void wide_indices(Draft& node) {
  if (node.input(1).dtype() == DType::int32) node.set_input(1, cast(node.input(1), DType::int64));
}

void floor_of_integers_only(Draft& node) {
  expressible(node.attr_or("fmod", false) || !kFloats.contains(node.input().dtype()), "fmod=0 on floats");
}

/// The changes to undo, newest first. An attribute is dropped without a check only if it applies solely to dtypes that
/// were added in the same opset.
constexpr Change kDowngrades[] = {
    {" GatherND ScatterND ", 29, wide_indices},
    {" Mod ", 28, floor_of_integers_only},
    {" Range ", 27, [](Draft& node) { node.drop("stash_type"); }},
    {" Attention ", 25, unlimited_window},
    {" Attention ", 24, [](Draft& node) { expressible(!node.optional_input(6), "nonpad_kv_seqlen"); }},
    {" Cast CastLike ", 24, [](Draft& node) { node.drop("round_mode"); }},
    {" DequantizeLinear ", 23, [](Draft& node) { off(node, "output_dtype"); }},
    {" QuantizeLinear ", 23, [](Draft& node) { off(node, "precision"); }},
    {" QuantizeLinear ", 23,
     [](Draft& node) {
       expressible(node.input(0).dtype() == node.input(1).dtype() || node.input(1).dtype() == DType::float32,
                   "a scale of another dtype");
     }},
    {" AveragePool LpPool MaxPool ", 22, no_window_in_padding},
    {" DequantizeLinear QuantizeLinear ", 21, [](Draft& node) { off(node, "block_size"); }},
    {" QuantizeLinear ", 21, [](Draft& node) { off(node, "output_dtype"); }},
    {" DFT ", 20, axis_to_attribute},
    {" GridSample ", 20, interpolation_of_images},
    {" AveragePool ", 19, no_dilations},
    {" Cast CastLike QuantizeLinear ", 19, [](Draft& node) { node.drop("saturate"); }},
    {" Pad ", 19, [](Draft& node) { except(node, "mode", "wrap"); }},
    {" Resize ", 19, [](Draft& node) { except(node, "coordinate_transformation_mode", "half_pixel_symmetric"); }},
    {" LpPool ", 18, [](Draft& node) { no_dilations(node), off(node, "ceil_mode"); }},
    {" OptionalGetElement OptionalHasElement ", 18, only_optionals},
    {" Pad ", 18, [](Draft& node) { expressible(!node.optional_input(3), "axes"); }},
    {kReductionsWithLateAxes, 18, axes_to_attribute},
    {" Resize ", 18, [](Draft& node) { off(node, "antialias"), implied(node, "axes", Ints()); }},
    {" Resize ", 18, [](Draft& node) { implied<std::string>(node, "keep_aspect_ratio_policy", "stretch"); }},
    {" ScatterElements ScatterND ", 18,
     [](Draft& node) { except(node, "reduction", "min"), except(node, "reduction", "max"); }},
    {" Split ", 18, explicit_parts},
    {" RoiAlign ", 16, half_pixel_output},
    {" ScatterElements ScatterND ", 16, [](Draft& node) { implied<std::string>(node, "reduction", "none"); }},
    {" CastLike ", 15, cast_to_known_dtype},
    {" Shape ", 15, whole_shape},
    {" BatchNormalization ", 14, [](Draft& node) { off(node, "training_mode"); }},
    {" GRU LSTM RNN ", 14, [](Draft& node) { off(node, "layout"); }},
    {" Reshape ", 14, without_allowzero},
};

struct Addition {
  OpSet ops;
  int64_t opset;
  DTypes dtypes{};
  Kinds kinds{};
};

/// The opset that introduced each op. GroupNormalization counts from 21 because its first form was withdrawn. CastLike
/// is not listed because it can be written as Cast.
constexpr Addition kNewOps[] = {
    {" CausalConvWithState LinearAttention ", 27},
    {" BitCast CumProd ", 26},
    {" Swish TensorScatter ", 24},
    {" Attention RMSNormalization RotaryEmbedding ", 23},
    {" GroupNormalization ", 21},
    {" AffineGrid Gelu ImageDecoder RegexFullMatch StringConcat StringSplit ", 20},
    {" DeformConv ", 19},
    {" BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Mish ", 18},
    {" BlackmanWindow DFT HammingWindow HannWindow LayerNormalization MelWeightMatrix STFT SequenceMap ", 17},
    {" GridSample ", 16},
    {" Bernoulli Optional OptionalGetElement OptionalHasElement ", 15},
    {" HardSwish Trilu ", 14},
};

constexpr DTypes kHalves = DType::float16 | DType::bfloat16;
constexpr DTypes kFloat8 = DType::float8_e4m3fn | DType::float8_e4m3fnuz | DType::float8_e5m2 | DType::float8_e5m2fnuz;
constexpr Kinds kOptionals = Kind::optional | Kind::optional_sequence;

/// The opset that first allowed each dtype or kind in any op.
constexpr Addition kNewTypes[] = {
    {"", 25, DType::int2 | DType::uint2},
    {"", 24, DType::float8_e8m0fnu},
    {"", 23, DType::float4_e2m1fn},
    {"", 21, DType::int4 | DType::uint4},
    {"", 19, kFloat8},
    {"", 15, {}, kOptionals},
};

/// The opsets in which particular ops began to accept types that other ops already had.
constexpr Addition kWidenings[] = {
    {" Celu ", 28, kHalves | DType::float64},
    {" Compress Einsum OneHot Optional OptionalGetElement OptionalHasElement ReverseSequence Unique ", 28,
     DType::bfloat16},
    {" Range ", 27, kHalves},
    {" SplitToSequence TopK ", 24, DType::bfloat16},
    {" Acos Acosh Asin Asinh Atan Atanh AveragePool Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det Elu EyeLike"
     " GRU GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish InstanceNormalization LSTM"
     " LpNormalization LpPool MaxPool MaxRoiPool MaxUnpool Mish Multinomial NegativeLogLikelihoodLoss RNN RandomNormal"
     " RandomNormalLike RandomUniform RandomUniformLike RoiAlign Round Selu Sin Sinh Softplus Softsign Tan"
     " ThresholdedRelu ",
     22, DType::bfloat16},
    {" Dropout ", 22, kFloat8},
    {" DequantizeLinear QuantizeLinear ", 21, DType::int16 | DType::uint16},
    {" Flatten Pad Squeeze Transpose Unsqueeze ", 21, kFloat8},
    {" QLinearMatMul ", 21, kHalves | kFloat8},
    {" ConstantOfShape ", 20, kFloat8 | DType::bfloat16},
    {" IsInf ", 20, kFloat8 | kHalves},
    {" IsNaN ", 20, kFloat8},
    {" ReduceMax ReduceMin ", 20, DType::boolean},
    {" DequantizeLinear QuantizeLinear ", 19, kHalves},
    {" Equal ", 19, DType::string},
    {" GreaterOrEqual If LeakyRelu LessOrEqual Loop PRelu Scan Where ", 16, DType::bfloat16},
    {" Identity If Loop ", 16, {}, kOptionals},
    {" Add Div Mul Sub ", 14, dtypes_of<int8_t, uint8_t, int16_t, uint16_t>},
    {" BatchNormalization ", 14, DType::bfloat16},
    {" CumSum ", 14, kHalves},
    {" Identity ", 14, {}, Kind::sequence},
    {" Relu ", 14, kIntegers},
};

void check_addition(const Addition& addition, const Type& type, int64_t opset) {
  if (opset >= addition.opset) return;
  if (addition.dtypes.contains(type.dtype) || (addition.kinds.mask & Kinds(type.kind).mask) != 0) {
    throw NeedsOpset(concat("a value of the type ", type), addition.opset);
  }
}

/// ONNX says to ignore a cast attribute that does not apply to the target dtype, but ONNX Runtime refuses the node.
void drop_idle_cast_attributes(Draft& node, DType to) {
  if (to == DType::unknown || to == DType::float8_e8m0fnu) return;
  node.drop("round_mode");
  if (!kFloat8.contains(to)) node.drop("saturate");
}

}  // namespace

int64_t first_opset(std::string_view op) {
  const auto* found = std::ranges::find_if(kNewOps, [&](const Addition& added) { return added.ops.contains(op); });
  return found != std::end(kNewOps) ? found->opset : kOldestTarget;
}

void check_type(const Type& type, int64_t opset) {
  for (const Addition& addition : kNewTypes) check_addition(addition, type, opset);
}

void downgrade(Draft& node, const Values& outputs, int64_t opset) {
  if (const int64_t first = first_opset(node.desc.op); opset < first) throw NeedsOpset("the op", first);
  for (const Values& values : {node.inputs, outputs}) {
    for (const Value value : values) {
      if (!value) continue;
      const Type type = value.type();
      check_type(type, opset);
      for (const Addition& widening : kWidenings) {
        if (opset < widening.opset && widening.ops.contains(node.desc.op)) check_addition(widening, type, opset);
      }
    }
  }
  if (OpSet(" Cast CastLike ").contains(node.desc.op)) drop_idle_cast_attributes(node, outputs[0].dtype());
  keep_meaning(node, opset);
  for (const Change& change : kDowngrades) {
    try {
      if (opset < change.opset && change.ops.contains(node.desc.op)) change.apply(node);
    } catch (NeedsOpset& need) {
      need.opset = change.opset;
      throw;
    }
  }
}

}  // namespace ferrule::formats::onnx
