// MatMul, Gemm, and the op that the lowering passes make of either.
#include <numeric>

#include "ops/blas.hpp"

namespace ferrule::cuda {
namespace {

/// The batch axes that one strided call cannot cover. Each index along them needs its own call.
struct Calls {
  int64_t count;
  Walk a, b;
};

/// Sets the sizes and the batch of `product`.
Calls lay_out(Ints a, Ints b, Product& product) {
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (b.size() == 1) b.push_back(1);
  product.m = a.end()[product.transposed_a ? -1 : -2];
  product.k = a.end()[product.transposed_a ? -2 : -1];
  product.n = b.end()[product.transposed_b ? -2 : -1];
  for (Ints* operand : {&a, &b}) operand->resize(operand->size() - 2);

  Ints batch = to_ints(broadcast(to_shape(a), to_shape(b)));
  Ints a_strides = broadcast_strides(a, batch), b_strides = broadcast_strides(b, batch);
  for (int64_t& stride : a_strides) stride *= product.m * product.k;
  for (int64_t& stride : b_strides) stride *= product.k * product.n;
  for (size_t axis = batch.size(); axis-- > 0; batch[axis] = 1) {
    if (batch[axis] == 1) continue;
    if (product.count == 1) {
      product.a_stride = a_strides[axis];
      product.b_stride = b_strides[axis];
    }
    if (a_strides[axis] != product.count * product.a_stride || b_strides[axis] != product.count * product.b_stride)
      break;
    product.count *= batch[axis];
  }
  // If the whole batch shares one B, the A matrices are stacked into one tall matrix.
  if (product.b_stride == 0 && !product.transposed_a) product.m *= std::exchange(product.count, 1);

  const Calls calls{ferrule::product(batch), make_walk(batch, a_strides), make_walk(batch, b_strides)};
  for (size_t axis = 0; axis < batch.size(); ++axis) {
    if (batch[axis] == 1) continue;
    for (const int64_t step : {a_strides[axis], b_strides[axis], product.count * product.m * product.n}) {
      product.alignment = std::gcd(product.alignment, bytes_of(product.dtype, step));
    }
  }
  return calls;
}

Runner multiply(const Prepare& prepare, const std::shared_ptr<const BlasPlan>& plan, const Product& product,
                const Calls& calls) {
  ask_for_workspace(prepare, plan->workspace_size());
  return [plan, calls, size = bytes_of(product.dtype), step = product.count * product.m * product.n](Call& call) {
    const auto at = [&](View view, int64_t offset) { return view ? view.data<char>() + offset * size : nullptr; };
    for (int64_t i = 0; i < calls.count; ++i) {
      plan->run(at(call.input(0), calls.a.offset(i)), at(call.input(1), calls.b.offset(i)), data_of(call.input(2)),
                at(call.input(3), i * step), at(call.output(), i * step), workspace_of(call), stream_of(call));
    }
  };
}

Runner prepare_matmul(Prepare& prepare) {
  Product plain{.dtype = prepare.dtype(),
                .transposed_a = prepare.attr_or("transA", false),
                .transposed_b = prepare.attr_or("transB", false),
                .alpha = prepare.attr_or("alpha", 1.0),
                .tf32 = prepare.attr_or("tf32", false)};
  const Calls calls = lay_out(prepare.dims(0), prepare.dims(1), plain);
  const int64_t outputs = product(prepare.output_dims());
  require(outputs == calls.count * plain.count * plain.m * plain.n, "the bias does not broadcast to the product");
  prepare.multiply_adds(static_cast<double>(outputs) * plain.k);

  const Epilogue epilogue(prepare);
  const Ints bias = epilogue.has_bias ? prepare.dims(2) : Ints();
  if (plain.k == 0) return epilogue.after(zeros(), prepare, bias);

  const bool is_row = epilogue.beta == 1 && !bias.empty() && bias.back() == plain.n && product(bias) == plain.n;
  // cuBLASLt promises no accuracy for its Gelu, and its Relu may turn NaN into 0.
  const bool is_exact_enough =
      epilogue.activation == Activation::none ||
      (epilogue.activation == Activation::gelu_tanh && (plain.tf32 || kHalves.contains(plain.dtype)));
  if (!epilogue.is_empty() && (!epilogue.has_bias || is_row) && plain.dtype != DType::float64 && is_exact_enough) {
    Product fused = plain;
    fused.has_bias = epilogue.has_bias;
    fused.has_residual = epilogue.has_residual;
    fused.activation = epilogue.activation;
    if (const auto plan = BlasPlan::find(gpu_of(prepare), fused)) return multiply(prepare, plan, fused, calls);
  }
  const auto plan = BlasPlan::find(gpu_of(prepare), plain);
  if (!plan)
    throw Error(FRL_ERROR_UNSUPPORTED,
                concat("cuBLASLt has no algorithm for ", prepare.dims(0), " x ", prepare.dims(1), " in ", plain.dtype));
  return epilogue.after(multiply(prepare, plan, plain, calls), prepare, bias);
}

Value decompose_matmul(Decomposition& d) {
  const auto operand = [&](int64_t input, const char* flag) {
    const Value x = d.input(input);
    if (!d.attr<bool>(flag)) return x;
    require(x.rank() >= 2, "a vector cannot be transposed");
    Ints order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.end()[-1], order.end()[-2]);
    return transposed(x, order);
  };
  const Value y = apply("MatMul", {operand(0, "transA"), operand(1, "transB")}) * d.attr("alpha");
  return finish_epilogue(d, d.input(2) && d.attr<double>("beta") != 0 ? y + d.input(2) * d.attr("beta") : y);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  for (const char* op : {"MatMul", "Gemm"}) add_kernel(plugin.attach("", op), prepare_matmul, {.dtypes = kFloats});

  add_kernel(with_epilogue(plugin.op(kDomain, "MatMul"), "A", "B"), prepare_matmul, {.dtypes = kFloats})
      .doc("activation(alpha A B + beta bias + residual), where either factor may have its last two axes swapped.")
      .attr("transA", 0)
      .attr("transB", 0)
      .attr("alpha", 1.0F)
      .attr("beta", 1.0F)
      .decompose(decompose_matmul)
      .example({S::random({2, 3, 4}), S::random({5, 4}), S::random({5}), S::random({2, 3, 5})},
               {{"transB", 1}, {"activation", "gelu_tanh"}})
      .example({S::random({2, 1, 4, 3}), S::random({3, 4, 5}), S::random({3, 1})},
               {{"transA", 1}, {"alpha", 0.5}, {"beta", 2.0}});
}

}  // namespace ferrule::cuda
