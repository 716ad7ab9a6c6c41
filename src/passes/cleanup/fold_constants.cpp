#include <ferrule/cpp/cached_op.hpp>
#include <ferrule/plugin.hpp>
#include <unordered_map>

#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

/// A node that takes longer is left for the run, which its caller can stop.
constexpr int64_t kFoldingTimeoutNs = 5'000'000'000;

/// The outputs, if inference alone knows all of their elements, as it does for the Shape of a fixed input.
std::optional<std::vector<Array>> inferred_outputs(const Context& context, Node node) {
  std::vector<Array> arrays;
  for (const Value output : node.outputs()) {
    const std::optional<Shape> elements = output ? output.elements() : std::nullopt;
    if (!elements || !known(*elements)) return std::nullopt;
    const Ints numbers = to_ints(*elements);
    arrays.push_back(dispatch<int64_t, int32_t, bool>(output.dtype(), [&]<class T> {
      return Array::from(context, to_ints(output.shape()), std::vector<T>(numbers.begin(), numbers.end()));
    }));
  }
  return arrays;
}

/// The total size of a node's outputs.
struct Extent {
  double elements = 0;
  double bytes = 0;
};

/// An upper bound on the bytes of each string that the node makes: a fixed part, plus the longest string of each input.
double string_bytes(Node node) {
  constexpr size_t kOffsetAndDigitsBytes = 32;  // The string's offset, and a number written as text.
  size_t bytes = kOffsetAndDigitsBytes;
  for (const Value input : node.inputs()) {
    if (!input || input.dtype() != DType::string || input.type().kind != Kind::dense) continue;
    size_t longest = 0;
    const Array array = input.constant();
    for (const std::string_view text : array.strings()) longest = std::max(longest, text.size());
    bytes += longest;
  }
  return static_cast<double>(bytes);
}

/// Nothing if the size of an output is not known beforehand.
std::optional<Extent> output_extent(Node node) {
  Extent total;
  for (const Value output : node.outputs()) {
    if (!output) continue;
    const Type type = output.type();
    if (!type.ranked || !known(type.shape) || type.kind != Kind::dense) return std::nullopt;
    double elements = 1;
    for (const Dim dim : type.shape) elements *= static_cast<double>(dim.value());
    total.elements += elements;
    total.bytes +=
        elements * (type.dtype == DType::string ? string_bytes(node) : static_cast<double>(bits_of(type.dtype)) / 8);
  }
  return total;
}

/// Limits how much folding may enlarge the constants, both for each node and in total. The total matters because a
/// thousand nodes may each make one more copy of a constant.
class GrowthLimit {
 public:
  explicit GrowthLimit(int64_t bytes) : per_node_(static_cast<double>(bytes)), left_(per_node_) {}

  /// Whether a node whose inputs are all constants may be folded. If so, it is charged for that.
  bool admit(Node node) {
    const std::optional<Extent> made = output_extent(node);
    if (!made) return false;
    if (made->bytes <= std::min(kTrivialBytes, per_node_)) return true;
    double input_bytes = 0, new_elements = made->elements;
    std::unordered_map<const frl_value*, double> unspent_if_folded;
    for (const Value input : node.inputs()) {
      if (!input || input.dtype() == DType::string) continue;
      const Array array = input.constant();
      input_bytes += static_cast<double>(array.byte_size());
      // The first element that is derived from each element of a constant, as by a transpose or a cast, is not growth.
      const double unspent_before = unspent_.try_emplace(input.get(), static_cast<double>(array.size())).first->second;
      double& unspent = unspent_if_folded.try_emplace(input.get(), unspent_before).first->second;
      const double spent = std::min(unspent, new_elements);
      unspent -= spent;
      new_elements -= spent;
    }
    const double growth = made->bytes * new_elements / std::max(made->elements, 1.0);
    // Left unfolded, widened weights would take the same memory during each call, and could not be packed.
    const bool widens_halves =
        node.is("Cast") && bits_of(node.input().dtype()) == 16 && node.output().dtype() == DType::float32;
    if ((made->bytes > input_bytes + per_node_ && !widens_halves) || growth > left_) return false;
    left_ -= growth;
    for (const Value input : node.inputs()) {
      if (unspent_if_folded.contains(input.get())) unspent_[input.get()] = unspent_if_folded[input.get()];
    }
    return true;
  }

 private:
  static constexpr double kTrivialBytes = 1024;  // A result this small, such as a shape, does not count as growth.

  double per_node_, left_;
  std::unordered_map<const frl_value*, double> unspent_;
};

std::optional<std::vector<Array>> computed_outputs(const Context& context, Node node, GrowthLimit& limit) {
  std::vector<Array> inputs;
  for (const Value input : node.inputs()) {
    const Array& array = inputs.emplace_back(input ? input.constant() : Array());
    if (input && !array) return std::nullopt;
  }
  // A subgraph may loop for as long as it likes, which compiling must not.
  const auto is_graph = [](AttrView attr) { return attr.type() == FRL_ATTR_GRAPH; };
  if (std::ranges::any_of(node.attrs(), is_graph) || !limit.admit(node)) return std::nullopt;
  try {
    return run_op(context, NodeDesc::like(node), inputs, {.timeout_ns = kFoldingTimeoutNs});
  } catch (const Error& error) {
    if (error.code() == FRL_ERROR_OUT_OF_MEMORY) throw;
    // The node may be in a branch that is never taken. Otherwise the run reports the error, with the node's name.
    context.log(FRL_LOG_DEBUG, concat("not folded: ", error.what()));
    return std::nullopt;
  }
}

/// Whether the op of `user`, which reads `value`, asks that the node `source` is not folded. See `frl_unfolded_v1`.
bool wants_unfolded(Node user, Value value, Node source, const std::string& device) {
  const frl_interface* offered = user.find_interface(FRL_UNFOLDED_V1);
  if (offered == nullptr || !has_own_kernels(user)) return false;
  const auto keeps = static_cast<const frl_unfolded_v1*>(offered->table)->keeps;
  for (int64_t i = 0; i < user.input_count(); ++i) {
    if (user.input(i) == value &&
        detail::get<int32_t>(keeps, offered->user_data, user.get(), i, source.get(), device.c_str()) == 0)
      return false;
  }
  return true;
}

bool is_wanted_unfolded(Value value, Node source, const std::string& device) {
  return value && !value.is_output() && value.is_used() && std::ranges::all_of(value.users(), [&](Node user) {
           const bool passes_on =
               value.producer() == source && user.is_pure() && user.input_count() == 1 && user.output_count() == 1;
           return wants_unfolded(user, value, source, device) ||
                  (passes_on && is_wanted_unfolded(user.output(), source, device));
         });
}

/// Whether the node expands compressed weights and should stay unfolded. A graph that may be saved keeps them
/// compressed. When compiling, they stay compressed if their users can read them in that form, as integer kernels can.
bool is_better_kept(const Pass& pass, Node node, bool has_quantized_activations) {
  constexpr int64_t kLeastCompressed = 1 << 12;
  const Array weights = node.input() ? node.input().constant() : Array();
  if (!weights) return false;
  if (pass.device().empty()) {
    const bool widens = node.is("Cast") && bits_of(weights.dtype()) == 16 && kFloats.contains(weights.dtype()) &&
                        node.output().dtype() == DType::float32;
    return node.is("DequantizeLinear") || (widens && weights.size() >= kLeastCompressed && weights.rank() > 1);
  }
  if (pass.device() == "cpu" && has_quantized_activations && node.is("DequantizeLinear") && is_bytes(node.input())) {
    return std::ranges::all_of(node.output().users(),
                               [](Node user) { return user.find_interface(FRL_QUANTIZED_V1) != nullptr; });
  }
  return node.output_count() == 1 && has_own_kernels(node) &&
         is_wanted_unfolded(node.output(), node, std::string(pass.device()));
}

void fold_constants(Pass& pass) {
  const Context context = pass.context();
  GrowthLimit limit(pass.option<int64_t>("max_growth"));
  bool folded_any = false;
  const std::vector<Node> nodes = pass.nodes();
  const bool has_quantized_activations = std::ranges::any_of(nodes, dequantizes_activations);
  for (const Node node : nodes) {
    if (folded_any) pass.infer(node);
    if (!node.is_pure() || is_better_kept(pass, node, has_quantized_activations)) continue;
    auto arrays = inferred_outputs(context, node);
    if (!arrays) arrays = computed_outputs(context, node, limit);
    if (!arrays) continue;
    Values constants;
    for (const Array& array : *arrays) constants.push_back(array ? pass.constant(array) : Value());
    pass.replace(node, constants);
    pass.count_match();
    folded_any = true;
  }
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fold_constants")
      .doc("Replaces pure nodes whose outputs are the same on every call by constants.")
      .option("max_growth", 1 << 20, "By how many bytes the constants may grow.")
      .stage(FRL_STAGE_CLEAN_UP, FRL_ORDER_FOLD_CONSTANTS)
      .run(fold_constants)
      .example([](Editor& graph, uint64_t) {
        const Value x = graph.add_input("x", {DType::float32, {3}});
        graph.add_output(x * sqrt(graph.scalar(2, x) + 1), "y");
      });
}

}  // namespace ferrule::passes
