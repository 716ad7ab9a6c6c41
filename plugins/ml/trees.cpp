// Tree ensembles. The kernel gives raw scores, and standard ops turn those into labels and probabilities.
#include "forest_kernel.hpp"
#include "scores.hpp"

namespace ferrule::ml {
namespace {

constexpr int64_t kMaxTargets = 1 << 24;

void infer_scores(Infer& infer) {
  const auto targets = infer.attr<int64_t>("n_targets");
  require(0 < targets && targets <= kMaxTargets, "n_targets cannot be ", targets);
  transform_of(infer.node());
  aggregate_of(infer.node());
  infer.set_shape(0, {table_shape(infer.shape())[0], targets});
}

void prepare_forest(Prepare& prepare) {
  prepare.dtype() == DType::float64 ? prepare.run(ForestKernel<double>(prepare))
                                    : prepare.run(ForestKernel<float>(prepare));
}

/// Moves the post-transform and any float16 casts into separate nodes, so that the kernel computes only raw scores.
Value decompose_scores(Decomposition& d) {
  if (transform_of(d.node()) == Transform::none && d.input().dtype() != DType::float16) return {};
  const bool is_numbered = d.attr("post_transform").type() == FRL_ATTR_INT;
  const Attrs raw = d.attrs().given_with({is_numbered ? Attr("post_transform", 0) : Attr("post_transform", "NONE")});
  const Value x = d.input().dtype() == DType::float16 ? cast(d.input(), DType::float32) : d.input();
  return cast(transformed(d.op(d.node().op(), {x}, raw), transform_of(d.node())), d.node().output().dtype());
}

OpBuilder& scoring_op(OpBuilder& op, DTypes kernel_dtypes) {
  const auto is_raw = [](Node node) { return transform_of(node) == Transform::none; };
  return op.required_attr<int64_t>("n_targets")
      .infer(infer_scores)
      .kernel(prepare_forest, {.dtypes = kernel_dtypes, .flags = FRL_KERNEL_IGNORES_SIZES, .accepts = is_raw})
      .decompose(decompose_scores);
}

void infer_tree_classifier(Infer& infer) {
  const Array labels =
      ints_or_strings(infer.node().input().context(), infer.node(), "classlabels_int64s", "classlabels_strings");
  const Dim rows = table_shape(infer.shape())[0];
  transform_of(infer.node());
  infer.set_type(0, {labels.dtype(), {rows}});
  infer.set_shape(1, {rows, labels.size()});
}

/// The classifier's trees as a TreeEnsembleRegressor, with these attributes changed.
Value class_scores(const Decomposition& d, Attrs attrs) {
  const std::string_view prefix = "class_";
  for (const AttrView attr : d.attrs()) {
    const std::string_view name = attr.name();
    const std::string renamed =
        name.starts_with(prefix) ? concat("target_", name.substr(prefix.size())) : std::string(name);
    const bool is_kept = name.starts_with(prefix) || name.starts_with("nodes_");
    if (is_kept && std::ranges::count(attrs, renamed, &Attr::name) == 0) attrs.emplace_back(renamed, attr);
  }
  return d.op("ai.onnx.ml::TreeEnsembleRegressor", {d.input()}, attrs);
}

Values decompose_tree_classifier(Decomposition& d) {
  const Array labels = ints_or_strings(d.context(), d.node(), "classlabels_int64s", "classlabels_strings");
  const Transform transform = transform_of(d.node());
  const auto classes = d.attr_or("class_ids", Ints());
  Floats base = numbers_in(d.node(), "base_values");
  // For two classes, exporters write weights for only one. They usually label it class 0, but mean the second class.
  const bool has_one_score = labels.size() == 2 && !classes.empty() &&
                             std::ranges::count(classes, classes[0]) == std::ssize(classes) &&
                             (classes[0] == 0 || classes[0] == 1);
  if (!has_one_score) {
    if (base.size() == 1) base.resize(labels.size());
    const Value scores = class_scores(d, {{"n_targets", labels.size()}, {"base_values", base}});
    return {best_label(scores, labels), transformed(scores, transform)};
  }
  if (base.size() == 2) base.erase(base.begin());
  const Value score = class_scores(d, {{"n_targets", 1}, {"base_values", base}, {"target_ids", Ints(classes.size())}});
  const auto is_negative = [](double weight) { return weight < 0; };
  const bool is_probability =
      transform == Transform::none && std::ranges::none_of(numbers_in(d.node(), "class_weights"), is_negative);
  return decide_between_two(score, is_probability, transform, labels);
}

/// The attributes that describe the nodes in the older encoding.
OpBuilder& with_nodes_by_ids(OpBuilder& op) {
  optional_attrs<Ints>(op, {"nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_truenodeids",
                            "nodes_falsenodeids", "nodes_missing_value_tracks_true"});
  optional_attrs<Floats>(op, {"nodes_values", "nodes_hitrates", "base_values"});
  optional_attrs<Array>(op, {"nodes_values_as_tensor", "nodes_hitrates_as_tensor", "base_values_as_tensor"});
  return op.optional_attr<Strings>("nodes_modes");
}

/// An example in that encoding: one tree with three leaves, whose lists of votes start with `prefix`.
Attrs small_tree(const std::string& prefix, Attrs attrs) {
  attrs.insert(attrs.end(), {{"nodes_treeids", {0, 0, 0, 0, 0}},
                             {"nodes_nodeids", {0, 1, 2, 3, 4}},
                             {"nodes_featureids", {1, 0, 0, 0, 0}},
                             {"nodes_modes", Strings{"BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "LEAF"}},
                             {"nodes_values", Floats{-0.5, 0, 0.25, 0, 0}},
                             {"nodes_truenodeids", {1, 0, 3, 0, 0}},
                             {"nodes_falsenodeids", {2, 0, 4, 0, 0}},
                             {prefix + "treeids", {0, 0, 0}},
                             {prefix + "nodeids", {1, 3, 4}},
                             {prefix + "ids", {0, 1, 2}},
                             {prefix + "weights", Floats{1, 0.5, 2}}});
  return attrs;
}

void add_tree_by_position(Editor& editor, uint64_t seed) {
  const Context context = editor.context();
  const auto floats = [&](const Floats& values) {
    return Array::from_numbers(context, DType::float32, {std::ssize(values)}, values);
  };
  editor.op("ai.onnx.ml::TreeEnsemble", {Sample::random({20, 2}).add_to(editor, seed)},
            {{"n_targets", 2},
             {"tree_roots", Ints{0}},
             {"nodes_featureids", {1, 0}},
             {"nodes_modes", Array::from(context, {2}, std::vector<uint8_t>{0, 3})},
             {"nodes_splits", floats({-0.5, 0.25})},
             {"nodes_truenodeids", {0, 1}},
             {"nodes_trueleafs", {1, 1}},
             {"nodes_falsenodeids", {1, 2}},
             {"nodes_falseleafs", {0, 1}},
             {"leaf_targetids", {0, 1, 0}},
             {"leaf_weights", floats({1, 0.5, 2})}});
}

}  // namespace

FERRULE_PLUGIN_PART(plugin) {
  const Sample x = Sample::random({20, 2});
  OpBuilder& regressor = with_nodes_by_ids(scoring_op(ml_op(plugin, "TreeEnsembleRegressor"), kFeatures));
  optional_attrs<Ints>(regressor, {"target_treeids", "target_nodeids", "target_ids"})
      .doc("Gives the predictions of an ensemble of decision trees for each row.")
      .input("X", kFeatures)
      .output("Y", DType::float32)
      .optional_attr<Floats>("target_weights")
      .optional_attr<Array>("target_weights_as_tensor")
      .attr("aggregate_function", "SUM")
      .attr("post_transform", "NONE")
      .example({x}, small_tree("target_", {{"n_targets", 3}}));

  OpBuilder& classifier = with_nodes_by_ids(classifier_op(plugin, "TreeEnsembleClassifier", "classlabels_int64s"));
  optional_attrs<Ints>(classifier, {"class_treeids", "class_nodeids", "class_ids"})
      .doc("Gives the label and the scores of an ensemble of decision trees for each row.")
      .optional_attr<Floats>("class_weights")
      .optional_attr<Array>("class_weights_as_tensor")
      .infer(infer_tree_classifier)
      .decompose(decompose_tree_classifier)
      .example({x}, small_tree("class_", {{"classlabels_int64s", {4, 5, 6}}, {"post_transform", "SOFTMAX"}}));

  constexpr Accepts kReal = same(dtypes_of<float, double> | DType::float16);
  OpBuilder& ensemble = scoring_op(ml_op(plugin, "TreeEnsemble"), dtypes_of<float, double>);
  optional_attrs<Ints>(ensemble, {"nodes_featureids", "nodes_truenodeids", "nodes_trueleafs", "nodes_falsenodeids",
                                  "nodes_falseleafs", "nodes_missing_value_tracks_true", "leaf_targetids"});
  optional_attrs<Array>(ensemble,
                        {"nodes_modes", "nodes_splits", "nodes_hitrates", "membership_values", "leaf_weights"})
      .doc("Gives the scores of an ensemble of decision trees for each row. Its branches can also test for membership.")
      .input("X", kReal)
      .output("Y", kReal)
      .required_attr<Ints>("tree_roots")
      .attr("aggregate_function", 1, "0 to 3 for AVERAGE, SUM, MIN and MAX.")
      .attr("post_transform", 0, "0 to 4 for NONE, SOFTMAX, LOGISTIC, SOFTMAX_ZERO and PROBIT.")
      .example(add_tree_by_position);
}

}  // namespace ferrule::ml
