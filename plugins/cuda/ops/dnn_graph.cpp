#include "ops/dnn.hpp"

namespace ferrule::cuda {
namespace {

cudnnDataType_t dnn_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return CUDNN_DATA_HALF;
    case DType::bfloat16: return CUDNN_DATA_BFLOAT16;
    case DType::float32: return CUDNN_DATA_FLOAT;
    default: return CUDNN_DATA_DOUBLE;
  }
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type)
    : owned_(make_owned(dnn().cudnnBackendDestroyDescriptor,
                        [&](void** made) { dnn().cudnnBackendCreateDescriptor(type, made); })) {}

DnnGraph::Tensor DnnGraph::tensor(DType dtype, const Ints& dims, const Ints& strides, bool is_virtual, bool by_value) {
  const Descriptor& made = add(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  made.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, ++tensor_count_);
  made.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, dnn_type(dtype));
  made.set(CUDNN_ATTR_TENSOR_DIMENSIONS, dims);
  made.set(CUDNN_ATTR_TENSOR_STRIDES, strides);
  made.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kAlignment);
  made.set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual);
  made.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, by_value);
  made.finalize();
  if (!is_virtual) arguments_.push_back(tensor_count_);
  return made;
}

DnnGraph::Tensor DnnGraph::argument(DType dtype, const Ints& dims, const Ints& strides) {
  return tensor(dtype, dims, strides, false, false);
}

DnnGraph::Tensor DnnGraph::scalar_argument(int64_t rank) {
  return tensor(DType::float32, Ints(rank, 1), Ints(rank, 1), false, true);
}

DnnGraph::Tensor DnnGraph::temporary(DType dtype, const Ints& dims, const Ints& strides) {
  return tensor(dtype, dims, strides, true, false);
}

void DnnGraph::add_operation(const Descriptor& operation) {
  operation.finalize();
  operations_.push_back(operation.get());
}

void DnnGraph::pointwise(cudnnPointwiseMode_t mode, Tensor x, const Descriptor* b, Tensor y) {
  const Descriptor& function = add(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode);
  function.set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  function.finalize();
  const Descriptor& operation = add(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x);
  if (b != nullptr) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *b);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
  add_operation(operation);
}

void DnnGraph::matmul(Tensor a, Tensor b, Tensor c) {
  const Descriptor& settings = add(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  settings.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  settings.finalize();
  const Descriptor& operation = add(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, c);
  add_operation(operation);
}

void DnnGraph::reduce(cudnnReduceTensorOp_t mode, Tensor x, Tensor y) {
  const Descriptor& settings = add(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
  settings.set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, mode);
  settings.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  settings.finalize();
  const Descriptor& operation = add(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings);
  operation.set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x);
  operation.set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y);
  add_operation(operation);
}

void DnnGraph::convolve(std::span<const WindowAxis> axes, bool transposed, bool in_double, Tensor large, Tensor w,
                        Tensor small) {
  const auto each = [&](i64 WindowAxis::* field) {
    Ints numbers;
    for (const WindowAxis& axis : axes) numbers.push_back(axis.*field);
    return numbers;
  };
  const Descriptor& settings = add(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  settings.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
               in_double ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT);
  settings.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION);
  settings.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(axes));
  settings.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, each(&WindowAxis::dilation));
  settings.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, each(&WindowAxis::stride));
  settings.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, each(&WindowAxis::before));
  settings.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, each(&WindowAxis::after));
  settings.finalize();

  const Descriptor& operation = add(transposed ? CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
                                               : CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  const auto set = [&](cudnnBackendAttributeName_t forward, cudnnBackendAttributeName_t backward,
                       const auto&... value) { operation.set(transposed ? backward : forward, value...); };
  const auto set_factor = [&](cudnnBackendAttributeName_t forward, cudnnBackendAttributeName_t backward, float value) {
    in_double ? set(forward, backward, CUDNN_TYPE_DOUBLE, double{value})
              : set(forward, backward, CUDNN_TYPE_FLOAT, value);
  };
  set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
      settings);
  set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, large);
  set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, w);
  set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, small);
  set_factor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, 1);
  set_factor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, 0);
  add_operation(operation);
}

}  // namespace ferrule::cuda
