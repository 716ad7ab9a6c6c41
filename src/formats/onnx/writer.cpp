/// From a graph to an ONNX file: the choice of opset, the model's own fields, and where the weights go.
#include <filesystem>

#include "onnx/draft.hpp"
#include "onnx/graph_writer.hpp"
#include "onnx/model.hpp"
#include "onnx/tensor.hpp"

namespace ferrule::formats::onnx {
namespace {

/// The range of opsets that are written by default. ONNX Runtime 1.26 has every op of opset 21, lacks a few from 22 on,
/// and refuses opsets after 26. A later opset is chosen only for a graph that these cannot express.
constexpr int64_t kFirstDefaultOpset = 21, kLastDefaultOpset = 26;

constexpr int kGraphField = 7, kInitializerField = 5;
constexpr const char* kDataSuffix = ".data";

/// Tensors of fewer bytes stay in the model file, because other tools look there for constant shapes and axes.
constexpr int64_t kSmallestExternalTensor = 1024;
constexpr int64_t kExternalAlignment = 64;

/// The IR version that came out with `opset`.
int64_t ir_version_of(int64_t opset) {
  constexpr int64_t kFirstOpsets[] = {kOldestTarget, 15, 19, 21, 23, 24, 25, 28};
  return onnx_IR_VERSION_2020_5_8 - 1 + (std::ranges::upper_bound(kFirstOpsets, opset) - kFirstOpsets);
}

void set_entry(Arena& arena, onnx_StringStringEntryProto* entry, std::string_view key, std::string_view value) {
  onnx_StringStringEntryProto_set_key(entry, arena.keep(key));
  onnx_StringStringEntryProto_set_value(entry, arena.keep(value));
}

/// Builds the model's message without its graph, and sets the name of the graph `body`.
onnx_ModelProto* describe_model(Export& model, const Graph& graph, onnx_GraphProto* body) {
  Arena& arena = model.arena;
  onnx_ModelProto* proto = arena(onnx_ModelProto_new);
  onnx_ModelProto_set_ir_version(proto, ir_version_of(model.opset));
  model.imports[""] = model.opset;
  for (const auto& [domain, version] : model.imports) {
    onnx_OperatorSetIdProto* entry = arena(onnx_ModelProto_add_opset_import, proto);
    onnx_OperatorSetIdProto_set_domain(entry, arena.keep(domain));
    onnx_OperatorSetIdProto_set_version(entry, version);
  }

  onnx_GraphProto_set_name(body, arena.keep("graph"));
  for (const auto& [key, value] : graph.metadata()) {
    const auto* field = std::ranges::find(kTextFields, key, &TextField::key);
    const std::optional<int64_t> version = key == kModelVersionKey ? to_number<int64_t>(value) : std::nullopt;
    if (field != std::end(kTextFields)) {
      field->set(proto, arena.keep(value));
    } else if (version) {
      onnx_ModelProto_set_model_version(proto, *version);
    } else if (key == kGraphNameKey && !value.empty()) {
      onnx_GraphProto_set_name(body, arena.keep(value));
    } else if (!key.starts_with(kOutputTypePrefix)) {
      set_entry(arena, arena(onnx_ModelProto_add_metadata_props, proto), key, value);
    }
  }
  return proto;
}

/// The external data file, which is written next to the model.
class ExternalData {
 public:
  explicit ExternalData(const Sink& sink)
      : sink_(sink), location_(std::filesystem::path(sink.path()).filename().native() + kDataSuffix) {}

  void append(Arena& arena, onnx_TensorProto* tensor, const std::string& name, const Array& array) {
    const std::string padding(-size_ & (kExternalAlignment - 1), '\0');
    sink_.write(padding, kDataSuffix);
    sink_.write(bytes_in(array), kDataSuffix);
    size_ += std::ssize(padding);

    describe_tensor(arena, tensor, name, array);
    onnx_TensorProto_set_data_location(tensor, onnx_TensorProto_EXTERNAL);
    set_entry(arena, arena(onnx_TensorProto_add_external_data, tensor), "location", location_);
    set_entry(arena, arena(onnx_TensorProto_add_external_data, tensor), "offset", concat(size_));
    set_entry(arena, arena(onnx_TensorProto_add_external_data, tensor), "length", concat(array.byte_size()));
    size_ += array.byte_size();
  }

 private:
  const Sink& sink_;
  std::string location_;
  int64_t size_ = 0;
};

/// Puts each initializer into the external file or into its subgraph. The rest belong to `body`, and are returned.
std::vector<EncodedTensor> place_initializers(Export& model, onnx_GraphProto* body, const Sink& sink) {
  int64_t total = 0;
  for (const auto& initializer : model.initializers) total += initializer.array.byte_size();
  const bool is_large = total > sink.option<int64_t>("external_data_threshold");

  Arena& arena = model.arena;
  ExternalData external(sink);
  std::vector<EncodedTensor> rest;
  for (const auto& [subgraph, name, array] : model.initializers) {
    if (is_large && array.byte_size() >= kSmallestExternalTensor) {
      external.append(arena, arena(onnx_GraphProto_add_initializer, subgraph != nullptr ? subgraph : body), name,
                      array);
    } else if (subgraph != nullptr) {
      embed_tensor(arena, arena(onnx_GraphProto_add_initializer, subgraph), name, array);
    } else {
      rest.push_back(encode_tensor(arena, name, array));
    }
  }
  return rest;
}

void write_in_opset(const Graph& graph, const Sink& sink, int64_t opset, int64_t newest_op) {
  Export model{Arena(graph.context()), opset, newest_op};
  onnx_GraphProto* body = write_graph(model, graph);
  const std::string_view fields = model.arena.encode(describe_model(model, graph, body), onnx__ModelProto_msg_init);
  std::vector<EncodedTensor> weights = place_initializers(model, body, sink);
  const std::string_view nodes = model.arena.encode(body, onnx__GraphProto_msg_init);

  int64_t size = std::ssize(nodes);
  for (EncodedTensor& tensor : weights) {
    tensor.head.insert(0, field_prefix(kInitializerField, tensor.size()));
    size += tensor.size();
  }
  const std::string head = concat(fields, field_prefix(kGraphField, size));
  if (std::ssize(head) + size > kMaxMessageSize) {
    unsupported("an ONNX file cannot be larger than 2 GiB; lower the option external_data_threshold");
  }
  sink.write(head);
  sink.write(nodes);
  for (const EncodedTensor& tensor : weights) {
    sink.write(tensor.head);
    sink.write(tensor.raw_data);
  }
}

}  // namespace

void write_model(const Graph& graph, Sink& sink) {
  const auto chosen = sink.option<int64_t>("opset");
  require(chosen == 0 || (kOldestTarget <= chosen && chosen <= kNewestOpset), "the opset to write must be from ",
          kOldestTarget, " to ", kNewestOpset, ", not ", chosen);
  for (int64_t opset = chosen != 0 ? chosen : kFirstDefaultOpset;;) {
    try {
      return write_in_opset(graph, sink, opset, chosen != 0 ? chosen : std::max(opset, kLastDefaultOpset));
    } catch (const NeedsOpset& need) {
      if (chosen != 0 || need.opset <= opset)
        unsupported(need.feature, " needs opset ", need.opset, " or later; set the option opset");
      opset = need.opset;
    }
  }
}

}  // namespace ferrule::formats::onnx
