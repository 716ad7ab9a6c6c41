/// An op's inference, as ONNX Runtime asks for it while it loads a model.
#pragma once

#include "convert.hpp"

namespace ferrule::ort {

/// Whether ONNX Runtime can be offered the op's inference.
bool can_infer(const Op& op);

/// Sets the type of each output whose rank follows from what ONNX Runtime knows of the inputs.
void infer(const Op& op, OrtShapeInferContext* node);

}  // namespace ferrule::ort
