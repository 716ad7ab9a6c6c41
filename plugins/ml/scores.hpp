/// From a model's raw scores to its outputs. These functions add nodes.
#pragma once

#include "op_vocabulary.hpp"

namespace ferrule::ml {

/// In the order in which TreeEnsemble numbers them.
enum class Transform : uint8_t { none, softmax, logistic, softmax_zero, probit };

/// The node's attribute post_transform, which is a name or a number.
Transform transform_of(Node node);

/// Applies the transform to each row of [rows, classes].
Value transformed(Value scores, Transform transform);

/// The label of the highest score in each row, or of the first of those that tie.
Value best_label(Value scores, const Array& labels);

/// Returns the label and both classes' scores for a binary classifier that computes only the second class's score,
/// [rows, 1]. That score is a probability, or else a margin whose sign decides the label.
Values decide_between_two(Value score, bool is_probability, Transform transform, const Array& labels);

/// Declares the ports and attributes that all classifiers have. `int_labels` names the list of int64 labels.
OpBuilder& classifier_op(Plugin& plugin, const char* name, const char* int_labels);

}  // namespace ferrule::ml
