#include "symbol.hpp"

#include <nlohmann/json.hpp>
#include <sstream>

namespace ferrule::mxnet {
namespace {

using Json = nlohmann::json;

/// The version that MXNet assumes for a file that does not state one.
constexpr int64_t kFirstVersion = 800;

constexpr size_t kMaxNodes = 1 << 20, kMaxFileSize = 256 << 20;

/// The ops whose outputs are not called "output", or "output0", "output1" and so on if there are several.
constexpr std::pair<std::string_view, std::string_view> kOutputNames[] = {
    {"RNN", "output state_output statecell_output"},
    {"SliceChannel", "output0"},
    {"sort", "output0"},
    {"_contrib_box_nms", "output0"},
    {"_npi_norm", "output0"},
    {"_npi_average", "output0"},
    {"make_loss", "loss"},
    {"_npi_matmul", "out"},
    {"_npi_concatenate", "out"},
    {"_npi_hstack", "out"},
    {"_npi_dstack", "out"},
    {"_npi_var", "var"},
    {"_npi_std", "std"}};

/// The destructor of a `Json` with members allocates, and so would end the process when memory runs out. This one takes
/// the tree apart in place, however deep it is: on the way down, a node keeps its parent where its last member was.
struct Document {
  ~Document() {  // NOLINT(bugprone-exception-escape): it asks only for members that are there.
    Json parent;
    for (Json& node = root;;) {
      if (node.is_structured() && !node.empty()) {
        parent.swap(node.back());
        parent.swap(node);
      } else if (!parent.is_null()) {
        node = std::exchange(parent, nullptr);
        parent.swap(node.back());
        node.erase(std::prev(node.end()));
      } else {
        return;
      }
    }
  }

  Json root;
};

const Json& member(const Json& object, const char* key) {
  require(object.contains(key), "\"", key, "\" is missing");
  return object[key];
}

const Json& list_at(const Json& object, const char* key) {
  require(member(object, key).is_array(), "\"", key, "\" is not a list");
  return object[key];
}

const std::string& text_of(const Json& value, std::string_view key) {
  require(value.is_string(), "\"", key, "\" is not a string");
  const auto& text = value.get_ref<const std::string&>();
  require(text.find('\0') == std::string::npos, "\"", key, "\" has a NUL");
  return text;
}

/// An attribute of the whole graph, which is stored as ["int", N].
int64_t graph_attribute(const Json& root, const char* key, int64_t fallback) {
  if (!root.contains("attrs") || !root["attrs"].contains(key)) return fallback;
  const Json& typed = list_at(root["attrs"], key);
  require(typed.size() == 2 && typed[1].is_number_integer(), "\"", key, "\" is not an integer");
  return typed[1].get<int64_t>();
}

class SymbolParser {
 public:
  Symbol parse(const Json& root) {
    version_ = graph_attribute(root, "mxnet_version", kFirstVersion);
    symbol_.numpy = graph_attribute(root, "is_np_shape", 0) != 0;
    require(list_at(root, "nodes").size() <= kMaxNodes, "the model has more than ", kMaxNodes, " nodes");
    for (const Json& node : list_at(root, "nodes")) {
      try {
        places_.push_back(add(read_node(node)));
      } catch (const Error& error) {
        throw error.within(concat("node ", places_.size()));
      }
    }
    symbol_.heads = read_entries(list_at(root, "heads"));
    require(!symbol_.heads.empty(), "it has no heads");
    return std::move(symbol_);
  }

 private:
  std::vector<Entry> read_entries(const Json& list) const {
    std::vector<Entry> entries;
    for (const Json& item : list) {
      require(item.is_array() && (item.size() == 2 || item.size() == 3) && item[0].is_number_unsigned() &&
                  item[1].is_number_unsigned(),
              "an entry is not [node, output] or [node, output, version], in whole numbers");
      const auto node = item[0].get<size_t>(), output = item[1].get<size_t>();
      require(node < places_.size(), "an entry refers to node ", node, ", but only ", places_.size(), " precede it");
      const size_t limit = symbol_.nodes[places_[node]].is_variable() ? 1 : kMaxOutputs;
      require(output < limit, "an entry refers to output ", output, " of node ", node, ", which has no such output");
      entries.push_back({places_[node], output});
    }
    return entries;
  }

  SymbolNode read_node(const Json& json) {
    SymbolNode node{text_of(member(json, "op"), "op"), text_of(member(json, "name"), "name")};
    node.inputs = read_entries(list_at(json, "inputs"));
    for (const char* section : {"param", "attr", "attrs"}) {
      if (!json.contains(section)) continue;
      require(json[section].is_object(), "\"", section, "\" is not an object");
      for (const auto& [key, value] : json[section].items()) node.settings.values[key] = text_of(value, key);
    }
    require(!node.is_variable() || !node.name.empty(), "a variable has no name");
    require(!node.is_variable() || node.inputs.empty(), "the variable \"", node.name, "\" has inputs");

    if (node.op.starts_with("BatchNorm") && node.inputs.size() == 3) {
      for (const char* suffix : {"_moving_mean", "_moving_var"})
        node.inputs.push_back({add({"null", node.name + suffix})});
    }
    // Before MXNet 0.9.5, axis=-1 meant all axes rather than the last.
    if (version_ < 905 && node.op.starts_with("argm") && node.settings.text("axis", "") == "-1") {
      node.settings.values.erase("axis");
    }
    return node;
  }

  size_t add(SymbolNode node) {
    const size_t next = symbol_.nodes.size();
    const size_t place = node.is_variable() ? variables_.try_emplace(node.name, next).first->second : next;
    if (place == next) symbol_.nodes.push_back(std::move(node));
    return place;
  }

  Symbol symbol_;
  int64_t version_ = 0;
  std::vector<size_t> places_;  // For each of the file's nodes, its index in `symbol_.nodes`.
  std::map<std::string, size_t> variables_;
};

}  // namespace

Symbol Symbol::parse(std::string_view json) {
  require(json.size() <= kMaxFileSize, "the symbol is larger than ", kMaxFileSize >> 20, " MiB");
  try {
    Document document;
    std::istringstream stream{std::string(json)};
    stream >> document.root;  // Unlike `Json::parse`, this lets `document` free a partial tree after an error.
    require((stream >> std::ws).peek() <= 0, "the symbol is not JSON: text follows its end");
    return SymbolParser().parse(document.root);
  } catch (const Json::exception& error) {
    // The message starts with an id, and ends by quoting the file, which need not be text.
    const std::string_view message = std::strchr(error.what(), ' ') + 1;
    fail("the symbol is truncated or is not JSON in UTF-8: ", message.substr(0, message.find("; last read")));
  }
}

std::string Symbol::name_of(Entry entry, size_t output_count) const {
  const SymbolNode& node = nodes[entry.node];
  if (node.is_variable()) return node.name;
  for (const auto& [op, list] : kOutputNames) {
    const Strings names = op == node.op ? split(list, " ") : Strings();
    if (entry.output < names.size()) return concat(node.name, "_", names[entry.output]);
  }
  const bool numbered = output_count > 1 || (node.op == "topk" && node.settings.text("ret_typ", "") == "value");
  return concat(node.name, "_output", numbered ? concat(entry.output) : "");
}

Entry Symbol::find(const std::string& name) const {
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  const size_t number = std::strtoull(name.c_str() + digits, nullptr, 10) % kMaxOutputs;
  for (size_t node = 0; node < nodes.size(); ++node) {
    for (const size_t output : {size_t{0}, size_t{1}, size_t{2}, number}) {
      if (name == name_of({node, output}, 1) || name == name_of({node, output}, 2)) return {node, output};
    }
  }
  throw Error(FRL_ERROR_NOT_FOUND,
              concat("the symbol has no value \"", name, "\"; names are such as \"", name_of(heads[0], 1), "\""));
}

}  // namespace ferrule::mxnet
