// Lets matrix products read their weights as the model holds them, so that no second form of them takes memory.
#include "lowering/replacing.hpp"

namespace ferrule::passes {
namespace {

/// Whether the node appends to an input of the graph and gives it back, as to a key/value cache.
bool extends_cache(Node node) {
  const frl_op_desc* op = node.info().op;
  uint64_t growing = 0;
  for (int64_t i = 0; op != nullptr && i < op->kernel_count; ++i) growing |= op->kernels[i]->growing_inputs;
  const auto is_open = [](Value value) { return value.type().ranked && value.rank() > 2 && !known(value.shape()); };
  const auto is_result = [&](Value output) { return output && output.is_output() && is_open(output); };
  for (int64_t i = 0; i < std::min<int64_t>(node.input_count(), 64); ++i) {
    const Value input = (growing & FRL_BIT(i)) != 0 ? node.input(i) : Value();
    if (input && input.is_input() && is_open(input) && std::ranges::any_of(node.outputs(), is_result)) return true;
  }
  return false;
}

bool is_matrix_product(Node node) { return is_replaceable(node, "MatMul") || is_replaceable(node, "Gemm"); }

void read_in_place(const Pass& pass, Node product, bool packs) {
  Value b = product.input(1);
  Attrs changes;
  if (const Node widen = b.producer(); is_replaceable(widen, "Cast") && widen.input().dtype() == DType::float16)
    b = widen.input();
  if (transposes_matrices(b.producer()) && is_replaceable(b.producer())) {
    b = b.producer().input();
    changes.emplace_back("transB", !product.attr_or("transB", false));
  }
  if (!packs && b.constant()) changes.emplace_back("pack", 0);
  if (changes.empty() && b == product.input(1)) return;

  const char* op = product.op().ends_with("Gemm") ? "ferrule.internal::FusedGemm" : "ferrule.internal::FusedMatMul";
  const NodeDesc desc{.op = op, .attrs = product.attrs().given_with(changes), .name = product.name()};
  Values inputs = product.inputs();
  inputs[1] = b;
  pass.replace(product, pass.add_node(desc, inputs).outputs());
  pass.count_match();
}

void keep_weights_in_place(Pass& pass) {
  if (!targets_cpu(pass)) return;
  const std::vector<Node> nodes = pass.nodes();
  // Most of a decoder's calls have one row, which gains nothing by packing. Its prompts would not repay the memory.
  const bool packs = pass.option<bool>("pack") && std::ranges::none_of(nodes, extends_cache);
  for (const Node node : nodes) {
    if (!is_matrix_product(node) || !is_dense_float32(node.input(0)) || !is_dense_float32(node.input(1))) continue;
    if (node.input(1).rank() > 1) read_in_place(pass, node, packs);
  }
  remove_unused_nodes(pass);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("weights_in_place")
      .doc("Lets products read a float16 or transposed right operand as it is, and keeps a decoder's weights unpacked.")
      .option("pack", 1, "0 keeps any model's weights unpacked, which halves their memory and costs some speed.")
      .stage(FRL_STAGE_LOWERING, FRL_ORDER_WEIGHTS_IN_PLACE)
      .run(keep_weights_in_place)
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value x = graph.add_input("x", {DType::float32, {3, 4}}),
                    w = graph.add_input("w", {DType::float16, {4, 5}});
        graph.add_output(apply("MatMul", {x, cast(w, DType::float32)}), "y");
      });
}

}  // namespace ferrule::passes
