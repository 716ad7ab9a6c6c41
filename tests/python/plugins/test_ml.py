"""The plugin ml against ONNX Runtime. tests/large has models that scikit-learn, LightGBM and XGBoost have trained."""

import json
import pickle

import numpy as np
import onnx
import pytest
from scipy import special

import ferrule
from ml_cases import MODES, features, ml_node, random_ensemble, random_forest, small_cases
from support import assert_close, check, load, run, run_onnxruntime

CASES = small_cases()
# ONNX Runtime's Python binding takes no map of strings.
EXPECTED = {
    "cast_map_of_strings": [np.float32([[0, -2, 0, 1.5, 0]])],
    "dict_vectorizer_of_strings": [np.array([["y", "", "x"]])],
}


def as_arrays(outputs):
    """A list of maps becomes its keys and a table of its values."""
    return [
        [np.array(sorted(y[0]), object), np.array([[row[key] for key in sorted(row)] for row in y])]
        if isinstance(y, list)
        else y
        for y in outputs
    ]


@pytest.mark.parametrize("name", CASES)
def test_each_op(name):
    model, feeds = CASES[name]
    expected = EXPECTED.get(name) or as_arrays(run_onnxruntime(model, feeds))
    for optimize in (False, True):
        assert_close(as_arrays(run(model, feeds, optimize=optimize)), expected)


@pytest.mark.parametrize("suffix", ["onnx", "ferrule"])
def test_each_op_survives_saving(suffix, tmp_path):
    for name, (model, feeds) in CASES.items():
        load(model).save(path := tmp_path / f"model.{suffix}")
        outputs = run_onnxruntime(path, feeds) if suffix == "onnx" and name not in EXPECTED else run(path, feeds)
        assert_close(as_arrays(outputs), as_arrays(run(model, feeds)), where=name)


@pytest.mark.parametrize("rows", [0, 1, 15, 16, 50, 9000])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_trees_with_every_comparison_and_missing_values(rows, dtype, rng):
    forest = random_forest(rng, "target_", 37, 7, lambda tree: [tree % 3])
    check(
        *ml_node(
            "TreeEnsembleRegressor",
            features(rng, rows, dtype=dtype),
            n_targets=3,
            base_values=[1.0, 2.0, 3.0],
            **forest,
        ),
        threads=2,
    )


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [[0], [0, 1, 3]])
def test_trees_with_each_aggregate(aggregate, targets, rng):
    forest = random_forest(rng, "target_", 5, 4, lambda _: targets) | {"n_targets": targets[-1] + 1}
    check(*ml_node("TreeEnsembleRegressor", features(rng, 40), aggregate_function=aggregate, **forest))


def test_trees_on_integers(rng):
    forest = random_forest(rng, "target_", 5, 4, lambda _: [0])
    model, feeds = ml_node("TreeEnsembleRegressor", x := rng.integers(-3, 4, (40, 4)), n_targets=1, **forest)
    check(
        model,
        feeds,
        reference=run_onnxruntime(*ml_node("TreeEnsembleRegressor", x.astype("f4"), n_targets=1, **forest)),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tree_ensemble_with_sets(dtype, rng):
    # ONNX Runtime truncates a feature to an integer before it looks in a set, so it finds 0.25 among {0, 1}.
    attrs = random_ensemble(rng, 20, 5, 3, dtype)
    attrs["membership_values"][attrs["membership_values"] == 0] = 0.25  # ONNX's reference takes 0 for a set's end.
    check(*ml_node("TreeEnsemble", features(rng, 70, dtype=dtype), version=5, **attrs), reference="onnx")


@pytest.mark.parametrize("aggregate", range(4))
def test_tree_ensemble_with_each_aggregate_and_transform(aggregate, rng):
    attrs = random_ensemble(rng, 20, 5, 3) | {"aggregate_function": aggregate}
    x = rng.choice([0, 1, 2, 3, 7], (70, 4)).astype("float32")
    (scores,) = check(*ml_node("TreeEnsemble", x, version=5, **attrs))
    # The specification has 1 for softmax and 2 for the logistic function. ONNX Runtime has them the other way round.
    for transform, swapped, expected in [(1, 2, special.softmax(scores, 1)), (2, 1, special.expit(scores))]:
        check(*ml_node("TreeEnsemble", x, version=5, post_transform=transform, **attrs), reference=[expected])
        assert_close(
            run_onnxruntime(*ml_node("TreeEnsemble", x, version=5, post_transform=swapped, **attrs)), [expected]
        )


@pytest.mark.parametrize(
    ("classes", "voted", "weights", "transform", "base"),
    [
        (2, [0], (0, 0.2), "NONE", None),  # As scikit-learn's forests.
        (2, [0], (-1, 1), "LOGISTIC", [0.3]),  # As boosted trees.
        (2, [0], (-1, 1), "LOGISTIC", None),
        (2, [0], (-1, 1), "NONE", [0.3]),
        (4, [0, 1, 2, 3], (0, 0.2), "NONE", None),
        (3, [0, 1, 2], (-1, 1), "SOFTMAX", [0.1, 0.2, 0.3]),
    ],
)
def test_tree_classifiers_as_exporters_write_them(classes, voted, weights, transform, base, rng):
    forest = random_forest(rng, "class_", 5, 4, lambda _: voted, MODES[:1], weights)
    attrs = {"classlabels_int64s": [7, 3, 9, 1][:classes], "post_transform": transform, "base_values": base}
    check(*ml_node("TreeEnsembleClassifier", features(rng, 60), outputs=2, **forest, **attrs))


def chain(length):
    """Each branch has a leaf on one side, and the next branch on the other."""
    ids, is_branch = list(range(2 * length + 1)), [i % 2 == 0 and i < 2 * length for i in range(2 * length + 1)]
    leaves = [i for i in ids if not is_branch[i]]
    return {
        "nodes_treeids": [5] * len(ids),
        "nodes_nodeids": ids,
        "nodes_featureids": [0] * len(ids),
        "nodes_modes": ["BRANCH_LEQ" if branch else "LEAF" for branch in is_branch],
        "nodes_values": [float(i) for i in ids],
        "nodes_truenodeids": [i + 1 for i in ids],
        "nodes_falsenodeids": [i + 2 for i in ids],
        "target_treeids": [5] * len(leaves),
        "target_nodeids": leaves,
        "target_ids": [0] * len(leaves),
        "target_weights": [float(i) for i in leaves],
        "n_targets": 1,
    }


def test_a_tree_may_be_deeper_than_the_stack():
    check(
        *ml_node("TreeEnsembleRegressor", np.float32([[3], [1e9]]), **chain(60000)),
        reference=[np.float32([[5], [120000]])],
    )


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("nodes_falsenodeids", 2, 0, "node 2 of tree 5 leads back to node 0 of tree 5, which makes a cycle"),
        ("nodes_truenodeids", 2, 2, "node 2 of tree 5 leads back to node 2 of tree 5"),
        ("nodes_truenodeids", 2, 99, "node 2 of tree 5 has the child 99, which does not exist"),
        ("nodes_nodeids", 3, 1, "node 1 of tree 5 is listed twice"),
        ("nodes_featureids", 2, -1, "node 2 of tree 5 tests the feature -1"),
        ("nodes_featureids", 2, 1, "the trees test the feature 1, but X has only 1"),
        ("nodes_modes", 0, "BRANCH_NEAR", 'unknown mode "BRANCH_NEAR"'),
        ("nodes_values", slice(3, None), [], "nodes_values has 3 entries, not 5"),
        ("target_ids", 1, 1, "a weight for target or class 1, but there are 1"),
        ("target_nodeids", 1, 77, "node 77 of tree 5, which does not exist"),
    ],
)
def test_a_malformed_tree_is_an_error_that_names_it(name, index, value, message):
    attrs = chain(2)
    attrs[name][index] = value
    with pytest.raises(ferrule.InvalidArgumentError, match=f"the_node.*{message}"):
        run(*ml_node("TreeEnsembleRegressor", np.float32([[1]]), **attrs))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_trueleafs": [0], "nodes_truenodeids": [0]}, "node 0 leads back to node 0"),
        ({"nodes_truenodeids": [2]}, "node 0 has the child leaf 2"),
        ({"tree_roots": [1]}, "the root 1 is none of the 1 nodes"),
        ({"nodes_modes": np.uint8([6]), "membership_values": None}, "no set for node 0"),
    ],
)
def test_a_malformed_tree_ensemble_is_an_error_that_names_it(changes, message, rng):
    with pytest.raises(ferrule.InvalidArgumentError, match=f"the_node.*{message}"):
        run(*ml_node("TreeEnsemble", features(rng, 1), version=5, **random_ensemble(rng, 1, 1, 1) | changes))


def test_an_unknown_category_can_be_an_error():
    with pytest.raises(ferrule.InvalidArgumentError, match='the category "c" is unknown'):
        run(*ml_node("OneHotEncoder", np.array(["a", "c"], object), cats_strings=["a", "b"], zeros=0))


def test_maps_are_dicts_in_python(tmp_path):
    model, _ = ml_node("ZipMap", x := np.float32([[0.25, 0.75], [1, 0]]), classlabels_strings=["no", "yes"])
    maps = ferrule.compile(graph := load(model))(x)
    expected = [{"no": 0.25, "yes": 0.75}, {"no": 1, "yes": 0}]
    assert (maps.kind, maps.shape, graph.outputs[0].type) == ("string_map", (2, 2), "string_map float32[2,2]")
    assert maps.numpy() == maps.tolist() == list(maps) == pickle.loads(pickle.dumps(maps)).tolist() == expected
    assert (len(maps), maps[1]) == (2, expected[1])
    assert_close(maps.parts[0].numpy(), x)
    assert ferrule.Array(expected, kind="string_map").tolist() == expected

    graph.save(path := tmp_path / "model.json")
    assert json.loads(path.read_text())["version"] == 2
    graph.save(path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)


def test_a_list_of_dicts_is_a_batch():
    (y,) = ferrule.run_op(
        "ai.onnx.ml::DictVectorizer",
        [ferrule.Array([{1: 2.0}, {1: 3.0}], kind="int_map")],
        {"int64_vocabulary": [0, 1]},
    )
    assert y.tolist() == [[0, 2], [0, 3]]


@pytest.mark.parametrize(
    ("given", "message"),
    [({1: 1.0}, "must be strings"), ({"a": "x"}, "string_map float32"), ([{"a": 1}, {"b": 1}], "the same keys")],
)
def test_a_wrong_map_is_an_error(given, message):
    with pytest.raises(ferrule.InvalidArgumentError, match=message):
        run(CASES["dict_vectorizer"][0], {"x0": given})
