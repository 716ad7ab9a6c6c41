"""Training a symbol, against NumPy. tests/mxnet/test_training.py compares with MXNet itself."""

import numpy as np
import pytest

import ferrule
from ferrule.training import SGD, CrossEntropy, MeanSquaredError, Trainer
from support import assert_close, run

DENSE = ("FullyConnected", "fc", "data fc_weight", {"num_hidden": 3, "no_bias": True})


@pytest.fixture
def x(rng):
    return rng.normal(2, 3, (6, 4)).astype(np.float32)


@pytest.fixture
def weights(rng):
    return {"fc_weight": rng.normal(size=(3, 4)).astype(np.float32)}


@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("loss", [CrossEntropy(), "out_output"])
@pytest.mark.parametrize("size", [1, 100])  # The larger makes probabilities round to 0.
def test_the_gradient_of_softmax_output_is_probability_minus_label(files, x, weights, size, loss, converted, tmp_path):
    attrs = {"grad_scale": 0.5, "use_ignore": True}
    model = files.load(files.symbol(DENSE, ("SoftmaxOutput", "out", "fc label", attrs)), weights)
    if converted:
        model.optimize().save(tmp_path / "m.onnx")
        model = ferrule.load(tmp_path / "m.onnx")
    x, labels = x * size, np.array([0, 1, 2, -1, 1, 0])
    errors = (run(model, {"data": x})[0] - np.eye(3, dtype=np.float32)[labels]) * (labels >= 0)[:, None]
    trainer = Trainer(model, weights, loss, SGD(1))
    trainer.step(x, labels)
    assert_close(trainer.state["fc_weight"].numpy(), weights["fc_weight"] - 0.5 * errors.T @ x / 6, atol=1e-4)


@pytest.mark.parametrize("attrs", [{}, {"axes": "(0,)"}])
@pytest.mark.parametrize("shapes", [{}, {"data": (None, None)}])
def test_dropout_drops_only_in_training(files, attrs, shapes):
    symbol = files.symbol(("Dropout", "d", "data", {"p": 0.75} | attrs), ("broadcast_mul", "y", "d w", {}))
    model, ones = files.load(symbol, {"w": np.ones(1, np.float32)}, shapes=shapes), np.ones((2, 4000), np.float32)
    assert_close(run(model, {"data": ones}), [ones])
    assert "Dropout" not in [node.op for node in model.optimize().nodes]
    trainer = Trainer(model, ["w"], "y_output", SGD(0))
    kept = trainer.op(ones, state=trainer.state, seed=1).numpy()
    assert set(kept.flat) == {0, 4}
    assert np.mean(kept == 0) == pytest.approx(0.75, abs=0.03)
    assert np.array_equal(*kept) == bool(attrs)


@pytest.mark.parametrize("frozen", [False, True])
def test_batch_norm_tracks_statistics_unless_it_uses_global_ones(files, x, frozen):
    constants = {name: np.ones(4, np.float32) for name in ("gamma", "beta", "mean", "var")}
    attrs = {"momentum": 0.6, "use_global_stats": frozen}
    symbol = files.symbol(("BatchNorm", "bn", "data gamma beta mean var", attrs))
    trainer = Trainer(files.load(symbol, constants, shapes={"data": (None, 4)}), ["gamma"], MeanSquaredError(), SGD(1))
    mean, var = (constants["mean"], constants["var"]) if frozen else (x.mean(0), x.var(0))
    assert trainer.step(x, 0 * x) == pytest.approx(np.mean(((x - mean) / np.sqrt(var + 1e-3) + 1) ** 2), rel=1e-5)
    trained = [trainer.model().value(name).constant.numpy() for name in ("gamma", "mean", "var")]
    assert_close(trained, [constants["gamma"], 0.6 + 0.4 * mean, 0.6 + 0.4 * var])  # By default gamma is fixed.


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([("LeakyReLU", "out", "fc", {"act_type": "rrelu"})], r'"out" \(LeakyReLU\) has a training form'),
        ([("IdentityAttachKLSparseReg", "out", "fc", {})], "has a training form"),
        ([("SoftmaxOutput", "s", "fc label", {}), ("negative", "out", "s", {})], "defines a loss, but is no output"),
        ([("SVMOutput", "out", "fc label", {})], '"hinge", is not supported'),
    ],
)
def test_what_would_be_trained_otherwise_than_in_mxnet_is_refused(files, weights, nodes, message):
    with pytest.raises(ferrule.UnsupportedError, match=message):
        Trainer(files.load(files.symbol(DENSE, *nodes), weights), weights, "out_output", SGD(1))


def test_the_train_pass_does_not_take_a_prediction_for_its_loss(files, weights):
    model = files.load(files.symbol(DENSE, ("LinearRegressionOutput", "out", "fc label", {})), weights)
    with pytest.raises(ferrule.InvalidArgumentError, match="is a prediction; add its loss"):
        model.optimize([("train", {"loss": "out_output", "wrt": ["fc_weight"]})])
