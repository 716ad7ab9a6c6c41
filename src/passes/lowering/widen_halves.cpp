// The CPU computes in float32. Each node of a 16-bit model would be decomposed into a float32 one between two Casts,
// which also keep it from being fused. This pass leaves Casts only where 16-bit values come in or go out.
#include <unordered_map>

#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

bool is_narrow(Value value) {
  return is_ranked(value) && kFloats.contains(value.dtype()) && bits_of(value.dtype()) == 16;
}

/// Whether the op can work on the 16-bit values as they are, as one that only moves them does.
bool has_narrow_kernel(Node node) {
  const frl_op_desc* op = node.info().op;
  const DType dtype = (node.input() ? node.input() : node.output()).dtype();
  return (op->flags & FRL_OP_VIEW) != 0 ||
         std::ranges::any_of(std::span(op->kernels, op->kernel_count), [&](const frl_kernel_desc* kernel) {
           return kernel->device == std::string_view("cpu") &&
                  (kernel->dtypes == 0 || DTypes(kernel->dtypes).contains(dtype));
         });
}

/// Whether the input is a large constant, such as an embedding table, of which a call probably reads only a part.
/// Widening all of it would double its memory for little gain.
bool is_table(Value input, Node node) {
  constexpr int64_t kLeastSize = 1 << 16;
  const frl_interface* offered = node.find_interface(FRL_PRECISION_V1);
  const bool is_product =
      offered != nullptr && static_cast<const frl_precision_v1*>(offered->table)->precision == FRL_PRECISION_NARROW;
  return input.constant() && input.constant().size() >= kLeastSize && !is_product;
}

/// Whether float32 would change more than the node's rounding. For example, Clip's default bounds depend on the dtype.
bool depends_on_dtype(Node node) {
  return node.is("CastLike") || (node.is("Clip") && !(node.input(1) && node.input(2)));
}

class Widening {
 public:
  explicit Widening(const Pass& pass) : pass_(pass) {}

  bool should_convert(Node node) const {
    Values narrow = node.inputs();
    std::erase_if(narrow, std::not_fn(is_narrow));
    const auto is_graph = [](AttrView attr) { return attr.type() == FRL_ATTR_GRAPH; };
    if (narrow.empty() || !node.is_pure() || !has_own_kernels(node) || std::ranges::any_of(node.attrs(), is_graph))
      return false;
    const auto is_wide = [&](Value input) { return computed_wide_.contains(input.get()); };
    if (node.is("Cast")) return node.output().dtype() == DType::float32 && is_wide(node.input());
    if (depends_on_dtype(node) || std::ranges::none_of(node.outputs(), is_narrow) ||
        std::ranges::any_of(narrow, [&](Value input) { return is_table(input, node); })) {
      return false;
    }
    if (!has_narrow_kernel(node)) return true;
    // An op that moves data must not be made to convert more of it, such as a whole KV cache.
    std::erase_if(narrow, [](Value input) { return static_cast<bool>(input.constant()); });
    return std::ranges::any_of(narrow, is_wide) &&
           (node.find_interface(FRL_ELEMENTWISE_V1) != nullptr || std::ranges::all_of(narrow, is_wide));
  }

  /// Replaces the node with a float32 one, unless its op rejects float32 or its outputs would not become float32.
  void convert(Node node) {
    Values inputs = node.inputs();
    for (Value& input : inputs) {
      if (is_narrow(input)) input = widened(input);
    }
    Values outputs = node.is("Cast") ? inputs : add_wide_node(node, inputs);
    const auto follows = [](Value wide, Value original) {
      return !original || wide.dtype() == (is_narrow(original) ? DType::float32 : original.dtype());
    };
    if (!std::ranges::equal(outputs, node.outputs(), follows)) return;
    for (int64_t i = 0; Value& output : outputs) {
      if (const Value original = node.output(i++); is_narrow(original)) {
        const Value wide = std::exchange(output, cast(output, original.dtype()));
        computed_wide_.emplace(output.get(), wide);
      }
    }
    pass_.replace(node, outputs);
    pass_.count_match();
  }

 private:
  Values add_wide_node(Node node, const Values& inputs) const {
    try {
      return pass_.add_node(NodeDesc::like(node), inputs).outputs();
    } catch (const Error& error) {
      if (error.code() == FRL_ERROR_OUT_OF_MEMORY) throw;
      return {};
    }
  }

  Value widened(Value value) {
    if (const auto found = computed_wide_.find(value.get()); found != computed_wide_.end()) return found->second;
    Value& wide = cast_wide_[value.get()];
    if (!wide) wide = cast(value, DType::float32);
    return wide;
  }

  const Pass& pass_;
  // These map a 16-bit value to its float32 form: the unrounded result that it was cast from, or else a Cast of it.
  std::unordered_map<const frl_value*, Value> computed_wide_, cast_wide_;
};

void widen_halves(Pass& pass) {
  if (!targets_cpu(pass)) return;
  Widening widening(pass);
  for (const Node node : pass.nodes()) {
    if (widening.should_convert(node)) widening.convert(node);
  }
  remove_unused_nodes(pass);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("widen_halves")
      .doc("Computes a float16 or bfloat16 model in float32, without rounding the values between its nodes.")
      .stage(FRL_STAGE_LOWERING)
      .flags(FRL_PASS_BEFORE_DECOMPOSING)
      .run(widen_halves)
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float16, {3, 4}});
        graph.add_output(tanh(apply("MatMul", {x, Sample::random({4, 4}, DType::float16).add_to(graph, seed)})), "y");
      });
}

}  // namespace ferrule::passes
