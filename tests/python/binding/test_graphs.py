import numpy as np
import onnx
import pytest

import ferrule
from support import assert_close, load, make_model, node, one_node, run, typed

W = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def model():
    nodes = [node("MatMul", "x w", "h", "project"), node("Identity", "h", "same"), node("Softmax", "same", "y", axis=0)]
    made = make_model(nodes, {"x": typed("float32", "batch", 3)}, "y", {"w": W})
    onnx.helper.set_model_props(made, {"author": "é"})
    return made


def test_a_model_loads_from_a_path_or_bytes(model, tmp_path):
    path = tmp_path / "un modèle.onnx"
    onnx.save(model, path)
    for source in (path, str(path), path.read_bytes(), memoryview(path.read_bytes())):
        assert repr(ferrule.load(source)) == "<Graph (x: float32[batch,3]) -> (y: float32[batch,2])>"


def test_keywords_go_to_the_format(model):
    with pytest.raises(ferrule.InvalidArgumentError, match="colour"):
        ferrule.load(model.SerializeToString(), colour="red")


def test_nodes_and_values_are_described(model):
    graph = load(model)
    first, _, last = graph.nodes
    assert (first.name, first.op, first.plugin) == ("project", "MatMul", "builtin")
    assert [value.name for value in first.inputs] == ["x", "w"]
    assert last.attrs == {"axis": 0}
    assert [value.name for value in graph.values] == ["x", "w", "h", "same", "y"]
    assert (graph.value("h").dtype, graph.value("h").shape, graph.value("h").constant) == (
        np.float32,
        ("batch", 2),
        None,
    )
    assert_close(graph.value("w").constant, W)
    assert graph.metadata["author"] == "é"


def test_a_graph_prints_as_a_program(model):
    assert str(load(model)).splitlines() == [
        "graph(x: float32[batch,3]) {",
        "  constant w: float32[3,2]",
        "  h: float32[batch,2] = MatMul(x, w)",
        "  same: float32[batch,2] = Identity(h)",
        "  y: float32[batch,2] = Softmax(same, axis=0)",
        "  return y",
        "}",
    ]


def test_a_missing_op_can_be_inspected_but_not_compiled():
    graph = load(one_node("other::Thing", W, sizes=[1, 2], label="a", scale=0.5)[0])
    (thing,) = graph.nodes
    assert (thing.plugin, thing.attrs) == (None, {"sizes": [1, 2], "label": "a", "scale": 0.5})
    assert (graph.outputs[0].dtype, graph.outputs[0].shape) == (None, None)
    with pytest.raises(ferrule.NotFoundError, match="other::Thing"):
        ferrule.compile(graph)


def test_inference_takes_shapes_or_arrays(model):
    graph = load(model)
    assert graph.infer({"x": (5, None)}).outputs[0].shape == (5, 2)
    assert graph.infer({"x": np.ones((7, 3), np.float32)}).outputs[0].shape == (7, 2)
    assert graph.infer({}).outputs[0].shape == ("batch", 2)
    with pytest.raises(ferrule.InvalidArgumentError, match='no input "z"; the inputs are "x"'):
        graph.infer({"z": (1, 3)})


def test_default_passes_can_be_turned_off(model):
    def ops(graph):
        return [node.op for node in graph.nodes]

    graph = load(model)
    defaults = [info.name for info in graph.context.passes() if info.default]
    assert ops(graph.optimize()) == ["MatMul", "Softmax"]
    assert ops(graph.optimize(default_passes=False)) == ops(graph)
    assert ops(graph.optimize(disabled_passes=defaults)) == ops(graph)
    assert ops(ferrule.compile(graph, optimize=False).graph) == ops(graph)


def test_unknown_passes_options_and_devices_are_named(model):
    graph = load(model)
    with pytest.raises(ferrule.NotFoundError, match="polish"):
        graph.optimize("polish")
    with pytest.raises(ferrule.InvalidArgumentError, match="colour"):
        ferrule.compile(graph, passes=[("fold_constants", {"colour": 1})])
    with pytest.raises(ferrule.NotFoundError, match="abacus"):
        ferrule.compile(graph, device="abacus")


def test_a_saved_graph_gives_the_same_results(model, tmp_path):
    load(model).save(tmp_path / "saved.onnx")
    assert_close(run(tmp_path / "saved.onnx", [W.T]), run(model, [W.T]), rtol=0, atol=0)


def test_a_model_is_no_file_of_arrays(model):
    with pytest.raises(ferrule.InvalidArgumentError, match="not a model"):
        ferrule.load_arrays(model.SerializeToString())


def test_gradients_follow_the_outputs():
    nodes = [node("Mul", "x w", "product"), node("ReduceSum", "product", "loss", keepdims=0)]
    graph = ferrule.grad(load(make_model(nodes, {"x": W}, "loss", {"w": W + 1})), of="loss", wrt=["w", "x"])
    assert graph.input_names == ["x"]
    assert_close(run(graph, [W]), [(W * (W + 1)).sum(), W, W + 1])
