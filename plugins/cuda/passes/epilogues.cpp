// Moves what surrounds a matrix product or a convolution into the library call that does it.
#include <ranges>

#include "ops/window.hpp"
#include "passes/replacing.hpp"

namespace ferrule::cuda {
namespace {

/// Builds a fused `ferrule.cuda` node by absorbing the nodes after `head`, one at a time.
class Fusion : public Chain {
 public:
  Fusion(const Pass& pass, Node head, bool tf32) : Chain(head, is_ours), inputs(head.inputs()), pass_(pass) {
    inputs.resize(4);
    for (const Attr& attr : head.attrs().given()) set(attr);
    set({"tf32", tf32});
  }

  void set(const Attr& attr) { attrs_.insert_or_assign(std::string(attr.name()), attr); }

  /// Absorbs a following Add, as a residual of the same shape or, if `may_be_bias`, as a bias that broadcasts.
  void take_sum(bool may_be_bias) {
    const Value term = operand_of("Add");
    if (!term) return;
    const Shape own = value().shape(), shape = term.shape();
    const bool is_bias = may_be_bias && !inputs[2] && fits_within(shape, own) && (shape != own || term.constant());
    if (!is_bias && (shape != own || inputs[3])) return;
    inputs[is_bias ? 2 : 3] = term;
    if (is_bias) set({"beta", 1.0});
    absorb();
  }

  void take_activation(bool may_be_gelu) {
    const Node node = next();
    const bool is_gelu = may_be_gelu && node.is("Gelu") && node.attr<std::string>("approximate") == "tanh";
    if (!is_gelu && !node.is("Relu")) return;
    set({"activation", is_gelu ? "gelu_tanh" : "relu"});
    absorb();
  }

  /// Replaces the absorbed nodes with the fused one. If `term` is given, a separate Add of it follows.
  void finish(const char* op, Value term = {}) const {
    const auto attrs = attrs_ | std::views::values;
    const Value result = add(pass_, op, inputs, {attrs.begin(), attrs.end()});
    replace(pass_, term ? result + term : result);
  }

  Values inputs;

 private:
  const Pass& pass_;
  std::map<std::string, Attr> attrs_;
};

void fuse_product(const Pass& pass, Node head, bool tf32) {
  Fusion fusion(pass, head, tf32);
  for (const int input : {0, 1}) {
    const Node producer = head.input(input).producer();
    if (!transposes_matrices(producer) || !is_ours(producer)) continue;
    const char* flag = input == 0 ? "transA" : "transB";
    fusion.set({flag, !head.attr_or(flag, false)});
    fusion.inputs[input] = producer.input();
  }
  const auto scaling = Scaling::of(fusion.next());
  if (scaling && scaling->x == fusion.value() && !head.input(2) && head.input().dtype() != DType::float64) {
    fusion.set({"alpha", head.attr_or("alpha", 1.0) * scaling->factor});
    fusion.absorb();
  }
  // With a vector on the right, the output's last axis is not the one that cuBLASLt's bias runs along.
  fusion.take_sum(head.input(1).rank() > 1);
  fusion.take_sum(head.input(1).rank() > 1);
  fusion.take_activation(true);
  fusion.finish("ferrule.cuda::MatMul");
}

void fuse_conv(const Pass& pass, Node head, bool tf32) {
  Fusion fusion(pass, head, tf32);
  const DType dtype = head.input().dtype();
  const bool cudnn_fuses =
      head.attr<int64_t>("group") == 1 && (kHalves.contains(dtype) || (tf32 && dtype == DType::float32));
  const Array bias = head.input(2) ? head.input(2).constant() : Array();
  if (cudnn_fuses && head.input(2)) {
    fusion.take_sum(false);
    fusion.take_activation(false);
  } else if (bias) {
    // The bias needs a separate kernel anyway, so it becomes an Add that can fuse with the elementwise ops after it.
    Ints dims(head.input().rank() - 1, 1);
    dims[0] = bias.size();
    fusion.inputs[2] = {};
    return fusion.finish("ferrule.cuda::Conv", pass.constant(Array::create(pass.context(), dtype, dims, bias.data())));
  }
  fusion.finish("ferrule.cuda::Conv");
}

void fuse_epilogues(Pass& pass) {
  const auto metadata = pass.metadata();
  const bool tf32 = std::ranges::count(metadata | std::views::keys, kTf32Key) > 0;
  for (const Node node : pass.nodes()) {
    if (node.is_removed() || !is_ours(node) || !node.input() || !kFloats.contains(node.input().dtype())) continue;
    if (node.is("MatMul") || node.is("Gemm")) {
      fuse_product(pass, node, tf32);
    } else if (node.is("Conv") && fits_window(node)) {
      fuse_conv(pass, node, tf32);
    }
  }
  remove_unused_nodes(pass);
}

void add_layer(Editor& graph, uint64_t seed) {
  const Value x = graph.add_input("x", {DType::float32, {3, 4}});
  const Value product = apply("MatMul", {x, Sample::random({4, 4}).add_to(graph, seed)});
  graph.add_output(apply("Relu", {product + Sample::random({4}).add_to(graph, seed) + x}), "y");
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  lowering_pass(plugin, "cuda_epilogues", FRL_ORDER_LAYOUT - 5, fuse_epilogues)
      .doc(
          "Fuses a product with transpositions, a scale, a bias, a residual and an activation, and a Conv with the "
          "last two.")
      .example(add_layer);

  plugin.pass("tf32")
      .doc(
          "Lets float32 products and convolutions on CUDA round their factors to 10 bits, and so use the tensor cores.")
      .run([](Pass& pass) {
        pass.set_metadata(kTf32Key, "1");
        pass.count_match();
      })
      .example(add_layer);
}

}  // namespace ferrule::cuda
