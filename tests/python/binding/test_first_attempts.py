"""What newcomers try first either works, or says what to do."""

import pickle
import threading

import numpy as np
import onnx
import pytest

import ferrule
from support import endless_model, load, make_model, node

X = np.float32([1, -2])
MODEL = make_model([node("Relu", "x", "r"), node("Relu", "r", "y"), node("Neg", "x", "z")], {"x": X}, "y z")


def test_compile_takes_a_path_or_bytes(tmp_path):
    onnx.save(MODEL, path := tmp_path / "model.onnx")
    for source in (path, str(path), path.read_bytes()):
        assert ferrule.compile(source)(X)[1].tolist() == [-1, 2]


def test_outputs_are_a_list_with_names():
    outputs = ferrule.compile(load(MODEL)).run({"x": X})
    y, z = outputs
    assert isinstance(outputs, list)
    assert outputs["y"] is outputs[0] is y
    assert outputs["z"] is outputs[-1] is outputs[1:][0] is dict(outputs)["z"] is z
    assert pickle.loads(pickle.dumps(outputs))["z"].tolist() == [-1, 2]
    with pytest.raises(LookupError, match='no output "q"; the outputs are y, z'):
        outputs["q"]


@pytest.mark.parametrize("names", [None, ["y"]])
def test_a_call_in_onnx_runtimes_style_points_to_the_module_for_that(names):
    with pytest.raises(ferrule.InvalidArgumentError, match=r"ferrule\.ort"):
        ferrule.compile(load(MODEL)).run(names, {"x": X})


def test_a_printed_profile_starts_with_the_sum_for_each_op():
    ferrule.compile(load(MODEL), optimize=False)(X, profile=(profile := ferrule.Profile()))
    by_op, by_node = str(profile).split("\n\n")
    assert {line.split()[3]: line.split()[2] for line in by_op.splitlines()}.items() >= {
        "op": "calls",
        "Relu": "2",
        "Neg": "1",
    }.items()
    assert by_node.count("(Relu)") == 2


def test_a_token_cancels_a_run_from_another_thread():
    token = ferrule.CancelToken()
    threading.Timer(0.05, setattr, (token, "cancelled", True)).start()
    with pytest.raises(ferrule.CancelledError):
        ferrule.compile(load(endless_model()))(1.0, cancel=token)
    token.cancelled = False
    assert ferrule.compile(load(MODEL)).run([X], cancel=token)["y"].tolist() == [1, 0]
