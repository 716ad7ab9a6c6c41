"""A model in the QDQ form runs on bytes, and each fused node is within one step of the nodes that it stands for."""

import numpy as np
import pytest

import ferrule
from support import assert_close, load, make_model, node, normal, run, run_onnxruntime, steps


class QdqModel:
    """Collects nodes between the bytes "x" and the bytes "y"."""

    def __init__(self, rng, dtype, shape):
        self.rng, self.dtype, self.nodes, self.constants = rng, dtype, [], {}
        self.feeds = {"x": rng.integers(0, 256, shape).astype(dtype)}
        self.nodes.append(node("DequantizeLinear", ["x", *self.grid("x")], "real"))

    def grid(self, name, step=0.02):
        middle = 128 if self.dtype == np.uint8 else 0
        zero = self.dtype(middle + self.rng.integers(-20, 20))
        self.constants |= {f"{name}_scale": np.float32(step * self.rng.uniform(0.9, 1.3)), f"{name}_zero": zero}
        return [f"{name}_scale", f"{name}_zero"]

    def weights(self, shape, axis):
        """With a scale for each position along `axis`, or with one if that is None."""
        name, count = f"w{len(self.nodes)}", () if axis is None else shape[axis]
        depth = np.prod(shape) / shape[axis or 0]
        self.constants[f"{name}_codes"] = self.rng.integers(-128, 128, shape).astype(np.int8)
        self.constants[f"{name}_scale"] = np.float32(self.rng.uniform(0.5, 1, count) / 100 / depth**0.5)
        self.nodes.append(node("DequantizeLinear", f"{name}_codes {name}_scale", name, axis=axis))
        return name

    def add(self, op, *inputs, like=None, **attrs):
        """Adds a node and a round trip through bytes, on the grid of the value `like` if that is given."""
        name = f"v{len(self.nodes)}"
        grid = [f"{like}_scale", f"{like}_zero"] if like else self.grid(name)
        self.nodes += [
            node(op, inputs, f"{name}_exact", **attrs),
            node("QuantizeLinear", [f"{name}_exact", *grid], f"{name}_codes"),
            node("DequantizeLinear", [f"{name}_codes", *grid], name),
        ]
        return name

    def finish(self):
        self.nodes[-2].output[0] = "y"
        return make_model(self.nodes[:-1], self.feeds, "y", self.constants, opset=21)

    def check(self):
        """Returns the ops that ran."""
        model = self.finish()
        assert_close(run(model, self.feeds), run_onnxruntime(model, self.feeds), atol=1, rtol=0, exact_integers=False)
        return steps(model, self.feeds)


def conv(m, x="real", outputs=24, inputs=24, size=3, axis=0, **attrs):
    m.constants.setdefault("bias", normal(m.rng, outputs, scale=0.2))
    return m.add("Conv", x, m.weights((outputs, inputs, size, size), axis), "bias", pads=[size // 2] * 4, **attrs)


def resize(m, x="real", like="x"):
    m.constants["factors"] = np.float32([1, 1, 2, 2])
    return m.add("Resize", x, "", "factors", like=like)


ONE_NODE = {
    "conv per channel": conv,
    "conv per tensor": lambda m: conv(m, axis=None, strides=[2, 2]),
    "depthwise": lambda m: conv(m, inputs=1, size=5, group=24),
    "grouped": lambda m: conv(m, inputs=8, size=1, group=3),
    "matmul": lambda m: m.add("MatMul", "real", m.weights((11, 37), 1)),
    "max pool": lambda m: m.add("MaxPool", "real", kernel_shape=[3, 3], strides=[2, 2], like="x"),
    "average pool": lambda m: m.add("AveragePool", "real", kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
    "global pool": lambda m: m.add("GlobalAveragePool", "real"),
    "concat": lambda m: m.add("Concat", "real", "real", axis=1),
    "resize": resize,
    "transpose": lambda m: m.add("Transpose", "real", perm=[0, 3, 1, 2], like="x"),
    "activation": lambda m: m.add("Gelu", "real"),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("kind", ONE_NODE)
def test_a_node_runs_on_the_bytes(kind, dtype, rng):
    model = QdqModel(rng, dtype, (2, 24, 9, 11))
    ONE_NODE[kind](model)
    assert not {"QuantizeLinear", "DequantizeLinear", "FusedElementwise"} & set(model.check())


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_network_stays_in_bytes_with_its_channels_last(dtype, rng):
    m = QdqModel(rng, dtype, (1, 24, 12, 12))
    first = conv(m)
    gated = m.add("Mul", first, m.add("Sigmoid", first))
    pooled = m.add("MaxPool", gated, kernel_shape=[2, 2], strides=[2, 2], like=gated)
    larger = resize(m, m.add("Add", conv(m, pooled, inputs=1, group=24), pooled), like=None)
    conv(m, m.add("Concat", larger, gated, axis=1), inputs=48, size=1)
    model = m.finish()
    graph = ferrule.compile(load(model)).graph
    assert {each.outputs[0].dtype for each in graph.nodes} <= {np.dtype(np.uint8), np.dtype(np.int8)}
    assert [each.op for each in graph.nodes].count("Transpose") == 2
    # Weights are never expanded.
    assert all(len(x.shape) < 2 for each in graph.nodes for x in each.inputs if x and x.dtype == np.float32)
    error = run(model, m.feeds)[0].astype(int) - run_onnxruntime(model, m.feeds)[0]
    assert (error != 0).mean() < 0.02


def test_dynamic_quantisation_and_all_that_follows_the_product_is_one_kernel(rng):
    nodes = [
        node("DynamicQuantizeLinear", "x", "codes scale zero"),
        node("MatMulInteger", "codes w zero", "sums"),
        node("Cast", "sums", "wide", to=np.float32),
        node("Mul", "scale w_scale", "both"),
        node("Mul", "wide both", "product"),
        node("Add", "product bias", "biased"),
        node("Gelu", "biased", "y"),
    ]
    constants = {"w": rng.integers(-128, 128, (96, 50), np.int8), "w_scale": np.float32(1e-3), "bias": normal(rng, 50)}
    feeds = {"x": normal(rng, 2, 7, 96)}
    model = make_model(nodes, feeds, "y", constants)
    assert_close(run(model, feeds), run_onnxruntime(model, feeds))
    assert not {"Cast", "Add", "Gelu", "Epilogue", "FusedElementwise"} & set(steps(model, feeds))
