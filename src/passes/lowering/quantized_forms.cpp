// A QDQ model wraps each float op in DequantizeLinear and QuantizeLinear. This pass asks each op for a form that reads
// the 8-bit inputs directly. It ends in a DequantizeLinear, which the next pass cancels against the QuantizeLinear.
#include <cmath>

#include "lowering/lookup_tables.hpp"

namespace ferrule::passes {
namespace {

bool is_usable_scale(float scale) { return std::isnormal(scale) && scale > 0; }

/// The constant scales and zero points of a QuantizeLinear or DequantizeLinear between float32 and 8-bit integers.
struct Conversion {
  static std::optional<Conversion> of(Node node, Value real, Value bytes) {
    const Array scale = node.input(1).constant(), zero_point = node.input(2) ? node.input(2).constant() : Array();
    if (!is_dense_float32(real) || !is_bytes(bytes) || !scale || scale.dtype() != DType::float32 ||
        (node.input(2) && !zero_point) || node.attr<int64_t>("block_size") != 0 || scale.size() == 0) {
      return std::nullopt;
    }
    if (scale.size() == 1 && !is_usable_scale(scale.data<float>()[0])) return std::nullopt;
    return Conversion{.scales = scale.to_vector<double>(),
                      .zero_points = zero_point ? zero_point.to_vector<double>() : Floats(scale.size()),
                      .dtype = bytes.dtype(),
                      .axis = scale.size() > 1 ? normalize_axis(node.attr<int64_t>("axis"), real.rank()) : 0};
  }

  bool per_tensor() const { return scales.size() == 1; }

  Conversion made_unsigned() const {
    return dtype == DType::uint8 ? *this : Conversion{scales, {zero_points[0] + 128}, DType::uint8};
  }

  /// Adds the scales and zero points to the graph as constants, and pairs them with `bytes`.
  Quantized describe(const Editor& editor, Value bytes) const {
    const Ints dims = per_tensor() ? Ints() : Ints{std::ssize(scales)};
    return {bytes, editor.constant(Array::from_numbers(editor.context(), DType::float32, dims, scales)),
            editor.constant(Array::from_numbers(editor.context(), dtype, dims, zero_points)), axis};
  }

  bool operator==(const Conversion&) const = default;

  Floats scales, zero_points;
  DType dtype;
  int64_t axis = 0;
};

/// The conversion of a QuantizeLinear with one scale.
std::optional<Conversion> quantization_by(Node node) {
  if (!is_replaceable(node, "QuantizeLinear")) return std::nullopt;
  const auto precision = node.attr<DType>("precision");
  if (precision != DType::unknown && precision != DType::float32) return std::nullopt;
  const std::optional<Conversion> conversion = Conversion::of(node, node.input(), node.output());
  return conversion && conversion->per_tensor() ? conversion : std::nullopt;
}

/// Returns the quantisation that all users of `value` apply, if they agree. A Relu or Clip may come in between, because
/// clamping gives the same bytes before and after rounding.
std::optional<Conversion> common_quantization(Value value, bool may_clamp = true) {
  if (!value || value.is_output()) return std::nullopt;
  std::optional<Conversion> common;
  for (const Node user : value.users()) {
    const bool clamps = may_clamp && (is_replaceable(user, "Relu") || is_replaceable(user, "Clip"));
    const auto own = clamps ? common_quantization(user.output(), false) : quantization_by(user);
    if (!own || std::ranges::count(user.inputs(), value) > 1 || user.input() != value) return std::nullopt;
    if (common && common != own->made_unsigned()) return std::nullopt;
    common = own->made_unsigned();
  }
  return common;
}

/// Returns the quantised input of the DequantizeLinear that produces `value`, or else an empty result.
Quantized bytes_behind(const Pass& pass, Value value) {
  const Node node = value ? value.producer() : Node();
  if (!is_replaceable(node, "DequantizeLinear")) return {};
  const Value bytes = node.input();
  const std::optional<Conversion> conversion = Conversion::of(node, value, bytes);
  if (!conversion) return {};
  const bool flips = conversion->per_tensor() && bytes.dtype() == DType::int8 && !bytes.constant();
  return flips ? conversion->made_unsigned().describe(pass, flip_sign(bytes)) : conversion->describe(pass, bytes);
}

void ask_for_form(const Pass& pass, Node node, const frl_interface& offered) {
  std::vector<frl_quantized_value> described;
  described.reserve(node.input_count());
  std::vector<const frl_quantized_value*> inputs;
  for (const Value input : node.inputs()) {
    const auto [bytes, scale, zero_point, axis] = bytes_behind(pass, input);
    if (bytes) described.push_back({sizeof(frl_quantized_value), bytes.get(), scale.get(), zero_point.get(), axis});
    inputs.push_back(bytes ? &described.back() : nullptr);
  }
  if (described.empty()) return;

  const std::optional<Conversion> wanted = common_quantization(node.output());
  const Quantized output = wanted ? wanted->describe(pass, {}) : Quantized();
  std::vector<const frl_value*> outputs(node.output_count());
  const frl_quantized_form form{.struct_size = sizeof form,
                                .editor = pass.get(),
                                .node = node.get(),
                                .inputs = inputs.data(),
                                .output_scale = output.scale.get(),
                                .output_zero_point = output.zero_point.get(),
                                .outputs = outputs.data()};
  check(static_cast<const frl_quantized_v1*>(offered.table)->expand(offered.user_data, &form));
  if (std::ranges::count(outputs, nullptr) == std::ssize(outputs)) return;
  pass.replace(node, Values(outputs.begin(), outputs.end()));
  pass.count_match();
}

/// Rewrites an int8 QuantizeLinear as a uint8 one and a sign flip, because the kernels take uint8. That flip later
/// cancels against the one that `bytes_behind` adds for the consumer.
void make_unsigned(const Pass& pass, Node quantize) {
  const std::optional<Conversion> conversion = quantization_by(quantize);
  if (!conversion || conversion->dtype == DType::uint8) return;
  pass.replace(quantize, {flip_sign(conversion->made_unsigned().describe(pass, {}).quantize(quantize.input()))});
}

void use_quantized_forms(Pass& pass) {
  std::vector<Node> nodes = pass.nodes();
  if (!targets_cpu(pass) || std::ranges::none_of(nodes, dequantizes_activations)) return;
  // Tables are made first, so that an op whose inputs all come from the same bytes, as in `x * sigmoid(x)`, joins one.
  make_lookup_tables(pass);
  for (const Node node : nodes) {
    if (node.is_removed() || !node.is_pure() || !has_own_kernels(node)) continue;
    if (const frl_interface* offered = node.find_interface(FRL_QUANTIZED_V1)) {
      ask_for_form(pass, node, *offered);
    } else {
      make_unsigned(pass, node);
    }
  }
  remove_unused_nodes(pass);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("quantized_forms")
      .doc("Runs each op whose inputs come from DequantizeLinear on the bytes themselves, if the op can do that.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_QUANTIZED_FORMS)
      .run(use_quantized_forms)
      .example([](Editor& graph, uint64_t seed) {
        const auto real = [&](Value bytes) {
          return apply("DequantizeLinear", {bytes, graph.scalar(0.01, DType::float32)});
        };
        const Value weights = Sample::random({8, 5}, -100, 100, DType::int8).add_to(graph, seed);
        graph.add_output(apply("MatMul", {real(graph.add_input("x", {DType::uint8, {3, 8}})), real(weights)}), "y");
      });
}

}  // namespace ferrule::passes
