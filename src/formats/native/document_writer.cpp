/// The text is laid out by hand: one line for each input, constant, node and output, so that it reads and diffs well.
#include <map>

#include "native/document.hpp"
#include "native/elements.hpp"

namespace ferrule::formats::native {
namespace {

std::string member(std::string_view key, const std::string& value) { return concat(quote(key), ": ", value); }
std::string object(const Strings& members) { return concat("{", join(members, ", "), "}"); }

template <class Items, class Encode>
Strings each(const Items& items, Encode encode) {
  Strings encoded;
  for (const auto& item : items) encoded.push_back(encode(item));
  return encoded;
}

template <class Items, class Encode>
std::string list(const Items& items, Encode encode) {
  return concat("[", join(each(items, encode), ", "), "]");
}

/// One item to a line, between two `brackets`, for a value that is itself `depth` levels in.
std::string block(std::string_view brackets, const Strings& items, int depth) {
  if (items.empty()) return std::string(brackets);
  const std::string margin = "\n" + std::string(2 * depth, ' ');
  return concat(brackets.substr(0, 1), margin, "  ", join(items, concat(",", margin, "  ")), margin,
                brackets.substr(1));
}

std::string reference(Value value) { return value ? quote(value.name()) : "null"; }

class GraphEncoder {
 public:
  /// `version` is raised to what the graph needs.
  GraphEncoder(const StoreTensor& store, int nesting, int64_t& version)
      : store_(store), nesting_(nesting), version_(version) {
    if (nesting > kMaxNesting) unsupported("subgraphs are nested more than ", kMaxNesting, " deep");
  }

  std::string encode(const Graph& graph) {
    const int depth = 1 + 2 * nesting_;
    Strings members;
    const auto section = [&](const char* key, const char* brackets, const Strings& items) {
      if (!items.empty()) members.push_back(member(key, block(brackets, items, depth + 1)));
    };
    // JSON objects have no key order, so the keys are sorted to make loading and saving reproduce the same document.
    auto metadata = graph.metadata();
    add_declared_shapes(graph, metadata);
    for (const Value constant : graph.defaults())
      metadata.emplace_back(concat(kDefaultPrefix, constant.name()), object(type_members(constant.fed_type())));
    std::ranges::sort(metadata);
    section("metadata", "{}",
            each(metadata, [](const auto& entry) { return member(entry.first, quote(entry.second)); }));
    section("inputs", "[]",
            each(graph.inputs(), [&](Value input) { return named(input, type_members(input.type())); }));
    section("constants", "[]", each(graph.constants(), [&](Value constant) {
              return named(constant, array_members(constant.name(), constant.constant()));
            }));
    section("nodes", "[]", each(graph.nodes(), [&](Node node) { return encode_node(node); }));
    const Strings names = graph.output_names();
    auto name = names.begin();
    section("outputs", "[]", each(graph.outputs(), [&](Value output) {
              return object({member("name", quote(*name++)), member("value", reference(output))});
            }));
    return block("{}", members, depth);
  }

 private:
  static std::string named(Value value, Strings members) {
    members.insert(members.begin(), member("name", reference(value)));
    return object(members);
  }

  /// Adds a metadata entry for each output whose declared shape differs from the inferred one.
  static void add_declared_shapes(const Graph& graph, std::vector<std::pair<std::string, std::string>>& metadata) {
    const auto spell = [](Dim dim) { return dim.known() ? concat(dim.value()) : quote(label_of(dim)); };
    const std::vector<Type> declared = graph.declared_output_types();
    const Strings names = graph.output_names();
    std::set<std::string> done;
    for (size_t i = 0; const Value output : graph.outputs()) {
      const std::string text = list(declared[i].shape, spell);
      if (text != list(output.type().shape, spell) && done.insert(names[i]).second)
        metadata.emplace_back(concat(kDeclaredShapePrefix, names[i]), text);
      ++i;
    }
  }

  std::string encode_dim(Dim dim) {
    if (dim.known()) return concat(dim.value());
    if (dim.get() == FRL_DIM_UNKNOWN) return "null";
    Strings members{member("symbol", concat(symbols_.try_emplace(dim.get(), symbols_.size()).first->second))};
    if (const std::string label = label_of(dim); !label.empty()) members.push_back(member("label", quote(label)));
    return object(members);
  }

  Strings dtype_and_kind(DType dtype, Kind kind) {
    if (is_map(kind)) version_ = std::max<int64_t>(version_, 2);
    Strings members;
    if (kind != Kind::dense) members.push_back(member("kind", quote(to_string(kind))));
    if (dtype != DType::unknown) members.push_back(member("dtype", quote(to_string(dtype))));
    return members;
  }

  Strings type_members(const Type& type) {
    Strings members = dtype_and_kind(type.dtype, type.kind);
    if (type.ranked) members.push_back(member("shape", list(type.shape, [&](Dim dim) { return encode_dim(dim); })));
    return members;
  }

  Strings array_members(const std::string& name, const Array& array) {
    const Kind kind = array.kind();
    Strings members = dtype_and_kind(array.dtype(), kind);
    if (!is_container(kind)) {
      members.push_back(member("shape", list(array.dims(), concat<int64_t>)));
    }
    if (kind != Kind::dense) {
      members.push_back(
          member("parts", list(array.parts(), [&](const Array& part) { return object(array_members(name, part)); })));
    } else if (store_ && array.dtype() != DType::string) {
      members.push_back(member("tensor", quote(store_(name, array))));
    } else {
      members.push_back(member("data", encode_elements(array)));
    }
    return members;
  }

  /// Encodes an attribute as an object with a single key, which names the attribute's type.
  std::string encode_attr(AttrView attr) {
    const auto typed = [](const char* type, const std::string& value) { return object({member(type, value)}); };
    switch (attr.type()) {
      case FRL_ATTR_INT: return typed("int", concat(attr.as<int64_t>()));
      case FRL_ATTR_FLOAT: return typed("float", encode_float(attr.as<double>()));
      case FRL_ATTR_INTS: return typed("ints", list(attr.as<Ints>(), concat<int64_t>));
      case FRL_ATTR_FLOATS: return typed("floats", list(attr.as<Floats>(), encode_float));
      case FRL_ATTR_STRINGS: return typed("strings", list(attr.as<Strings>(), encode_bytes));
      case FRL_ATTR_ARRAY: return typed("array", object(array_members(std::string(attr.name()), attr.as<Array>())));
      case FRL_ATTR_GRAPH: return typed("graph", GraphEncoder(store_, nesting_ + 1, version_).encode(attr.as<Graph>()));
      default: return typed("string", encode_bytes(attr.as<std::string>()));
    }
  }

  std::string encode_node(Node node) {
    check_savable(node);
    const frl_node_info info = node.info();
    const bool is_custom = *info.domain != '\0';
    Strings members{member("op", quote(node.op()))};
    if (is_custom || info.version != FRL_ONNX_OPSET) members.push_back(member("version", concat(info.version)));
    if (*info.name != '\0') members.push_back(member("name", quote(info.name)));
    members.push_back(member("inputs", list(node.inputs(), reference)));
    if (info.capture_count != 0) members.push_back(member("captures", concat(info.capture_count)));
    members.push_back(member("outputs", list(node.outputs(), reference)));
    if (is_custom || info.op == nullptr) {
      const auto encode_type = [&](Value output) { return object(type_members(output ? output.type() : Type())); };
      members.push_back(member("types", list(node.outputs(), encode_type)));
    }
    Attrs given = node.attrs().given();
    std::ranges::sort(given, {}, &Attr::name);
    const Strings attrs = each(given, [&](const Attr& attr) { return member(attr.name(), encode_attr(attr.view())); });
    if (!attrs.empty()) members.push_back(member("attrs", object(attrs)));
    return object(members);
  }

  const StoreTensor& store_;
  int nesting_;
  int64_t& version_;
  std::map<frl_dim, size_t> symbols_;
};

}  // namespace

std::string write_document(const Graph& graph, const StoreTensor& store) {
  int64_t version = 1;
  const std::string body = GraphEncoder(store, 0, version).encode(graph);
  const Strings members{member("format", quote(kFormatName)), member("version", concat(version)),
                        member("graph", body)};
  return block("{}", members, 0) + "\n";
}

}  // namespace ferrule::formats::native
