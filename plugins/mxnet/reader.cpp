#include "reader.hpp"

#include <ferrule/cpp/catalog.hpp>
#include <set>

#include "extensions/ops.hpp"
#include "inputs.hpp"

namespace ferrule::mxnet {
namespace {

/// Up to a few names, and how many more there are.
std::string some_of(Strings names) {
  constexpr size_t kShown = 3;
  const size_t count = names.size();
  names.resize(std::min(count, kShown));
  return concat("\"", join(names, "\", \""), "\"", count > kShown ? concat(" and ", count - kShown, " more") : "");
}

class SymbolReader {
 public:
  SymbolReader(const Source& source, const Editor& editor)
      : source_(source), editor_(editor), catalog_(editor.context()), symbol_(Symbol::parse(source.bytes())) {
    const auto wanted = source.option<Strings>("outputs");
    std::vector<Entry> heads(wanted.size());
    std::ranges::transform(wanted, heads.begin(), [&](const std::string& name) { return symbol_.find(name); });
    if (!heads.empty()) symbol_.heads = heads;
    const size_t count = symbol_.nodes.size();
    used_outputs_.resize(count), rules_.resize(count), extensions_.resize(count), values_.resize(count);
  }

  void read() {
    choose_ops();
    weights_ = Weights::load(editor_.context(), source_, symbol_);
    const InputTypes types(source_, symbol_, weights_, rules_);
    add_variables(types);
    const std::vector<Values> initial = values_;
    for_each_op([&](size_t index, const SymbolNode& node) { add_op(index, node); });

    std::set<std::string> taken;
    for (const Entry head : symbol_.heads) {
      const Value value = value_of(head);
      std::string name = symbol_.name_of(head, values_[head.node].size());
      while (!taken.insert(name).second) name += '_';
      editor_.add_output(value, name);
      if (const Rule* rule = rules_[head.node]; rule != nullptr && rule->loss) {
        editor_.set_metadata("training.loss." + name, rule->loss(symbol_.nodes[head.node].settings));
      }
    }
    for_each_op([&](size_t index, const SymbolNode& node) {
      if (const std::string obstacle = obstacle_to_training(index); !obstacle.empty()) {
        editor_.set_metadata("training.obstacle",
                             concat("the MXNet node \"", node.name, "\" (", node.op, ") ", obstacle));
      }
    });
    for (const size_t index : mutated_) {
      if (initial[index][0].is_parameter()) {
        editor_.update_parameter(initial[index][0], values_[index][0]);
      } else {
        editor_.add_output(values_[index][0], symbol_.nodes[index].name + ":next");
      }
    }
    if (deferred_.empty()) return;
    editor_.context().log(FRL_LOG_WARNING,
                          concat("the MXNet nodes ", some_of(deferred_), " are translated only once their inputs' ",
                                 "shapes are known; to run them fused or convert them, give the load option shapes"));
  }

 private:
  template <class Body>
  void for_each_op(Body body) {
    for (size_t index = 0; index < symbol_.nodes.size(); ++index) {
      const SymbolNode& node = symbol_.nodes[index];
      if (used_outputs_[index] == 0 || node.is_variable()) continue;
      try {
        body(index, node);
      } catch (const Error& error) {
        throw error.within(concat("node \"", node.name, "\" (", node.op, ")"));
      }
    }
  }

  /// Finds the nodes that the outputs need and a translation for each. All unsupported nodes are reported in one error.
  void choose_ops() {
    const auto use = [&](Entry entry) {
      used_outputs_[entry.node] = std::max(used_outputs_[entry.node], entry.output + 1);
    };
    std::ranges::for_each(symbol_.heads, use);
    const auto loaded = extension_ops(catalog_);
    std::map<std::string, Strings> problems;
    for (size_t index = symbol_.nodes.size(); index-- > 0;) {
      SymbolNode& node = symbol_.nodes[index];
      if (used_outputs_[index] == 0 || node.is_variable()) continue;
      const auto report = [&](const std::string& problem) { problems[problem].push_back(node.name); };
      if (const auto extension = loaded.find(node.op); extension != loaded.end()) {
        extensions_[index] = extension->second;
      } else if (const Rule* rule = rules_[index] = Rules::all().find(node.op)) {
        for (const std::string& setting : rule->refused(node.settings)) report(concat(node.op, " with ", setting));
        node.inputs.resize(std::min(node.inputs.size(), rule->used_inputs));
      } else {
        report(concat("the op ", node.op, node.op == "Custom" ? " " + node.settings.text("op_type", "") : ""));
      }
      std::ranges::for_each(node.inputs, use);
    }
    if (problems.empty()) return;
    Strings listed;
    for (const auto& [problem, names] : problems) {
      listed.push_back(concat(problem, ", in ", some_of({names.rbegin(), names.rend()})));
    }
    throw Error(FRL_ERROR_UNSUPPORTED, concat("it needs what Ferrule does not support: ", join(listed, "; "),
                                              "; an extension library's ops need it loaded first"));
  }

  void add_variables(const InputTypes& types) {
    for_each_op([&](size_t index, const SymbolNode& node) {
      if (extensions_[index] == nullptr) return;
      for (const int input : extensions_[index]->arity(node.settings, node.inputs.size()).mutated) {
        if (symbol_.nodes[node.inputs[input].node].is_variable()) mutated_.insert(node.inputs[input].node);
      }
    });

    Strings missing, inputs;
    for (size_t index = 0; index < symbol_.nodes.size(); ++index) {
      const SymbolNode& node = symbol_.nodes[index];
      if (used_outputs_[index] == 0 || !node.is_variable()) continue;
      if (const Array array = types.is_given(node.name) ? Array() : weights_.find(node.name)) {
        values_[index] = {mutated_.contains(index) ? editor_.add_parameter(node.name, array)
                                                   : editor_.constant(array, node.name)};
        continue;
      }
      if (names_a_weight(node) && !types.is_given(node.name)) missing.push_back(node.name);
      values_[index] = {editor_.add_input(node.name, types.type_of(editor_, node, index))};
      inputs.push_back(node.name);
    }
    if (!missing.empty()) {
      const std::string cause = weights_.path.empty() ? "no .params file was given or found beside it, and it needs "
                                                      : concat("\"", weights_.path, "\" lacks ");
      throw Error(FRL_ERROR_NOT_FOUND,
                  concat(cause, some_of(missing), "; name the weights' file in the option params, ",
                         "or make these inputs by listing them in the option dtypes or shapes"));
    }
    for (const std::string& name : types.given_names()) {
      if (std::ranges::count(inputs, name) > 0) continue;
      throw Error(FRL_ERROR_NOT_FOUND, concat("it has no input \"", name, "\"; it has ", join(inputs)));
    }
  }

  /// Why training would treat the node otherwise than MXNet does, if it would.
  std::string obstacle_to_training(size_t index) const {
    const SymbolNode& node = symbol_.nodes[index];
    const Rule* rule = rules_[index];
    if (rule == nullptr) return {};
    if (rule->is_untrainable && rule->is_untrainable(node.settings)) return "has a training form that is not supported";
    if (rule->loss && std::ranges::count(symbol_.heads, index, &Entry::node) == 0) {
      return "defines a loss, but is no output, which the load option outputs can make it";
    }
    const bool tracks_statistics = lowercase(node.op).find("batch") != std::string::npos && node.inputs.size() == 5 &&
                                   !node.settings.flag("use_global_stats");
    if (tracks_statistics && std::ranges::count(deferred_, node.name) > 0) {
      return "tracks statistics only if its input's rank is known, which the load option shapes can give";
    }
    return {};
  }

  Value value_of(Entry entry) const {
    const Values& outputs = values_[entry.node];
    require(entry.output < outputs.size(), "\"", symbol_.nodes[entry.node].name, "\" has no output ", entry.output);
    return outputs[entry.output];
  }

  void add_op(size_t index, const SymbolNode& node) {
    Values inputs;
    for (const Entry entry : node.inputs) inputs.push_back(value_of(entry));
    if (extensions_[index] != nullptr) {
      values_[index] = extensions_[index]->add_to(editor_, node, inputs, source_.option<int64_t>("seed"));
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i] != value_of(node.inputs[i])) values_[node.inputs[i].node][node.inputs[i].output] = inputs[i];
      }
      return;
    }
    const Op op(editor_, node, std::move(inputs), symbol_.numpy);
    if (auto outputs = rules_[index]->apply(op)) {
      values_[index] = std::move(*outputs);
    } else {
      values_[index] = op.defer(used_outputs_[index]);
      deferred_.push_back(node.name);
    }
  }

  const Source& source_;
  const Editor& editor_;
  const Catalog catalog_;  // Keeps the extensions loaded.
  Symbol symbol_;
  Weights weights_;
  std::set<size_t> mutated_;  // The variables that extension ops change.
  Strings deferred_;

  // For each node:
  std::vector<size_t> used_outputs_;  // How many of its outputs are needed, counting up to the last that is.
  std::vector<const Rule*> rules_;
  std::vector<const ExtensionOp*> extensions_;
  std::vector<Values> values_;
};

}  // namespace

bool looks_like_symbol(std::string_view bytes) {
  const size_t start = bytes.find_first_not_of("\xEF\xBB\xBF \t\r\n");  // A byte order mark too.
  return start != std::string_view::npos && bytes[start] == '{' && bytes.find('\0') == std::string_view::npos &&
         bytes.find("\"heads\"") != std::string_view::npos && bytes.find("\"arg_nodes\"") != std::string_view::npos;
}

void read_symbol(const Source& source, Editor& editor) { SymbolReader(source, editor).read(); }

}  // namespace ferrule::mxnet
