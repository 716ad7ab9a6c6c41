"""What a page takes for granted: files such as model.onnx, and Python variables such as `x`.

A function that is named after a page adds to what `every_page` gives. Each runs in the page's folder.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from mxnet.conftest import Files

import ferrule
from languages.conftest import require_toolchain
from support import BUILD, ROOT, load, make_model, node, typed


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


X = floats(8, 4)


def every_page():
    """The checkout's folders, and a small classifier with an input for it."""
    for folder in ("bindings", "examples"):
        Path(folder).symlink_to(ROOT / folder)
    Path("build").mkdir()
    Path("build/release").symlink_to(BUILD)
    weights = {"w1": floats(4, 6), "b1": floats(6), "w2": floats(6, 3), "b2": floats(3)}
    nodes = [node("Gemm", "x w1 b1", "h"), node("Relu", "h", "r"), node("Gemm", "r w2 b2", "y")]
    onnx.save(make_model(nodes, {"x": typed("float32", "batch", 4)}, "y", weights), "model.onnx")
    np.save("x.npy", X)
    return {"ferrule": ferrule, "np": np, "x": X, "graph": ferrule.load("model.onnx")}


def language_models():
    past, present = "past_key_values.0.key", "present.0.key"
    nodes = [
        node("Gather", "keys input_ids", "new"),
        node("Transpose", "new", "by_head", perm=[0, 2, 1, 3]),
        node("Concat", [past, "by_head"], [present], axis=2),
        node("ReduceSum", [present], "logits"),
    ]
    inputs = {"input_ids": typed("int64", 1, "new"), "attention_mask": typed("int64", 1, "all")}
    inputs[past] = typed("float32", 1, 3, "past", 64)
    model = make_model(nodes, inputs, ["logits", present], {"keys": floats(9, 3, 64)})
    return {"op": ferrule.compile(load(model)), "ids": [[4, 2]], "mask": [[1, 1]]}


def from_onnxruntime():
    if not (BUILD / "lib" / "libferrule_onnxruntime.so").exists():
        pytest.skip("the build did not find ONNX Runtime's headers")


def machine_learning():
    weights = {"coefficients": floats(12).tolist(), "intercepts": [0.0] * 3, "post_transform": "SOFTMAX"}
    classes = {"classlabels_strings": ["ash", "elm", "oak"]}
    nodes = [node("ai.onnx.ml::LinearClassifier", "X", "output_label scores", **weights, **classes)]
    nodes.append(node("ai.onnx.ml::ZipMap", "scores", "output_probability", **classes))
    onnx.save(make_model(nodes, {"X": typed("float32", "n", 4)}, "output_label output_probability"), "classifier.onnx")


def mxnet():
    dense = Files.symbol(("FullyConnected", "fc", "data fc_weight fc_bias", {"num_hidden": 3}))
    Files(Path(), None).write(dense, {"arg:fc_weight": floats(3, 4), "arg:fc_bias": floats(3)})
    flow = Files.symbol(
        ("Correlation", "flow1", "data data", {}),
        ("Correlation", "flow2", "flow1 flow1", {}),
        ("RNN", "lstm0", "flow2 p s", {"mode": "lstm", "projection_size": 4}),
    )
    Path("flow-symbol.json").write_text(flow)


def onnxruntime():
    onnx.save(make_model([node("example::SoftShrink", "x", "y")], {"x": X}, "y"), "model.onnx")


def files():
    nodes, one = [node("Mul", "x scale", "y")], np.ones(1, np.float32)
    onnx.save(make_model(nodes, {"x": X, "scale": one}, "y", {"scale": one}), "scaled.onnx")


def optimisation():
    return {"new_weights": -floats(4, 6)}


def python():
    running()
    return {"chunks": floats(3, 1, 576), "batches": [X, X[:2]]}


def running():
    """A model with a recurrent state."""
    nodes = [node("ReduceMean", "input", "speech"), node("Add", "state speech", "stateN")]
    onnx.save(make_model(nodes, {"input": floats(1, 576), "state": floats(2, 1, 128)}, "speech stateN"), "vad.onnx")


def rust():
    require_toolchain("cargo")


def training():
    if not (shutil.which("mpirun") and (BUILD / "lib" / "ferrule" / "mpi.so").exists()):
        pytest.skip("Open MPI is not installed")
    labels = np.arange(len(X)) % 3
    np.save("labels.npy", labels)
    return {"batches": [(X, labels)] * 3}
