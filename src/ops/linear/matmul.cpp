#include <numeric>

#include "kernels/gemm.hpp"
#include "linear/product.hpp"
#include "quantized/integer_ops.hpp"
#include "support/epilogue.hpp"
#include "support/planning.hpp"

namespace ferrule::ops {

Shape matmul_output_shape(Shape a, Shape b) {
  require(!a.empty() && !b.empty(), "an operand has rank 0: ", a, " x ", b);
  require(!conflict(a.back(), b.size() == 1 ? b[0] : b.end()[-2]), "inner dimensions differ: ", a, " x ", b);
  Shape matrix;
  if (a.size() > 1) matrix.push_back(a.end()[-2]);
  if (b.size() > 1) matrix.push_back(b.back());
  for (Shape* operand : {&a, &b}) operand->resize(std::max<size_t>(operand->size(), 2) - 2);
  Shape result = broadcast(a, b);
  result.insert(result.end(), matrix.begin(), matrix.end());
  return result;
}

MatrixBatch::MatrixBatch(Ints a, Ints b, bool stack_rows) {
  if (b.size() == 1) b.push_back(1);
  const size_t rank = std::max(a.size(), b.size());
  for (Ints* operand : {&a, &b}) operand->insert(operand->begin(), rank - operand->size(), 1);
  m = a[rank - 2], k = a.back(), n = b.back();
  int64_t left_count = 1;
  for (size_t axis = rank - 2; axis-- > 0;) {
    const int64_t size = a[axis] == 1 ? b[axis] : a[axis];
    if (size != 1) axes_.emplace_back(size, Pair{a[axis] == 1 ? 0 : left_count, b[axis] == 1 ? 0 : right_count});
    count *= size, left_count *= a[axis], right_count *= b[axis];
  }
  if (stack_rows && right_count == 1) {
    m *= std::exchange(count, 1);
    axes_.clear();
  }
}

namespace {

constexpr DTypes kFactors = kFloats | dtypes_of<int32_t, int64_t, uint32_t, uint64_t>;

/// The `count` matrices of input 1, which are packed if they are constants and that pays.
class RightOperand {
 public:
  RightOperand(const Prepare& prepare, const kernels::Gemm& product, int64_t count)
      : stride_(kernels::packed_b_size(product.k, product.n) / sizeof(float)), dtype_(prepare.dtype(1)) {
    const Array constant = prepare.constant(1);
    if (!constant || constant.size() == 0 || !prepare.attr_or("pack", true)) return;
    // 16-bit weights are chosen to save memory, so a packed second copy is made only when many rows will use it.
    constexpr int64_t kLeastRowsForHalves = 32;
    const bool pays = dtype_ == DType::float32 ? kernels::packing_pays(product.m, product.k, product.n)
                                               : product.m >= kLeastRowsForHalves;
    if (pays) with_element_type([&]<class T>() { packed_ = pack<T>(prepare, product, count); });
  }

  /// Completes `product` with the matrix `index`, and runs it.
  void multiply(const Call& call, kernels::Gemm& product, int64_t index, const kernels::Parallel& pool) const {
    with_element_type([&]<class T>() {
      if (packed_ == nullptr) return kernels::gemm(product, matrix(call.in<T>(1).data(), product, index), pool);
      const T* packed = static_cast<const T*>(packed_) + index * stride_;
      if constexpr (kernels::HalfFloat<T>) {
        kernels::gemm(product, packed, pool);
      } else {
        product.packed_b = packed;
        kernels::gemm(product, pool);
      }
    });
  }

 private:
  template <class Body>
  void with_element_type(Body body) const {
    if (dtype_ == DType::float32) return body.template operator()<float>();
    if (dtype_ == DType::float16) return body.template operator()<kernels::Float16>();
    body.template operator()<kernels::BFloat16>();
  }

  template <class T>
  static kernels::MatrixOf<T> matrix(const T* first, const kernels::Gemm& product, int64_t index) {
    return {first + index * product.k * product.n, product.b.row_stride, product.b.column_stride};
  }

  /// Layers may share their weights, as ALBERT's do, and then share the packed form too.
  template <class T>
  const T* pack(const Prepare& prepare, const kernels::Gemm& product, int64_t count) const {
    const int64_t variant = prepare.attr_or("transB", false) ? 1 : 0;
    return prepare.pack_for_any_node<T>({1}, variant, count * stride_, [&](T* packed) {
      for (int64_t i = 0; i < count; ++i)
        kernels::pack_b(product.k, product.n, matrix(prepare.constant(1).data<T>(), product, i), packed + i * stride_);
    });
  }

  int64_t stride_;
  DType dtype_;
  const void* packed_ = nullptr;
};

/// The shape of the right operand as it takes part in the product.
template <class Dims>
Dims right_shape(Node node, Dims b) {
  if (!node.attr_or("transB", false)) return b;
  require(b.size() > 1, "B cannot be transposed with the shape ", b);
  std::swap(b.end()[-1], b.end()[-2]);
  return b;
}

/// Serves MatMul and FusedMatMul.
void prepare_matmul_float32(Prepare& prepare) {
  const MatrixBatch batch(prepare.dims(0), right_shape(prepare.node(), prepare.dims(1)));
  const kernels::Gemm plan{
      .m = batch.m,
      .n = batch.n,
      .k = batch.k,
      .a = {nullptr, batch.k},
      .b = prepare.attr_or("transB", false) ? kernels::Matrix{nullptr, 1, batch.k} : kernels::Matrix{nullptr, batch.n},
      .c_stride = batch.n};
  const RightOperand b(prepare, plan, batch.right_count);
  prepare.multiply_adds(static_cast<double>(product(prepare.output_dims())) * plan.k);
  // With a vector on the right, the output's last axis is not that of the columns.
  const RegisterSteps possible{.bias_axis = prepare.dims(1).size() > 1 ? std::optional<int64_t>(-1) : std::nullopt,
                               .residual = true,
                               .clamp = true};
  prepare.run([=, epilogue_plan = EpiloguePlan::take(prepare, possible)](Call& call) {
    EpilogueRun epilogue(epilogue_plan, call);
    const auto multiply = [&](int64_t begin, int64_t end, const kernels::Parallel& pool) {
      kernels::Gemm product = plan;
      product.epilogue = {.column_bias = epilogue.bias,
                          .residual_stride = plan.n,
                          .clamp = epilogue.clamp,
                          .finisher = epilogue.finisher()};
      for (int64_t i = begin; i < end; ++i) {
        const auto [left, right] = batch[i];
        product.a.data = call.in<float>(0).data() + left * plan.m * plan.k;
        product.c = call.out<float>().data() + i * plan.m * plan.n;
        if (epilogue.residual != nullptr) product.epilogue.residual = epilogue.residual + i * plan.m * plan.n;
        b.multiply(call, product, right, pool);
      }
    };
    // With at least two products per thread, each thread takes whole products. Otherwise all threads work on each.
    if (batch.count < 2 * call.threads()) {
      multiply(0, batch.count, parallel(call));
    } else {
      call.parallel_for(batch.count, items_per_task(plan.m * plan.n / 8 * plan.k),
                        [&](int64_t begin, int64_t end) { multiply(begin, end, {}); });
    }
    epilogue.check_tiles();
  });
}

/// Whether the CPU's GEMM can read these weights through the Transpose or widening Cast itself. Large weights are then
/// left unfolded, which saves a copy of them.
bool reads_weights_in_place(const Folding& folding) {
  constexpr int64_t kLeastWidened = 1 << 12, kLeastTransposed = 1 << 20;
  const auto widens = [](Node node) {
    return node.is("Cast") && kHalves.contains(node.input().dtype()) && node.output().dtype() == DType::float32;
  };
  const Type left = folding.node.input().type();
  const Array weights = folding.source.input().constant();
  if (folding.device != "cpu" || folding.input != 1 || !weights || left.kind != Kind::dense ||
      !(kHalves | DType::float32).contains(left.dtype))
    return false;
  const Node direct = folding.node.input(1).producer();
  if (widens(folding.source)) return direct == folding.source && weights.size() >= kLeastWidened && weights.rank() > 1;
  return folding.source.is("Transpose") && axes::order_of(folding.source) == Ints{1, 0} &&
         weights.size() > kLeastTransposed && (direct == folding.source || widens(direct));
}

template <class T>
void add_scaled(T factor, const T* __restrict from, T* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

/// Signed integers use the instantiation for their unsigned type, so that overflow wraps around.
template <class T>
void prepare_matmul_plain(Prepare& prepare) {
  prepare.run([batch = MatrixBatch(prepare.dims(0), prepare.dims(1))](Call& call) {
    const int64_t m = batch.m, n = batch.n, k = batch.k;
    call.parallel_for(batch.count * m, items_per_task(n * k), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const auto [left, right] = batch[row / m];
        const T* a = call.in<T>(0).data() + (left * m + row % m) * k;
        const T* b = call.in<T>(1).data() + right * k * n;
        T* y = call.out<T>().data() + row * n;
        std::fill_n(y, n, 0);
        for (int64_t i = 0; i < k; ++i) add_scaled(a[i], b + i * n, y, n);
      }
    });
  });
}

/// A CSR matrix, or its transpose, times a dense matrix or vector.
template <class T, bool kTransposed>
void multiply_csr(Call& call) {
  const View a = call.input(0), b = call.input(1);
  const T* values = a.part(0).data<const T>();
  const auto *offsets = a.part(1).data<const int64_t>(), *columns = a.part(2).data<const int64_t>();
  const int64_t rows = a.dim(0), n = b.rank() == 1 ? 1 : b.dim(1);
  const auto y = call.out<T>();
  std::ranges::fill(y, 0);
  // In the transposed product, any row can add to any output row, so it runs on one thread to avoid races.
  const int64_t grain = kTransposed ? rows : items_per_task(offsets[rows] / std::max<int64_t>(rows, 1) * n);
  call.parallel_for(rows, grain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = offsets[row]; i < offsets[row + 1]; ++i) {
        const int64_t from = kTransposed ? row : columns[i], to = kTransposed ? columns[i] : row;
        add_scaled(values[i], b.data<const T>() + from * n, y.data() + to * n, n);
      }
    }
  });
}

bool has_csr_left(Node node) { return node.input().type().kind == Kind::csr; }

void infer_product(Infer& infer, const Shape& a) {
  require(!has_csr_left(infer.node()) || infer.rank(1) <= 2, "a CSR matrix multiplies a matrix or a vector, not ",
          infer.shape(1));
  infer.set_shape(0, matmul_output_shape(a, infer.shape(1)));
}

void add_csr_example(Editor& editor, uint64_t seed, const char* op, int64_t depth) {
  const Context context = editor.context();
  const Array matrix =
      Array::compose(context, {DType::float32, {3, 4}, Kind::csr},
                     {Sample::random({4}).make(context, seed), Array::from(context, {4}, Ints{0, 2, 2, 4}),
                      Array::from(context, {4}, Ints{0, 3, 1, 3})});
  editor.op(op, {editor.constant(matrix), Sample::random({depth, 2}).add_to(editor, seed)});
}

Values csr_gradient(Gradient& g, const char* transposed_op) {
  require(!g.wants(0), "the CSR operand has no gradient; convert it to dense");
  return {Value(), apply(transposed_op, {g.input(0), g.output_grad()})};
}

Value gemm(Value a, bool transpose_a, Value b, bool transpose_b, double alpha = 1) {
  return apply("Gemm", {a, b}, {{"transA", transpose_a}, {"transB", transpose_b}, {"alpha", alpha}});
}

Value transpose_matrices(Value x) {
  Ints order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-1], order.end()[-2]);
  return apply("Transpose", {x}, {{"perm", order}});
}

Values matmul_gradient(Gradient& g) {
  if (has_csr_left(g.node())) return csr_gradient(g, "ferrule::TransposedCsrMatMul");
  Value a = g.input(0), b = g.input(1), dy = g.output_grad(), da, db;
  const bool row = a.rank() == 1, column = b.rank() == 1;
  const auto unsqueeze = [&](Value x, int64_t axis) { return apply("Unsqueeze", {x, g.ints({axis})}); };
  if (column) b = unsqueeze(b, -1), dy = unsqueeze(dy, -1);
  if (row) a = unsqueeze(a, -2), dy = unsqueeze(dy, -2);

  if (b.rank() == 2) {  // Gemm reads transposes in place, and sums over the batch as it multiplies.
    const auto rows = [](Value x) { return x.rank() == 2 ? x : apply("Flatten", {x}, {{"axis", -1}}); };
    if (g.wants(0)) da = a.rank() == 2 ? gemm(dy, false, b, true) : apply("MatMul", {dy, transpose_matrices(b)});
    if (g.wants(1)) db = gemm(rows(a), true, rows(dy), false);
  } else {
    if (g.wants(0)) da = g.unbroadcast(apply("MatMul", {dy, transpose_matrices(b)}), a);
    if (g.wants(1)) db = g.unbroadcast(apply("MatMul", {transpose_matrices(a), dy}), b);
  }
  if (row && da) da = apply("Squeeze", {da, g.ints({0})});
  if (column && db) db = apply("Squeeze", {db, g.ints({1})});
  return {da, db};
}

void infer_gemm(Infer& infer) {
  Shape a = infer.shape(0), b = infer.shape(1);
  require(a.size() == 2 && b.size() == 2, "both operands must be matrices: ", a, " x ", b);
  if (infer.attr<bool>("transA")) std::swap(a[0], a[1]);
  if (infer.attr<bool>("transB")) std::swap(b[0], b[1]);
  const Shape y = matmul_output_shape(a, b);
  if (infer.has_input(2)) {
    const Shape c = infer.shape(2);
    const auto fits = [](Dim from, Dim to) { return from == 1 || !conflict(from, to); };
    require(c.size() <= 2 && std::equal(c.rbegin(), c.rend(), y.rbegin(), fits), "C ", c, " does not broadcast to ", y);
  }
  infer.set_shape(0, y);
}

/// How Gemm's input C is passed to the epilogue. `kSpread` means that C is first broadcast into the output.
enum class Addend { kNone, kColumnBias, kRowBias, kResidual, kSpread };

void prepare_gemm(Prepare& prepare) {
  const Ints y = prepare.output_dims();
  const bool transpose_a = prepare.attr<bool>("transA"), transpose_b = prepare.attr<bool>("transB");
  const int64_t m = y[0], n = y[1], k = prepare.dims()[transpose_a ? 0 : 1];
  const kernels::Gemm plan{.m = m,
                           .n = n,
                           .k = k,
                           .a = transpose_a ? kernels::Matrix{nullptr, 1, m} : kernels::Matrix{nullptr, k, 1},
                           .b = transpose_b ? kernels::Matrix{nullptr, 1, k} : kernels::Matrix{nullptr, n, 1},
                           .c_stride = n,
                           .epilogue = {.alpha = prepare.attr<float>("alpha"), .residual_stride = n}};
  const RightOperand b(prepare, plan, 1);
  prepare.multiply_adds(static_cast<double>(m * n) * k);

  const auto beta = prepare.attr<float>("beta");
  Ints c = prepare.has_input(2) ? prepare.dims(2) : Ints();
  c.insert(c.begin(), 2 - c.size(), 1);
  const Addend addend = !prepare.has_input(2) || beta == 0 ? Addend::kNone
                        : beta != 1                        ? Addend::kSpread
                        : c == Ints{1, n}                  ? Addend::kColumnBias
                        : c == Ints{m, 1}                  ? Addend::kRowBias
                        : c == y                           ? Addend::kResidual
                                                           : Addend::kSpread;
  const RegisterSteps possible{.bias_axis = addend != Addend::kColumnBias ? std::optional<int64_t>(-1) : std::nullopt,
                               .residual = addend != Addend::kResidual && addend != Addend::kSpread,
                               .clamp = true};
  prepare.run([=, epilogue_plan = EpiloguePlan::take(prepare, possible), row_step = c[0] == 1 ? 0 : c[1],
               column_step = c[1] == 1 ? 0 : 1](Call& call) {
    EpilogueRun epilogue(epilogue_plan, call);
    kernels::Gemm product = plan;
    product.epilogue.column_bias = epilogue.bias;
    product.epilogue.residual = epilogue.residual;
    product.epilogue.clamp = epilogue.clamp;
    product.epilogue.finisher = epilogue.finisher();
    product.a.data = call.in<float>(0).data();
    product.c = call.out<float>().data();
    const float* terms = call.in<float>(2).data();
    switch (addend) {
      case Addend::kNone: break;
      case Addend::kColumnBias: product.epilogue.column_bias = terms; break;
      case Addend::kRowBias: product.epilogue.row_bias = terms; break;
      case Addend::kResidual: product.epilogue.residual = terms; break;
      case Addend::kSpread:
        for (int64_t i = 0; i < m; ++i) {
          for (int64_t j = 0; j < n; ++j) product.c[i * n + j] = beta * terms[i * row_step + j * column_step];
        }
        product.epilogue.residual = product.c;
    }
    b.multiply(call, product, 0, parallel(call));
    epilogue.check_tiles();
  });
}

Values decompose_gemm(Decomposition& d) {
  const DType dtype = d.input().dtype();
  if (kHalves.contains(dtype)) return via_float32(d);
  const auto alpha = d.attr<double>("alpha"), beta = d.attr<double>("beta");
  // Integers are scaled in float64, since the factors may be fractions.
  const DType scaled = kIntegers.contains(dtype) && (alpha != 1 || beta != 1) ? DType::float64 : dtype;
  const auto operand = [&](int64_t i, const char* flag) {
    return d.attr<bool>(flag) ? transpose_matrices(d.input(i)) : d.input(i);
  };
  const auto times = [&](Value x, double factor) { return factor == 1 ? cast(x, scaled) : cast(x, scaled) * factor; };
  const Value y = times(apply("MatMul", {operand(0, "transA"), operand(1, "transB")}), alpha);
  return {cast(d.input(2) && beta != 0 ? y + times(d.input(2), beta) : y, dtype)};
}

Values gemm_gradient(Gradient& g) {
  const Value a = g.input(0), b = g.input(1), dy = g.output_grad();
  const bool ta = g.attr<bool>("transA"), tb = g.attr<bool>("transB");
  const auto alpha = g.attr<double>("alpha"), beta = g.attr<double>("beta");
  Values grads(3);
  if (g.wants(0)) grads[0] = ta ? gemm(b, tb, dy, true, alpha) : gemm(dy, false, b, !tb, alpha);
  if (g.wants(1)) grads[1] = tb ? gemm(dy, true, a, ta, alpha) : gemm(a, !ta, dy, false, alpha);
  if (g.wants(2)) grads[2] = g.unbroadcast(beta == 1 ? dy : dy * beta, g.input(2));
  return grads;
}

OpBuilder& with_gemm_schema(OpBuilder& op, Accepts type, Accepts right) {
  op.input("A", type).input("B", right).optional_input("C", type).output("Y", type).pure();
  return op.attr("alpha", 1.0f)
      .attr("beta", 1.0f)
      .attr("transA", 0)
      .attr("transB", 0)
      .infer(infer_gemm)
      .hosts_epilogue()
      .unfolded_inputs(reads_weights_in_place);
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  using S = Sample;
  const KernelOptions sparse{.kinds = Kind::dense | Kind::csr, .accepts = has_csr_left};

  plugin.op("MatMul")
      .doc("The matrix product, as NumPy's matmul. The first operand may be a CSR matrix.")
      .hosts_epilogue(std::not_fn(has_csr_left))
      .unfolded_inputs(reads_weights_in_place)
      .precision(Precision::narrow)
      .input("A", same(kFactors).as(Kind::dense | Kind::csr))
      .input("B", same(kFactors))
      .output("Y", same(kFactors))
      .pure()
      .infer([](Infer& infer) { infer_product(infer, infer.shape()); })
      .kernel<float>(prepare_matmul_float32)
      .kernel<double>(prepare_matmul_plain<double>)
      .kernel<int32_t, uint32_t>(prepare_matmul_plain<uint32_t>)
      .kernel<int64_t, uint64_t>(prepare_matmul_plain<uint64_t>)
      .kernel<float, double>([]<class T>(Call& call) { multiply_csr<T, false>(call); }, sparse)
      .decompose(via_float32)
      .quantized(quantized_product)
      .gradient(matmul_gradient)
      .example({S::random({2, 3, 4}), S::random({4, 5})})
      .example({S::random({2, 1, 3, 4}), S::random({3, 4, 2})})
      .example({S::random({4}), S::random({2, 4, 3})})
      .example([](Editor& editor, uint64_t seed) { add_csr_example(editor, seed, "MatMul", 4); });

  constexpr Accepts kReal = same(dtypes_of<float, double>);
  plugin.op("ferrule", "TransposedCsrMatMul")
      .doc("The transpose of a CSR matrix, times a dense matrix or vector.")
      .input("A", kReal.as(Kind::csr))
      .input("B", kReal)
      .output("Y", kReal)
      .pure()
      .infer([](Infer& infer) {
        const Shape a = infer.shape();
        infer_product(infer, {a.rbegin(), a.rend()});
      })
      .kernel<float, double>([]<class T>(Call& call) { multiply_csr<T, true>(call); }, sparse)
      .gradient([](Gradient& g) { return csr_gradient(g, "MatMul"); })
      .example([](Editor& editor, uint64_t seed) { add_csr_example(editor, seed, "ferrule::TransposedCsrMatMul", 3); });

  with_gemm_schema(plugin.op("Gemm"), same(kFactors), same(kFactors))
      .doc("alpha A B + beta C, where either matrix may be transposed first.")
      .precision(Precision::narrow)
      .kernel<float>(prepare_gemm)
      .decompose(decompose_gemm)
      .quantized(quantized_product)
      .gradient(gemm_gradient)
      .example({S::random({3, 4}), S::random({5, 4}), S::random({5})}, {{"transB", 1}})
      .example({S::random({4, 3}), S::random({4, 5}), S::random({3, 1})},
               {{"transA", 1}, {"alpha", 0.5}, {"beta", 2.0}});

  constexpr DTypes kWeights = kHalves | DType::float32;
  const auto fused = [&](const char* name) -> OpBuilder& {
    return plugin.op("ferrule.internal", name).attr("pack", 1, "Whether a constant B may be packed.");
  };
  with_gemm_schema(fused("FusedGemm"), DType::float32, kWeights)
      .doc("A Gemm that reads its right operand as the model holds it.")
      .kernel(prepare_gemm)
      .decompose([](Decomposition& d) {
        const Values inputs{d.input(0), cast(d.input(1), DType::float32), d.input(2)};
        return apply("Gemm", inputs, attrs_without(d.node(), {"pack"}));
      })
      .example({S::random({3, 4}), S::random({4, 5}, DType::float16), S::random({5})});

  fused("FusedMatMul")
      .doc("A MatMul that reads its right operand as the model holds it.")
      .input("A", DType::float32)
      .input("B", kWeights)
      .output("Y", DType::float32)
      .pure()
      .attr("transB", 0, "Whether the last two axes of B are swapped first.")
      .infer([](Infer& infer) {
        infer.set_shape(0, matmul_output_shape(infer.shape(0), right_shape(infer.node(), infer.shape(1))));
      })
      .kernel(prepare_matmul_float32)
      .hosts_epilogue()
      .unfolded_inputs(reads_weights_in_place)
      .decompose([](Decomposition& d) {
        const Value b = cast(d.input(1), DType::float32);
        return apply("MatMul", {d.input(0), d.attr<bool>("transB") ? transpose_matrices(b) : b});
      })
      .example({S::random({2, 3, 4}), S::random({2, 5, 4})}, {{"transB", 1}})
      .example({S::random({2, 3, 4}), S::random({5, 4}, DType::float16)}, {{"transB", 1}})
      .example({S::random({2, 3, 4}), S::random({4, 5}, DType::bfloat16)});
}

}  // namespace ferrule::ops
