#include <cmath>
#include <ferrule/plugin.hpp>
#include <unordered_map>

#include "lowering/fuse_layer_norm.hpp"

namespace ferrule::passes {
namespace {

Precision precision_of(Node node) {
  const frl_interface* offered = node.find_interface(FRL_PRECISION_V1);
  const int64_t declared = offered != nullptr ? static_cast<const frl_precision_v1*>(offered->table)->precision : 0;
  return declared == FRL_PRECISION_NARROW      ? Precision::narrow
         : declared == FRL_PRECISION_AS_INPUTS ? Precision::as_inputs
                                               : Precision::full;
}

bool is_wide(Value value) { return value && value.dtype() == DType::float32; }
bool is_weight(Value value) { return value.constant() || value.is_parameter(); }

/// Whether the value is a float32 constant large enough to matter to the file's size, such as an embedding table.
bool is_large_table(Value value) {
  constexpr int64_t kLeastSize = 1 << 12;
  return is_wide(value) && value.constant() && value.type().kind == Kind::dense && value.rank() > 1 &&
         value.constant().size() >= kLeastSize;
}

class Narrowing {
 public:
  explicit Narrowing(const Pass& pass) : pass_(pass), kept_(pass.option<Strings>("keep")) {
    const auto name = pass.option<std::string>("dtype");
    require(name == "float16" || name == "bfloat16", "dtype is \"", name, "\", not float16 or bfloat16");
    dtype_ = name == "float16" ? DType::float16 : DType::bfloat16;
  }

  bool keeps(Node node) const {
    return std::ranges::any_of(kept_,
                               [&](const std::string& entry) { return entry == node.op() || entry == node.name(); });
  }

  /// Whether the node should compute in 16 bits. An op that follows its inputs does so if they are 16-bit already.
  bool should_convert(Node node) const {
    const Precision precision = precision_of(node);
    Values inputs = node.inputs();
    std::erase_if(inputs, std::not_fn(is_wide));
    const auto fits = [&](Value input) { return input.type().kind == Kind::dense && is_in_range(input.constant()); };
    if (precision == Precision::full || inputs.empty() || !std::ranges::all_of(inputs, fits)) return false;
    if (precision == Precision::narrow || std::ranges::all_of(inputs, is_large_table)) return true;
    if (node.is("Mul") && inputs[0] == inputs[1]) return false;  // In float16, the square of 256 already overflows.
    std::erase_if(inputs, is_weight);
    return !inputs.empty() && std::ranges::all_of(inputs, [&](Value input) { return widened_.contains(input.get()); });
  }

  /// Replaces the node with a 16-bit copy. Its outputs are cast back to float32 for the users that still need that.
  void convert(Node node) {
    Values inputs = node.inputs();
    for (Value& input : inputs) {
      if (is_wide(input)) input = narrow(input);
    }
    Values outputs = pass_.add_node(NodeDesc::like(node), inputs).outputs();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!is_wide(node.output(i))) continue;
      const Value result = std::exchange(outputs[i], cast(outputs[i], DType::float32));
      widened_.emplace(outputs[i].get(), result);
    }
    pass_.replace(node, outputs);
  }

  /// Stores the large weights of a node that stays in float32 in 16 bits. They are widened when the model is compiled.
  bool compress_weights(Node node) {
    bool changed = false;
    for (int64_t i = 0; i < node.input_count(); ++i) {
      const Value input = node.input(i);
      if (!is_large_table(input) || !is_in_range(input.constant()) || node.is("Cast")) continue;
      pass_.set_input(node, i, cast(narrow(input), DType::float32));
      changed = true;
    }
    return changed;
  }

 private:
  /// Whether a constant fits the 16-bit dtype. An attention mask of -1e9, for example, would be infinite in float16.
  bool is_in_range(const Array& constant) const {
    constexpr float kLargestFloat16 = 65504;
    const auto overflows = [](float x) { return std::abs(x) > kLargestFloat16 && std::isfinite(x); };
    return dtype_ != DType::float16 || !constant || std::ranges::none_of(constant.span<const float>(), overflows);
  }

  Value narrow(Value value) {
    if (const auto found = widened_.find(value.get()); found != widened_.end()) return found->second;
    Value& narrowed = narrowed_[value.get()];
    if (!narrowed) narrowed = cast(value, dtype_);
    return narrowed;
  }

  const Pass& pass_;
  Strings kept_;
  DType dtype_;
  // These map a float32 value to its 16-bit form: the result that it was cast from, or else a Cast of it.
  std::unordered_map<const frl_value*, Value> widened_, narrowed_;
};

void mix_precision(Pass& pass) {
  Narrowing narrowing(pass);
  // Given an unfused layer norm, ONNX Runtime would fuse it with the Cast before it, and then reject its own result.
  fuse_layer_norm(pass);
  for (const Node node : pass.nodes()) {
    if (narrowing.keeps(node)) continue;
    const bool converts = narrowing.should_convert(node);
    if (converts) narrowing.convert(node);
    if (converts || narrowing.compress_weights(node)) pass.count_match();
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("mixed_precision")
      .doc("Runs products, and the harmless ops between them, in a 16-bit dtype. The signature stays as it is.")
      .option("dtype", "float16", "float16 or bfloat16.")
      .option("keep", Strings(), "More ops, or the names of nodes, that stay in float32.")
      .run(mix_precision);
}

}  // namespace ferrule::passes
