"""The pass `quantize`. ONNX Runtime runs what it writes, and the float model is the reference."""

import numpy as np
import onnx
import pytest

import ferrule
from support import load, make_model, node, normal, run, run_command, run_onnxruntime, steps, typed


def convolutional(rng):
    nodes = [
        node("Conv", "x stem bias", "a", "stem", pads=[1] * 4),
        node("BatchNormalization", "a gain bias bias gain", "b"),
        node("Relu", "b", "c"),
        node("MaxPool", "c", "d", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "d depthwise", "e", "depthwise", group=16, pads=[1] * 4),
        node("HardSwish", "e", "f"),
        node("Conv", "f pointwise", "g", "pointwise"),
        node("Add", "g d", "h"),
        node("GlobalAveragePool", "h", "i"),
        node("Flatten", "i", "j"),
        node("Gemm", "j head bias", "y", "head", transB=1),
    ]
    shapes = {"stem": (16, 3, 3, 3), "depthwise": (16, 1, 3, 3), "pointwise": (16, 16, 1, 1), "head": (16, 16)}
    constants = {name: normal(rng, *shape, scale=0.25) for name, shape in (shapes | {"bias": (16,)}).items()}
    constants["gain"] = rng.uniform(0.5, 2, 16).astype(np.float32)
    return make_model(nodes, {"x": typed("float32", "n", 3, 12, 12)}, "y", constants, opset=21)


def dense(rng, spike=1):
    """With a `spike`, one input of the second product is so large that the others are rounded to nothing."""
    nodes = [node("MatMul", "x w0", "a", "first"), node("MatMul", "a w1", "b", "second"), node("Tanh", "b", "c")]
    w0, w1, w2 = (normal(rng, 64, 64, scale=0.12) for _ in range(3))
    w0[:, 0] *= spike
    w1[0] /= spike
    nodes.append(node("MatMul", "c w2", "y", "third"))
    return make_model(nodes, {"x": typed("float32", "n", 64)}, "y", {"w0": w0, "w1": w1, "w2": w2}, opset=21)


def quantize(model, **options):
    return load(model, ferrule.Context()).optimize([("quantize", options)])


def errors(model, quantized, feeds, tmp_path):
    """Relative to the float model's output: in Ferrule, and in ONNX Runtime."""
    quantized.save(path := tmp_path / "quantized.onnx")
    onnx.checker.check_model(path)
    assert {each.domain for each in onnx.load(path).graph.node} == {""}
    (exact,) = run_onnxruntime(model, feeds)
    return [
        np.linalg.norm(y - exact) / np.linalg.norm(exact) for (y,) in (run(path, feeds), run_onnxruntime(path, feeds))
    ]


def test_static_quantisation_keeps_a_network_in_bytes(rng, tmp_path):
    model, feeds = convolutional(rng), {"x": normal(rng, 4, 3, 12, 12)}
    graph = quantize(model, calibration=({"x": normal(rng, 1, 3, 12, 12)} for _ in range(16)))
    assert all(0 < error < 0.02 for error in errors(model, graph, feeds, tmp_path))
    ran = steps(tmp_path / "quantized.onnx", feeds)
    assert ran.count("IntegerConv") == 3
    assert "DequantizeLinear" not in ran


@pytest.mark.parametrize(("method", "op", "most"), [("dynamic", "IntegerMatMul", 0.03), ("4bit", "BlockMatMul", 0.2)])
def test_the_methods_without_samples(method, op, most, rng, tmp_path):
    model, feeds = dense(rng), {"x": normal(rng, 9, 64)}
    assert all(0 < error < most for error in errors(model, quantize(model, method=method), feeds, tmp_path))
    assert steps(tmp_path / "quantized.onnx", feeds).count(op) == 3


def test_a_tolerance_leaves_the_worst_node_in_float(rng, tmp_path):
    model, feeds = dense(rng, spike=300), {"x": normal(rng, 40, 64)}
    assert min(errors(model, quantize(model, calibration=[feeds]), feeds, tmp_path)) > 0.2
    graph = quantize(model, calibration=[feeds], tolerance=0.03)
    assert max(errors(model, graph, feeds, tmp_path)) <= 0.03
    report = [line.split("\t") for line in graph.metadata["quantize.nodes"].splitlines()]
    assert [(row[1], row[3]) for row in report if row[1] == "float"] == [("float", "second")]
    assert float(report[0][0]) > 0.2 > float(report[1][0])


def test_nodes_can_be_kept(rng):
    graph = quantize(dense(rng), keep=["second"])
    assert [each.name for each in graph.nodes if each.op == "MatMul"] == ["second"]


def test_a_misspelt_name_to_keep_is_an_error_but_an_unused_op_is_not(rng):
    with pytest.raises(ferrule.Error, match='keep has "Matmul"'):
        quantize(dense(rng), keep=["Matmul"])
    assert "MatMul" not in [each.op for each in quantize(dense(rng), keep=["Conv"]).nodes]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_command_finds_the_plugin_and_reports(save, rng, tmp_path):
    onnx.save(convolutional(rng), tmp_path / "m.onnx")
    save(tmp_path / "samples.npz", x=normal(rng, 6, 3, 12, 12))
    command = "optimize m.onnx -o q.onnx --pass quantize:calibration=samples.npz"
    report = run_command(*command.split(), cwd=tmp_path).stderr
    assert "sample 6 of 6" in report
    assert 'node "depthwise" (Conv)' in report
    assert "QuantizeLinear" in {each.op_type for each in onnx.load(tmp_path / "q.onnx").graph.node}


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"z": np.zeros((1, 64), np.float32)}, 'the model has no input "z"'),
        ({"x": np.zeros((1, 63), np.float32)}, r'input "x" must be float32\[n,64\], not float32\[1,63\]'),
        ({"x": np.zeros((1, 64))}, "not float64"),
        ({"x": np.full((1, 64), np.nan, np.float32)}, 'input "x" contains NaN'),
    ],
)
def test_a_bad_sample_is_named(sample, message, rng):
    with pytest.raises(ferrule.Error, match=f"(?s)sample 1 .*{message}"):
        quantize(dense(rng), calibration=[{"x": normal(rng, 1, 64)}, sample])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "static"}, "needs samples"),
        ({"method": "int3"}, "not static, dynamic or 4bit"),
        ({"tolerance": 0.1}, "measured on samples"),
        ({"calibration": "absent.npz"}, "absent.npz"),
    ],
)
def test_bad_options_are_explained(options, message, rng):
    with pytest.raises(ferrule.Error, match=message):
        quantize(dense(rng), **options)
