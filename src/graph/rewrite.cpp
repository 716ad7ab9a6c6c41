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

class Rewriter {
 public:
  Rewriter(Editor& editor, const Pattern& pattern, frl_rewrite_fn callback, void* user_data)
      : editor_(editor),
        matcher_(pattern, editor.log != nullptr && editor.log->explain),
        callback_(callback),
        user_data_(user_data) {
    for (const std::string& name : pattern.names) names_.push_back(name.c_str());
  }

  void try_root(Value& root) {
    check_for_stop();
    declined_.clear();
    const bool replaced = matcher_.search(root, [&] { return offer(root); });
    if (editor_.log == nullptr) return;
    if (replaced) {
      ++editor_.log->match_count;
    } else if (const auto& [progress, reason] = matcher_.closest; progress > 0) {
      editor_.log->misses.emplace_back(progress, concat("at ", root.producer->label(), ": ", reason));
    }
  }

 private:
  bool offer(Value& root) {
    const std::vector<Node*> nodes = matcher_.nodes();
    // Both orders of Mul(x, x) are one occurrence.
    if (std::ranges::count(declined_, std::pair(nodes, matcher_.values())) > 0) return false;

    const std::vector<Node*>& all = editor_.graph().nodes;
    const size_t old_count = all.size();
    frl_match match{.struct_size = sizeof match,
                    .editor = to_handle<frl_editor>(&editor_),
                    .root = to_handle<frl_value>(&root),
                    .names = names_.data(),
                    .values = handles<frl_value>(matcher_.values()),
                    .name_count = std::ssize(names_),
                    .nodes = handles<frl_node>(nodes),
                    .node_count = std::ssize(nodes)};
    check(callback_(user_data_, &match));
    if (match.replacement != nullptr && match.replacement != match.root) {
      replace(root, editor_.own(match.replacement));
      remove_unused(editor_, nodes);
      return true;
    }
    // What the callback had begun to build would count as an outside use in later matches.
    remove_unused(editor_, {all.rbegin(), all.rend() - old_count});
    declined_.emplace_back(nodes, matcher_.values());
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
  std::vector<const char*> names_;
  std::vector<std::pair<std::vector<Node*>, std::vector<Value*>>> declined_;
};

}  // namespace

void rewrite(Editor& editor, const Pattern& pattern, frl_rewrite_fn callback, void* user_data) {
  Rewriter rewriter(editor, pattern, callback, user_data);
  // From the end, so that of two occurrences that overlap, the one that reaches further wins.
  const std::vector<Node*> order = running_order(editor.graph());
  for (Node* node : order | std::views::reverse) {
    Value* root = node->outputs.front();
    if (node->removed || root == nullptr || !root->is_used()) continue;
    within([&] { return "rewriting " + node->label(); }, [&] { rewriter.try_root(*root); });
  }
}

}  // namespace frl
