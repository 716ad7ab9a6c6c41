#include "onnx/graph_writer.hpp"

#include <unordered_map>
#include <unordered_set>

#include "onnx/draft.hpp"
#include "onnx/model.hpp"
#include "onnx/subgraph_types.hpp"
#include "onnx/tensor.hpp"
#include "onnx/types.hpp"

namespace ferrule::formats::onnx {
namespace {

/// A decomposition may contain the op that it decomposes, for a kernel to run, so the recursion needs a limit.
constexpr size_t kMaxDecompositionDepth = 16;

/// These ops were experimental in early opsets, and exist in none of the opsets that can be written.
constexpr OpSet kWithdrawnOps = " Affine Crop DynamicSlice ImageScaler ParametricSoftplus Scale ScaledTanh ";

bool is_optional(Kind kind) { return kind == Kind::optional || kind == Kind::optional_sequence; }

/// The first opset that has the op of a node of ONNX's domain.
int64_t first_opset_of(Node node) {
  const frl_node_info info = node.info();
  const bool is_later = info.op != nullptr && info.op->version > FRL_ONNX_OPSET && info.op->version <= kNewestOpset;
  return is_later ? info.op->version : first_opset(node.op());
}

/// Turns each default into an input with an initializer. A caller may override such an input, so nothing in the file
/// may rely on its contents or shape.
Graph with_defaults_as_inputs(Export& model, const Graph& graph) {
  if (graph.defaults().empty()) return graph;
  const GraphBuilder editor(graph.context(), graph);
  for (const Value constant : editor.defaults()) {
    model.initializers.push_back({nullptr, constant.name(), constant.constant()});
    editor.replace(constant, editor.add_input(constant.name(), constant.fed_type()));
  }
  return editor.finish();
}

/// Works on a copy of the graph. Nodes and constants that are added to it on the way are written when first used.
class GraphWriter {
 public:
  GraphWriter(Export& model, const Graph& graph, onnx_GraphProto* proto, int depth)
      : model_(model),
        arena_(model.arena),
        editor_(graph.context(), graph, FRL_EDITOR_DEFER_ERRORS),
        proto_(proto),
        depth_(depth) {
    if (depth > kMaxNesting) unsupported("subgraphs are nested more than ", kMaxNesting, " deep");
  }

  /// The last inputs are `captures`, which are values of `outer`.
  void write(GraphWriter* outer, const Values& captures) {
    const Values inputs = editor_.inputs();
    const size_t own_count = inputs.size() - captures.size();
    for (size_t i = 0; i < own_count; ++i) {
      declare(arena_(onnx_GraphProto_add_input, proto_), name_of(inputs[i]), inputs[i].type());
    }
    for (size_t i = 0; i < captures.size(); ++i) capture(inputs[own_count + i], *outer, captures[i]);

    const Values outputs = editor_.outputs();
    const Strings own_names = editor_.output_names(), output_names = claim_outputs(outputs);
    const std::vector<Type> types = editor_.declared_output_types();
    const std::vector<Node> nodes = editor_.nodes();
    for (const Node node : nodes) {
      for (const Value output : node.outputs()) {
        if (output) name_of(output);
      }
    }
    for (const Node node : nodes) write_node(node);
    std::set<std::string_view> done;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (done.insert(output_names[i]).second) write_as(outputs[i], output_names[i]);
      declare(arena_(onnx_GraphProto_add_output, proto_), output_names[i], output_type(types[i], own_names[i]));
    }
  }

 private:
  /// Binds a subgraph's input to the outer value that it captures. A small constant is copied into the subgraph
  /// instead, so that a downgrade can turn it into an attribute.
  void capture(Value inner, GraphWriter& outer, Value value) {
    if (!inner.is_used()) return;
    if (const Array constant = value.constant(); constant && constant.size() <= FRL_MAX_RANK) {
      editor_.replace(inner, editor_.constant(constant, value.name()));
    } else {
      names_[inner.get()] = outer.write_value(value);
    }
  }

  Type output_type(Type inferred, const std::string& name) const {
    if (is_declarable(inferred) && (depth_ == 0 || known(inferred.shape))) return inferred;
    for (const auto& [key, text] : editor_.metadata()) {
      const Type declared = key == kOutputTypePrefix + name ? type_from_text(text) : Type();
      if (!is_declarable(declared) || (inferred.dtype != DType::unknown && inferred.dtype != declared.dtype)) continue;
      if (!is_declarable(inferred)) return declared;
      if (declared.shape.size() != inferred.shape.size()) continue;
      std::ranges::transform(inferred.shape, declared.shape, inferred.shape.begin(),
                             [](Dim own, Dim other) { return own.known() ? own : other; });
    }
    return inferred;
  }

  /// Names the outputs before any other value, and gives those names to their values where it can.
  Strings claim_outputs(const Values& outputs) {
    Strings names = editor_.output_names();
    std::unordered_map<std::string, Value> signature;
    for (const Value input : editor_.inputs()) signature.emplace(input.name(), input);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto [entry, is_new] = signature.emplace(names[i], outputs[i]);
      if (is_new || depth_ > 0) {
        names[i] = claim_name(model_.value_names, names[i]);
      } else if (entry->second != outputs[i]) {
        unsupported("in ONNX, two values cannot share the name \"", names[i], "\"");
      }
      if (outputs[i].producer()) names_.try_emplace(outputs[i].get(), names[i]);
    }
    return names;
  }

  const std::string& name_of(Value value) {
    std::string& name = names_[value.get()];
    if (name.empty()) name = claim_name(model_.value_names, value.name());
    return name;
  }

  void declare(onnx_ValueInfoProto* proto, const std::string& name, const Type& type) {
    onnx_ValueInfoProto_set_name(proto, arena_.keep(name));
    if (type.dtype == DType::unknown) return;
    check_type(type, model_.opset);
    write_type(arena_, arena_(onnx_ValueInfoProto_mutable_type, proto), type);
  }

  /// Writes the node or constant that produces `value`, unless it is already written, and returns the value's name.
  const std::string& write_value(Value value) {
    if (const Node producer = value.producer()) {
      write_node(producer);
    } else if (!value.is_input() && written_.insert(value.get()).second) {
      write_constant(value.constant(), name_of(value));
    }
    return name_of(value);
  }

  /// Makes `name` stand for `value`, through an Identity if that has another name.
  void write_as(Value value, const std::string& name) {
    const bool is_nameable = depth_ == 0 || value.producer();
    if (is_nameable && names_.try_emplace(value.get(), name).first->second == name) {
      write_value(value);
    } else {
      write_as(apply("Identity", {value}), name);
    }
  }

  void write_constant(const Array& array, const std::string& name) {
    check_type(array.type(), model_.opset);
    if (is_map(array.kind())) unsupported("ONNX has no constants of the type ", array.type());
    if (array.kind() != Kind::sequence && !is_optional(array.kind())) {
      model_.initializers.push_back({depth_ == 0 ? nullptr : proto_, name, array});
      return;
    }
    Values parts;
    for (const Array& part : array.parts()) parts.push_back(editor_.constant(part));
    Draft node(editor_, {.op = is_optional(array.kind()) ? "Optional" : "SequenceConstruct"}, parts);
    if (parts.empty() && array.kind() == Kind::sequence) {
      node.desc = {"SequenceEmpty", {{"dtype", array.dtype()}}};
    } else if (parts.empty()) {
      node.set({"type", array});
    }
    node.desc.output_names = {name};
    write_draft(node, Node());
  }

  void write_node(Node node) {
    if (!written_.insert(node.get()).second) return;
    check_savable(node);
    const std::string domain = node.info().domain;
    const auto standard_since = domain == "ferrule" ? opset_of_later_form(node.info().op_name) : std::nullopt;
    const bool is_later_form = standard_since && *standard_since <= model_.opset;
    const bool is_foreign = domain == "ferrule" || kWithdrawnOps.contains(node.op()) ||
                            (domain.empty() && first_opset_of(node) > model_.newest_op);
    if (is_foreign && !is_later_form && write_decomposition(node)) return;

    Draft draft(editor_, NodeDesc::like(node), node.inputs());
    const Values outputs = node.outputs();
    std::ranges::transform(outputs, draft.desc.output_names.begin(),
                           [&](Value output) { return output ? name_of(output) : ""; });
    draft.inputs.resize(draft.inputs.size() - draft.desc.capture_count);
    const auto has_graph = [](const Attr& attr) { return attr.view().type() == FRL_ATTR_GRAPH; };
    require(draft.desc.capture_count == 0 || std::ranges::any_of(draft.desc.attrs, has_graph), "node \"", node.name(),
            "\" has captures but no subgraph");
    const Node origin = decomposing_.empty() ? node : decomposing_.front();
    try {
      if (is_later_form) {
        draft.desc.op = node.info().op_name;
      } else if (standard_since) {
        throw NeedsOpset("its form", *standard_since);
      } else if (domain.empty()) {
        if (first_opset_of(node) > model_.opset) throw NeedsOpset("the op", first_opset_of(node));
        downgrade(draft, outputs, model_.opset);
      } else if (*origin.info().domain == '\0') {
        // Other runtimes have the original op, but not this node of its decomposition.
        throw NeedsOpset("the op", first_opset_of(origin));
      } else {
        import_op(node);
      }
    } catch (NeedsOpset& need) {
      const std::string feature = decomposing_.empty() ? need.feature : "the op";
      need.feature = concat("node \"", origin.name(), "\" (", origin.op(), "): ", feature);
      throw;
    }
    write_draft(draft, node);
  }

  bool write_decomposition(Node node) {
    if (node.info().op == nullptr || decomposing_.size() == kMaxDecompositionDepth) return false;
    const std::optional<Values> results = editor_.decompose(node);
    if (!results) return false;
    decomposing_.push_back(node);
    for (int64_t i = 0; i < node.output_count(); ++i) {
      if (node.output(i) && (*results)[i]) write_as((*results)[i], name_of(node.output(i)));
    }
    decomposing_.pop_back();
    return true;
  }

  /// Records a custom op's domain, and the types of its outputs for readers that lack it.
  void import_op(Node node) {
    const frl_node_info info = node.info();
    const int64_t version = std::max<int64_t>(info.op != nullptr ? info.op->version : info.version, 1);
    if (model_.op_versions.try_emplace(node.op(), version).first->second != version) {
      unsupported("an ONNX file cannot hold two versions of ", node.op());
    }
    int64_t& imported = model_.imports[info.domain];
    imported = std::max({imported, version, info.version});
    for (const Value output : node.outputs()) {
      if (!output || output.dtype() == DType::unknown) continue;
      declare(arena_(onnx_GraphProto_add_value_info, proto_), name_of(output), output.type());
    }
  }

  /// `original` is the node that the draft was made from, if there is one.
  void write_draft(const Draft& node, Node original) {
    // ONNX needs nodes in topological order, so this node is added to the graph only after its inputs are written.
    onnx_NodeProto* proto = arena_(onnx_NodeProto_new);
    node.desc.with_c([&](const frl_node_desc* desc) {
      onnx_NodeProto_set_op_type(proto, arena_.keep(desc->op_name));
      if (*desc->domain != '\0') onnx_NodeProto_set_domain(proto, arena_.keep(desc->domain));
    });
    if (!node.desc.name.empty()) {
      onnx_NodeProto_set_name(proto, arena_.keep(claim_name(model_.node_names, node.desc.name)));
    }
    for (const Value input : node.inputs) {
      arena_(onnx_NodeProto_add_input, proto, arena_.keep(input ? write_value(input) : ""));
    }
    for (const std::string& name : node.desc.output_names) arena_(onnx_NodeProto_add_output, proto, arena_.keep(name));
    for (const Attr& attr : node.desc.attrs) {
      onnx_AttributeProto* entry = arena_(onnx_NodeProto_add_attribute, proto);
      onnx_AttributeProto_set_name(entry, arena_.keep(attr.name()));
      onnx_AttributeProto_set_type(entry, write_attribute(entry, attr.view(), node.desc.op, original));
    }
    const size_t count = list(onnx_GraphProto_node, proto_).size();
    arena_(onnx_GraphProto_resize_node, proto_, count + 1)[count] = proto;
  }

  /// Returns the attribute's type.
  int32_t write_attribute(onnx_AttributeProto* proto, AttrView attr, std::string_view op, Node original) {
    switch (attr.type()) {
      case FRL_ATTR_INT: onnx_AttributeProto_set_i(proto, attr.as<int64_t>()); return onnx_AttributeProto_INT;
      case FRL_ATTR_FLOAT: onnx_AttributeProto_set_f(proto, attr.as<float>()); return onnx_AttributeProto_FLOAT;
      case FRL_ATTR_INTS:
        for (const int64_t item : attr.as<Ints>()) arena_(onnx_AttributeProto_add_ints, proto, item);
        return onnx_AttributeProto_INTS;
      case FRL_ATTR_FLOATS:
        for (const double item : attr.as<Floats>()) arena_(onnx_AttributeProto_add_floats, proto, item);
        return onnx_AttributeProto_FLOATS;
      case FRL_ATTR_STRINGS:
        for (const std::string& item : attr.as<Strings>())
          arena_(onnx_AttributeProto_add_strings, proto, arena_.keep(item));
        return onnx_AttributeProto_STRINGS;
      case FRL_ATTR_ARRAY: return write_array_attribute(proto, attr.as<Array>(), op == "Optional");
      case FRL_ATTR_GRAPH: {
        onnx_GraphProto* graph = arena_(onnx_AttributeProto_mutable_g, proto);
        onnx_GraphProto_set_name(graph, arena_.keep(attr.name()));
        const Values inputs = original.inputs();
        GraphWriter(model_, with_input_types(attr.as<Graph>(), original), graph, depth_ + 1)
            .write(this, {inputs.end() - original.info().capture_count, inputs.end()});
        return onnx_AttributeProto_GRAPH;
      }
      default: onnx_AttributeProto_set_s(proto, arena_.keep(attr.as<std::string>())); return onnx_AttributeProto_STRING;
    }
  }

  /// An array attribute is written as a type if its op is Optional or it is not dense, and otherwise as a tensor.
  int32_t write_array_attribute(onnx_AttributeProto* proto, const Array& array, bool of_optional) {
    if (of_optional || array.kind() != Kind::dense) {
      if (!of_optional && array.part_count() != 0) unsupported("ONNX has no attributes of the type ", array.type());
      Type type(array.dtype(), array.kind());
      if (of_optional && is_optional(type.kind)) type.kind = type.kind == Kind::optional ? Kind::dense : Kind::sequence;
      write_type(arena_, arena_(onnx_AttributeProto_mutable_tp, proto), type);
      return onnx_AttributeProto_TYPE_PROTO;
    }
    embed_tensor(arena_, arena_(onnx_AttributeProto_mutable_t, proto), "", model_.arrays.emplace_back(array));
    return onnx_AttributeProto_TENSOR;
  }

  Export& model_;
  Arena& arena_;
  GraphBuilder editor_;
  onnx_GraphProto* proto_;
  int depth_;
  /// The nodes whose decompositions are being written, the outermost first.
  std::vector<Node> decomposing_;
  std::unordered_map<const frl_value*, std::string> names_;
  /// The nodes and constants that have been written.
  std::unordered_set<const void*> written_;
};

}  // namespace

onnx_GraphProto* write_graph(Export& model, const Graph& graph) {
  onnx_GraphProto* proto = model.arena(onnx_GraphProto_new);
  GraphWriter(model, with_defaults_as_inputs(model, graph), proto, 0).write(nullptr, {});
  return proto;
}

}  // namespace ferrule::formats::onnx
