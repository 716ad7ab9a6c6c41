// A linear layer with a low-rank adapter, Y = X W + scale (X A) B, on the host's GEMM.
#define FRL_TARGET_ABI 2
#include <ferrule/plugin.hpp>

using namespace ferrule;

namespace {

enum Input { kX, kW, kA, kB };

Value spell_out(Decomposition& d) {
  const auto times = [](Value left, Value right) { return apply("MatMul", {left, right}); };
  return times(d.input(kX), d.input(kW)) + times(times(d.input(kX), d.input(kA)), d.input(kB)) * d.attr("scale");
}

bool has_matrices(Node node) {
  const auto is_matrix = [&](Input input) { return node.input(input).type().shape.size() == 2; };
  return is_matrix(kW) && is_matrix(kA) && is_matrix(kB) && node.input(kB).shape()[1] == node.input(kW).shape()[1];
}

/// The product of `m` rows with a matrix input. A constant is packed once, however many plans there are.
MatrixProduct plan_product(const Prepare& prepare, int64_t m, Input right) {
  const int64_t k = prepare.dims(right)[0], n = prepare.dims(right)[1];
  MatrixProduct product{.m = m, .n = n, .k = k, .a = {nullptr, k}, .b = {nullptr, n}};
  if (const Array weights = prepare.constant(right)) {
    product.packed_b = HostKernels(prepare).pack(prepare, right, k, n, {weights.data<float>(), n});
  }
  return product;
}

auto prepare_lora(Prepare& prepare) {
  const int64_t m = product(prepare.output_dims()) / prepare.output_dims().back();
  const std::array plans{plan_product(prepare, m, kW), plan_product(prepare, m, kA), plan_product(prepare, m, kB)};
  prepare.scratch<float>(m * plans[1].n);
  return [plans, host = HostKernels(prepare), epilogue = Epilogue(prepare),
          scale = prepare.attr<float>("scale")](Call& call) {
    auto [base, down, up] = plans;
    base.b.data = call.in<float>(kW).data();
    down.b.data = call.in<float>(kA).data();
    up.b.data = call.in<float>(kB).data();
    base.a.data = down.a.data = call.in<float>(kX).data();
    up.a.data = down.c = call.scratch<float>();
    up.alpha = scale;
    base.addend = base.c = up.c = call.out<float>().data();
    base.epilogue = &epilogue;  // The last product runs the elementwise nodes that follow.
    for (const MatrixProduct& product : {down, up, base}) host.threaded_gemm(call, product);
  };
}

}  // namespace

FERRULE_PLUGIN(lora, plugin) {
  // The decomposition gives the op its inference, its gradient and the other dtypes.
  plugin.op("example", "LoRA")
      .doc("Computes X W + scale (X A) B.")
      .input("X", same(kFloats))
      .input("W", same(kFloats))
      .input("A", same(kFloats))
      .input("B", same(kFloats))
      .output("Y", same(kFloats))
      .attr("scale", 1.0f)
      .pure()
      .decompose(spell_out)
      .kernel<float>(prepare_lora, {.accepts = has_matrices})
      .hosts_epilogue()
      .precision(Precision::narrow)
      .example({Sample::random({2, 5, 9}), Sample::random({9, 7}), Sample::random({9, 2}), Sample::random({2, 7})},
               {{"scale", 0.5}});
}
