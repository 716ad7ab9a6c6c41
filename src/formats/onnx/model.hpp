/// The two directions of the ONNX format, and what they agree on.
#pragma once

#include "onnx/proto.hpp"

namespace ferrule::formats::onnx {

/// The metadata keys that stand for fields of the model.
constexpr const char* kGraphNameKey = "onnx.graph_name";
constexpr const char* kModelVersionKey = "onnx.model_version";

/// This prefix and an output's name form a metadata key. It holds the type that the file declared, where inference
/// cannot determine the type that ONNX requires. Loop and Scan also use it for output shapes after zero iterations.
constexpr const char* kOutputTypePrefix = "onnx.output_type.";

struct TextField {
  const char* key;
  upb_StringView (*get)(const onnx_ModelProto*);
  void (*set)(onnx_ModelProto*, upb_StringView);
};

constexpr TextField kTextFields[] = {
    {"onnx.producer_name", onnx_ModelProto_producer_name, onnx_ModelProto_set_producer_name},
    {"onnx.producer_version", onnx_ModelProto_producer_version, onnx_ModelProto_set_producer_version},
    {"onnx.domain", onnx_ModelProto_domain, onnx_ModelProto_set_domain},
    {"onnx.doc_string", onnx_ModelProto_doc_string, onnx_ModelProto_set_doc_string},
};

void read_model(const Source& source, Editor& editor);
void write_model(const Graph& graph, Sink& sink);

}  // namespace ferrule::formats::onnx
