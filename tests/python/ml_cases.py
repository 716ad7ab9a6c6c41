"""Models of one node of the domain ai.onnx.ml, for its tests and as seeds for its fuzzer."""

import itertools

import numpy as np
from onnx import helper

from support import one_node, typed

ML = "ai.onnx.ml::"
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
LEVELS = [-np.inf, -1.5, -0.0, 0.0, 1e-42, 0.5, 2.0, np.inf]  # Few, so that features often equal a threshold.


def ml_node(op, *inputs, version=3, **attrs):
    """`one_node`, at a version of the domain. A dict is an input that is a map."""
    types = [map_type(x) if isinstance(x, dict) else x for x in inputs]
    model, feeds = one_node(ML + op, *types, **attrs)
    model.opset_import[1].version = version
    return model, feeds | {f"x{i}": x for i, x in enumerate(inputs) if isinstance(x, dict)}


def map_type(example):
    key, value = next(iter(example.items()))
    key_type = typed("string" if isinstance(key, str) else "int64").tensor_type.elem_type
    return helper.make_map_type_proto(key_type, typed("string" if isinstance(value, str) else "float32"))


def features(rng, rows, width=4, dtype="float32"):
    return rng.choice([*LEVELS, np.nan, 0.25, 7], (rows, width)).astype(dtype)


def random_forest(rng, prefix, trees, depth, targets_of, modes=MODES, weights=(-1, 1)):
    """The attributes of the older encoding. `targets_of(tree)` lists what each leaf of a tree has a weight for."""
    nodes, votes = [], []

    def grow(tree, ids, left):
        own = next(ids)
        nodes.append(row := [tree, own, 0, "LEAF", 0.0, 0, 0, 0])
        if left == 0 or rng.random() < 0.15:
            votes.extend([tree, own, target, rng.uniform(*weights)] for target in targets_of(tree))
        else:
            row[2:6] = int(rng.integers(4)), str(rng.choice(modes)), float(rng.choice(LEVELS)), int(rng.integers(2))
            row[6:] = grow(tree, ids, left - 1), grow(tree, ids, left - 1)
        return own

    for tree in range(trees):
        grow(tree, itertools.count(), depth)
    names = ["treeids", "nodeids", "featureids", "modes", "values", "missing_value_tracks_true", "truenodeids"]
    attrs = {f"nodes_{name}": list(column) for name, column in zip([*names, "falsenodeids"], zip(*nodes))}
    return attrs | {
        prefix + name: list(column) for name, column in zip(["treeids", "nodeids", "ids", "weights"], zip(*votes))
    }


def random_ensemble(rng, trees, depth, targets, dtype="float32"):
    """The attributes of TreeEnsemble, with tests for membership among the others."""
    nodes, leaves, roots = [], [], []

    def grow(left, is_root=False):
        if not is_root and (left == 0 or rng.random() < 0.15):
            leaves.append([int(rng.integers(targets)), rng.uniform(-1, 1)])
            return len(leaves) - 1, 1
        own = len(nodes)
        nodes.append([int(rng.integers(4)), int(rng.integers(7)), rng.choice(LEVELS), int(rng.integers(2))])
        nodes[own] += [*grow(left - 1), *grow(left - 1)]
        return own, 0

    roots = [grow(depth, True)[0] for _ in range(trees)]
    columns = list(zip(*nodes))
    members = [
        x for mode in columns[1] if mode == 6 for x in (*rng.choice([0, 1, 2, 7, 40], rng.integers(1, 6)), np.nan)
    ]
    names = ["missing_value_tracks_true", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"]
    return {f"nodes_{name}": list(column) for name, column in zip(names, columns[3:])} | {
        "nodes_featureids": list(columns[0]),
        "nodes_modes": np.uint8(columns[1]),
        "nodes_splits": np.array(columns[2], dtype),
        "membership_values": np.array(members, dtype) if members else None,
        "leaf_targetids": [leaf[0] for leaf in leaves],
        "leaf_weights": np.array([leaf[1] for leaf in leaves], dtype),
        "tree_roots": roots,
        "n_targets": targets,
    }


def random_svm(rng, classes, kernel, probabilities):
    counts, pairs = [2, 1, 3, 2][:classes], classes * (classes - 1) // 2

    def floats(count):
        return rng.normal(size=count).tolist()

    attrs = {"kernel_type": kernel, "kernel_params": [0.4, 0.7, 3.0], "vectors_per_class": counts, "rho": floats(pairs)}
    attrs |= {"support_vectors": floats(sum(counts) * 4), "coefficients": floats(sum(counts) * (classes - 1))}
    return attrs | ({"prob_a": floats(pairs), "prob_b": floats(pairs)} if probabilities else {})


def small_cases():
    """By name: a model and its feeds. Together they use each op in each of its forms."""
    rng = np.random.default_rng(0)
    x, words = rng.normal(size=(9, 4)).astype("float32"), np.array([["b", "é", ""], ["zz", "a", "b"]], object)
    ints, holes = rng.integers(-1, 4, (3, 4)), features(rng, 3)
    three, two = {"classlabels_strings": ["a", "b", "c"]}, {"classlabels_ints": [3, 8]}
    rows = {"coefficients": rng.normal(size=12).tolist(), "intercepts": [0.5, -1.0, 0.0]}
    cases = {
        "extractor": ml_node("ArrayFeatureExtractor", x, np.int64([[3], [0]])),
        "extractor_of_a_row": ml_node("ArrayFeatureExtractor", words[0], np.int64([2, 1, 1])),
        "binarizer": ml_node("Binarizer", x, threshold=0.3),
        "cast_map": ml_node("CastMap", {5: 1.5, 0: 2.0, 2: -3.7}, cast_to="TO_INT64"),
        "cast_map_sparse": ml_node("CastMap", {5: 1.5, 0: 2.0, 2: -3.7}, map_form="SPARSE", max_map=7),
        "cast_map_of_strings": ml_node("CastMap", {3: "1.5", 1: "-2"}, map_form="SPARSE", max_map=5),
        "category_mapper": ml_node("CategoryMapper", words, cats_strings=["a", "b", ""], cats_int64s=[4, 5, 6]),
        "category_mapper_back": ml_node("CategoryMapper", ints, cats_strings=["a", "b"], cats_int64s=[3, 0]),
        "dict_vectorizer": ml_node("DictVectorizer", {"b": 1.5, "q": 2.0, "é": 3.0}, string_vocabulary=["é", "a", "b"]),
        "dict_vectorizer_of_strings": ml_node("DictVectorizer", {7: "x", 1: "y"}, int64_vocabulary=[1, 2, 7]),
        "feature_vectorizer": ml_node("FeatureVectorizer", x, x[:, :2], x, inputdimensions=[4, 3, 1]),
        "imputer": ml_node("Imputer", holes, imputed_value_floats=[1.0, 2.0, 3.0, 4.0], replaced_value_float=np.nan),
        "imputer_of_ints": ml_node("Imputer", ints, imputed_value_int64s=[9], replaced_value_int64=-1),
        "label_encoder_1": ml_node("LabelEncoder", words, version=1, classes_strings=["a", "b"], default_int64=7),
        "label_encoder_1_back": ml_node("LabelEncoder", ints, version=1, classes_strings=["a", "b"]),
        "label_encoder_2": ml_node("LabelEncoder", words, keys_strings=["a", "é"], values_floats=[1.5, 2.5]),
        "label_encoder_nan": ml_node(
            "LabelEncoder", holes, version=4, keys_floats=[np.nan, 0.0, 7.0], values_strings=["none", "zero", "seven"]
        ),
        "label_encoder_4": ml_node(
            "LabelEncoder",
            ints,
            version=4,
            keys_tensor=np.int64([2, 0]),
            values_tensor=np.float64([0.1, 5]),
            default_tensor=np.float64([-4]),
        ),
        "linear_classifier_of_ints": ml_node("LinearClassifier", ints, outputs=2, **rows, **three),
        "linear_regressor": ml_node("LinearRegressor", x, targets=3, **rows),
        "linear_regressor_of_a_row": ml_node("LinearRegressor", x[0], coefficients=rows["coefficients"][:4]),
        "one_hot": ml_node("OneHotEncoder", words, cats_strings=["a", "b", "é"]),
        "one_hot_of_floats": ml_node("OneHotEncoder", x * 2, cats_int64s=[1, -1, 0]),
        "scaler": ml_node("Scaler", x, offset=[1.0, 2.0, 3.0, 4.0], scale=[0.5, 1.0, 2.0, -1.0]),
        "scaler_of_ints": ml_node("Scaler", ints, offset=[0.5], scale=[3.0]),
        "svm_linear_classifier": ml_node(
            "SVMClassifier",
            x,
            outputs=2,
            coefficients=rows["coefficients"],
            rho=[0.5, 0.5, 0.5],
            kernel_params=[0.0, 0.0, 0.0],
            **three,
        ),
        "svm_linear_regressor": ml_node(
            "SVMRegressor", x, coefficients=rows["coefficients"][:4], rho=[0.5], kernel_params=[0.0, 0.0, 0.0]
        ),
        "tree_classifier": ml_node(
            "TreeEnsembleClassifier",
            holes,
            outputs=2,
            **random_forest(rng, "class_", 2, 2, lambda _: range(3), weights=(0, 1)),
            **three,
        ),
        "tree_regressor": ml_node(
            "TreeEnsembleRegressor", holes, n_targets=2, **random_forest(rng, "target_", 3, 2, lambda tree: [tree % 2])
        ),
        "tree_ensemble": ml_node("TreeEnsemble", features(rng, 20), version=5, **random_ensemble(rng, 2, 3, 2)),
        "zip_map": ml_node("ZipMap", x[:, :3].copy(), **three),
        "zip_map_of_a_row": ml_node("ZipMap", x[0], classlabels_int64s=[7, 5, 3, 1]),
    }
    for norm in ("MAX", "L1", "L2"):
        cases[f"normalizer_{norm}"] = ml_node("Normalizer", x * (np.arange(9) > 0)[:, None], norm=norm)
    for transform in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"):
        small = {"coefficients": [0.02] * 8 + [0.0] * 4, "intercepts": [0.3, 0.6, 0.4 * (transform == "PROBIT")]}
        cases[f"linear_classifier_{transform}"] = ml_node(
            "LinearClassifier", x, outputs=2, post_transform=transform, **small, **three
        )
    for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        for classes, probabilities in itertools.product((2, 4), (False, True)):
            labels = two if classes == 2 else {"classlabels_strings": list("abcd")}
            attrs = random_svm(rng, classes, kernel, probabilities) | labels
            cases[f"svm_{kernel}_{classes}_{probabilities}"] = ml_node("SVMClassifier", x, outputs=2, **attrs)
        attrs = random_svm(rng, 2, kernel, False) | {"vectors_per_class": None, "n_supports": 3}
        cases[f"svm_regressor_{kernel}"] = ml_node("SVMRegressor", x, one_class=int(kernel == "RBF"), **attrs)
    return cases
