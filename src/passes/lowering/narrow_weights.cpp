// Most language models are trained in 16 bits but exported as float32. A decoder spends most of its time reading
// weights, so it runs nearly twice as fast with 16-bit ones. Only weights that convert exactly are narrowed, so results
// do not change.
#include <cstring>
#include <map>

#include "kernels/half.hpp"
#include "lowering/products.hpp"
#include "subgraphs.hpp"

namespace ferrule::passes {
namespace {

/// Returns the weights converted to `T`, or an empty array if any of them would not convert exactly.
template <class T>
Array narrowed_exactly(const Context& context, const Array& weights, DType dtype) {
  constexpr int64_t kBlock = 1024;
  T narrow[kBlock];
  float restored[kBlock];
  for (int64_t first = 0; first < weights.size(); first += kBlock) {
    const int64_t count = std::min(kBlock, weights.size() - first);
    const float* block = weights.data<const float>() + first;
    kernels::convert(block, narrow, count);
    kernels::convert(narrow, restored, count);
    if (std::memcmp(block, restored, count * sizeof(float)) != 0) return {};
  }
  const Array result = Array::create(context, dtype, Ints(weights.dims().begin(), weights.dims().end()));
  kernels::convert(weights.data<const float>(), result.data<T>(), weights.size());
  return result;
}

/// Narrows the weights of the whole model at once, because the If branches of a merged decoder share their weights.
class Narrowing {
 public:
  explicit Narrowing(const Pass& pass) : pass_(pass) {}

  /// Makes a 16-bit copy of the node's weights, if it is a matrix product and they convert exactly.
  void consider(Node node) {
    constexpr int64_t kLeastSize = 1 << 16;  // Smaller weights stay in the cache.
    const Array weights = is_matrix_product(node) ? StoredOperand(node).value.constant() : Array();
    if (!weights || weights.dtype() != DType::float32 || weights.size() < kLeastSize) return;
    if (narrow_.contains(weights.get())) return;
    Array narrow = narrowed_exactly<kernels::BFloat16>(pass_.context(), weights, DType::bfloat16);
    if (!narrow) narrow = narrowed_exactly<kernels::Float16>(pass_.context(), weights, DType::float16);
    if (narrow) narrow_.emplace(weights.get(), narrow);
  }

  bool has_narrow_weights() const { return !narrow_.empty(); }

  /// Makes the nodes of a graph and of its subgraphs read the narrow forms.
  void apply_to(const Editor& graph) const {
    for (const Node node : graph.nodes()) {
      if (is_matrix_product(node)) narrow_product(graph, node);
      if (is_replaceable(node, "Gather")) narrow_lookup(graph, node);
      if (node.is_pure() && !subgraphs_of(node).empty()) narrow_subgraphs(graph, node);
    }
    remove_unused_nodes(graph);
  }

 private:
  Value narrow_form(const Editor& graph, Value value) const {
    const auto found = narrow_.find(value.constant().get());
    if (found == narrow_.end()) return {};
    pass_.count_match();
    return graph.constant(found->second, value.name());
  }

  /// Gives the product 16-bit weights followed by a Cast, which the pass `weights_in_place` then fuses into the
  /// product.
  void narrow_product(const Editor& graph, Node product) const {
    const StoredOperand stored(product);
    Value weights = narrow_form(graph, stored.value);
    if (!weights) return;
    if (stored.transposition) weights = graph.op("Transpose", {weights}, stored.transposition.attrs().given());
    graph.set_input(product, 1, cast(weights, DType::float32));
  }

  /// An embedding table is often tied to the weights of the last product. Its Gather must then read the 16-bit form
  /// too, or both forms would stay in memory.
  void narrow_lookup(const Editor& graph, Node gather) const {
    const Value table = narrow_form(graph, gather.input(0));
    if (!table) return;
    const Value rows = graph.add_node(NodeDesc::like(gather), {table, gather.input(1)}).output();
    graph.replace(gather, {cast(rows, DType::float32)});
  }

  void narrow_subgraphs(const Editor& graph, Node node) const {
    NodeDesc desc = NodeDesc::like(node);
    for (Attr& attr : desc.attrs) {
      if (attr.view().type() != FRL_ATTR_GRAPH) continue;
      const GraphBuilder body(graph.context(), attr.view().as<Graph>(), FRL_EDITOR_DEFER_ERRORS);
      apply_to(body);
      attr = Attr(attr.name(), body.finish());
    }
    graph.replace(node, graph.add_node(desc, node.inputs()).outputs());
  }

  const Pass& pass_;
  std::map<const frl_array*, Array> narrow_;  // Maps float32 weights to their 16-bit copy.
};

void narrow_weights(Pass& pass) {
  const std::vector<Node> nodes = nodes_at_any_depth(pass.nodes());
  if (!targets_cpu(pass) || std::ranges::none_of(nodes, extends_cache)) return;
  Narrowing narrowing(pass);
  for (const Node node : nodes) narrowing.consider(node);
  if (narrowing.has_narrow_weights()) narrowing.apply_to(pass);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("narrow_weights")
      .doc("Stores a decoder's float32 weights in 16 bits, where that changes none of them.")
      .stage(FRL_STAGE_LOWERING, kOrderWeightsInPlace - 1)
      .flags(FRL_PASS_MAIN_GRAPH_ONLY)
      .run(narrow_weights)
      .example([](Editor& graph, uint64_t seed) {
        const Value past = graph.add_input("past", {DType::float32, {1, graph.symbol("length"), 256}});
        const Array halves = Sample::random({256, 256}, DType::bfloat16).make(graph.context(), seed);
        const Array weights = halves.cast(graph.context(), DType::float32);
        const Value y = apply("MatMul", {graph.add_input("x", {DType::float32, {1, 1, 256}}), graph.constant(weights)});
        graph.add_output(apply("Concat", {past, y}, {{"axis", 1}}), "present");
      });
}

}  // namespace ferrule::passes
