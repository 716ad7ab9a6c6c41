"""Training in float16 takes the steps that float32 does, however small or large the gradients are."""

import numpy as np
import pytest

import ferrule
from ferrule.training import SGD, Adam, Trainer
from support import assert_close, check_op, load, make_model, node, typed


@pytest.fixture
def batch(rng):
    return rng.normal(size=(8, 5)).astype(np.float32)


@pytest.fixture
def model(rng):
    """Its loss, and so each gradient, is about as large as the input `size`."""
    shapes = {"w1": (5, 4), "w2": (4, 3), "scale": 4, "shift": 4, "mean": 4, "variance": 4}
    constants = {name: rng.uniform(0.1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    nodes = [
        node("MatMul", "x w1", "h"),
        node("BatchNormalization", "h scale shift mean variance", "n"),
        node("Tanh", "n", "t"),
        node("MatMul", "t w2", "y"),
        node("ReduceSumSquare", "y", "total", keepdims=0),
        node("Mul", "total size", "loss"),
    ]
    return load(make_model(nodes, {"x": typed("float32", "n", 5), "size": typed("float32")}, "loss", constants))


def arrays_of(trainer):
    return {name: array.numpy() for name, array in trainer.checkpoint().items()}


@pytest.mark.parametrize("size", [1e-9, 1e-8, 1, 1e5])
@pytest.mark.parametrize("kind", ["sgd", "momentum", "adam"])
def test_steps_are_those_of_float32(model, batch, size, kind):
    rate = 1e-3 / size
    optimizer = {"sgd": SGD(rate), "momentum": SGD(rate, 0.9), "adam": Adam(0.02, epsilon=size)}[kind]
    exact, narrow = (Trainer(model, ["w1", "w2"], "loss", optimizer, precision=p) for p in (None, "float16"))
    start = arrays_of(exact)
    for _ in range(3):
        assert narrow.step(batch, size) == pytest.approx(exact.step(batch, size), rel=1e-2)
    for name, expected in arrays_of(exact).items():
        change = np.abs(expected - start[name]).max()
        assert_close(arrays_of(narrow)[name], expected, rtol=0, atol=0.02 * change, where=name)
    assert (narrow.loss_scale < 65536) == (size >= 1)


@pytest.mark.parametrize("optimizer", [SGD(0.01, 0.9, weight_decay=0.1), Adam(weight_decay=0.1)])
def test_a_call_that_overflows_changes_only_the_scale(model, batch, optimizer):
    trainer = Trainer(model, ["w1", "w2"], "loss", optimizer, precision="float16")
    trainer.step(batch, 1e-3)
    before = arrays_of(trainer)
    trainer.op(batch, 1e9, state=trainer.state)
    before["optimizer.loss_scale"] /= 2
    before["optimizer.steps_since_overflow"] *= 0
    assert_close(list(arrays_of(trainer).values()), list(before.values()), rtol=0, atol=0)


def test_a_batch_with_nan_is_skipped_and_leaves_the_scale(model, batch):
    trainer = Trainer(model, ["w1", "w2"], "loss", Adam(), precision="float16")
    before = arrays_of(trainer)
    with pytest.warns(UserWarning, match="not finite at any loss scale"):
        assert np.isnan(trainer.step(batch * np.nan, 1))
    assert_close(list(arrays_of(trainer).values()), list(before.values()), rtol=0, atol=0)


def test_the_scale_grows_while_nothing_overflows(model, batch):
    trainer = Trainer(model, ["w1"], "loss", SGD(0), precision="float16")
    for _ in range(400):
        trainer.step(batch, 1e-9)
    assert trainer.loss_scale == 4 * 65536


@pytest.mark.parametrize("precision", [None, "bfloat16"])
def test_other_precisions_are_not_scaled(model, precision):
    assert "optimizer.loss_scale" not in Trainer(model, ["w1"], "loss", SGD(1), precision=precision).checkpoint()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_optimizer_skips_a_rate_of_nan(dtype):
    tensors = [np.full(3, value, dtype) for value in (1, 2, np.inf)]
    outputs = ferrule.run_op("ferrule::Momentum", [np.array(np.nan), *tensors], {"skips": 1}, output_count=2)
    assert_close([output.numpy() for output in outputs], tensors[:2], rtol=0, atol=0)


@pytest.mark.parametrize("value", [3e38, np.inf, -np.inf, np.nan])
def test_all_finite(value):
    arrays = np.ones(3, np.float16), np.zeros(0), np.array([value, 3e38, 1], np.float32)
    check_op("ferrule::AllFinite", *arrays, reference=[np.array(np.isfinite(value))])
