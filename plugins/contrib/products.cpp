// Matrix products with their transpositions, scales and quantisation.
#include <numeric>

#include "op_vocabulary.hpp"

namespace ferrule::contrib {
namespace {

Value turned_operand(const Decomposition& d, int64_t input, const char* transposed, const char* batch_first) {
  const Value x = d.input(input);
  if (x.rank() < 2) return x;
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  if (d.attr_or(batch_first, false)) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (d.attr<bool>(transposed)) std::swap(order.end()[-1], order.end()[-2]);
  return std::ranges::is_sorted(order) ? x : permuted(x, order);
}

Value decompose_fused_matmul(Decomposition& d) {
  const Value y = d.op("MatMul", {widened(turned_operand(d, 0, "transA", "transBatchA")),
                                  widened(turned_operand(d, 1, "transB", "transBatchB"))});
  return cast(d.attr<float>("alpha") == 1 ? y : y * d.attr("alpha"), d.input().dtype());
}

OpBuilder& scaled_product_op(Plugin& plugin, const char* name) {
  return microsoft_op(plugin, name)
      .input("A", kFloat)
      .input("B", kFloat)
      .output("Y", kFloat)
      .attr("alpha", 1.0F)
      .attr("transA", 0)
      .attr("transB", 0)
      .decompose(decompose_fused_matmul);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  scaled_product_op(plugin, "TransposeMatMul")
      .doc("The first name of FusedMatMul.")
      .example({S::random({3, 2}), S::random({3, 4})}, {{"transA", 1}});
  scaled_product_op(plugin, "FusedMatMul")
      .doc("alpha times the product of two operands, either of which may be transposed first.")
      .attr("transBatchA", 0, "Whether the first axis of A first moves behind its batch axes.")
      .attr("transBatchB", 0, "The same for B.")
      .example({S::random({3, 2, 4}), S::random({2, 5, 4})}, {{"alpha", 0.5}, {"transB", 1}, {"transBatchA", 1}});

  const S weights = S::random({4, 5}, -100, 100, DType::int8), scales = S::random({5}, 0.01, 0.02);
  microsoft_op(plugin, "MatMulIntegerToFloat")
      .doc("The exact product of bytes less their zero points, times their scales, plus a bias.")
      .input("A", same(kBytes, 2))
      .input("B", same(kBytes, 3))
      .input("a_scale", kFloat)
      .input("b_scale", kFloat)
      .optional_input("a_zero_point", same(kBytes, 2))
      .optional_input("b_zero_point", same(kBytes, 3))
      .optional_input("bias", kFloat)
      .output("Y", kFloat)
      .decompose([](Decomposition& d) {
        const Value y = scaled_product(d.input(0), d.input(2), d.input(4), d.input(1), d.input(3), d.input(5));
        return cast(plus(y, widened(d.input(6))), d.input(2).dtype());
      })
      .example({S::random({3, 4}, 0, 255, DType::uint8), weights, S::scalar(0.1), scales});

  microsoft_op(plugin, "DynamicQuantizeMatMul")
      .doc("DynamicQuantizeLinear of A, and then MatMulIntegerToFloat.")
      .input("A", DType::float32)
      .input("B", same(kBytes))
      .input("b_scale", DType::float32)
      .optional_input("b_zero_point", same(kBytes))
      .optional_input("bias", DType::float32)
      .output("Y", DType::float32)
      .decompose([](Decomposition& d) {
        const Values a = d.op("DynamicQuantizeLinear", {d.input()}, {}, 3);
        return plus(scaled_product(a[0], a[1], a[2], d.input(1), d.input(2), d.input(3)), d.input(4));
      })
      .example({S::random({3, 4}), weights, scales, {}, S::random({5})});
}

}  // namespace ferrule::contrib
