#include "static_rewrite.hpp"

#include <cmath>
#include <unordered_map>

#include "static_plan.hpp"
#include "weights.hpp"

namespace ferrule::quantize {
namespace {

/// The scale and zero point that map a range to uint8.
struct Encoding {
  static Encoding of(Range range) {
    const auto scale = static_cast<float>((double{range.high} - range.low) / 255);
    // A value that was 0 in every sample gets a tiny scale, so that it cannot exceed a clamp that saturation replaced.
    if (!std::isnormal(scale)) return {0x1p-24F, 0};
    return {scale, std::round(-range.low / scale)};
  }

  float scale, zero_point;
};

class QdqWriter {
 public:
  QdqWriter(const Editor& editor, const Ranges& ranges, const Settings& settings)
      : editor_(editor), ranges_(ranges), settings_(settings) {}

  void write(Node node) {
    const Role role = role_of(node);
    for (const int64_t input : data_inputs(node)) editor_.set_input(node, input, rounded(node.input(input)));
    const Encoding of_input = encodings_.at(node.input().get());
    if (role == Role::weighted) round_weights(node, of_input.scale);
    // The result stays in float, and its users quantise it if they need to.
    if (role == Role::weighted && !node.is("Conv")) return;
    for (const Value output : node.outputs()) {
      if (!output || output.dtype() != DType::float32) continue;
      const Value result = role == Role::moving ? output : result_of(output);
      round_output(output, result, role == Role::moving ? of_input : Encoding::of(ranges_.at(result.name())));
    }
  }

 private:
  Value add_round_trip(Value x, const std::string& name, Encoding encoding) {
    const Value scale = editor_.scalar(encoding.scale, DType::float32),
                zero_point = editor_.scalar(encoding.zero_point, DType::uint8);
    const Value bytes =
        editor_.add_node({.op = "QuantizeLinear", .output_names = {name + "_quantized"}}, {x, scale, zero_point})
            .output();
    const Value real =
        editor_
            .add_node({.op = "DequantizeLinear", .output_names = {name + "_dequantized"}}, {bytes, scale, zero_point})
            .output();
    encodings_.emplace(real.get(), encoding);
    return real;
  }

  /// The value as a DequantizeLinear gives it. Users that are not quantised go on reading the floats.
  Value rounded(Value x) {
    if (encodings_.contains(x.get())) return x;
    Value& made = rounded_[x.get()];
    return made ? made : made = add_round_trip(x, x.name(), Encoding::of(ranges_.at(x.name())));
  }

  /// Makes all users of `result` read bytes that are made from `output`.
  void round_output(Value output, Value result, Encoding encoding) {
    const Value real = add_round_trip(output, result.name(), encoding);
    editor_.replace(result, real);
    editor_.set_input(real.producer().input().producer(), 0, output);
    if (result != output) editor_.remove(result.producer());
  }

  void round_weights(Node node, float input_scale) {
    const Context context = editor_.context();
    const Array weights = float_constant(node.input(1));
    const int64_t axis = node.is("Conv") || node.attr_or("transB", false) ? 0 : 1, channels = weights.dim(axis);
    const bool adds_plainly = node.attr_or("alpha", 1.0) == 1 && node.attr_or("beta", 1.0) == 1;
    const bool has_bias = adds_plainly && is_weights(node.input(2)) && node.input(2).shape() == Shape{channels};

    // The int32 bias has the scale `input_scale * weight_scale`, so tiny weights need a minimum scale for it to fit.
    constexpr double kLargestBias = 1 << 30;
    Floats bias = has_bias ? float_constant(node.input(2)).to_vector<double>() : Floats(), least_scales;
    for (const double term : bias) least_scales.push_back(std::abs(term) / kLargestBias / input_scale);
    const auto [codes, scales] = round_channels(context, weights, axis, settings_.weight_limit, least_scales);
    replace_input(node, 1, codes, scales, axis);
    if (!has_bias) return;

    std::vector<float> steps = scales.to_vector<float>();
    for (int64_t i = 0; i < channels; ++i) {
      steps[i] *= input_scale;
      bias[i] = bias[i] == 0 ? 0 : std::round(bias[i] / steps[i]);
    }
    replace_input(node, 2, Array::from_numbers(context, DType::int32, {channels}, bias),
                  Array::from(context, {channels}, steps), 0);
  }

  void replace_input(Node node, int64_t input, const Array& codes, const Array& scales, int64_t axis) const {
    const std::string name = node.input(input).name();
    const Array zeros = Array::from_numbers(editor_.context(), codes.dtype(), {scales.size()}, Floats(scales.size()));
    const Values parts{editor_.constant(codes, name + "_quantized"), editor_.constant(scales, name + "_scale"),
                       editor_.constant(zeros, name + "_zero_point")};
    editor_.set_input(node, input, apply("DequantizeLinear", parts, {{"axis", axis}}));
  }

  const Editor& editor_;
  const Ranges& ranges_;
  const Settings& settings_;
  std::unordered_map<const frl_value*, Encoding> encodings_;  // Of each value that a new DequantizeLinear gives.
  std::unordered_map<const frl_value*, Value> rounded_;
};

}  // namespace

Strings values_to_calibrate(const std::vector<Node>& nodes) {
  std::set<std::string> names;
  for (const Node node : nodes) {
    for (const int64_t input : data_inputs(node)) names.insert(node.input(input).name());
    if (node.is("Gemm") || node.is("MatMul")) continue;
    for (const Value output : node.outputs()) {
      if (output && output.dtype() == DType::float32) names.insert(result_of(output).name());
    }
  }
  return {names.begin(), names.end()};
}

void rewrite_as_qdq(const Editor& editor, const std::vector<Node>& nodes, const Ranges& ranges,
                    const Settings& settings) {
  for (QdqWriter writer(editor, ranges, settings); const Node node : nodes) writer.write(node);
}

}  // namespace ferrule::quantize
