"""`Trainer` takes the steps that MXNet's `Module` does."""

import mxnet as mx
import numpy as np
import pytest

import ferrule
from ferrule.training import SGD, CrossEntropy, Trainer
from support import assert_close

F = mx.sym
RATE, MOMENTUM = 0.1, 0.9


def hidden(width=4, **options):
    return F.FullyConnected(F.var("data"), num_hidden=width, name="fc", **options)


def convolution():
    return F.Convolution(F.var("data"), num_filter=4, kernel=(2, 2), name="conv")


class Pair:
    """One symbol with the same random weights in MXNet and in Ferrule."""

    def __init__(self, symbol, shape, labels, rng, context, folder, rescale):
        self.x = rng.normal(1, 2, shape).astype(np.float32)
        names = [] if labels is None else ["out_label"]
        self.batch = mx.io.DataBatch([mx.nd.array(self.x)], [mx.nd.array(labels) for _ in names])
        self.module = mx.mod.Module(symbol, label_names=names)
        self.module.bind([("data", shape)], [(name, labels.shape) for name in names] or None)
        mx.random.seed(1)
        self.module.init_params(mx.init.Uniform(0.5))
        settings = {"learning_rate": RATE, "momentum": MOMENTUM} | ({} if rescale else {"rescale_grad": 1})
        self.module.init_optimizer(optimizer_params=settings)
        self.module.save_checkpoint(str(folder / "m"), 0)
        self.graph = ferrule.load(folder / "m-symbol.json", context=context, shapes={"data": (None, *shape[1:])})
        self.weights = list(self.module.get_params()[0])

    def check(self, loss, *targets):
        trainer = Trainer(self.graph, self.weights, loss, SGD(RATE, MOMENTUM))
        for _ in range(3):
            self.module.forward_backward(self.batch)
            self.module.update()
            trainer.step(self.x, *targets)
        mx.nd.waitall()  # MXNet would read the moving statistics while it still updates them.
        trained, (weights, statistics) = trainer.model(), self.module.get_params()
        for name, expected in (weights | statistics).items():
            assert_close(trained.value(name).constant.numpy(), expected.asnumpy(), rtol=1e-3, atol=2e-5, where=name)


@pytest.fixture
def pair(rng, context, tmp_path):
    return lambda symbol, shape, labels=None, rescale=True: Pair(symbol, shape, labels, rng, context, tmp_path, rescale)


@pytest.mark.parametrize("loss", [CrossEntropy(), "out_output"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"grad_scale": 0.3},
        {"normalization": "batch"},
        {"use_ignore": True, "ignore_label": 2},
        {"use_ignore": True, "ignore_label": 2, "normalization": "valid"},
        {"ignore_label": 2, "normalization": "valid"},
        {"smooth_alpha": 0.2},
        {"smooth_alpha": 0.2, "use_ignore": True, "ignore_label": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("multi_output", [False, True])
def test_softmax_output(multi_output, options, loss, pair, rng):
    scores, shape = (convolution(), (6, 2, 3, 4)) if multi_output else (hidden(), (6, 5))
    labels = rng.integers(0, 4, (6, 2, 3) if multi_output else 6)
    symbol = F.SoftmaxOutput(scores, multi_output=multi_output, name="out", **options)
    pair(symbol, shape, labels, rescale="normalization" not in options).check(loss, labels)


def test_softmax_output_over_the_last_axis(pair, rng):
    labels = rng.integers(0, 4, (6, 3))
    symbol = F.SoftmaxOutput(hidden(flatten=False), preserve_shape=True, normalization="batch", name="out")
    pair(symbol, (6, 3, 5), labels, rescale=False).check(CrossEntropy(), labels)


@pytest.mark.parametrize("op", [F.LinearRegressionOutput, F.MAERegressionOutput, F.LogisticRegressionOutput])
def test_regression_outputs(op, pair, rng):
    targets = rng.random((6, 4), np.float32)
    pair(op(hidden(), grad_scale=0.7, name="out"), (6, 5), targets).check("out_output", targets)


@pytest.mark.parametrize(
    "options",
    [{}, {"fix_gamma": False, "momentum": 0.6}, {"fix_gamma": False, "use_global_stats": True}, {"axis": 3}],
    ids=str,
)
def test_batch_norm(options, pair, rng):
    features = F.tanh(F.BatchNorm(convolution(), name="bn", **options))
    symbol, labels = F.SoftmaxOutput(F.FullyConnected(features, num_hidden=3), name="out"), rng.integers(0, 3, 6)
    pair(symbol, (6, 2, 3, 4), labels).check(CrossEntropy(), labels)


@pytest.mark.parametrize(
    "make",
    [
        lambda y: F.MakeLoss(y, grad_scale=0.3, name="out"),
        lambda y: F.MakeLoss(y, normalization="batch", name="out"),
        lambda y: F.MakeLoss(y, normalization="valid", valid_thresh=0.2, name="out"),
        lambda y: F.MakeLoss(F.contrib.gradientmultiplier(y, scalar=-0.5), name="out"),
        lambda y: F.MakeLoss(F.contrib.round_ste(y) * y, name="out"),
        lambda y: F.MakeLoss(F.contrib.sign_ste(y) * y, name="out"),
    ],
)
def test_ops_with_gradients_of_their_own(make, pair):
    pair(make(F.tanh(hidden())), (6, 5), rescale=False).check("out_output")


@pytest.mark.parametrize(
    "make",
    [
        lambda y: F.Dropout(y, p=0.25),
        lambda y: F.Dropout(y, p=0.25, axes=(1,)),
        lambda y: F.RNN(
            y, F.var("rnn_weight"), F.zeros((2, 40, 50)), state_size=50, num_layers=2, mode="rnn_tanh", p=0.25
        ),
    ],
)
def test_dropout_adds_as_much_noise_as_in_mxnet(make, pair, monkeypatch):
    monkeypatch.setenv("MXNET_USE_MKLDNN_RNN", "0")  # oneDNN's RNN ignores p.
    both = pair(F.MakeLoss(make(hidden(50, flatten=False)), name="out"), (30, 40, 5))
    both.module.forward(both.batch, is_train=False)
    calm = both.module.get_outputs()[0].asnumpy()
    both.module.forward(both.batch, is_train=True)
    theirs = both.module.get_outputs()[0].asnumpy()
    trainer = Trainer(both.graph, ["fc_bias"], "out_output", SGD(0))
    ours = trainer.op(both.x, state=trainer.state, seed=1).numpy()
    assert np.std(ours - calm) == pytest.approx(np.std(theirs - calm), rel=0.1)
    assert np.std(ours - calm) > 0.1
    assert np.mean(ours == 0) == pytest.approx(np.mean(theirs == 0), abs=0.05)
