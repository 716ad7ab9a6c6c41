"""The names of dims, as they are shown and saved."""

import numpy as np
import onnx
import pytest

from support import assert_close, load, make_model, node, run, typed


def sum_of_two(output):
    rows = typed("float32", "batch", "length")
    nodes = [node("Add", "a b", "sum"), node("Mul", "sum a", "product"), node("Tile", "product twice", "y")]
    return make_model(nodes, {"a": rows, "b": rows}, output, {"twice": [1, 2]})


def test_dims_with_one_label_are_shown_as_one_but_not_trusted():
    graph = load(sum_of_two("y"))
    assert [step.outputs[0].type for step in graph.nodes] == ["float32[batch,length]"] * 2 + ["float32[batch,2*length]"]
    a, b = np.float32([[2]]), np.float32([[1, 2], [3, 4]])
    assert_close(run(graph, [a, b]), [np.tile((a + b) * a, 2)])


@pytest.mark.parametrize("via", ["onnx", "ferrule", "json"])
def test_an_optimised_model_keeps_its_declared_signature(tmp_path, via):
    model = sum_of_two({"y": typed("float32", "batch", "both")})
    load(model).optimize().save(tmp_path / f"first.{via}")
    load(tmp_path / f"first.{via}").save(tmp_path / "second.onnx")
    saved = onnx.load(tmp_path / "second.onnx").graph
    assert (saved.input, saved.output) == (model.graph.input, model.graph.output)


def test_a_sliced_table_of_positions_keeps_the_name_of_the_length():
    nodes = [
        node("Shape", "x", "end", end=1),
        node("Slice", "table start end", "positions"),
        node("Add", "x positions", "y"),
    ]
    model = make_model(
        nodes, {"x": typed("float32", "length", 4)}, "y", {"table": np.ones((512, 4), np.float32), "start": [0]}
    )
    assert load(model).outputs[0].type == "float32[length,4]"
