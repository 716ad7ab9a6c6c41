// The nodes are written as an ONNX model in memory, so that the ONNX reader can bring them up to the current opset.
// Weights do not pass through that model: they are its inputs, and become constants afterwards.
#include "import.hpp"

#include <onnx-ml.upb.h>

#include <map>
#include <set>

namespace ferrule::ort {
namespace {

/// Constants up to this size are written into the model, since the reader needs to see axes, shapes and the like.
constexpr size_t kMaxWrittenBytes = 1024;

class ModelWriter {
 public:
  explicit ModelWriter(Context context) : context_(std::move(context)) {}

  /// The result lives as long as the writer.
  std::string_view write(Ort::ConstGraph owner, const Nodes& nodes, const ValueInfos& outputs) {
    onnx_ModelProto* model = call(onnx_ModelProto_new);
    onnx_ModelProto_set_ir_version(model, owner.GetOnnxIRVersion());
    for (const auto& [domain, version] : owner.GetOperatorSets()) {
      auto* entry = call(onnx_ModelProto_add_opset_import, model);
      onnx_OperatorSetIdProto_set_domain(entry, keep(domain));
      onnx_OperatorSetIdProto_set_version(entry, version);
    }
    main_ = call(onnx_ModelProto_mutable_graph, model);
    std::set<std::string> defined;
    for (const Ort::ConstNode& node : nodes) {
      for (const Ort::ConstValueInfo& value : values_written_by(node)) defined.insert(value.GetName());
    }
    for (const Ort::ConstNode& node : nodes) {
      for (const Ort::ConstValueInfo& value : values_read_by(node)) {
        if (defined.insert(value.GetName()).second) define_outer_value(value);
      }
      write_node(main_, node);
    }
    for (const Ort::ConstValueInfo& value : outputs) write_value(call(onnx_GraphProto_add_output, main_), value, false);

    size_t size = 0;
    const char* bytes = onnx_ModelProto_serialize(model, arena_.get(), &size);
    require(bytes != nullptr, "the nodes are too large or too deeply nested for an ONNX model");
    return {bytes, size};
  }

  /// By the name of the input that stands for each.
  const std::map<std::string, Array>& weights() const { return weights_; }

 private:
  /// Calls a generated function that allocates.
  template <class Function, class... Args>
  std::invoke_result_t<Function, Args..., upb_Arena*> call(Function function, Args... args) {
    const auto result = function(args..., arena_.get());
    if (!result) throw std::bad_alloc();
    return result;
  }

  upb_StringView keep(std::string_view text) {
    auto* copy = static_cast<char*>(upb_Arena_Malloc(arena_.get(), text.size() + 1));
    if (copy == nullptr) throw std::bad_alloc();
    return {copy, text.copy(copy, text.size())};
  }

  upb_StringView name_of(Ort::ConstValueInfo value) { return keep(value ? value.GetName() : ""); }

  void define_outer_value(Ort::ConstValueInfo value) {
    if (value.IsConstantInitializer()) return write_constant(main_, value);
    // ONNX Runtime holds only a model's own inputs to their sizes. Those that a file declares elsewhere may be wrong.
    const bool has_sure_sizes =
        !value.IsFromOuterScope() && (value.IsRequiredGraphInput() || value.IsOptionalGraphInput());
    write_value(call(onnx_GraphProto_add_input, main_), value, has_sure_sizes);
  }

  void write_constant(onnx_GraphProto* graph, Ort::ConstValueInfo value) {
    Ort::ConstValue tensor;
    Ort::ThrowOnError(value.GetInitializer(tensor));
    const Array array = borrow(context_, tensor);
    if (array.dtype() == DType::string || std::cmp_less_equal(array.byte_size(), kMaxWrittenBytes)) {
      auto* proto = call(onnx_GraphProto_add_initializer, graph);
      onnx_TensorProto_set_name(proto, name_of(value));
      return write_tensor(proto, array);
    }
    std::string name = value.GetName();
    if (graph != main_) {  // Two subgraphs may use the same name.
      name = concat(name, "/weight ", weights_.size());
      auto* alias = call(onnx_GraphProto_add_node, graph);
      onnx_NodeProto_set_op_type(alias, keep("Identity"));
      call(onnx_NodeProto_add_input, alias, keep(name));
      call(onnx_NodeProto_add_output, alias, name_of(value));
    }
    auto* input = call(onnx_GraphProto_add_input, main_);
    onnx_ValueInfoProto_set_name(input, keep(name));
    write_tensor_type(call(onnx_ValueInfoProto_mutable_type, input), tensor.GetTensorTypeAndShapeInfo().GetConst(),
                      true);
    weights_.emplace(name, array);
  }

  void write_tensor(onnx_TensorProto* proto, const Array& array) {
    onnx_TensorProto_set_data_type(proto, static_cast<int32_t>(array.dtype()));
    for (const int64_t dim : array.dims()) call(onnx_TensorProto_add_dims, proto, dim);
    if (array.dtype() != DType::string) {
      return onnx_TensorProto_set_raw_data(proto,
                                           keep({array.data<const char>(), static_cast<size_t>(array.byte_size())}));
    }
    for (const std::string_view text : array.strings()) call(onnx_TensorProto_add_string_data, proto, keep(text));
  }

  void write_value(onnx_ValueInfoProto* proto, Ort::ConstValueInfo value, bool with_sizes) {
    onnx_ValueInfoProto_set_name(proto, name_of(value));
    if (!is_tensor(value)) return;
    write_tensor_type(call(onnx_ValueInfoProto_mutable_type, proto), value.TypeInfo().GetTensorTypeAndShapeInfo(),
                      with_sizes);
  }

  void write_tensor_type(onnx_TypeProto* proto, Ort::ConstTensorTypeAndShapeInfo type, bool with_sizes) {
    auto* tensor = call(onnx_TypeProto_mutable_tensor_type, proto);
    onnx_TypeProto_Tensor_set_elem_type(tensor, type.GetElementType());
    if (!type.HasShape()) return;
    auto* shape = call(onnx_TypeProto_Tensor_mutable_shape, tensor);
    for (const int64_t size : type.GetShape()) {
      auto* dim = call(onnx_TensorShapeProto_add_dim, shape);
      if (with_sizes && size >= 0) onnx_TensorShapeProto_Dimension_set_dim_value(dim, size);
    }
  }

  void write_node(onnx_GraphProto* graph, Ort::ConstNode node) {
    auto* proto = call(onnx_GraphProto_add_node, graph);
    onnx_NodeProto_set_name(proto, keep(node.GetName()));
    onnx_NodeProto_set_domain(proto, keep(node.GetDomain()));
    onnx_NodeProto_set_op_type(proto, keep(node.GetOperatorType()));
    for (const Ort::ConstValueInfo& value : node.GetInputs()) call(onnx_NodeProto_add_input, proto, name_of(value));
    for (const Ort::ConstValueInfo& value : node.GetOutputs()) call(onnx_NodeProto_add_output, proto, name_of(value));
    const auto add_attribute = [&](const std::string& name) {
      auto* attribute = call(onnx_NodeProto_add_attribute, proto);
      onnx_AttributeProto_set_name(attribute, keep(name));
      return attribute;
    };
    for (const Ort::ConstOpAttr& attr : node.GetAttributes()) {
      if (attr.GetType() != ORT_OP_ATTR_GRAPH) write_attribute(add_attribute(attr.GetName()), attr);
    }
    for (const auto& [name, subgraph] : node.GetSubgraphs()) {
      write_subgraph(call(onnx_AttributeProto_mutable_g, add_attribute(name)), subgraph);
    }
  }

  void write_subgraph(onnx_GraphProto* proto, Ort::ConstGraph graph) {
    for (const Ort::ConstValueInfo& value : graph.GetInputs())
      write_value(call(onnx_GraphProto_add_input, proto), value, true);
    for (const Ort::ConstValueInfo& value : graph.GetInitializers()) {
      if (!value.IsFromOuterScope()) write_constant(proto, value);
    }
    for (const Ort::ConstNode& node : graph.GetNodes()) write_node(proto, node);
    for (const Ort::ConstValueInfo& value : graph.GetOutputs())
      write_value(call(onnx_GraphProto_add_output, proto), value, true);
  }

  void write_attribute(onnx_AttributeProto* proto, Ort::ConstOpAttr attr) {
    switch (attr.GetType()) {
      case ORT_OP_ATTR_INT: return onnx_AttributeProto_set_i(proto, value_of<int64_t>(attr));
      case ORT_OP_ATTR_FLOAT: return onnx_AttributeProto_set_f(proto, value_of<float>(attr));
      case ORT_OP_ATTR_STRING: return onnx_AttributeProto_set_s(proto, keep(value_of<std::string>(attr)));
      case ORT_OP_ATTR_INTS:
        for (const int64_t item : values_of<int64_t>(attr)) call(onnx_AttributeProto_add_ints, proto, item);
        return onnx_AttributeProto_set_type(proto, onnx_AttributeProto_INTS);
      case ORT_OP_ATTR_FLOATS:
        for (const float item : values_of<float>(attr)) call(onnx_AttributeProto_add_floats, proto, item);
        return onnx_AttributeProto_set_type(proto, onnx_AttributeProto_FLOATS);
      case ORT_OP_ATTR_STRINGS:
        for (const std::string& item : values_of<std::string>(attr))
          call(onnx_AttributeProto_add_strings, proto, keep(item));
        return onnx_AttributeProto_set_type(proto, onnx_AttributeProto_STRINGS);
      case ORT_OP_ATTR_TENSOR: {
        Ort::Value tensor;
        Ort::ThrowOnError(attr.GetTensorAttributeAsOrtValue(tensor));
        return write_tensor(call(onnx_AttributeProto_mutable_t, proto), borrow(context_, tensor.GetConst()));
      }
      default: fail("attribute ", attr.GetName(), " has a type that ONNX Runtime does not hand to a provider");
    }
  }

  Context context_;
  std::unique_ptr<upb_Arena, void (*)(upb_Arena*)> arena_{upb_Arena_New(), upb_Arena_Free};
  onnx_GraphProto* main_ = nullptr;
  std::map<std::string, Array> weights_;
};

ValueInfos without_gaps(ValueInfos values) {
  std::erase_if(values, [](Ort::ConstValueInfo value) { return value == nullptr; });
  return values;
}

}  // namespace

ValueInfos values_read_by(Ort::ConstNode node) {
  ValueInfos values = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(values));
  return without_gaps(std::move(values));
}

bool is_tensor(Ort::ConstValueInfo value) {
  const OrtTypeInfo* type = nullptr;  // A value whose type is not known has none.
  return Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &type)).IsOK() && type != nullptr &&
         Ort::ConstTypeInfo(type).GetONNXType() == ONNX_TYPE_TENSOR;
}

ValueInfos values_written_by(Ort::ConstNode node) { return without_gaps(node.GetOutputs()); }

Graph import_nodes(const Context& context, Ort::ConstGraph owner, const Nodes& nodes, const ValueInfos& outputs,
                   Weights weights) {
  ModelWriter writer(context);
  const Graph model = Graph::load_bytes(context, writer.write(owner, nodes, outputs), {.format = "onnx"});
  std::map<std::string, Array> constants = writer.weights();
  for (auto& [name, array] : constants) {
    if (weights == Weights::copy) array = array.copy(context);
  }
  return with_constants(model, constants);
}

Graph with_constants(const Graph& base, const std::map<std::string, Array>& constants) {
  const GraphBuilder graph(base.context(), base, FRL_EDITOR_DEFER_ERRORS);
  Values inputs;
  for (const Value input : graph.inputs()) {
    if (const auto found = constants.find(input.name()); found != constants.end()) {
      graph.replace(input, graph.constant(found->second));
    } else {
      inputs.push_back(input);
    }
  }
  graph.set_inputs(inputs);
  return graph.finish();
}

}  // namespace ferrule::ort
