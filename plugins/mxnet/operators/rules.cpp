#include "operators/rules.hpp"

#include <cctype>
#include <ranges>

namespace ferrule::mxnet {
namespace {

/// Whether an attribute only guides training, or the choice of a device or a kernel.
bool is_hint(std::string_view key) {
  constexpr std::string_view kHints[] = {"workspace", "ctx",          "ctx_group",      "force_mirroring",
                                         "num_args",  "mirror_stage", "profiler_scope", "forward_stype"};
  return key.starts_with("__") || key.starts_with("cudnn_") || key.ends_with("lr_mult") || key.ends_with("wd_mult") ||
         key.ends_with("_calib_range") || std::ranges::count(kHints, key) > 0;
}

/// Makes "FullyConnected" and "fully_connected" equal.
std::string folded(std::string name) {
  std::erase(name, '_');
  return lowercase(std::move(name));
}

Values translate_deferred(Decomposition& d) {
  const SymbolNode node{d.attr<std::string>("op"), d.node().name(), Settings(d.attr<Strings>("attrs"))};
  const Rule* rule = Rules::all().find(node.op);
  require(rule != nullptr && rule->refused(node.settings).empty(), node.op, " with ", node.settings.pairs(),
          " is not supported");
  return rule->apply(Op(d, node, d.inputs(), d.attr<bool>("numpy"))).value_or(Values());
}

}  // namespace

Dims same_shape(const Use& use) { return use.output; }
Dims first_has_same_shape(const Use& use) { return use.input == 0 ? use.output : Dims(); }
Dims same_rank(const Use& use) { return use.output ? Ints(use.output->size(), kOpen) : Dims(); }
Dims first_has_same_rank(const Use& use) { return use.input == 0 ? same_rank(use) : Dims(); }

std::function<Dims(const Use&)> ranks(Ints of_inputs) {
  return [ranks = std::move(of_inputs)](const Use& use) {
    return use.input < ranks.size() && ranks[use.input] > 0 ? Ints(ranks[use.input], kOpen) : Dims();
  };
}

Strings Rule::refused(const Settings& settings) const {
  std::map<std::string, Strings> allowed;
  for (const std::string& attr : split(attrs, " ")) {
    const Strings words = split(attr, "=|");
    allowed[words[0]].assign(words.begin() + 1, words.end());
  }
  Strings result;
  for (const auto& [key, value] : settings.values) {
    if (!settings.has(key) || is_hint(key)) continue;
    const auto choices = allowed.find(key);
    // Numbers are normalised before the comparison, because one number can be written in several ways.
    const auto matches = [&given = value](const std::string& choice) {
      return choice == (choice.find_first_of("-0123456789") == 0 ? plain_number(given) : given);
    };
    // MXNet itself ignores whatever is given to an op that takes no attributes.
    const bool known = choices != allowed.end();
    if (known ? choices->second.empty() || std::ranges::any_of(choices->second, matches) : attrs.empty()) continue;
    result.push_back(concat(key, "=", value));
  }
  return result;
}

std::optional<Values> Rule::apply(const Op& op) const {
  const int64_t before = op.info().node_count;
  try {
    return translate(op);
  } catch (const Undecided&) {
    for (int64_t i = op.info().node_count; i-- > before;) op.remove(Node(op.info().nodes[i]));
    return std::nullopt;
  }
}

const Rules& Rules::all() {
  static const Rules table = [] {
    Rules rules;
    for (const auto add :
         {add_arithmetic, add_creation, add_detection, add_editing, add_functions, add_images, add_indexing, add_losses,
          add_movement, add_normalization, add_products, add_reductions, add_reshaping, add_sequences, add_windows}) {
      add(rules);
    }
    return rules;
  }();
  return table;
}

const Rule* Rules::find(const std::string& op) const {
  if (const auto found = by_name_.find(op); found != by_name_.end()) return found->second;
  // MXNet has two families of aliases: _npx_batch_norm for BatchNorm, and the oldest files' _MulScalar for _mul_scalar.
  const bool extension = op.starts_with("_npx_");
  if (!extension && !(op.size() > 1 && op[0] == '_' && std::isupper(static_cast<unsigned char>(op[1])))) return nullptr;
  const std::string stem = op.substr(extension ? 5 : 0);
  if (extension && by_name_.contains(stem)) return by_name_.at(stem);
  for (const auto& [name, rule] : by_name_) {
    if (folded(name) == folded(stem) || (extension && name == "_contrib_" + stem)) return rule;
  }
  return nullptr;
}

Strings Rules::names() const {
  const auto keys = std::views::keys(by_name_);
  return {keys.begin(), keys.end()};
}

Rule& Rules::add(std::string_view names, std::string attrs, std::function<Values(const Op&)> translate) {
  Rule& rule = rules_.emplace_back(std::move(attrs), std::move(translate));
  for (const std::string& name : split(names, " ")) by_name_[name] = &rule;
  return rule;
}

Rule& Rules::add(std::string_view names, std::string attrs, const std::function<Value(const Op&)>& translate) {
  return add(names, std::move(attrs), [translate](const Op& op) { return Values{translate(op)}; });
}

void register_deferred_op(Plugin& plugin) {
  const Accepts any(kNumbersAndBool, Kind::dense | Kind::csr | Kind::row_sparse);
  plugin.op("mxnet", "Deferred")
      .doc("An MXNet operator whose translation waits for the shapes of its inputs.")
      .variadic_input("inputs", any)
      .variadic_output("outputs", any)
      .required_attr<std::string>("op", "One of: " + join(Rules::all().names()))
      .attr("attrs", Strings(), "MXNet's attributes, each as KEY=VALUE.")
      .attr("numpy", false, "Whether shapes may have rank 0 and dims of 0.")
      .pure()
      .decompose(translate_deferred)
      .example({Sample::random({2, 3, 4})}, {{"op", "SwapAxis"}, {"attrs", Strings{"dim1=0", "dim2=2"}}});
}

}  // namespace ferrule::mxnet
