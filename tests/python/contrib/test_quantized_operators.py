"""The ops of ONNX Runtime's QOperator form, against ONNX Runtime."""

import numpy as np
import pytest

import ferrule
from support import assert_close, const, normal, one_node, run, run_onnxruntime, steps

IMAGE = (2, 20, 6, 7)


def grid(rng, dtype, step=0.03):
    return const(np.float32(step * rng.uniform(0.8, 1.2))), const(dtype(rng.integers(100, 125)))


def quantized(rng, dtype, shape=IMAGE):
    return rng.integers(0, 256, shape).astype(dtype), *grid(rng, dtype)


def unary(rng, dtype):
    return *quantized(rng, dtype), *grid(rng, dtype)


def binary(rng, dtype):
    return *quantized(rng, dtype), *quantized(rng, dtype, (20, 1, 1)), *grid(rng, dtype, 0.1)


def probabilities(rng, dtype):
    return *quantized(rng, dtype), const(np.float32(1 / 256)), const(dtype(np.iinfo(dtype).min))


def gemm(rng, dtype):
    scales, zeros = rng.uniform(0.001, 0.002, 9).astype(np.float32), np.zeros(9, np.int8)
    weights = map(const, [rng.integers(-64, 64, (9, 40), np.int8), scales, zeros, rng.integers(-999, 999, 9, np.int32)])
    return *quantized(rng, dtype, (5, 40)), *weights, *grid(rng, dtype)


CASES = [
    ("QLinearAdd", binary, {}),
    ("QLinearMul", binary, {}),
    ("QLinearSigmoid", probabilities, {}),
    ("QLinearLeakyRelu", unary, {"alpha": 0.2}),
    ("QLinearSoftmax", probabilities, {"axis": 1, "opset": 13}),
    ("QLinearSoftmax", probabilities, {"axis": 2, "opset": 11}),
    ("QLinearGlobalAveragePool", unary, {"channels_last": 0}),
    ("QLinearGlobalAveragePool", unary, {"channels_last": 1}),
    ("QLinearAveragePool", unary, {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}),
    ("QLinearAveragePool", unary, {"kernel_shape": [2, 2], "channels_last": 1}),
    ("QLinearConcat", lambda *given: (*grid(*given), *quantized(*given), *quantized(*given)), {"axis": 1}),
    ("QLinearWhere", lambda rng, dtype: (rng.random(IMAGE) < 0.5, *binary(rng, dtype)), {}),
    ("QGemm", gemm, {"transB": 1, "alpha": 0.5}),
]


def contrib_node(op, *inputs, **attrs):
    """`one_node` has a parameter of its own that is called `opset`."""
    opset = attrs.pop("opset", None)
    model, feeds = one_node(f"com.microsoft::{op}", *inputs, **attrs)
    if opset:
        model.graph.node[0].attribute.add(name="opset", i=opset, type="INT")
    return model, feeds


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("op", "inputs", "attrs"), CASES)
def test_each_op_is_within_one_step(op, inputs, attrs, dtype, rng, contrib):
    model, feeds = contrib_node(op, *inputs(rng, dtype), **attrs)
    for optimize in (False, True):
        outputs = run(model, feeds, optimize=optimize, context=contrib)
        assert_close(outputs, run_onnxruntime(model, feeds), rtol=0, atol=1, exact_integers=False)


@pytest.mark.parametrize(("op", "inputs", "attrs"), [case for case in CASES if case[0][7:] not in {"Softmax", "Where"}])
def test_each_op_runs_on_the_bytes(op, inputs, attrs, rng, contrib):
    ran = steps(*contrib_node(op, *inputs(rng, np.uint8), **attrs), contrib)
    assert not {"QuantizeLinear", "DequantizeLinear", "FusedElementwise"} & set(ran)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_its_own_conversions_are_the_standard_ones(dtype, rng, contrib):
    for op, x in [("QuantizeLinear", normal(rng, 3, 50)), ("DequantizeLinear", quantized(rng, dtype)[0])]:
        model, feeds = contrib_node(op, x, *grid(rng, dtype))
        assert_close(run(model, feeds, context=contrib), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("scales", [(2,), (2, 24)], ids=["for each direction", "for each gate"])
def test_an_lstm_differs_only_by_the_rounding_of_activations_that_it_leaves_out(scales, rng, contrib):
    w, r = (const(rng.integers(-64, 64, (2, rows, 24), np.int8)) for rows in (10, 6))
    grids = [const(rng.uniform(0.002, 0.004, scales).astype(np.float32)), const(np.zeros(scales, np.int8))] * 2
    inputs = normal(rng, 5, 3, 10), w, r, const(normal(rng, 2, 48, scale=0.2)), *[None] * 4, *grids
    model, feeds = contrib_node("DynamicQuantizeLSTM", *inputs, hidden_size=6, direction="bidirectional", outputs=3)
    assert_close(run(model, feeds, context=contrib), run_onnxruntime(model, feeds), rtol=0, atol=0.01)


@pytest.mark.parametrize("order", [["contrib", "qlinear_add"], ["qlinear_add", "contrib"]])
def test_a_users_own_version_of_an_op_wins_without_a_conflict(order, context, rng):
    for name in order:
        context.load_plugin(name)
    model, feeds = contrib_node("QLinearAdd", *quantized(rng, np.uint8), *unary(rng, np.uint8))
    profile = ferrule.Profile()
    ferrule.compile(ferrule.load(model.SerializeToString(), format="onnx", context=context)).run(feeds, profile=profile)
    assert profile.rows[0].plugin == "qlinear_add"
