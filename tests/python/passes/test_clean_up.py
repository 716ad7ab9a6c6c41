"""The default passes: what each changes, and what each must leave."""

import numpy as np
import pytest

import ferrule
from support import assert_close, check, load, make_graph, make_model, node, run, typed

X = np.array([[-0.0, 0.0, 1.5], [np.inf, np.nan, -1e-40]], np.float32)


def ops_after(model, **options):
    return [n.op for n in load(model).optimize(**options).nodes]


def test_equal_nodes_merge_with_equal_constants_and_swapped_operands():
    nodes = [node("Add", "x a", "p"), node("Add", "b x", "q"), node("Exp", "p", "y"), node("Exp", "q", "z")]
    model = make_model(nodes, {"x": X}, "y z", {"a": np.float32(2), "b": np.float32(2)})
    assert ops_after(model) == ["Add", "Exp"]
    assert len(ops_after(model, disabled_passes=["merge_duplicates"])) == 4
    check(model, {"x": X})


def test_a_pure_op_that_uses_scratch_is_merged(rng):
    x, w = rng.normal(size=(1, 2, 5, 5)).astype(np.float32), rng.normal(size=(3, 2, 3, 3)).astype(np.float32)
    model = make_model([node("Conv", "x w", "y"), node("Conv", "x w", "z")], {"x": x, "w": w}, "y z")
    assert ops_after(model) == ["Conv"]
    check(model, {"x": x, "w": w})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (node("Trilu", "x up", "y"), node("Trilu", "x down", "z")),
        (node("Trilu", "x", "y", upper=0), node("Trilu", "x", "z")),
        (node("Sub", "x zero", "y"), node("Sub", "zero x", "z")),
        (node("Mul", "x zero", "y"), node("Mul", "x minus_zero", "z")),
        (node("Mul", "x zero", "y"), node("Mul", "x zeros", "z")),
        (node("LeakyRelu", "x", "y", alpha=0.1), node("LeakyRelu", "x", "z", alpha=0.1000001)),
        (node("Einsum", "x", "y", equation="ij->i"), node("Einsum", "x", "z", equation="ij->j")),
    ],
)
def test_nodes_that_differ_in_anything_are_not_merged(first, second):
    constants = {"up": 1, "down": -1, "zero": np.float32(0), "minus_zero": np.float32(-0.0)}
    model = make_model([first, second], {"x": X}, "y z", constants | {"zeros": np.zeros((1, 1, 1), np.float32)})
    assert len(ops_after(model, disabled_passes=["simplify"])) == 2


def test_two_random_nodes_differ_from_each_other_and_from_run_to_run():
    nodes = [node("Bernoulli", "p", "y"), node("Bernoulli", "p", "z")]
    op = ferrule.compile(load(make_model(nodes, {}, "y z", {"p": np.full(10_000, 0.5, np.float32)})))
    (y, z), (again, _) = ([output.numpy() for output in op.run()] for _ in range(2))
    assert 0.45 < np.mean(y != z) < 0.55
    assert 0.45 < np.mean(y != again) < 0.55


def test_a_tile_to_two_gigabytes_is_not_folded(tmp_path):
    constants = {"small": np.ones(4, np.float32), "times": np.array([1 << 27])}
    graph = load(
        make_model([node("Tile", "small times", "y")], {}, "y", constants), ferrule.Context(memory_limit=1 << 20)
    )
    graph.optimize().save(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < 1000
    assert [n.op for n in ferrule.compile(graph).graph.nodes] == ["Tile"]


def test_many_copies_of_a_constant_are_not_all_folded_but_large_weights_are():
    weights = np.ones((512, 256), np.float32)
    nodes = [node("LeakyRelu", "w", f"y{i}", alpha=i / 20) for i in range(20)]
    folded = load(make_model(nodes, {}, [f"y{i}" for i in range(20)], {"w": weights})).optimize()
    assert sum(value.constant.size for value in folded.constants) <= 4 * weights.size

    nodes = [node("Transpose", f"w{i}", f"y{i}") for i in range(20)]
    assert ops_after(make_model(nodes, {}, [f"y{i}" for i in range(20)], {f"w{i}": weights for i in range(20)})) == []


def test_a_node_that_is_too_large_to_fold_does_not_keep_others_from_folding():
    constants = {"w": np.ones((1024, 1024), np.float32), "shape": np.array([4, 1024, 1024])}
    nodes = [node("Expand", "w shape", "a"), node("Transpose", "w", "b")]
    assert ops_after(make_model(nodes, {}, "a b", constants)) == ["Expand"]


CONSTANTS = {
    "zero": np.float32(0),
    "minus_zero": np.float32(-0.0),
    "one": np.float32(1),
    "more_ones": np.ones((4, 1, 1), np.float32),
    "flat": np.array([-1]),
    "own": np.array([2, 3]),
    "other": np.array([3, 2]),
    "copied": np.array([0, -1]),
    "once": np.array([1, 1]),
}


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ([node("Mul", "one x", "y")], []),
        ([node("Div", "x one", "y")], []),
        ([node("Sub", "x zero", "y")], []),
        ([node("Add", "x minus_zero", "y")], []),
        ([node("Neg", "x", "a"), node("Neg", "a", "y")], []),
        ([node("Relu", "x", "a"), node("Relu", "a", "y")], ["Relu"]),
        ([node("Transpose", "x", "a"), node("Transpose", "a", "y")], []),
        ([node("Transpose", "x", "y", perm=[0, 1])], []),
        ([node("Reshape", "x flat", "a"), node("Reshape", "a own", "y")], []),
        ([node("Reshape", "x flat", "a"), node("Reshape", "a other", "y")], ["Reshape"]),
        ([node("Expand", "x own", "a"), node("Tile", "a once", "b"), node("Concat", "b", "y", axis=0)], []),
        ([node("Cast", "x", "a", to=np.float64), node("Cast", "a", "y", to=np.float32)], []),
        ([node("ReduceMin", "x", "a"), node("Expand", "a own", "b"), node("Sub", "b x", "y")], ["ReduceMin", "Sub"]),
        ([node("Add", "x zero", "y")], None),
        ([node("Mul", "x zero", "y")], None),
        ([node("Sub", "zero x", "y")], None),
        ([node("Div", "one x", "y")], None),
        ([node("Sub", "x x", "y")], None),
        ([node("Mul", "x more_ones", "y")], None),
        ([node("Reshape", "x flat", "a"), node("Reshape", "a copied", "y")], None),
        ([node("Cast", "x", "a", to=np.float16), node("Cast", "a", "y", to=np.float32)], None),
    ],
)
def test_simplifying_changes_no_bit(nodes, left):
    model = make_model(nodes, {"x": X}, "y", CONSTANTS)
    assert ops_after(model) == ([n.op_type for n in nodes] if left is None else left)
    (plain,), (simplified,) = (run(model, {"x": X}, optimize=optimize) for optimize in (False, True))
    assert (simplified.shape, simplified.tobytes()) == (plain.shape, plain.tobytes())


def test_two_transposes_become_one(rng):
    x = rng.normal(size=(2, 3, 4))
    model = make_model(
        [node("Transpose", "x", "a", perm=[1, 0, 2]), node("Transpose", "a", "y", perm=[0, 2, 1])], {"x": x}, "y"
    )
    assert ops_after(model) == ["Transpose"]
    check(model, {"x": x})


def test_sizes_that_only_may_be_equal_are_not_taken_for_equal():
    nodes = [node("Shape", "b", "shape"), node("Expand", "a shape", "y")]
    model = make_model(nodes, {"a": typed("float32", "n"), "b": typed("float32", "n")}, "y")
    feeds = {"a": np.ones(1, np.float32), "b": np.zeros(3, np.float32)}
    assert_close(run(model, feeds), [np.ones(3, np.float32)])


def test_an_untaken_branch_may_be_ill_shaped():
    broken = make_graph(
        [node("Reshape", "x seven", "r"), node("Transpose", "r", "t"), node("Mul", "t one", "e")], {}, "e"
    )
    fine = make_graph([node("Neg", "x", "n"), node("Neg", "n", "e")], {}, "e")
    nodes, feeds = [node("If", "c", "y", then_branch=fine, else_branch=broken)], {"x": X, "c": np.array(True)}
    assert_close(run(make_model(nodes, feeds, "y", CONSTANTS | {"seven": np.array([7])}), feeds), [X])


def test_the_name_of_a_dim_is_only_a_label():
    inputs = {"past": typed("float32", "past_sequence_length"), "mask": typed("float32", "past_sequence_length + 1")}
    model = make_model([node("Concat", "past mask", "y", axis=0)], inputs, "y")
    assert run(model, {"past": np.ones(5, np.float32), "mask": np.ones(2, np.float32)})[0].shape == (7,)
