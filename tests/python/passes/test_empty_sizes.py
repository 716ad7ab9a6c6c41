"""What inference concludes from symbolic sizes also holds when those are 0."""

import itertools

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import ferrule
from support import assert_close, check, load, make_model, node, onnxruntime_session, typed

SIZES = [node("Shape", "x", name, start=axis, end=axis + 1) for axis, name in enumerate("abc")]
PRODUCTS = [node("Mul", "a b", "ab"), node("Mul", "b c", "bc"), node("Concat", "a b c", "abc", axis=0)]
CONSTANTS = {"rest": [-1], "one": [1], "four": [4]}


def test_a_size_of_zero_copies_the_size_of_the_input():
    nodes = [SIZES[1], node("Concat", "b rest", "s", axis=0), node("Reshape", "x s", "r"), node("Shape", "r", "y")]
    model = make_model(nodes, {"x": typed("float32", "a", "b")}, "y", CONSTANTS)
    check(model, {"x": np.zeros((3, 0), np.float32)}, reference=[np.array([3, 0])])


@pytest.mark.parametrize("last", ["c", 4])
@pytest.mark.parametrize(
    "targets",
    [
        ["b rest"],
        ["c a rest"],
        ["b a c"],
        ["bc a"],
        ["one ab c"],
        ["ab c", "a b c"],
        ["rest c", "a b c"],
        ["rest b c", "a one c b"],
    ],
    ids=" then ".join,
)
def test_reshapes_give_the_shapes_of_onnx_runtime_at_every_size(targets, last):
    nodes, value = [*SIZES, *PRODUCTS], "x"
    for i, target in enumerate(targets):
        nodes += [node("Concat", target, f"s{i}", axis=0), node("Reshape", [value, f"s{i}"], value := f"r{i}")]
    nodes += [node("Shape", value, "shape"), node("ReduceSum", [value, "one"], "sums"), node("Size", "sums", "count")]
    model = make_model(nodes, {"x": typed("float32", "a", "b", last)}, "shape count", CONSTANTS)
    op, session, empties = ferrule.compile(load(model)), onnxruntime_session(model), 0
    for dims in itertools.product(range(3), range(3), range(3) if last == "c" else [last]):
        feeds = {"x": np.zeros(dims, np.float32)}
        try:
            expected = session.run(None, feeds)
        except Fail:
            continue
        assert_close([y.numpy() for y in op.run(feeds)], expected, where=f"at {dims}")
        empties += 0 in dims
    assert empties > 0


def test_a_residual_sum_has_the_sizes_of_its_input_again():
    nodes = [
        *SIZES[:2],
        node("Flatten", "x", "rows", axis=2),
        node("Concat", "a b four", "s", axis=0),
        node("Reshape", "rows s", "r"),
        node("Add", "r x", "y"),
    ]
    model = make_model(nodes, {"x": typed("float32", "a", "b", 4)}, "y", CONSTANTS)
    assert load(model).outputs[0].type == "float32[a,b,4]"
    check(model, {"x": np.zeros((0, 3, 4), np.float32)})


@pytest.mark.parametrize("batch", [0, 2])
def test_a_swap_by_way_of_rank_3_is_one_transpose(batch, rng):
    nodes = [
        SIZES[0],
        SIZES[2],
        node("Concat", "rest c four", "merged", axis=0),
        node("Concat", "a three four c", "split", axis=0),
        node("Reshape", "x merged", "m"),
        node("Transpose", "m", "t", perm=[0, 2, 1]),
        node("Reshape", "t split", "y"),
    ]
    model = make_model(nodes, {"x": typed("float32", "a", 3, "c", 4)}, "y", CONSTANTS | {"three": [3]})
    assert [n.op for n in load(model).optimize().nodes] == ["Transpose"]
    check(model, {"x": rng.random((batch, 3, 5, 4), np.float32)})
