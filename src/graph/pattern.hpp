/// The parsed form of the pattern language that `frl_editor_rewrite` takes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/environment.hpp"

namespace frl {

/// A test of one attribute. A single value is a list of one.
struct AttrTest {
  std::string name;
  std::string text;  // The value as it was written.
  std::vector<std::variant<double, std::string>> items;
};

/// The part of a pattern that matches one value.
struct Term {
  enum class Form : uint8_t { anything, constant, number, node, sibling, alternatives };

  Form form = Form::anything;
  std::vector<size_t> names;  // The names that this term binds, as indices into `Pattern::names`.
  bool may_be_absent = false;
  std::vector<Term> parts;  // A node's inputs, or the alternatives.

  double number = 0;
  double tolerance = 1e-6;

  std::string text;  // A node's op, with its domain, or a number as it was written.
  std::vector<AttrTest> attrs;
  bool may_be_skipped = false;
  bool may_be_shared = false;
  bool takes_more_inputs = false;

  int64_t output = 0;     // Which output of its node the value must be.
  size_t sibling_of = 0;  // For `name@N`, the index of `name`, whose producer is that node.
};

struct Pattern {
  /// Which of the ops that a pattern names must exist.
  enum class Required : uint8_t { every_op, standard_ops };

  /// Parses `text`. Throws an error that says where the text is wrong, or which required op the environment lacks.
  Pattern(std::string_view text, Environment& environment, Required required);

  struct Root {
    Term term;
    std::vector<size_t> shared_names;  // Those of its names that an earlier root has too.
    int64_t depth = 0;                 // The largest number of nodes between a shared name and the root.
  };

  std::vector<std::string> names;
  std::vector<Root> roots;
};

}  // namespace frl
