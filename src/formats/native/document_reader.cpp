#include <map>
#include <unordered_map>

#include "native/document.hpp"
#include "native/elements.hpp"

namespace ferrule::formats::native {
namespace {

Kind kind_named(const std::string& name) {
  for (int32_t code = FRL_KIND_DENSE; code <= FRL_KIND_STRING_MAP; ++code) {
    if (name == to_string(Kind{code})) return Kind{code};
  }
  fail("\"", name, "\" is no kind");
}

Type dtype_and_kind(Json json) {
  Type type;
  if (const auto name = json.find("kind")) type.kind = kind_named(name->text());
  if (const auto name = json.find("dtype")) {
    type.dtype = dtype_named(name->text());
    require(type.dtype != DType::unknown, "\"", name->text(), "\" is no dtype");
  }
  return type;
}

/// Counts the nodes of a graph and its subgraphs, which is much cheaper than adding them to an editor.
int64_t count_nodes(Json graph) {
  int64_t count = 0;
  for (const Json node : graph.items_at("nodes")) {
    ++count;
    for (const Json attr : node.members_at("attrs")) {
      if (const auto subgraph = attr.is_object() ? attr.find("graph") : std::nullopt) count += count_nodes(*subgraph);
    }
  }
  return count;
}

class GraphDecoder {
 public:
  GraphDecoder(const Editor& editor, const LoadTensor& load, int nesting)
      : editor_(editor), context_(editor.context()), load_(load), nesting_(nesting) {
    require(nesting <= kMaxNesting, "subgraphs are nested more than ", kMaxNesting, " deep");
  }

  void decode(Json graph) {
    graph.allow_keys({"metadata", "inputs", "constants", "nodes", "outputs"});
    for (const Json entry : graph.members_at("metadata")) {
      if (entry.key().starts_with(kDeclaredShapePrefix) || entry.key().starts_with(kDefaultPrefix)) continue;
      editor_.set_metadata(checked_text(entry.key()), entry.text());
    }
    for (const Json input : graph.items_at("inputs")) {
      const std::string name = input.at("name").text();
      define(name, about("input", name, [&] { return editor_.add_input(name, decode_type(input)); }));
    }
    for (const Json constant : graph.items_at("constants")) {
      const std::string name = constant.at("name").text();
      define(name, about("constant", name, [&] { return editor_.constant(decode_array(constant, 0), name); }));
    }
    for (const Json entry : graph.members_at("metadata")) {
      if (entry.key().starts_with(kDefaultPrefix))
        declare_default(checked_text(entry.key().substr(kDefaultPrefix.size())), entry.string());
    }
    for (const Json node : graph.items_at("nodes")) decode_node(node);
    for (const Json output : graph.items_at("outputs")) {
      output.allow_keys({"name", "value"});
      const std::string name = output.at("name").text();
      editor_.add_output(find(output.at("value")), name);
      const std::optional<Json> metadata = graph.find("metadata");
      if (const auto shape = metadata ? metadata->find(concat(kDeclaredShapePrefix, name)) : std::nullopt)
        declare_last_output(shape->string());
    }
  }

 private:
  void declare_last_output(std::string_view shape) {
    const JsonDocument document(context_, shape, "a declared shape");
    Type type(DType::unknown, Shape());
    for (const Json dim : document.root().items())
      type.shape.push_back(dim.is_string() ? editor_.symbol(dim.text()) : Dim(dim.integer()));
    editor_.declare_output(editor_.info().output_count - 1, type);
  }

  /// Marks the constant `name` as the default of an input. A name that the graph lacks is ignored, because release
  /// 0.1.0 keeps the metadata entry even when it has removed the constant.
  void declare_default(const std::string& name, std::string_view type) {
    const auto found = values_.find(name);
    if (found == values_.end()) return;
    const JsonDocument document(context_, type, "the type of a default");
    editor_.declare_default(found->second, decode_type(document.root()));
  }

  void define(const std::string& name, Value value) {
    require(values_.emplace(name, value).second, "\"", name, "\" is defined twice");
  }

  Value find(Json name) const {
    const auto found = values_.find(name.string());
    if (found == values_.end()) fail("\"", name.text(), "\" is not defined before it is used");
    return found->second;
  }

  Dim decode_dim(Json json) {
    if (json.is_null()) return editor_.symbol();
    if (!json.is_object()) {
      require(json.integer() >= 0, "the size ", json.integer(), " is negative");
      return json.integer();
    }
    json.allow_keys({"symbol", "label"});
    const auto [entry, is_new] = symbols_.try_emplace(json.at("symbol").integer());
    const std::optional<Json> label = json.find("label");
    if (is_new) entry->second = editor_.symbol(label ? label->text() : "");
    return entry->second;
  }

  Type decode_type(Json json) {
    json.allow_keys({"name", "kind", "dtype", "shape"});
    Type type = dtype_and_kind(json);
    type.ranked = json.find("shape").has_value();
    for (const Json dim : json.items_at("shape")) type.shape.push_back(decode_dim(dim));
    return type;
  }

  Array decode_array(Json json, int depth) {
    require(depth <= 2, "arrays are nested deeper than in an optional sequence");
    json.allow_keys({"name", "kind", "dtype", "shape", "data", "tensor", "parts"});
    Type type = dtype_and_kind(json);
    require(type.dtype != DType::unknown, "the array has no dtype");
    const bool has_shape = !is_container(type.kind);
    const Ints dims = has_shape ? json.at("shape").integers() : Ints();
    checked_count(dims);
    if (type.kind != Kind::dense) {
      if (has_shape) type = {type.dtype, to_shape(dims), type.kind};
      std::vector<Array> parts;
      for (const Json part : json.at("parts").items()) parts.push_back(decode_array(part, depth + 1));
      return Array::compose(context_, type, parts);
    }
    const std::optional<Json> key = json.find("tensor");
    if (!key) return decode_elements(context_, type.dtype, dims, json.at("data"));
    require(load_ != nullptr, "its elements are in a .ferrule file");
    return load_(key->text(), type.dtype, dims);
  }

  Attr decode_attr(const std::string& name, Json json) {
    const std::vector<Json> members = json.members();
    require(members.size() == 1, "it must have one key, which is its type");
    const Json value = members[0];
    const std::string_view type = value.key();
    if (type == "int") return {name, value.integer()};
    if (type == "float") return {name, decode_float(value)};
    if (type == "string") return {name, decode_bytes(value)};
    if (type == "ints") return {name, value.integers()};
    if (type == "array") return {name, decode_array(value, 0)};
    if (type == "floats") {
      Floats floats;
      for (const Json item : value.items()) floats.push_back(decode_float(item));
      return {name, std::move(floats)};
    }
    if (type == "strings") {
      Strings strings;
      for (const Json item : value.items()) strings.push_back(decode_bytes(item));
      const auto has_nul = [](const std::string& text) { return text.find('\0') != std::string::npos; };
      require(std::ranges::none_of(strings, has_nul), "a string in a list has a NUL");
      return {name, std::move(strings)};
    }
    require(type == "graph", "\"", type, "\" is no type of attribute");
    const GraphBuilder subgraph(context_, {}, FRL_EDITOR_DEFER_ERRORS);
    GraphDecoder(subgraph, load_, nesting_ + 1).decode(value);
    return {name, subgraph.finish()};
  }

  void decode_node(Json json) {
    NodeDesc desc{.op = json.at("op").text()};
    Values inputs;
    std::vector<Type> hints;
    about("a node of", desc.op, [&] {
      json.allow_keys({"op", "version", "name", "inputs", "captures", "outputs", "types", "attrs"});
      if (const auto version = json.find("version")) desc.version = version->integer();
      if (const auto name = json.find("name")) desc.name = name->text();
      if (const auto captures = json.find("captures")) desc.capture_count = captures->integer();
      if (desc.version == 0 && desc.op.find("::") == std::string::npos) desc.version = FRL_ONNX_OPSET;
      for (const Json input : json.items_at("inputs")) inputs.push_back(input.is_null() ? Value() : find(input));
      for (const Json output : json.at("outputs").items())
        desc.output_names.push_back(output.is_null() ? "" : output.text());
      for (const Json type : json.items_at("types")) hints.push_back(decode_type(type));
      require(hints.size() <= desc.output_names.size(), "it has more types than outputs");
      for (const Json attr : json.members_at("attrs")) {
        const std::string name = checked_text(attr.key());
        desc.attrs.push_back(about("attribute", name, [&] { return decode_attr(name, attr); }));
      }
    });

    const Node node = editor_.add_node(desc, inputs);
    for (size_t i = 0; i < desc.output_names.size(); ++i) {
      const Value output = node.output(i);
      if (!output) continue;
      define(desc.output_names[i], output);
      if (i < hints.size() && hints[i].dtype != DType::unknown) editor_.set_hint(output, hints[i]);
    }
  }

  Editor editor_;
  Context context_;
  const LoadTensor& load_;
  int nesting_;
  std::unordered_map<std::string, Value> values_;
  std::map<int64_t, Dim> symbols_;
};

}  // namespace

void read_document(std::string_view text, const Editor& editor, const LoadTensor& load) {
  const JsonDocument document(editor.context(), text, "document");
  const Json root = document.root();
  const std::optional<Json> format = root.is_object() ? root.find("format") : std::nullopt;
  require(format || !root.is_object() || !root.find("arg_nodes"), "it is an MXNet symbol: load the plugin mxnet first");
  require(format && format->string() == kFormatName, R"(it is no Ferrule graph: it lacks "format": "ferrule")");
  const int64_t version = root.at("version").integer();
  require(version > 0, "there is no format version ", version);
  if (version > kFormatVersion) {
    unsupported("the file has format version ", version, ", and this release reads up to version ", kFormatVersion);
  }
  root.allow_keys({"format", "version", "graph"});
  require(count_nodes(root.at("graph")) <= kMaxNodes, "the model has more than ", kMaxNodes, " nodes");
  GraphDecoder(editor, load, 0).decode(root.at("graph"));
}

}  // namespace ferrule::formats::native
