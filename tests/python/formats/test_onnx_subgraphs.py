"""What a subgraph declares is honoured, and what ONNX Runtime needs of one is saved."""

import numpy as np
import onnx
import pytest

import ferrule
from support import assert_close, check, load, make_graph, make_model, node, run, run_onnxruntime, typed

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SCALARS = {"i": typed("int64"), "go": typed("bool")}


def stacking_loop(nodes, counters, item=None, constants=None, cond=True):
    """A Loop of `n` iterations that stacks the value `item`, which `nodes` make."""
    outputs = {"again": onnx.TypeProto(), "item": item or onnx.TypeProto()}
    body = make_graph([*nodes, node("Identity", "go", "again")], counters, outputs, constants)
    return make_model([node("Loop", "n yes", "y", body=body)], {"x": X, "n": typed("int64")}, "y", {"yes": cond})


def check_saved(model, feeds, folder):
    """Against ONNX Runtime on the original: as it is, and by way of each format, optimised or not."""
    expected = check(model, feeds)
    for graph in (load(model), load(model).optimize()):
        graph.save(folder / "m.ferrule")
        assert_close(run(folder / "m.ferrule", feeds), expected)
        ferrule.load(folder / "m.ferrule").save(folder / "m.onnx")
        assert_close(run_onnxruntime(folder / "m.onnx", feeds), expected)
    return expected


@pytest.mark.parametrize(("dims", "shape"), [((), (2, 3)), ((1,), (2, 1, 3)), ((None,), (2, 1, 3))])
def test_the_counter_of_a_loop_has_the_declared_rank(dims, shape, tmp_path):
    model = stacking_loop([node("Gather", "x i", "item")], SCALARS | {"i": typed("int64", *dims)})
    assert check_saved(model, {"x": X, "n": np.array(2)}, tmp_path)[0].shape == shape


def test_the_condition_of_a_loop_has_the_declared_rank(tmp_path):
    model = stacking_loop([node("Not", "go", "item")], SCALARS | {"go": typed("bool", 1)}, cond=[True])
    assert check_saved(model, {"x": X, "n": np.array(2)}, tmp_path)[0].shape == (2, 1)


def test_a_gradient_sees_the_declared_rank_of_the_counter():
    nodes = [node("Gather", "x i", "row"), node("Gather", "row first", "item")]
    model = stacking_loop(nodes, SCALARS | {"i": typed("int64", 1)}, constants={"first": 0})
    _, gradient = run(ferrule.grad(load(model), of="y", wrt=["x"]), {"x": X, "n": np.array(2)})
    assert_close(gradient, np.ones_like(X))


@pytest.mark.parametrize("trips", [0, 2])
def test_a_stack_of_no_iterations_has_the_declared_sizes(trips, tmp_path):
    nodes = [node("Unsqueeze", "i zero", "a"), node("Add", "a one", "b"), node("Slice", "x a b", "item")]
    model = stacking_loop(nodes, SCALARS, typed("float32", 1, 3), {"zero": [0], "one": [1]})
    assert check_saved(model, {"x": X, "n": np.array(trips)}, tmp_path)[0].shape == (trips, 1, 3)


def test_a_carried_value_may_outgrow_its_declared_shape(tmp_path):
    nodes = [node("Concat", "v v", "next", axis=0), node("Size", "v", "item"), node("Identity", "go", "again")]
    body = make_graph(nodes, SCALARS | {"v": X}, "again next item")
    model = make_model([node("Loop", "n yes x", "last y", body=body)], {"x": X}, "y", {"yes": True, "n": 3})
    check(model, {"x": X}, reference=[np.array([6, 12, 24])])


def running_sums(x, y):
    rows = {name: typed("float32", 3) for name in ("total", "row", "sum", "copy")}
    inputs, outputs = dict(list(rows.items())[:2]), dict(list(rows.items())[2:])
    body = make_graph([node("Add", "total row", "sum"), node("Neg", "sum", "copy")], inputs, outputs)
    return node("Scan", ["zeros", x], ["unused", y], body=body, num_scan_inputs=1)


@pytest.mark.parametrize("x", [typed("float32", 2, 3), typed("float32", "n", 3), typed("float32", ranked=False)])
def test_a_scan_inside_a_loop_is_saved_with_its_shapes(x, tmp_path):
    nodes = [running_sums("v", "next"), node("Identity", "go", "again")]
    body = make_graph(nodes, SCALARS | {"v": typed("float32", None, 3)}, "again next")
    constants = {"yes": True, "n": 2, "zeros": np.zeros(3, np.float32)}
    model = make_model([node("Loop", "n yes x", "y", body=body)], {"x": x}, "y", constants)
    assert_close(check_saved(model, {"x": X}, tmp_path), [X.cumsum(0).cumsum(0)])


def test_an_op_inside_a_loop_is_saved_as_its_decomposition(tmp_path):
    nodes = [node("ferrule::HStack", "v v", "next"), node("Identity", "go", "again")]
    body = make_graph(nodes, SCALARS | {"v": typed("float32", ranked=False)}, "again next")
    load(make_model([node("Loop", "n yes x", "y", body=body)], {"x": X}, "y", {"yes": True, "n": 2})).save(
        tmp_path / "m.onnx"
    )
    assert_close(run_onnxruntime(tmp_path / "m.onnx", {"x": X}), [np.tile(X, 4)])
