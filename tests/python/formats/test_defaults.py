"""Inputs that have an initializer as their default."""

import pickle

import numpy as np
import onnx
import pytest

import ferrule
from support import assert_close, load, make_model, node, onnxruntime_session, run_command, steps, typed

X, SCALE = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([2])


@pytest.fixture
def model():
    """`scale` may have another length than its default, `shape` decides a shape, and nothing uses `spare`."""
    nodes = [node("Neg", "scale", "factor"), node("Mul", "x factor", "scaled"), node("Reshape", "scaled shape", "y")]
    inputs = {"scale": typed("float32", "n"), "x": X, "shape": typed("int64", 2), "spare": typed("float32")}
    defaults = {"scale": SCALE, "shape": np.int64([3, 2]), "spare": np.float32(0)}
    return make_model(nodes, inputs, {"y": typed("float32", None, None)}, defaults)


FEEDS = [{}, {"scale": X[0]}, {"shape": np.int64([1, 6]), "spare": np.array(7, np.float32)}, {"scale": SCALE + 1}]


def assert_agrees(op, model):
    session = onnxruntime_session(model)
    for feeds in FEEDS:
        assert_close([y.numpy() for y in op.run(feeds | {"x": X})], session.run(None, feeds | {"x": X}))


def test_a_default_can_be_fed_by_name(model):
    assert_agrees(ferrule.compile(load(model)), model)


def test_an_unfed_default_is_a_constant_and_no_positional_input(model):
    graph = load(model)
    assert graph.input_names == ["x"]
    assert [str(value) for value in graph.defaults] == ["scale: float32[n]", "shape: int64[2]", "spare: float32[]"]
    assert "Neg" not in steps(model, {"x": X})
    assert_close(ferrule.compile(graph)(X).numpy(), (X * -2).reshape(3, 2))


def test_fed_defaults_follow_the_other_inputs(model):
    op = ferrule.compile(load(model), fed_defaults=["shape", "scale"])
    assert op.graph.input_names == ["x", "shape", "scale"]
    assert_close(op(X, [6, 1], [1]).numpy(), -X.reshape(6, 1))
    assert_agrees(op, model)


@pytest.mark.parametrize("suffix", ["onnx", "ferrule", "json"])
def test_defaults_survive_saving(suffix, model, tmp_path):
    load(model).save(path := tmp_path / f"model.{suffix}")
    graph = load(path)
    assert not any("default" in key for key in graph.metadata)
    assert_agrees(ferrule.compile(graph), path if suffix == "onnx" else model)


def test_defaults_survive_pickling(model):
    assert_agrees(pickle.loads(pickle.dumps(ferrule.compile(load(model)))), model)


def test_optimising_fixes_the_defaults(model):
    graph = load(model).optimize()
    assert graph.defaults == ()
    with pytest.raises(ferrule.InvalidArgumentError, match='there is no input "scale"'):
        ferrule.compile(graph).run({"x": X, "scale": SCALE})


def test_before_ir_version_4_an_initializer_is_no_default(model):
    model.ir_version = 3
    assert load(model).defaults == ()


def test_wrong_feeds_are_errors(model):
    op = ferrule.compile(load(model))
    with pytest.raises(ferrule.InvalidArgumentError, match=r'input "shape" must be int64\[2\]'):
        op.run({"x": X, "shape": np.int64([6])})
    with pytest.raises(ferrule.InvalidArgumentError, match='there is no input "scales"'):
        op.run({"x": X, "scales": SCALE})
    with pytest.raises(ferrule.InvalidArgumentError, match=r"compile with fed_defaults=\['scale'\]"):
        op.run({"x": X, "scale": SCALE}, state=op.create_state())
    with pytest.raises(ferrule.NotFoundError, match='no input "x" with a default'):
        ferrule.compile(load(model), fed_defaults=["x"])


def test_the_command_feeds_a_default(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", x=X, shape=[1, 6])
    np.save(tmp_path / "scale.npy", SCALE * 5)
    result = run_command("run", "model.onnx", "--input", "inputs.npz", "--input", "scale=scale.npy", cwd=tmp_path)
    assert "float32[1,6]" in result.stdout and "[-10, -20," in result.stdout
