/// A tree ensemble, read from either of ONNX's two encodings and checked.
#pragma once

#include "op_vocabulary.hpp"

namespace ferrule::ml {

/// In the order in which TreeEnsemble numbers them.
enum class Comparison : uint8_t { at_most, less, at_least, greater, equal, unequal, member, none };
enum class Aggregate : uint8_t { average, sum, min, max };

struct TreeNode {
  bool is_leaf() const { return comparison == Comparison::none; }

  Comparison comparison = Comparison::none;
  bool missing_is_true = false;  // Whether NaN takes the true branch.
  int64_t feature = 0;
  double threshold = 0;
  int64_t if_true = 0, if_false = 0;  // Positions among the nodes.
  /// The node's part of `Forest::members` if it tests for membership, or of `Forest::votes` if it is a leaf.
  int64_t first = 0, count = 0;
};

/// What a leaf adds to the score of one target.
struct Vote {
  int64_t target;
  double weight;
};

/// Branches may share a child, but no node leads back to itself.
struct Forest {
  std::vector<TreeNode> nodes;
  Ints roots;
  Floats members;
  std::vector<Vote> votes;
  /// The nodes that the roots lead to, each after its children.
  Ints bottom_up;
};

/// For a node of TreeEnsembleRegressor or TreeEnsemble.
Forest read_forest(Node node);
Aggregate aggregate_of(Node node);

/// The list of numbers `name`, or else the tensor that stands in for it, or else nothing.
Floats numbers_in(Node node, const std::string& name);

}  // namespace ferrule::ml
