// cuBLASLt's products, from its documentation. The descriptors are the real library's, so that checks each attribute.
#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "elements.hpp"
#include "machine.hpp"

using namespace emulator;

namespace {

constexpr size_t kBlasWorkspace = 1000;

template <class T, class Getter, class Handle, class Name>
T read(Getter getter, Handle handle, Name name) {
  T value{};
  size_t written = 0;
  require(getter(handle, name, &value, sizeof value, &written) == CUBLAS_STATUS_SUCCESS, "an attribute cannot be read");
  return value;
}

/// A batch of column-major matrices.
struct Matrices {
  Matrices(cublasLtMatrixLayout_t layout, const void* data, bool transposed = false) : data(const_cast<void*>(data)) {
    const auto number = [&](auto name) { return read<int64_t>(cublasLtMatrixLayoutGetAttribute, layout, name); };
    const auto type = read<cudaDataType_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
    format = std::map<int, Format>{{CUDA_R_16F, Format::float16},
                                   {CUDA_R_16BF, Format::bfloat16},
                                   {CUDA_R_32F, Format::float32},
                                   {CUDA_R_64F, Format::float64}}
                 .at(type);
    count = read<int32_t>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    rows = number(CUBLASLT_MATRIX_LAYOUT_ROWS), columns = number(CUBLASLT_MATRIX_LAYOUT_COLS);
    column_step = number(CUBLASLT_MATRIX_LAYOUT_LD), batch_step = number(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    require(rows > 0 && columns > 0 && column_step >= rows, "a layout is empty, or its columns overlap");
    if (transposed) std::swap(rows, columns), std::swap(row_step, column_step);
  }

  int64_t at(int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_step + row * row_step + column * column_step;
  }
  void require_usable(uint64_t alignment) const {
    machine().require_on_device(data, (at(count - 1, rows - 1, columns - 1) + 1) * size_of(format));
    require(reinterpret_cast<uintptr_t>(data) % alignment == 0, "a matrix is less aligned than was promised");
  }

  void* data;
  Format format;
  int64_t count, rows, columns, batch_step, row_step = 1, column_step;
};

struct Multiplication {
  void operator()() const {
    std::vector<double> left(a.rows * a.columns), sums(d.rows);
    for (int64_t batch = 0; batch < d.count; ++batch) {
      for (int64_t i = 0; i < std::ssize(left); ++i) left[i] = factor(a, a.at(batch, i % a.rows, i / a.rows));
      for (int64_t column = 0; column < d.columns; ++column) {
        std::ranges::fill(sums, 0);
        for (int64_t k = 0; k < a.columns; ++k) {
          const double right = factor(b, b.at(batch, k, column));
          for (int64_t row = 0; row < a.rows; ++row) sums[row] += left[k * a.rows + row] * right;
        }
        for (int64_t row = 0; row < d.rows; ++row) {
          double y = alpha * sums[row] + (beta != 0 ? beta * load(c.format, c.data, c.at(batch, row, column)) : 0);
          if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) y += load(d.format, bias, row);
          if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) y = std::fmax(y, 0);
          if ((epilogue & CUBLASLT_EPILOGUE_GELU) != 0)
            y *= (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (y + 0.044715 * y * y * y))) / 2;
          store(d.format, d.data, d.at(batch, row, column), y);
        }
      }
    }
  }

  double factor(const Matrices& matrices, int64_t index) const {
    const double value = load(matrices.format, matrices.data, index);
    return tf32 ? std::bit_cast<float>((std::bit_cast<uint32_t>(static_cast<float>(value)) + 0x1000) & ~0x1FFFU)
                : value;
  }

  Matrices a, b, c, d;
  double alpha, beta;
  uint32_t epilogue;
  const void* bias;
  bool tf32;
};

template <class T>
T setting(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name) {
  return read<T>(cublasLtMatmulDescGetAttribute, operation, name);
}

cublasStatus_t blas_call(const char* name, const Work& body) {
  return call(name, body) == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return blas_call(__func__, [&] {
    Machine::forbid_in_capture();
    *handle = reinterpret_cast<cublasLtHandle_t>(new int(Machine::current()));
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return blas_call(__func__, [&] { delete reinterpret_cast<int*>(handle); });
}

/// The algorithm holds the alignment that it was promised. There is none for an epilogue on a batch, so that the
/// plugin's way round a refusal runs too. A bias where m, n or k is 1 is invalid, as PyTorch's source says of the real
/// one.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  return blas_call(__func__, [&] {
    const Matrices left(a, nullptr), result(d, nullptr);
    const bool has_bias = (setting<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE) & CUBLASLT_EPILOGUE_BIAS) != 0;
    require(!has_bias || std::min({left.rows, left.columns, result.columns}) > 1, "");
    *results = {.workspaceSize = kBlasWorkspace, .state = CUBLAS_STATUS_SUCCESS};
    results->algo.data[0] =
        read<uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
    *count =
        result.count == 1 || setting<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_DEFAULT;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_size, cudaStream_t stream) {
  return blas_call(__func__, [&] {
    require(*reinterpret_cast<int*>(handle) == Machine::current(), "the handle is another device's");
    const Format scale =
        setting<int32_t>(operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE) == CUDA_R_64F ? Format::float64 : Format::float32;
    const Multiplication work{
        {a_layout, a, setting<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T},
        {b_layout, b, setting<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T},
        {c_layout, c},
        {d_layout, d},
        load(scale, alpha, 0),
        load(scale, beta, 0),
        setting<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE),
        setting<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER),
        setting<int32_t>(operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) == CUBLAS_COMPUTE_32F_FAST_TF32};
    require(work.a.rows == work.d.rows && work.b.columns == work.d.columns && work.a.columns == work.b.rows,
            "the sizes differ");
    for (const Matrices& matrices : {work.a, work.b, work.c, work.d}) {
      require(matrices.count == work.d.count, "the batches differ");
      matrices.require_usable(algorithm->data[0]);
    }
    if ((work.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0)
      machine().require_on_device(work.bias, work.d.rows * size_of(work.d.format));
    require(workspace_size >= kBlasWorkspace && reinterpret_cast<uintptr_t>(workspace) % 256 == 0,
            "the workspace is too small, or misaligned");
    require(cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(workspace), 0xFF, workspace_size, stream) == CUDA_SUCCESS,
            "the workspace is unusable");
    machine().enqueue(stream, work);
  });
}
