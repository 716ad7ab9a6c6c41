/// Finding the ways in which a pattern fits a value.
#pragma once

#include <functional>

#include "graph/graph.hpp"
#include "graph/pattern.hpp"

namespace frl {

/// A backtracking search. Each step calls the continuation `next`, and undoes its own bindings if that returns false.
class Matcher {
 public:
  using Next = std::function<bool()>;

  /// If `explain` is set, the matcher records in `closest` why its best attempt failed.
  Matcher(const Pattern& pattern, bool explain) : pattern_(pattern), explain_(explain) {}

  /// Calls `accept` for each way in which the pattern fits with `root` as its first root, until it returns true.
  bool search(Value& root, const Next& accept);

  // These three describe the current match. They are valid during `accept`, and after it has returned true.
  const std::vector<Value*>& values() const { return values_; }
  const std::vector<Value*>& roots() const { return roots_; }
  std::vector<Node*> nodes() const;

  /// Records why an attempt failed, if it got further than any other, and returns false. `describe` gives the text.
  template <class Describe>
  bool miss(Describe describe) {
    if (explain_ && !matched_.empty() && progress_ > closest.first) closest = {progress_, describe()};
    return false;
  }

  /// After a search, this holds how many terms the best failed attempt reached, and why it failed.
  std::pair<int64_t, std::string> closest;

 private:
  /// Where a value is being matched: input `index` of `user`, or root `index` if `user` is null.
  struct Place {
    const Node* user;
    size_t index;
    Value* value;
  };

  struct Matched {
    Node* node;
    bool may_be_shared;
  };

  bool match_roots(const Next& accept);
  bool match_root(Value* root, const Next& accept);
  std::vector<Value*> candidates_for(const Pattern::Root& root) const;
  Value* sibling(const Term& term) const;
  bool match(const Term& term, const Place& place, const Next& next);
  bool bind(std::span<const size_t> names, const Term& term, const Place& place, const Next& next);
  bool match_form(const Term& term, const Place& place, const Next& next);
  bool match_node(const Term& term, const Place& place, const Next& next);
  bool match_attrs(const Term& term, const Node& node);
  bool match_inputs(const Term& term, const Node& node, size_t index, bool swapped, const Next& next);
  bool is_enclosed();
  bool is_free_of_cycles();
  bool mismatch(const Place& place, std::string_view expected);

  const Pattern& pattern_;
  const bool explain_;
  std::vector<Value*> values_;  // The bound values, indexed like `Pattern::names`.
  std::vector<Value*> roots_;
  std::vector<Matched> matched_;
  int64_t progress_ = 0;
};

}  // namespace frl
