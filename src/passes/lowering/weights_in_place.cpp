// Lets matrix products read their weights as the model stores them, so that no second copy takes up memory.
#include <set>

#include "lowering/products.hpp"

namespace ferrule::passes {
namespace {

/// Decides which weights may have a packed copy. Weights that several layers share count once.
class PackingBudget {
 public:
  explicit PackingBudget(double bytes) : left_(bytes) {}

  bool admits(const Array& weights) {
    if (!weights || admitted_.contains(weights.get())) return true;
    if (static_cast<double>(weights.byte_size()) > left_) return false;
    left_ -= static_cast<double>(weights.byte_size());
    admitted_.insert(weights.get());
    return true;
  }

 private:
  double left_;
  std::set<const frl_array*> admitted_;
};

void read_in_place(const Pass& pass, Node product, PackingBudget& budget) {
  const auto [b, transposition] = StoredOperand(product);
  Attrs changes;
  if (transposition) changes.emplace_back("transB", !product.attr_or("transB", false));
  if (!budget.admits(b.constant())) changes.emplace_back("pack", 0);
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
  std::vector<Node> products = pass.nodes();
  // Most calls of a decoder have one row, and gain nothing from packed weights. Packing would speed up only the prompt,
  // which is not worth the memory.
  const bool is_decoder = std::ranges::any_of(products, extends_cache);
  std::erase_if(products, std::not_fn(is_matrix_product));
  constexpr double kMebibyte = 1 << 20;
  PackingBudget budget(is_decoder ? 0 : static_cast<double>(pass.option<int64_t>("pack_limit")) * kMebibyte);
  for (const Node product : products) read_in_place(pass, product, budget);
  remove_unused_nodes(pass);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("weights_in_place")
      .doc("Lets products read a 16-bit or transposed right operand as it is, and keeps large weights unpacked.")
      .option("pack_limit", 96,
              "The most MiB of weights that get a second, packed copy. The rest are packed as they are read.")
      .stage(FRL_STAGE_LOWERING, kOrderWeightsInPlace)
      .run(keep_weights_in_place)
      .example([](Editor& graph, uint64_t /*seed*/) {
        const Value x = graph.add_input("x", {DType::float32, {3, 4}}),
                    w = graph.add_input("w", {DType::float16, {4, 5}});
        graph.add_output(apply("MatMul", {x, cast(w, DType::float32)}), "y");
      });
}

}  // namespace ferrule::passes
