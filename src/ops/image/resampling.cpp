#include "image/resampling.hpp"

#include <numeric>

#include "support/planning.hpp"
#include "support/room.hpp"

namespace ferrule::ops {
namespace {

enum { kRoi = 1, kScales = 2, kSizes = 3 };

enum class Mode { kNearest, kLinear, kCubic };
enum class Rounding { kHalfDown, kHalfUp, kFloor, kCeil };
enum class Aspect { kStretch, kNotLarger, kNotSmaller };
enum class Transform { kHalfPixel, kSymmetric, kPyTorch, kAlignCorners, kAsymmetric, kCrop, kHalfPixelForNearest };

struct Options {
  Options(Node node, int64_t rank)
      : mode(enum_attr<Mode>(node, "mode", {"nearest", "linear", "cubic"})),
        rounding(
            enum_attr<Rounding>(node, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        aspect(enum_attr<Aspect>(node, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})),
        transform(enum_attr<Transform>(node, "coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                        "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"})),
        antialias(node.attr<bool>("antialias")),
        exclude_outside(node.attr<bool>("exclude_outside")),
        cubic_a(node.attr<double>("cubic_coeff_a")),
        axes(rank) {
    std::iota(axes.begin(), axes.end(), 0);
    if (node.has_attr("axes")) axes = node.attr<Ints>("axes");
    for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
    for (const int64_t axis : axes) require(std::ranges::count(axes, axis) == 1, "axis ", axis, " is listed twice");
  }

  Mode mode;
  Rounding rounding;
  Aspect aspect;
  Transform transform;
  bool antialias, exclude_outside;
  double cubic_a;
  Ints axes;
};

/// Older models give an empty array for an input that they leave out.
bool is_given(Value value) { return value && value.shape() != Shape{0}; }

Dim to_size(double length) {
  require(length < 0x1p62, "the resized length ", length, " overflows");
  return static_cast<int64_t>(length);
}

/// floor(size * scale), which stays symbolic where the scale is a short binary fraction.
Dim scaled_size(Dim size, float scale) {
  require(scale > 0 && scale < 0x1p40f, "the scale ", scale, " is out of range");
  constexpr int64_t kUnit = 256;
  if (const float units = scale * kUnit; units == std::floor(units)) {
    const auto numerator = static_cast<int64_t>(units);
    const int64_t common = std::gcd(numerator, kUnit);
    return size * (numerator / common) / (kUnit / common);
  }
  return size.known() ? to_size(static_cast<float>(size.value()) * scale) : Dim();
}

/// The one scale that keeps the aspect ratio.
double common_scale(const Options& options, const Ints& lengths, const Ints& sizes) {
  Floats scales;
  for (size_t i = 0; i < sizes.size(); ++i) {
    require(lengths[i] > 0, "an empty axis has no aspect ratio");
    scales.push_back(static_cast<double>(sizes[i]) / lengths[i]);
  }
  if (scales.empty()) return 1;
  return options.aspect == Aspect::kNotLarger ? std::ranges::min(scales) : std::ranges::max(scales);
}

template <class List>
List pick(const List& list, const Ints& axes) {
  List picked;
  for (const int64_t axis : axes) picked.push_back(list[axis]);
  return picked;
}

/// The new lengths of the listed axes, whose old ones are `lengths`.
Shape resized_lengths(const Infer& infer, const Options& options, Shape lengths) {
  const bool scaled = is_given(infer.node().input(kScales)), sized = is_given(infer.node().input(kSizes));
  Shape unknown(lengths.size());
  if (scaled && sized && !(known(infer.shape(kScales)) && known(infer.shape(kSizes)))) return unknown;
  require(scaled != sized, "exactly one of scales and sizes must be given");
  require_shape(scaled ? "scales" : "sizes", infer.shape(scaled ? kScales : kSizes), {std::ssize(lengths)});
  if (scaled) {
    const Array scales = infer.require_array(kScales);
    if (!scales) return unknown;
    std::ranges::transform(lengths, scales.span<const float>(), lengths.begin(), scaled_size);
    return lengths;
  }
  Shape sizes = infer.require_dims(kSizes).value_or(unknown);
  for (const Dim size : sizes) require(!size.known() || size.value() >= 0, "sizes ", sizes, " has a negative element");
  if (options.aspect == Aspect::kStretch) return sizes;
  if (!known(sizes) || !known(lengths)) return unknown;
  const double scale = common_scale(options, to_ints(lengths), to_ints(sizes));
  for (Dim& length : lengths) length = to_size(scale * length.value() + 0.5);
  return lengths;
}

/// One axis of a planned Resize.
struct Axis {
  /// Where an output position lies in the input.
  double locate(Transform transform, double position) const {
    const double last = inputs - 1, centred = (position + 0.5) / scale - 0.5;
    switch (transform) {
      case Transform::kHalfPixel: return centred;
      case Transform::kSymmetric: return centred + inputs / 2.0 * (1 - outputs / length);
      case Transform::kPyTorch: return outputs > 1 ? centred : 0;
      case Transform::kAlignCorners: return outputs > 1 ? position * last / (outputs - 1) : 0;
      case Transform::kAsymmetric: return position / scale;
      case Transform::kHalfPixelForNearest: return centred + 0.5;
      default: return last * (start + (end - start) * (outputs > 1 ? position / (outputs - 1) : 0.5));
    }
  }

  int64_t inputs, outputs;
  double scale;
  double length;  ///< Of the output, before it is rounded.
  double start = 0, end = 1;
};

int64_t nearest(double x, Rounding rounding) {
  switch (rounding) {
    case Rounding::kHalfDown: return static_cast<int64_t>(std::ceil(x - 0.5));
    case Rounding::kHalfUp: return static_cast<int64_t>(std::floor(x + 0.5));
    case Rounding::kFloor: return static_cast<int64_t>(std::floor(x));
    default: return static_cast<int64_t>(std::ceil(x));
  }
}

void add_row(Resampling& matrix, const Options& options, const Axis& axis, double x) {
  // Scales have only float32 precision, so a position very close to a multiple of 0.5 is snapped to it before rounding.
  if (const double half = std::round(2 * x) / 2; std::abs(x - half) < std::min(1e-3, 1e-7 * (std::abs(x) + 1)))
    x = half;
  const int64_t last = axis.inputs - 1;
  if (options.transform == Transform::kCrop && !(0 <= x && x <= last)) return;
  if (options.mode == Mode::kNearest) {
    return matrix.terms.push_back({std::clamp<int64_t>(nearest(x, options.rounding), 0, last), 1});
  }

  const size_t first = matrix.terms.size();
  const double squeeze = options.antialias ? std::min(axis.scale, 1.0) : 1;
  const double reach = (options.mode == Mode::kLinear ? 1 : 2) / squeeze;
  double total = 0;
  for (int64_t i = nearest(x - reach, Rounding::kCeil); i <= x + reach; ++i) {
    const double distance = std::abs(i - x) * squeeze;
    const double weight = options.mode == Mode::kLinear ? 1 - distance : cubic_weight(distance, options.cubic_a);
    const int64_t source = std::clamp<int64_t>(i, 0, last);
    if (weight == 0 || (options.exclude_outside && source != i)) continue;
    if (matrix.terms.size() == first || matrix.terms.back().source != source) matrix.terms.push_back({source, 0});
    matrix.terms.back().weight += weight;
    total += weight;
  }
  for (Resampling::Term& term : std::span(matrix.terms).subspan(first)) term.weight /= total;
}

}  // namespace

Values interpolate_as_float(Decomposition& d) {
  const DType dtype = d.input().dtype();
  if (kFloats.contains(dtype)) return via_float32(d);
  const int64_t bits = bits_of(dtype);
  Values inputs = d.inputs();
  inputs[0] = cast(inputs[0], bits <= 16 ? DType::float32 : DType::float64);
  const Value y = apply("Round", {d.add_node(NodeDesc::like(d.node()), inputs).output()});
  const bool is_signed = dtypes_of<int8_t, int16_t, int32_t, int64_t>.contains(dtype);
  const double bound = std::ldexp(1, bits - is_signed);
  const double high = bits == 64 ? std::nextafter(bound, 0) : bound - 1;
  return {cast(apply("Clip", {y, d.scalar(is_signed ? -bound : 0, y), d.scalar(high, y)}), dtype)};
}

Shape resized_shape(const Infer& infer, const Shape& x) {
  const Options options(infer.node(), std::ssize(x));
  if (options.transform == Transform::kCrop) {
    require(infer.has_input(kRoi), "tf_crop_and_resize needs roi");
    require_shape("roi", infer.shape(kRoi), {2 * std::ssize(options.axes)});
    infer.require_array(kRoi);  // The plan's weights depend on it.
  }
  Shape y = x;
  const Shape lengths = resized_lengths(infer, options, pick(x, options.axes));
  for (size_t i = 0; i < lengths.size(); ++i) {
    const int64_t axis = options.axes[i];
    require(x[axis] != 0 || !conflict(lengths[i], 0), "axis ", axis, " of ", x, " is empty, so it cannot be resized");
    y[axis] = lengths[i];
  }
  return y;
}

Resampling Resampling::transposed() const {
  Resampling result{axis, outputs(), Ints(inputs + 1), std::vector<Term>(terms.size())};
  for (const Term& term : terms) ++result.starts[term.source + 1];
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  Ints next = result.starts;
  for (int64_t output = 0; output < outputs(); ++output) {
    for (const auto [source, weight] : row(output)) result.terms[next[source]++] = {output, weight};
  }
  return result;
}

std::vector<Resampling> plan_resampling(const Prepare& prepare, const Ints& x, const Ints& y) {
  const Options options(prepare.node(), std::ssize(x));
  const size_t count = options.axes.size();
  Floats scales, roi;
  if (is_given(prepare.node().input(kScales))) {
    scales = prepare.constant(kScales).to_vector<double>();
  } else if (options.aspect != Aspect::kStretch) {
    scales.assign(count, common_scale(options, pick(x, options.axes), prepare.constant(kSizes).to_vector<int64_t>()));
  }
  if (options.transform == Transform::kCrop) {
    roi = prepare.constant(kRoi).cast(prepare.context(), DType::float64).to_vector<double>();
  }

  std::vector<Resampling> matrices;
  for (size_t i = 0; i < count; ++i) {
    const int64_t index = options.axes[i], inputs = x[index], outputs = y[index];
    const double length = scales.empty() ? outputs : scales[i] * inputs;
    Axis axis{inputs, outputs, length / inputs, length};
    if (!roi.empty()) axis.start = roi[i], axis.end = roi[count + i];
    if (axis.scale == 1 && axis.start == 0 && axis.end == 1) continue;

    require_room<Resampling::Term>(prepare.context(), static_cast<double>(std::max(inputs, outputs)));
    Resampling& matrix = matrices.emplace_back(Resampling{index, inputs, Ints(outputs + 1)});
    for (int64_t position = 0; position < outputs; ++position) {
      add_row(matrix, options, axis, axis.locate(options.transform, position));
      matrix.starts[position + 1] = std::ssize(matrix.terms);
    }
  }
  std::ranges::sort(matrices, {}, &Resampling::axis);
  return matrices;
}

}  // namespace ferrule::ops
