#include "lowering/float_products.hpp"

namespace ferrule::passes {
namespace {

void fuse_conv(const Pass& pass, Node conv) {
  Chain chain(conv);
  Value residual = chain.operand_of("Add");
  if (residual && is_dense_float32(residual) && residual.shape() == chain.value().shape()) {
    chain.absorb();
  } else {
    residual = {};
  }
  const Attrs attrs = attrs_with(conv, absorb_clamp(chain));
  if (!chain.has_grown()) return;
  chain.replace(pass, "ferrule.internal::FusedConv", {conv.input(0), conv.input(1), conv.input(2), residual}, attrs);
}

void fuse_matmul(const Pass& pass, Node matmul) {
  if (matmul.input(1).rank() < 2) return;
  Chain chain(matmul);
  const Value y = chain.value();
  Value bias = chain.operand_of("Add");
  if (runs_along(bias, y, y.rank() - 1) && bias.rank() > 0 && bias.shape().back() == y.shape().back()) {
    chain.absorb();
    bias = as_vector(bias);
  } else {
    bias = {};
  }
  const Attrs attrs = attrs_with(matmul, absorb_clamp(chain));
  if (chain.has_grown())
    chain.replace(pass, "ferrule.internal::FusedMatMul", {matmul.input(0), matmul.input(1), bias}, attrs);
}

void fuse_gemm(const Pass& pass, Node gemm) {
  Chain chain(gemm);
  const Attrs attrs = attrs_with(gemm, absorb_clamp(chain));
  if (chain.has_grown()) chain.replace(pass, "ferrule.internal::FusedGemm", gemm.inputs(), attrs);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("fuse_epilogues")
      .doc("Fuses a Conv with a residual Add, a MatMul with a bias, and either or a Gemm with a Relu or Clip.")
      .stage(FRL_STAGE_LOWERING, 20)
      .run([](Pass& pass) {
        if (!targets_cpu(pass)) return;
        rewrite_each(pass, "Conv", fuse_conv);
        rewrite_each(pass, "MatMul", fuse_matmul);
        rewrite_each(pass, "Gemm", fuse_gemm);
      })
      .example([](Editor& graph, uint64_t seed) {
        const Value x = graph.add_input("x", {DType::float32, {1, 2, 4, 4}});
        const Value block = apply("Relu", {example_conv(graph, x, seed) + x});
        const Value product = apply("MatMul", {block, Sample::random({4, 3}).add_to(graph, seed)});
        graph.add_output(product + Sample::random({3}).add_to(graph, seed), "y");
      });
}

}  // namespace ferrule::passes
