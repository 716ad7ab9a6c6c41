"""Whole models against MXNet, and converted for ONNX Runtime. Nothing tells Ferrule the shapes of their inputs."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon
from mxnet.gluon import nn
from mxnet_zoo import REAL, ZOO, bind, export, export_from_zoo

import ferrule
from support import assert_close, assert_matches, model_path, run, run_command, run_onnxruntime


def check_model(path, inputs, context, folder, expected=None):
    expected = expected or bind(path, inputs)()
    graph = ferrule.load(path, context=context)
    assert [value.name for value in graph.inputs] == list(inputs)
    assert_matches(run(graph, inputs), expected)
    run_command("optimize", path, "--plugin", "mxnet", "-o", folder / "m.onnx")
    assert_matches(run_onnxruntime(folder / "m.onnx", inputs), expected, "ONNX Runtime's outputs")
    for file in folder.iterdir():
        file.unlink()


def check_block(block, inputs, context, folder):
    arrays = [(mx.np if mx.is_np_array() else mx.nd).array(values) for values in inputs]
    path = export(block, arrays, folder / "m")
    outputs = block(*arrays)
    expected = [output.asnumpy() for output in (outputs if isinstance(outputs, list | tuple) else [outputs])]
    named = {f"data{i}" if len(inputs) > 1 else "data": values for i, values in enumerate(inputs)}
    order = [name for name in mx.sym.load(str(path)).list_inputs() if name in named]
    check_model(path, {name: named[name] for name in order}, context, folder, expected)


def sequence(*layers):
    block = nn.HybridSequential()
    block.add(*layers)
    return block


@pytest.mark.parametrize("name", REAL)
def test_published_model(name, rng, context, tmp_path):
    shape, largest = REAL[name]
    inputs = {"data": rng.uniform(0, largest, shape).astype(np.float32)}
    check_model(model_path(*f"{name}-symbol.json".split("/")), inputs, context, tmp_path)


@pytest.mark.parametrize("name", ZOO)
def test_gluon_zoo(name, rng, context, tmp_path):
    path, shape = export_from_zoo(name, tmp_path)
    check_model(path, {"data": rng.random(shape, np.float32)}, context, tmp_path)


class Attention(gluon.HybridBlock):
    """With the operators of GluonNLP's BERT: time comes first, and the projections are interleaved."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.project, self.merge = nn.Dense(3 * width, flatten=False), nn.Dense(width, flatten=False)
        self.norm = nn.LayerNorm()
        self.feed = sequence(nn.Dense(2 * width, flatten=False), nn.GELU(), nn.Dense(width, flatten=False))

    def hybrid_forward(self, F, x, lengths):
        mixed = self.project(x)
        lengths = F.broadcast_axis(F.expand_dims(lengths, 1), 1, self.heads).reshape((-1, 0), reverse=True)
        scores = F.contrib.interleaved_matmul_selfatt_qk(mixed, heads=self.heads)
        weights = F.Dropout(F.softmax(scores, lengths, use_length=True), 0.1)
        x = self.norm(x + self.merge(F.contrib.interleaved_matmul_selfatt_valatt(mixed, weights, heads=self.heads)))
        return x + self.feed(x)


class Bert(gluon.HybridBlock):
    def __init__(self, width=32):
        super().__init__()
        self.words, self.kinds, self.places = (nn.Embedding(count, width) for count in (50, 2, 20))
        self.first, self.second, self.pooler = Attention(width, 4), Attention(width, 4), nn.Dense(width, "tanh")

    def hybrid_forward(self, F, words, kinds, lengths):
        x = F.transpose(self.words(words) + self.kinds(kinds), (1, 0, 2))
        steps = F.contrib.arange_like(x, axis=0)
        visible = F.cast(F.broadcast_add(lengths.reshape((-1, 1)), F.zeros_like(steps).reshape((1, -1))), "int32")
        x = F.broadcast_add(x, F.expand_dims(self.places(steps), 1))
        x = F.SequenceMask(self.second(self.first(x, visible), visible), lengths, True).transpose((1, 0, 2))
        return x, self.pooler(x.slice(begin=(0, 0, 0), end=(None, 1, None)).reshape((-1, 32)))


def test_bert(rng, context, tmp_path):
    inputs = [rng.integers(0, 50, (3, 9)), rng.integers(0, 2, (3, 9)), np.array([9, 4, 1])]
    check_block(Bert(), [values.astype(np.float32) for values in inputs], context, tmp_path)


def test_layers_of_arcface(rng, context, tmp_path):
    block = sequence(
        nn.HybridLambda(lambda F, x: (F.identity(x) - 127.5) * 0.0078125),
        *(nn.Conv2D(8, 3, padding=1, use_bias=False), nn.BatchNorm(epsilon=2e-5), nn.PReLU(in_channels=8)),
        *(nn.BatchNorm(), nn.Dropout(0.4), nn.Dense(16), nn.BatchNorm(scale=False)),
        nn.HybridLambda(lambda F, x: F.L2Normalization(x)),
    )
    check_block(block, [rng.uniform(0, 255, (2, 3, 12, 12)).astype(np.float32)], context, tmp_path)


class Pyramid(gluon.HybridBlock):
    """The head of RetinaFace."""

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2D(4, 3, 2, 1), nn.Conv2D(4, 3, 2, 1, groups=4)

    def hybrid_forward(self, F, x):
        fine = self.fine(x)
        merged = fine + F.Crop(F.UpSampling(self.coarse(fine), scale=2, sample_type="nearest"), fine)
        scores = F.SoftmaxActivation(F.Reshape(merged, (0, 2, -1, 0)), mode="channel")
        return F.Reshape(scores, (0, 4, -1, 0)), F.concat(merged, fine)


def test_layers_of_retinaface(rng, context, tmp_path):
    check_block(Pyramid(), [rng.random((1, 3, 21, 26), np.float32)], context, tmp_path)


@pytest.mark.parametrize("layer", [gluon.rnn.LSTM, gluon.rnn.GRU, gluon.rnn.RNN])
def test_recurrent_layers_with_implied_states(layer, rng, context, tmp_path):
    block = sequence(nn.Embedding(20, 6), layer(5, 2, layout="NTC", bidirectional=True), nn.Dense(3, flatten=False))
    check_block(block, [rng.integers(0, 20, (3, 7)).astype(np.float32)], context, tmp_path)


def test_multilayer_perceptron_takes_any_rank(rng, context, tmp_path):
    block = sequence(nn.Dense(9, "relu"), nn.BatchNorm(), nn.PReLU(), nn.Dense(3))
    check_block(block, [rng.random((2, 1, 4, 4), np.float32)], context, tmp_path)


def test_numpy_style_export(rng, context, tmp_path):
    with mx.np_shape(True), mx.util.np_array(True):
        block = sequence(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Swish(), nn.MaxPool2D(), nn.Flatten(), nn.Dense(3))
        check_block(block, [rng.random((2, 3, 8, 8), np.float32)], context, tmp_path)


@pytest.mark.parametrize("stype", ["default", "csr", "row_sparse"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8", "int8", "int32", "int64"])
def test_saved_arrays(stype, dtype, rng, context, tmp_path):
    values = rng.integers(0, 9, (5, 4)) * (rng.random((5, 1)) < 0.6)
    arrays = {"a": mx.nd.array(values, dtype=dtype).tostype(stype), "zeros": mx.nd.zeros((3, 2), stype=stype)}
    mx.nd.waitall()  # MXNet would write the shapes of sparse arrays that it is still computing.
    mx.nd.save(str(tmp_path / "a.params"), arrays)
    read = ferrule.load_arrays(tmp_path / "a.params", context=context)
    assert [array.kind for array in read.values()] == [stype.replace("default", "dense")] * 2
    assert_close([array.numpy() for array in read.values()], [array.asnumpy() for array in arrays.values()])


def test_saved_numpy_style_arrays(context, tmp_path):
    values = [np.array(3, np.float32), np.zeros((0, 2), np.float32), np.array([True, False])]
    with mx.np_shape(True), mx.util.np_array(True):
        mx.npx.save(str(tmp_path / "a.params"), [mx.np.array(array, array.dtype) for array in values])
    assert_close([a.numpy() for a in ferrule.load_arrays(tmp_path / "a.params", context=context).values()], values)
