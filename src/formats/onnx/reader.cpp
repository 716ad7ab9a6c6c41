/// From an ONNX model to a graph in the canonical form.
#include <list>

#include "onnx/draft.hpp"
#include "onnx/functions.hpp"
#include "onnx/model.hpp"
#include "onnx/order.hpp"
#include "onnx/scope.hpp"
#include "onnx/tensor.hpp"
#include "onnx/types.hpp"

namespace ferrule::formats::onnx {
namespace {

std::string text(upb_StringView field) { return checked_text(view(field)); }

/// The earliest files do not say which field of an attribute is set.
int32_t type_of(const onnx_AttributeProto* proto) {
  if (const int32_t type = onnx_AttributeProto_type(proto)) return type;
  if (onnx_AttributeProto_has_f(proto)) return onnx_AttributeProto_FLOAT;
  if (onnx_AttributeProto_has_i(proto)) return onnx_AttributeProto_INT;
  if (onnx_AttributeProto_has_s(proto)) return onnx_AttributeProto_STRING;
  if (onnx_AttributeProto_has_t(proto)) return onnx_AttributeProto_TENSOR;
  if (onnx_AttributeProto_has_g(proto)) return onnx_AttributeProto_GRAPH;
  if (!list(onnx_AttributeProto_floats, proto).empty()) return onnx_AttributeProto_FLOATS;
  if (!list(onnx_AttributeProto_strings, proto).empty()) return onnx_AttributeProto_STRINGS;
  return onnx_AttributeProto_INTS;
}

template <class Message>
const Message* present(const Message* message) {
  require(message != nullptr, "it has no value");
  return message;
}

void import_opsets(Frame& frame, std::span<const onnx_OperatorSetIdProto* const> imports) {
  for (const auto* entry : imports) {
    frame.opsets[domain_of(onnx_OperatorSetIdProto_domain(entry))] = onnx_OperatorSetIdProto_version(entry);
  }
}

int64_t opset_of(const Frame& frame, const std::string& domain) {
  const auto found = frame.opsets.find(domain);
  // Exporters often forget to import a custom op's domain, so version 1 is assumed. A file with no imports at all is
  // taken to be truncated.
  if (found == frame.opsets.end() && !domain.empty() && !frame.opsets.empty()) return 1;
  require(found != frame.opsets.end(), "the model imports no opset of the domain \"", domain, "\"");
  const int64_t version = found->second;
  require(version > 0, "the domain \"", domain, "\" is imported at version ", version);
  if (domain.empty() && version > kNewestOpset) {
    unsupported("the model uses opset ", version, ", and the newest that is supported is ", kNewestOpset);
  }
  return version;
}

using ScopedAttributes = std::vector<std::pair<std::string_view, ScopedAttribute>>;

/// Returns a node's attributes, with references to a function's attributes resolved. A reference to an attribute that
/// the call does not supply is dropped.
ScopedAttributes attributes_of(const Scope& scope, const onnx_NodeProto* node) {
  ScopedAttributes attributes;
  for (const auto* proto : list(onnx_NodeProto_attribute, node)) {
    const std::string_view name = view(onnx_AttributeProto_name(proto));
    const std::string_view reference = view(onnx_AttributeProto_ref_attr_name(proto));
    if (reference.empty()) {
      attributes.push_back({name, {proto, &scope}});
    } else if (const auto found = scope.frame.attributes.find(reference); found != scope.frame.attributes.end()) {
      attributes.emplace_back(name, found->second);
    }
  }
  return attributes;
}

Array constant_of(const Context& context, AttrView value) {
  switch (value.type()) {
    case FRL_ATTR_ARRAY: return value.as<Array>();
    case FRL_ATTR_INT: return Array::from(context, {}, Ints{value.as<int64_t>()});
    case FRL_ATTR_INTS: return Array::from(context, {value.get()->count}, value.as<Ints>());
    case FRL_ATTR_FLOAT: return Array::from_numbers(context, DType::float32, {}, {value.as<double>()});
    case FRL_ATTR_FLOATS: return Array::from_numbers(context, DType::float32, {value.get()->count}, value.as<Floats>());
    case FRL_ATTR_STRINGS: return Array::from_strings(context, {value.get()->count}, value.as<Strings>());
    default: return Array::from_strings(context, {}, {value.as<std::string>()});
  }
}

/// Adds a node that is in the canonical form, and returns what stands for its outputs.
Values commit(Draft& node) {
  const Editor& editor = node.editor;
  Strings& names = node.desc.output_names;
  if (node.desc.op == "Constant") {
    return {editor.constant(constant_of(editor.context(), node.desc.attrs[0].view()), names[0])};
  }

  if (!node.follower || node.follower->output >= names.size() || names[node.follower->output].empty()) {
    return editor.add_node(node.desc, node.inputs).outputs();
  }
  auto& [index, op, inputs, attrs] = *node.follower;
  const NodeDesc follower{.op = op, .attrs = attrs, .output_names = {names[index]}};
  names[index] += "/inner";
  Values outputs = editor.add_node(node.desc, node.inputs).outputs();
  inputs.insert(inputs.begin(), outputs[index]);
  outputs[index] = editor.add_node(follower, inputs).output();
  return outputs;
}

/// Returns the reliable part of the type that a subgraph of `op` declares for an input. The declared shape is ignored,
/// because it may change between iterations whatever the file says. The exception is that a Loop passes its iteration
/// number and condition as vectors if its body declares them so.
Type trusted_type(std::string_view op, size_t input, const Type& declared) {
  const bool is_vector = op == "Loop" && input < 2 && declared.shape.size() == 1;
  return is_vector ? Type(declared.dtype, Shape{1}) : Type(declared.dtype, declared.kind);
}

/// Records an output's declared type in the metadata if it says more than inference does. In a subgraph, declared sizes
/// count too, because Loop and Scan need them to shape their outputs after zero iterations.
void keep_declared_type(const Body& body, const std::string& name, const Type& inferred, const Type& declared) {
  const bool is_enough = is_declarable(inferred) && (body.captures == nullptr || known(inferred.shape));
  if (is_enough || !is_declarable(declared) || declared.kind != Kind::dense) return;
  body.editor.set_metadata(kOutputTypePrefix + name, type_to_text(declared));
}

class Reader {
 public:
  Reader(const onnx_ModelProto* model, const Editor& editor, const Source& source)
      : context_(editor.context()),
        tensors_(context_, source, source.option<bool>("map_external_data")),
        functions_(model),
        growth_(context_),
        body_{editor},
        has_defaults_(onnx_ModelProto_ir_version(model) >= onnx_IR_VERSION_2019_1_22) {
    import_opsets(frame_, list(onnx_ModelProto_opset_import, model));
    if (onnx_ModelProto_ir_version(model) < onnx_IR_VERSION_2017_11_3) frame_.opsets.try_emplace("", 1);
  }

  void read(const onnx_GraphProto* graph) {
    Scope scope{body_, frame_};
    for (const auto& [name, value] : add_inputs(body_.editor, graph, "")) scope.define(name, value);
    read_graph(scope, graph);
  }

 private:
  using Inputs = std::vector<std::pair<std::string_view, Value>>;

  /// An input that has an initializer is a constant. `owner` is the op of a subgraph, and empty for the model's graph.
  static Inputs add_inputs(const Editor& editor, const onnx_GraphProto* graph, std::string_view owner) {
    std::set<std::string_view> constants;
    for (const auto* tensor : list(onnx_GraphProto_initializer, graph)) {
      constants.insert(view(onnx_TensorProto_name(tensor)));
    }
    for (const auto* tensor : list(onnx_GraphProto_sparse_initializer, graph)) constants.insert(name_of(tensor));

    Inputs inputs;
    for (const auto* input : list(onnx_GraphProto_input, graph)) {
      const std::string_view name = view(onnx_ValueInfoProto_name(input));
      if (constants.contains(name)) continue;
      about("input", checked_text(name), [&] {
        const std::optional<Type> type = read_type(editor, onnx_ValueInfoProto_type(input));
        if (!type) unsupported("its type is not supported");
        const Type trusted = owner.empty() ? *type : trusted_type(owner, inputs.size(), *type);
        inputs.emplace_back(name, editor.add_input(std::string(name), trusted));
      });
    }
    return inputs;
  }

  /// Reads everything in the graph except its inputs, which `add_inputs` has already added.
  void read_graph(Scope& scope, const onnx_GraphProto* graph) {
    const Editor& editor = scope.body.editor;
    const auto add_initializer = [&](std::string_view name, const auto* tensor) {
      const std::string label = scope.label(name);
      scope.define(name, about("initializer", label, [&] { return editor.constant(shared_tensor(tensor), label); }));
    };
    for (const auto* tensor : list(onnx_GraphProto_initializer, graph)) {
      add_initializer(view(onnx_TensorProto_name(tensor)), tensor);
    }
    for (const auto* tensor : list(onnx_GraphProto_sparse_initializer, graph)) add_initializer(name_of(tensor), tensor);

    if (has_defaults_ && scope.body.captures == nullptr) declare_defaults(scope, graph);

    read_nodes(scope, list(onnx_GraphProto_node, graph));
    add_hints(scope, list(onnx_GraphProto_value_info, graph));
    add_hints(scope, list(onnx_GraphProto_output, graph));

    for (const auto* output : list(onnx_GraphProto_output, graph)) {
      const std::string name = text(onnx_ValueInfoProto_name(output));
      const Value value = scope.value(name);
      require(value != Value(), "output \"", name, "\" has no value");
      editor.add_output(value, name);
      const Type declared = read_type(editor, onnx_ValueInfoProto_type(output)).value_or(Type());
      keep_declared_type(scope.body, name, value.type(), declared);
      if (scope.body.captures == nullptr && declared.ranked)
        editor.declare_output(editor.info().output_count - 1, declared);
    }
  }

  /// Marks each initializer that is also listed as an input as that input's default. If the declared type does not
  /// match the initializer, the initializer's type is used.
  static void declare_defaults(const Scope& scope, const onnx_GraphProto* graph) {
    const Editor& editor = scope.body.editor;
    for (const auto* input : list(onnx_GraphProto_input, graph)) {
      const Value value = scope.value(view(onnx_ValueInfoProto_name(input)));
      if (!value || !value.constant()) continue;
      const Type own = value.type(), declared = read_type(editor, onnx_ValueInfoProto_type(input)).value_or(Type());
      const bool has_its_shape = !declared.ranked || std::ranges::equal(declared.shape, own.shape,
                                                                        [](Dim a, Dim b) { return !conflict(a, b); });
      editor.declare_default(
          value, declared.dtype == own.dtype && declared.kind == own.kind && has_its_shape ? declared : own);
    }
  }

  static void add_hints(const Scope& scope, std::span<const onnx_ValueInfoProto* const> declarations) {
    for (const auto* declared : declarations) {
      const auto found = scope.bindings.find(view(onnx_ValueInfoProto_name(declared)));
      if (found == scope.bindings.end() || !found->second.value || !found->second.value.producer()) continue;
      const std::optional<Type> type = read_type(scope.body.editor, onnx_ValueInfoProto_type(declared));
      if (type && type->dtype != DType::unknown) scope.body.editor.set_hint(found->second.value, *type);
    }
  }

  void read_nodes(Scope& scope, std::span<const onnx_NodeProto* const> nodes) {
    // `Functions` has already checked these limits, but it does not count graphs passed to functions as attributes.
    require(++depth_ <= kMaxNesting + 1, "subgraphs and function calls are nested more than ", kMaxNesting, " deep");
    require((node_count_ += std::ssize(nodes)) <= kMaxNodes, "the model has more than ", kMaxNodes, " nodes");
    for (const auto* node : in_running_order(nodes)) {
      if (open_calls_ > 0) growth_.add(node, scope.frame.prefix.size());
      const onnx_FunctionProto* function = functions_.callee(node);
      const Values outputs = function != nullptr ? inline_call(scope, node, function) : add_node(scope, node);
      const auto names = list(onnx_NodeProto_output, node);
      for (size_t i = 0; i < names.size(); ++i) {
        if (names[i].size == 0) continue;
        if (i < outputs.size()) {
          scope.define(view(names[i]), outputs[i]);
        } else {
          scope.withdrawn.insert(view(names[i]));
        }
      }
    }
    --depth_;
  }

  Values add_node(const Scope& scope, const onnx_NodeProto* proto) {
    const std::string domain = checked_text(domain_of(onnx_NodeProto_domain(proto)));
    const std::string op = text(onnx_NodeProto_op_type(proto));
    Draft node(scope.body.editor, {.op = domain.empty() ? op : concat(domain, "::", op)}, {});
    if (onnx_NodeProto_name(proto).size > 0) node.desc.name = scope.frame.prefix + text(onnx_NodeProto_name(proto));
    Strings& outputs = node.desc.output_names;
    for (const upb_StringView name : list(onnx_NodeProto_output, proto)) outputs.push_back(scope.label(view(name)));
    // The number of a Split's outputs, or of a subgraph's, has a meaning even if some have no name.
    const bool is_variadic = op == "Split" || op == "If" || op == "Loop" || op == "Scan" || op == "SequenceMap";
    if (is_variadic) std::ranges::replace(outputs, std::string(), std::string("unused"));
    while (outputs.size() > 1 && outputs.back().empty()) outputs.pop_back();

    try {
      require(!op.empty() && op.find("::") == std::string::npos, "it has no valid op type");
      const int64_t opset = opset_of(scope.frame, domain);
      node.desc.version = domain.empty() ? std::max<int64_t>(opset, FRL_ONNX_OPSET) : opset;
      for (const upb_StringView name : list(onnx_NodeProto_input, proto))
        node.inputs.push_back(scope.value(view(name)));
      read_attributes(scope, proto, node);
      if (!is_variadic || op == "Split") node.trim_inputs();
      if (domain.empty()) upgrade(node, opset);
      if (domain.empty()) read_later_form(node, opset);
      require(node.desc.op != "Constant" || (node.desc.attrs.size() == 1 && outputs.size() == 1),
              "it must have one attribute and one output");
    } catch (const Error& error) {
      const std::string& name = node.desc.name.empty() && !outputs.empty() ? outputs[0] : node.desc.name;
      throw error.within(concat("node \"", name, "\" (", op, ")"));
    }
    return commit(node);
  }

  /// Also appends what the node's subgraphs capture to its inputs.
  void read_attributes(const Scope& scope, const onnx_NodeProto* proto, Draft& node) {
    struct Subgraph {
      std::string name;
      ScopedAttribute attribute;
      GraphBuilder builder;
      Inputs inputs;
      Body body;
    };
    Captures captures(scope.body);
    std::list<Subgraph> subgraphs;
    for (const auto& entry : attributes_of(scope, proto)) {
      const std::string name = checked_text(entry.first);
      const ScopedAttribute attribute = entry.second;
      if (open_calls_ > 0) growth_.add(attribute.proto, attribute.scope->frame.prefix.size());
      const bool is_graph = type_of(attribute.proto) == onnx_AttributeProto_GRAPH;
      about("attribute", name, [&] {
        if (!is_graph) {
          node.desc.attrs.push_back(read_attribute(node.editor, name, attribute.proto));
          return;
        }
        GraphBuilder builder(context_, {}, FRL_EDITOR_DEFER_ERRORS);
        Inputs inputs = add_inputs(builder, present(onnx_AttributeProto_g(attribute.proto)), node.desc.op);
        const Body body = captures.add_subgraph(builder);
        subgraphs.push_back({name, attribute, std::move(builder), std::move(inputs), body});
      });
    }

    for (const Subgraph& subgraph : subgraphs) {
      Scope inner{subgraph.body, subgraph.attribute.scope->frame, subgraph.attribute.scope};
      for (const auto& [name, value] : subgraph.inputs) inner.define(name, value);
      about("subgraph", subgraph.name, [&] { read_graph(inner, onnx_AttributeProto_g(subgraph.attribute.proto)); });
    }
    for (const Subgraph& subgraph : subgraphs) node.desc.attrs.emplace_back(subgraph.name, subgraph.builder.finish());
    node.desc.capture_count = std::ssize(captures.outer_values());
    node.inputs.insert(node.inputs.end(), captures.outer_values().begin(), captures.outer_values().end());
  }

  Attr read_attribute(const Editor& editor, const std::string& name, const onnx_AttributeProto* proto) {
    switch (type_of(proto)) {
      case onnx_AttributeProto_INT: return {name, onnx_AttributeProto_i(proto)};
      case onnx_AttributeProto_FLOAT: return {name, onnx_AttributeProto_f(proto)};
      case onnx_AttributeProto_STRING: return {name, std::string(view(onnx_AttributeProto_s(proto)))};
      case onnx_AttributeProto_INTS: return {name, copy_of<Ints>(onnx_AttributeProto_ints, proto)};
      case onnx_AttributeProto_FLOATS: return {name, copy_of<Floats>(onnx_AttributeProto_floats, proto)};
      case onnx_AttributeProto_STRINGS: {
        Strings strings;
        for (const upb_StringView item : list(onnx_AttributeProto_strings, proto)) strings.push_back(text(item));
        return {name, std::move(strings)};
      }
      case onnx_AttributeProto_TENSOR: return {name, shared_tensor(present(onnx_AttributeProto_t(proto)))};
      case onnx_AttributeProto_SPARSE_TENSOR:
        return {name, shared_tensor(present(onnx_AttributeProto_sparse_tensor(proto)))};
      case onnx_AttributeProto_TYPE_PROTO: {
        // A type is held as an empty value of that type.
        const Type type = read_type(editor, onnx_AttributeProto_tp(proto)).value_or(Type());
        if (type.dtype == DType::unknown) unsupported("its type is not supported");
        return {name, empty_value(context_, type)};
      }
      default: unsupported("lists of tensors, graphs or types are not supported");
    }
  }

  /// Every call of a function gets the same array.
  template <class Tensor>
  Array shared_tensor(const Tensor* tensor) {
    Array& array = shared_tensors_[tensor];
    if (!array) array = tensors_.read(tensor);
    return array;
  }

  Values inline_call(const Scope& caller, const onnx_NodeProto* call, const onnx_FunctionProto* function) {
    const auto arguments = list(onnx_NodeProto_input, call), parameters = list(onnx_FunctionProto_input, function);
    const auto wanted = list(onnx_NodeProto_output, call), results = list(onnx_FunctionProto_output, function);
    const std::string name = text(onnx_FunctionProto_name(function));
    return about("function", name, [&] {
      require(arguments.size() <= parameters.size() && wanted.size() <= results.size(), "it has ", parameters.size(),
              " inputs and ", results.size(), " outputs, and is called with ", arguments.size(), " and ",
              wanted.size());
      Frame frame{.opsets = caller.frame.opsets, .prefix = concat(name, "_", call_count_++, "/")};
      import_opsets(frame, list(onnx_FunctionProto_opset_import, function));
      Scope scope{caller.body, frame};
      for (const auto& [key, attribute] : attributes_of(caller, call)) frame.attributes.emplace(key, attribute);
      for (const auto* fallback : list(onnx_FunctionProto_attribute_proto, function)) {
        frame.attributes.try_emplace(view(onnx_AttributeProto_name(fallback)), fallback, &scope);
      }
      for (size_t i = 0; i < parameters.size(); ++i) {
        scope.define(view(parameters[i]), i < arguments.size() ? caller.value(view(arguments[i])) : Value());
      }
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (wanted[i].size > 0) scope.labels.emplace(view(results[i]), caller.label(view(wanted[i])));
      }

      growth_.add(function);
      ++open_calls_;
      read_nodes(scope, list(onnx_FunctionProto_node, function));
      --open_calls_;
      add_hints(scope, list(onnx_FunctionProto_value_info, function));
      Values outputs;
      for (const upb_StringView result : results.first(wanted.size())) outputs.push_back(scope.value(view(result)));
      return outputs;
    });
  }

  Context context_;
  TensorReader tensors_;
  Functions functions_;
  Growth growth_;
  Body body_;
  // Before IR version 4, every initializer had to be listed as an input, so being listed did not make it a default.
  bool has_defaults_;
  Frame frame_;
  std::map<const void*, Array> shared_tensors_;
  int depth_ = 0;
  int open_calls_ = 0;
  int64_t node_count_ = 0;
  int64_t call_count_ = 0;
};

void read_metadata(const onnx_ModelProto* model, const Editor& editor) {
  const auto keep = [&](const char* key, upb_StringView value) {
    if (value.size > 0) editor.set_metadata(key, text(value));
  };
  for (const auto* entry : list(onnx_ModelProto_metadata_props, model)) {
    editor.set_metadata(text(onnx_StringStringEntryProto_key(entry)), text(onnx_StringStringEntryProto_value(entry)));
  }
  for (const TextField& field : kTextFields) keep(field.key, field.get(model));
  keep(kGraphNameKey, onnx_GraphProto_name(onnx_ModelProto_graph(model)));
  if (const int64_t version = onnx_ModelProto_model_version(model))
    editor.set_metadata(kModelVersionKey, concat(version));
}

}  // namespace

void read_model(const Source& source, Editor& editor) {
  Arena arena(editor.context());
  const auto* model =
      reinterpret_cast<const onnx_ModelProto*>(arena.decode(source.bytes(), onnx__ModelProto_msg_init, "ONNX model"));
  require(onnx_ModelProto_has_graph(model), "the file is truncated, or is no ONNX model: it has no graph");
  read_metadata(model, editor);
  Reader(model, editor, source).read(onnx_ModelProto_graph(model));
}

}  // namespace ferrule::formats::onnx
