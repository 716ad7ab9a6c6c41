#include "graph/rewrite.hpp"

#include <ranges>

#include "core/stopper.hpp"
#include "graph/matcher.hpp"

namespace frl {
namespace {

/// Removes those of `nodes` that nothing uses, or only others of them.
void remove_unused(Editor& editor, std::vector<Node*> nodes) {
  const auto try_remove = [&](Node* node) {
    const auto is_used = [](const Value* output) { return output != nullptr && output->is_used(); };
    if (!node->removed && std::ranges::none_of(node->outputs, is_used)) editor.remove(*node);
    return node->removed;
  };
  while (std::erase_if(nodes, try_remove) > 0) {
  }
}

/// One way in which a pattern fits.
struct Occurrence {
  explicit Occurrence(const Matcher& matcher)
      : roots(matcher.roots()), values(matcher.values()), nodes(matcher.nodes()) {}

  /// `replacements` has an entry for each root.
  frl_match to_c(const Names& names, std::vector<const frl_value*>& replacements) const {
    return {.struct_size = sizeof(frl_match),
            .editor = to_handle<frl_editor>(roots[0]->graph->editor),
            .root = to_handle<frl_value>(roots[0]),
            .names = names.data(),
            .values = handles<frl_value>(values),
            .name_count = std::ssize(values),
            .nodes = handles<frl_node>(nodes),
            .node_count = std::ssize(nodes),
            .roots = handles<frl_value>(roots),
            .replacements = replacements.data(),
            .root_count = std::ssize(roots)};
  }

  bool operator==(const Occurrence&) const = default;

  std::vector<Value*> roots, values;
  std::vector<Node*> nodes;
};

Names names_in(const Pattern& pattern) {
  Names names;
  for (const std::string& name : pattern.names) names.push_back(name);
  return names;
}

/// Whether a search may start at this output of a node. With several roots, another may be the one that is used.
bool may_be_first_root(const Value* output, const Pattern& pattern) {
  return output != nullptr && !output->producer->removed && (output->is_used() || pattern.roots.size() > 1);
}

class Rewriter {
 public:
  Rewriter(Editor& editor, const Pattern& pattern, frl_rewrite_fn callback, void* user_data)
      : editor_(editor),
        matcher_(pattern, editor.log != nullptr && editor.log->explain),
        callback_(callback),
        user_data_(user_data),
        names_(names_in(pattern)) {}

  void try_root(Value& root) {
    check_for_stop();
    declined_.clear();
    const bool replaced = matcher_.search(root, [&] { return offer(Occurrence(matcher_)); });
    if (editor_.log == nullptr) return;
    if (replaced) {
      ++editor_.log->match_count;
    } else if (const auto& [progress, reason] = matcher_.closest; progress > 0) {
      editor_.log->misses.emplace_back(progress, concat("at ", root.producer->label(), ": ", reason));
    }
  }

 private:
  bool offer(const Occurrence& found) {
    // Both orders of Mul(x, x) are one occurrence.
    if (std::ranges::count(declined_, found) > 0) return false;

    const std::vector<Node*>& all = editor_.graph().nodes;
    const size_t old_count = all.size();
    std::vector<const frl_value*> replacements(found.roots.size());
    frl_match match = found.to_c(names_, replacements);
    check(callback_(user_data_, &match));
    if (match.replacement != nullptr) replacements[0] = match.replacement;

    bool has_replaced = false;
    for (size_t i = 0; i < replacements.size(); ++i) {
      if (replacements[i] == nullptr || replacements[i] == match.roots[i]) continue;
      replace(*found.roots[i], editor_.own(replacements[i]));
      has_replaced = true;
    }
    if (has_replaced) {
      remove_unused(editor_, found.nodes);
      return true;
    }
    // What the callback had begun to build would count as an outside use in later matches.
    remove_unused(editor_, {all.rbegin(), all.rend() - old_count});
    declined_.push_back(found);
    return matcher_.miss([&] {
      return concat("the pattern fits, but the pass declined", match.reason != nullptr ? ": " : "",
                    text_or_empty(match.reason));
    });
  }

  void replace(Value& root, Value& replacement) {
    if (conflict(root.type, replacement.type)) {
      const DimTable* dims = editor_.graph().dims.get();
      fail(FRL_ERROR_PLUGIN, "the replacement is ", describe(replacement.type, dims), ", not ",
           describe(root.type, dims));
    }
    editor_.replace(root, replacement);
  }

  Editor& editor_;
  Matcher matcher_;
  frl_rewrite_fn callback_;
  void* user_data_;
  Names names_;
  std::vector<Occurrence> declined_;
};

}  // namespace

void rewrite(Editor& editor, const Pattern& pattern, frl_rewrite_fn callback, void* user_data) {
  Rewriter rewriter(editor, pattern, callback, user_data);
  // From the end, so that of two occurrences that overlap, the one that reaches further wins. Several roots that are
  // alike, as Q, K and V are, should rather be named in the order in which they run.
  std::vector<Node*> order = running_order(editor.graph());
  if (pattern.roots.size() == 1) std::ranges::reverse(order);
  for (Node* node : order) {
    for (Value* root : node->outputs) {
      if (!may_be_first_root(root, pattern)) continue;
      within([&] { return "rewriting " + node->label(); }, [&] { rewriter.try_root(*root); });
    }
  }
}

void find_matches(const Graph& graph, const Pattern& pattern, FindCallback visit, void* user_data) {
  Matcher matcher(pattern, false);
  std::vector<Occurrence> occurrences;  // All are found first, since `visit` may edit the graph.
  std::unordered_set<const Value*> taken;
  const auto accept = [&] {
    if (std::ranges::any_of(matcher.roots(), [&](const Value* root) { return taken.contains(root); })) return false;
    taken.insert(matcher.roots().begin(), matcher.roots().end());
    occurrences.emplace_back(matcher);
    return true;
  };
  const std::vector<Node*> order = running_order(graph);
  for (const Node* node : order) {
    for (Value* root : node->outputs) {
      if (may_be_first_root(root, pattern) && !taken.contains(root)) matcher.search(*root, accept);
    }
  }

  const Names names = names_in(pattern);
  std::vector<const frl_value*> ignored(pattern.roots.size());
  for (const Occurrence& found : occurrences) {
    const frl_match match = found.to_c(names, ignored);
    check(visit(user_data, &match));
  }
  if (graph.editor != nullptr) return;  // A pass gets each subgraph in a run of its own.
  for (const Node* node : order) {
    for (const Graph* subgraph : node->spec->subgraphs()) find_matches(*subgraph, pattern, visit, user_data);
  }
}

}  // namespace frl
