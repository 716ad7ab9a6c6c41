// cuBLASLt is column-major, so it sees a row-major matrix as its transpose. It is therefore asked for Y' = B' A', where
// the bias runs down a column, as its epilogue expects.
#include "ops/blas.hpp"

namespace ferrule::cuda {
namespace {

constexpr uint64_t kMostBlasWorkspace = 32 << 20;  // What NVIDIA recommends for Hopper.

cudaDataType_t blas_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return CUDA_R_16F;
    case DType::bfloat16: return CUDA_R_16BF;
    case DType::float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

/// `Value` is the type that the header gives for the attribute.
template <class Value, class Setter, class Handle, class Name>
void set(const Setter& setter, const Handle& handle, Name name, std::type_identity_t<Value> value) {
  setter(handle.get(), name, &value, sizeof value);
}

}  // namespace

BlasPlan::BlasPlan(Gpu& gpu, const Product& p)
    : handle_(gpu.blas_handle()),
      product_(p),
      a_(p.transposed_a ? layout(p.m, p.k, p.a_stride) : layout(p.k, p.m, p.a_stride)),
      b_(p.transposed_b ? layout(p.k, p.n, p.b_stride) : layout(p.n, p.k, p.b_stride)),
      y_(layout(p.n, p.m, p.m * p.n)) {}

BlasPlan::Layout BlasPlan::layout(int64_t rows, int64_t columns, int64_t stride) const {
  Layout made = make_owned(blas().cublasLtMatrixLayoutDestroy, blas().cublasLtMatrixLayoutCreate,
                           blas_type(product_.dtype), rows, columns, rows);
  if (product_.count > 1) {
    require(product_.count <= INT32_MAX, "the batch is too large for cuBLASLt");
    set<int32_t>(blas().cublasLtMatrixLayoutSetAttribute, made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, product_.count);
    set<int64_t>(blas().cublasLtMatrixLayoutSetAttribute, made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
  }
  return made;
}

/// The bias's address is part of the descriptor, so threads cannot share one.
Owned<cublasLtMatmulDesc_t, cublasStatus_t> BlasPlan::describe(const void* bias) const {
  const bool is_double = product_.dtype == DType::float64, rounds = product_.tf32 && product_.dtype == DType::float32;
  const cublasComputeType_t compute = is_double ? CUBLAS_COMPUTE_64F
                                      : rounds  ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                : CUBLAS_COMPUTE_32F;
  auto made = make_owned(blas().cublasLtMatmulDescDestroy, blas().cublasLtMatmulDescCreate, compute,
                         is_double ? CUDA_R_64F : CUDA_R_32F);

  constexpr cublasLtEpilogue_t kEpilogues[][2] = {{CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS},
                                                  {CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_RELU_BIAS},
                                                  {CUBLASLT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU_BIAS}};
  const auto& setter = blas().cublasLtMatmulDescSetAttribute;
  set<int32_t>(setter, made, CUBLASLT_MATMUL_DESC_TRANSA, product_.transposed_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(setter, made, CUBLASLT_MATMUL_DESC_TRANSB, product_.transposed_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<uint32_t>(setter, made, CUBLASLT_MATMUL_DESC_EPILOGUE,
                kEpilogues[static_cast<int>(product_.activation)][product_.has_bias]);
  if (product_.has_bias) set<const void*>(setter, made, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  return made;
}

std::shared_ptr<const BlasPlan> BlasPlan::find(Gpu& gpu, const Product& product) {
  const auto preference = make_owned(blas().cublasLtMatmulPreferenceDestroy, blas().cublasLtMatmulPreferenceCreate);
  const auto& setter = blas().cublasLtMatmulPreferenceSetAttribute;
  set<uint64_t>(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostBlasWorkspace);
  // The other split-K reduction schemes would keep partial sums in 16 bits.
  set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (const auto operand : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set<uint32_t>(setter, preference, operand, product.alignment);
  }

  auto plan = std::make_shared<BlasPlan>(gpu, product);
  // The heuristic does not read the bias, but it does look at the alignment of its address.
  const auto operation =
      plan->describe(reinterpret_cast<const void*>(kAlignment));  // NOLINT(performance-no-int-to-ptr)
  int count = 0;
  const cublasStatus_t status = blas().cublasLtMatmulAlgoGetHeuristic.unchecked(
      plan->handle_, operation.get(), plan->b_.get(), plan->a_.get(), plan->y_.get(), plan->y_.get(), preference.get(),
      1, &plan->found_, &count);
  // cuBLASLt reports some epilogues as invalid rather than unsupported, such as a bias where m, n or k is 1.
  const bool has_epilogue = product.has_bias || product.has_residual || product.activation != Activation::none;
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || (status == CUBLAS_STATUS_INVALID_VALUE && has_epilogue)) return nullptr;
  check_status(status, "cublasLtMatmulAlgoGetHeuristic");
  return count > 0 && plan->found_.state == CUBLAS_STATUS_SUCCESS ? plan : nullptr;
}

void BlasPlan::run(const void* a, const void* b, const void* bias, const void* residual, void* y, void* workspace,
                   CUstream stream) const {
  const auto multiply = [&]<class Scale>(Scale alpha) {
    const Scale beta = product_.has_residual ? 1 : 0;
    blas().cublasLtMatmul(handle_, describe(bias).get(), &alpha, b, b_.get(), a, a_.get(), &beta,
                          product_.has_residual ? residual : y, y_.get(), y, y_.get(), &found_.algo, workspace,
                          found_.workspaceSize, stream);
  };
  product_.dtype == DType::float64 ? multiply(product_.alpha) : multiply(static_cast<float>(product_.alpha));
}

}  // namespace ferrule::cuda
