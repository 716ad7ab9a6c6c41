/// An op's schema, as ONNX Runtime's descriptors.
#pragma once

#include <map>

#include "convert.hpp"

namespace ferrule::ort {

class CustomOp : public OrtCustomOp {
 public:
  /// The dtype of some of the schema's groups of ports.
  using GroupDTypes = std::map<int32_t, int32_t>;

  /// ONNX Runtime cannot be told that an output has the dtype of an input. So an op has one descriptor for each
  /// choice of dtypes that its outputs may take from its inputs.
  static std::vector<GroupDTypes> variants(const frl_op_desc& schema);

  CustomOp(Op op, GroupDTypes dtypes);

 private:
  /// Undefined if the port allows several.
  ONNXTensorElementDataType dtype_of(const frl_port& port) const;

  Op op_;
  GroupDTypes dtypes_;
};

}  // namespace ferrule::ort
