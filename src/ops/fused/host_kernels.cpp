// The table through which plugins call the loops of the built-in ops.
#include <cstring>

#include "kernels/elementwise.hpp"
#include "kernels/gemm.hpp"
#include "kernels/reduce.hpp"
#include "support/epilogue.hpp"

/// The epilogue is planned in two ways, because only some of a kernel's products can apply part of it in registers.
struct frl_epilogue {
  ferrule::ops::EpiloguePlan whole, in_registers;
  int64_t row_size;
};

namespace ferrule::ops {
namespace {

/// Copies a caller's struct, which may come from an older or newer ABI. Missing fields are zero, and unknown fields
/// must be zero.
template <class T>
T read_argument(const T* raw, const char* name) {
  require(raw != nullptr, name, " is NULL");
  require(raw->struct_size >= sizeof raw->struct_size, "the struct_size of ", name, " is not set");
  const std::span bytes(reinterpret_cast<const char*>(raw), raw->struct_size);
  const size_t known = std::min(bytes.size(), sizeof(T));
  if (std::ranges::any_of(bytes.subspan(known), std::identity())) {
    throw Error(FRL_ERROR_UNSUPPORTED, concat(name, " has a field that this version of Ferrule does not know"));
  }
  T copy{};
  std::memcpy(&copy, raw, known);
  return copy;
}

kernels::Matrix read_matrix(const frl_matrix* raw, const char* name, bool is_empty) {
  const frl_matrix matrix = read_argument(raw, name);
  require(matrix.data != nullptr || is_empty, "the data of ", name, " is NULL");
  return {static_cast<const float*>(matrix.data), matrix.row_stride, matrix.column_stride};
}

/// Fails unless the block lies within the call's first output.
void require_in_output(const Call& call, int64_t first, kernels::ResultBlock block) {
  require(block.rows >= 0 && block.columns >= 0 && (block.rows <= 1 || block.stride >= block.columns),
          "a block cannot have ", block.rows, " rows of ", block.columns, " elements, ", block.stride, " apart");
  const double end = static_cast<double>(first) +
                     static_cast<double>(block.rows - 1) * static_cast<double>(block.stride) +
                     static_cast<double>(block.columns);
  require(block.rows == 0 || (first >= 0 && end <= static_cast<double>(call.output().size())), "the block at ", first,
          " is not within the output of ", call.output().size(), " elements");
}

void multiply_with_epilogue(const Call& call, kernels::Gemm product, const frl_epilogue& epilogue,
                            const kernels::Parallel& threads) {
  const int64_t first = product.c - call.output().data<float>(), row = epilogue.row_size;
  require_in_output(call, first, {product.c, product.m, product.n, product.c_stride});
  kernels::Epilogue& terms = product.epilogue;
  const bool fits = product.c_stride == row && first % row + product.n <= row &&
                    !(terms.column_bias && epilogue.in_registers.has_bias()) &&
                    !(terms.residual && epilogue.in_registers.has_residual());
  EpilogueRun run(fits ? epilogue.in_registers : epilogue.whole, call);
  if (run.bias != nullptr) terms.column_bias = run.bias + first % row;
  if (run.residual != nullptr) terms.residual = run.residual + first;
  terms.clamp = run.clamp;
  terms.finisher = run.finisher();
  kernels::gemm(product, threads);
  run.check_tiles();
}

frl_error* host_gemm(const frl_call* raw_call, const frl_gemm* raw) {
  return guard([&] {
    const frl_gemm given = read_argument(raw, "the product");
    require(raw_call != nullptr, "call is NULL");
    require(given.m >= 0 && given.n >= 0 && given.k >= 0, "a product cannot have the sizes ", given.m, ", ", given.n,
            " and ", given.k);
    if (given.flags > FRL_GEMM_THREADED)
      throw Error(FRL_ERROR_UNSUPPORTED, "the product has a flag that this version of Ferrule does not know");
    if (given.m == 0 || given.n == 0) return;
    require(given.c != nullptr && given.c_row_stride >= given.n, "the product's result is NULL, or its rows overlap");
    const kernels::Gemm product{
        .m = given.m,
        .n = given.n,
        .k = given.k,
        .a = read_matrix(given.a, "a", given.k == 0),
        .b = given.packed_b != nullptr ? kernels::Matrix() : read_matrix(given.b, "b", given.k == 0),
        .packed_b = static_cast<const float*>(given.packed_b),
        .c = static_cast<float*>(given.c),
        .c_stride = given.c_row_stride,
        .epilogue = {.alpha = static_cast<float>(given.alpha),
                     .column_bias = static_cast<const float*>(given.bias),
                     .residual = static_cast<const float*>(given.addend),
                     .residual_stride = given.c_row_stride}};
    const Call call(raw_call);
    const kernels::Parallel threads = given.flags == FRL_GEMM_THREADED ? parallel(call) : kernels::Parallel();
    given.epilogue != nullptr ? multiply_with_epilogue(call, product, *given.epilogue, threads)
                              : kernels::gemm(product, threads);
  });
}

frl_error* host_packed_size(int64_t k, int64_t n, int64_t* out_size) {
  return guard([&] {
    require(out_size != nullptr, "out_size is NULL");
    require(k >= 0 && n >= 0 && static_cast<double>(k + 1.0) * static_cast<double>(n) < 0x1p54,
            "a matrix cannot have the sizes ", k, " and ", n);
    *out_size = static_cast<int64_t>(kernels::packed_b_size(k, n));
  });
}

frl_error* host_pack(int64_t k, int64_t n, const frl_matrix* b, void* packed) {
  return guard([&] {
    require(k >= 0 && n >= 0, "a matrix cannot have the sizes ", k, " and ", n);
    if (k == 0 || n == 0) return;
    require(packed != nullptr && reinterpret_cast<uintptr_t>(packed) % 64 == 0, "packed is NULL, or not aligned to 64");
    kernels::pack_b(k, n, read_matrix(b, "b", false), static_cast<float*>(packed));
  });
}

template <class Formula>
void map_formula(Formula formula, const void* x, void* y, int64_t count) {
  simd::dispatched(simd::FormulaLoop<float, Formula, 1, 0>{formula, {}})(&x, y, count);
}

frl_error* host_map(int32_t function, const void* x, void* y, int64_t count) {
  return guard([&] {
    require(count == 0 || (count > 0 && x != nullptr && y != nullptr), "x or y is NULL, or the count is negative");
    const auto* from = static_cast<const float*>(x);
    const auto map = [&](kernels::Unary op) { kernels::unary_loop(op)(from, static_cast<float*>(y), count, 0, 0); };
    using enum kernels::Unary;
    switch (function) {
      case FRL_MATH_EXP: return map(kExp);
      case FRL_MATH_LOG: return map(kLog);
      case FRL_MATH_SQRT: return map(kSqrt);
      case FRL_MATH_TANH: return map(kTanh);
      case FRL_MATH_ERF: return map(kErf);
      case FRL_MATH_SIN: return map_formula([](auto angle) { return sin(angle); }, x, y, count);
      case FRL_MATH_COS: return map_formula([](auto angle) { return cos(angle); }, x, y, count);
      case FRL_MATH_SIGMOID: return map(kSigmoid);
      case FRL_MATH_SILU: return map(kSilu);
      case FRL_MATH_GELU: return map(kGelu);
      case FRL_MATH_GELU_TANH: return map(kGeluTanh);
      case FRL_MATH_SOFTPLUS: return map(kSoftplus);
      case FRL_MATH_SOFTMAX: return kernels::softmax_kernel()(from, static_cast<float*>(y), {.n = count}, {});
      default: throw Error(FRL_ERROR_UNSUPPORTED, concat("there is no function ", function));
    }
  });
}

frl_error* host_take_epilogue(frl_prepare* prepare, frl_epilogue** out_epilogue) {
  return guard([&] {
    require(prepare != nullptr && out_epilogue != nullptr, "prepare or out_epilogue is NULL");
    *out_epilogue = nullptr;
    if (const std::optional<FusedNode> fused = EpiloguePlan::take_node(Prepare(prepare))) {
      *out_epilogue = new frl_epilogue{{*fused, {}},
                                       {*fused, {.bias_axis = -1, .residual = true, .clamp = true}},
                                       fused->dims.empty() ? 1 : fused->dims.back()};
    }
  });
}

frl_error* host_run_epilogue(const frl_call* raw, const frl_epilogue* epilogue, int64_t first, int64_t rows,
                             int64_t columns, int64_t row_stride) {
  return guard([&] {
    require(raw != nullptr, "call is NULL");
    if (epilogue == nullptr || rows == 0) return;
    const Call call(raw);
    require_in_output(call, first, {nullptr, rows, columns, row_stride});
    epilogue->whole.finish(raw->follower_inputs, first,
                           {call.output().data<float>() + first, rows, columns, row_stride});
  });
}

constexpr frl_host_kernels_v1 kHostKernels{.struct_size = sizeof kHostKernels,
                                           .gemm = host_gemm,
                                           .packed_size = host_packed_size,
                                           .pack = host_pack,
                                           .map = host_map,
                                           .take_epilogue = host_take_epilogue,
                                           .run_epilogue = host_run_epilogue,
                                           .release_epilogue = [](frl_epilogue* epilogue) { delete epilogue; }};

}  // namespace

// The host knows this name as `kHostKernelsInterface`.
FERRULE_PLUGIN_PART(plugin) { plugin.offer("ferrule.host_kernels/1", &kHostKernels); }

}  // namespace ferrule::ops
