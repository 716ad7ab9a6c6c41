#include "inputs.hpp"

namespace ferrule::mxnet {
namespace {

/// Reads NAME=WORD,WORD,... The command line splits such a list at its commas, so an item without '=' continues it.
std::map<std::string, Strings> words_by_name(const Source& source, const char* option) {
  std::map<std::string, Strings> result;
  Strings* words = nullptr;
  for (const std::string& item : source.option<Strings>(option)) {
    const size_t equals = item.find('=');
    if (equals != std::string::npos) words = &result[item.substr(0, equals)];
    require(words != nullptr, "the option ", option, " takes NAME=VALUE, not \"", item, "\"");
    for (std::string& word : split(item.substr(equals + 1), "()[], '\"")) words->push_back(std::move(word));
  }
  return result;
}

}  // namespace

InputTypes::InputTypes(const Source& source, const Symbol& symbol, const Weights& weights,
                       const std::vector<const Rule*>& rules)
    : shapes_(words_by_name(source, "shapes")), dtypes_(words_by_name(source, "dtypes")), needs_(symbol.nodes.size()) {
  const size_t count = symbol.nodes.size();
  std::vector<Array> arrays(count);
  std::vector<bool> varies(count);
  const auto entry_varies = [&](Entry entry) -> bool { return varies[entry.node]; };
  for (size_t i = 0; i < count; ++i) {
    const SymbolNode& node = symbol.nodes[i];
    if (node.is_variable()) arrays[i] = weights.find(node.name);
    varies[i] = node.is_variable() ? !arrays[i] : std::ranges::any_of(node.inputs, entry_varies);
  }

  for (size_t i = count; i-- > 0;) {
    const SymbolNode& node = symbol.nodes[i];
    if (rules[i] == nullptr || node.inputs.empty()) continue;
    const Array weight = node.inputs.size() > 1 ? arrays[node.inputs[1].node] : Array();
    Use use{node.settings, needs_[i].dims, weight ? Ints(weight.dims().begin(), weight.dims().end()) : Ints(),
            std::ranges::count_if(node.inputs, entry_varies) == 1};
    for (; rules[i]->needs && use.input < node.inputs.size(); ++use.input) {
      Dims& dims = needs_[node.inputs[use.input].node].dims;
      try {
        if (!dims && node.inputs[use.input].output == 0) dims = rules[i]->needs(use);
      } catch (const Error& error) {
        throw error.within(concat("node \"", node.name, "\" (", node.op, ")"));
      }
    }
    // An input takes the dtype of its node's weights. Vectors are ignored, because normalisation weights are float32
    // even in a float16 model.
    const bool weighted = weight && weight.rank() > 1 && kFloats.contains(weight.dtype());
    DType& dtype = needs_[node.inputs[0].node].dtype;
    if (dtype == DType::unknown && rules[i]->keeps_dtype) dtype = weighted ? weight.dtype() : needs_[i].dtype;
  }
}

Strings InputTypes::given_names() const {
  Strings names;
  for (const auto* given : {&shapes_, &dtypes_}) {
    for (const auto& [name, words] : *given) names.push_back(name);
  }
  return names;
}

Type InputTypes::type_of(const Editor& editor, const SymbolNode& variable, size_t index) const {
  const Need& need = needs_[index];
  const Settings& hints = variable.settings;
  Type type(hints.dtype("__dtype__", need.dtype != DType::unknown ? need.dtype : DType::float32),
            kind_from_code(std::max<int64_t>(hints.integer("__storage_type__", 0), 0)));
  if (const auto given = dtypes_.find(variable.name); given != dtypes_.end()) {
    for (const std::string& word : given->second) {
      if (word == "csr" || word == "row_sparse") {
        type.kind = word == "csr" ? Kind::csr : Kind::row_sparse;
      } else {
        type.dtype = dtype_named(word);
      }
    }
  }

  const auto add_open_dim = [&] {
    type.shape.push_back(editor.symbol(concat(variable.name, "_d", type.shape.size())));
  };
  if (const auto given = shapes_.find(variable.name); given != shapes_.end()) {
    type.ranked = true;
    for (const std::string& word : given->second) {
      if (word == "None" || word == "-1" || word == "?") {
        add_open_dim();
      } else if (word.find_first_of("-0123456789") != 0) {
        type.shape.push_back(editor.symbol(word));
      } else {
        const int64_t size = Settings({"shapes=" + word}).integer("shapes");
        require(size >= 0, "the option shapes gives \"", variable.name, "\" a size of ", size);
        type.shape.emplace_back(size);
      }
    }
    return type;
  }
  // A declared shape comes from some training batch, so only its rank can be trusted.
  const Ints declared(hints.integers("__shape__").size(), kOpen);
  type.ranked = need.dims || !declared.empty();
  for (const int64_t size :
       need.dims && (declared.empty() || declared.size() == need.dims->size()) ? *need.dims : declared) {
    if (size < 0) {
      add_open_dim();
    } else {
      type.shape.emplace_back(size);
    }
  }
  return type;
}

}  // namespace ferrule::mxnet
