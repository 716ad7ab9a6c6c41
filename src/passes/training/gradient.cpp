#include <ferrule/plugin.hpp>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "training/gradient.hpp"
#include "training/scope.hpp"

namespace ferrule::passes {
namespace {

/// A value's gradient terms are summed whenever this many have accumulated, which bounds how many are alive at once.
constexpr size_t kTermsPerSum = 8;
constexpr int kMaxDecompositionDepth = 24;

bool carries_gradient(Value value) { return !(kIntegers | DType::boolean | DType::string).contains(value.dtype()); }

Value filled_like(const Editor& editor, Value like, double number) {
  return editor.op("Expand", {editor.scalar(number, like), editor.op("Shape", {like})});
}

/// The nodes that were added since the editor had `count`.
std::vector<Node> nodes_after(const Editor& editor, int64_t count) {
  const frl_graph_info graph = editor.info();
  return std::vector<Node>(graph.nodes + count, graph.nodes + graph.node_count);
}

/// Sorts nodes topologically. An editor lists them in the order of addition, so a replacement comes after its users.
std::vector<Node> in_running_order(const std::vector<Node>& nodes) {
  std::unordered_set<const frl_node*> seen;
  std::vector<Node> order;
  // The depth-first stack: each node, with the index of the next input to visit.
  std::vector<std::pair<Node, int64_t>> open;
  const auto visit = [&](Node node) {
    if (node && seen.insert(node.get()).second) open.emplace_back(node, 0);
  };
  for (const Node root : nodes) {
    for (visit(root); !open.empty();) {
      auto& [node, next] = open.back();
      if (next == node.input_count()) {
        order.push_back(node);
        open.pop_back();
      } else if (const Value input = node.input(next++)) {
        visit(input.producer());
      }
    }
  }
  return order;
}

/// One sweep of reverse-mode differentiation.
class Backward {
 public:
  Backward(const Editor& editor, const Values& sources) : editor_(editor) {
    for (const Value source : sources) {
      if (carries_gradient(source)) terms_.try_emplace(source.get());
    }
  }

  /// Sends the gradients `seeds` of `results` back through `nodes`, which are in running order.
  void sweep(const std::vector<Node>& nodes, const Values& results, const Values& seeds, int depth = 0) {
    for (const Node node : nodes) {
      if (!has_varying_input(node) || node.is("ferrule::StopGradient")) continue;
      for (const Value output : node.outputs()) {
        if (output && carries_gradient(output)) terms_.try_emplace(output.get());
      }
    }
    add_terms(results, seeds);
    for (const Node node : nodes | std::views::reverse) {
      if (has_varying_input(node)) step(node, depth);
    }
  }

  /// Returns the sum of the value's gradient terms so far, or an empty Value if there are none.
  Value gradient(Value value) {
    if (!varies(value)) return {};
    Values& terms = terms_.at(value.get());
    if (terms.size() > 1) terms = {editor_.op("Sum", terms)};
    return terms.empty() ? Value() : terms.front();
  }

  /// Replaces each impure node that was differentiated through its decomposition with that decomposition. If both ran,
  /// they could disagree, for example by drawing different random numbers.
  void replace_decomposed_effects() const {
    for (const auto& [node, results] : decomposed_effects_ | std::views::reverse) editor_.replace(node, results);
  }

 private:
  bool varies(Value value) const { return terms_.contains(value.get()); }
  bool has_varying_input(Node node) const {
    return std::ranges::any_of(node.inputs(), [&](Value input) { return varies(input); });
  }

  void add_terms(const Values& values, const Values& terms) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (!terms[i] || !varies(values[i])) continue;
      Values& waiting = terms_.at(values[i].get());
      waiting.push_back(terms[i]);
      if (waiting.size() == kTermsPerSum) gradient(values[i]);
    }
  }

  void step(Node node, int depth) {
    Values output_grads = node.outputs();
    for (Value& output : output_grads) output = gradient(output);
    if (std::ranges::count(output_grads, Value()) == std::ssize(output_grads)) return;

    const Values inputs = node.inputs();
    std::vector<uint8_t> wanted(inputs.size());
    std::ranges::transform(inputs, wanted.begin(), [&](Value input) { return varies(input); });
    if (const auto input_grads = editor_.differentiate(node, output_grads, wanted)) {
      add_terms(inputs, *input_grads);
    } else {
      step_through_decomposition(node, output_grads, depth);
    }
  }

  void step_through_decomposition(Node node, const Values& output_grads, int depth) {
    if (depth == kMaxDecompositionDepth) fail("the decomposition of ", label(node), " never ends");
    const int64_t old_count = editor_.info().node_count;
    const std::optional<Values> results = editor_.decompose(node);
    if (!results) {
      const char* reason = node.info().op == nullptr
                               ? "no loaded plugin provides the op"
                               : "the op has no gradient rule, and no decomposition for these inputs";
      throw Error(FRL_ERROR_UNSUPPORTED, concat("cannot differentiate ", label(node), ": ", reason));
    }
    sweep(nodes_after(editor_, old_count), *results, output_grads, depth + 1);
    if (!node.is_pure()) decomposed_effects_.emplace_back(node, *results);
  }

  Editor editor_;
  /// The gradient terms collected so far. Every value that depends on the sources has an entry.
  std::unordered_map<const frl_value*, Values> terms_;
  std::vector<std::pair<Node, Values>> decomposed_effects_;
};

Value seed_for(const Pass& pass, Scope& scope, Value of) {
  const auto name = pass.option<std::string>("seed");
  if (name.empty()) return {};
  const Type wanted = of.type();
  if (!scope.find(name)) scope.add(name, pass.add_input(name, wanted));

  const Value seed = scope.find(name);
  const Type given = seed.type();
  const auto may_agree = [](Dim a, Dim b) { return !conflict(a, b); };
  require((given.dtype == wanted.dtype || given.dtype == DType::unknown || wanted.dtype == DType::unknown) &&
              (!given.ranked || !wanted.ranked || std::ranges::equal(given.shape, wanted.shape, may_agree)),
          "the seed \"", name, "\" is ", given, ", but \"", of.name(), "\" is ", wanted);
  return seed;
}

void append_gradients(Pass& pass) {
  Scope scope(pass);
  const Value of = scope.at(pass.option<std::string>("of"));
  const auto names = pass.option<Strings>("wrt");
  Values sources(names.size());
  std::ranges::transform(names, sources.begin(), [&](const std::string& name) { return scope.at(name); });

  differentiate(pass, of, seed_for(pass, scope, of), sources, [&](const Values& gradients) {
    for (size_t i = 0; i < names.size(); ++i) {
      pass.add_output(gradients[i], scope.add(names[i] + "_grad", gradients[i]));
      pass.count_match();
    }
  });
}

}  // namespace

void differentiate(const Editor& editor, Value of, Value seed, const Values& sources,
                   const std::function<void(const Values&)>& use) {
  const std::vector<Node> forward = in_running_order(editor.nodes());
  const int64_t old_count = editor.info().node_count;
  Backward backward(editor, sources);
  backward.sweep(forward, {of}, {seed ? seed : filled_like(editor, of, 1)});
  Values gradients;
  for (const Value source : sources) {
    const Value gradient = backward.gradient(source);
    gradients.push_back(gradient ? gradient : filled_like(editor, source, 0));
  }
  use(gradients);
  backward.replace_decomposed_effects();

  // Gradient rules and decompositions may have added nodes that no gradient uses.
  for (const Node node : nodes_after(editor, old_count) | std::views::reverse) {
    const auto needed = [](Value output) { return output && output.is_used(); };
    if (!node.is_removed() && node.is_pure() && std::ranges::none_of(node.outputs(), needed)) editor.remove(node);
  }
}

FERRULE_PLUGIN_PART(plugin) {
  plugin.pass("gradient")
      .doc("Appends an output NAME_grad for each name in wrt: the gradient of the sum of the elements of `of`.")
      .required_option<std::string>("of", "The output or other value to differentiate.")
      .required_option<Strings>("wrt", "Inputs, named constants or intermediate values.")
      .option("seed", "", "A value that weights the elements of `of`. If none has this name, a new input gets it.")
      .flags(FRL_PASS_MAIN_GRAPH_ONLY | FRL_PASS_EXTENDS_SIGNATURE | FRL_PASS_BEFORE_CLEAN_UP)
      .run(append_gradients);
}

}  // namespace ferrule::passes
