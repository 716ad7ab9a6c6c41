"""Lowering makes the same of a plugin's ops as of the built-in ones that they copy. See twin_ops.cpp."""

import numpy as np
import pytest

import ferrule
from support import (
    TWIN_OPS,
    assert_close,
    load,
    make_model,
    node,
    normal,
    run,
    run_command,
    run_onnxruntime,
    steps,
    typed,
)


@pytest.fixture
def context(context):
    context.load_plugin(TWIN_OPS)
    return context


def pool(domain, x, y):
    window = {} if domain else {"kernel_shape": [2, 2], "strides": [2, 2]}
    return node(f"{domain}::MaxPool", x, y, **window)


def classifier(domain):
    rng = np.random.default_rng(0)
    nodes = [
        node("Conv", "x stem", "a", pads=[1] * 4),
        node(f"{domain}::Relu", "a", "b"),
        pool(domain, "b", "c"),
        node(f"{domain}::GroupNormalization", "c scale bias", "d", num_groups=4),
        node(f"{domain}::Relu", "d", "e"),
        node("Conv", "e dense", "f", pads=[1] * 4),
        node("Add", "f c", "g"),
        node(f"{domain}::Relu", "g", "h"),
        node("GlobalAveragePool", "h", "i"),
        node("Flatten", "i", "j"),
        node(f"{domain}::MatMul", "j matrix", "k"),
        node("Add", "k bias", "l"),
        node(f"{domain}::Relu", "l", "y"),
    ]
    shapes = {"stem": (32, 3, 3, 3), "dense": (32, 32, 3, 3), "scale": (32,), "bias": (32,), "matrix": (32, 32)}
    constants = {name: normal(rng, *shape, scale=0.2) for name, shape in shapes.items()}
    return make_model(nodes, {"x": typed("float32", "n", 3, 20, 24)}, "y", constants)


def plain_name(op):
    """A built-in op with its channels last is an internal one, and a twin has an attribute for that."""
    name = op.rpartition("::")[2]
    return {"ChannelsLastPool": "MaxPool", "ChannelsLastGroupNorm": "GroupNormalization"}.get(name, name)


def outline(graph):
    return [
        (plain_name(each.op), each.outputs[0].type, [plain_name(inner.op) for inner in each.attrs["body"].nodes])
        if "body" in each.attrs
        else (plain_name(each.op), each.outputs[0].type)
        for each in graph.nodes
    ]


def test_twins_are_lowered_to_the_same_graph_and_run_in_the_same_steps(context, rng):
    original, twin, feeds = classifier(""), classifier("twin"), {"x": normal(rng, 3, 3, 20, 24)}
    assert outline(ferrule.compile(load(twin, context)).graph) == outline(ferrule.compile(load(original)).graph)
    ran = steps(twin, feeds, context)
    assert ran == [plain_name(op) for op in steps(original, feeds)]
    assert not {"Relu", "Add", "Epilogue"} & set(ran)
    assert_close(run(twin, feeds, context=context, threads=3), run_onnxruntime(original, feeds))


def u_net(norm):
    """`norm(x, y)` gives the nodes of a group normalisation and SiLU."""
    rng = np.random.default_rng(0)
    nodes = [
        node("Conv", "x stem", "a", pads=[1] * 4),
        *norm("a", "skip"),
        node("Conv", "skip down", "b", pads=[1] * 4, strides=[2, 2]),
        *norm("b", "c"),
        node("ConvTranspose", "c up", "d", strides=[2, 2]),
        node("Concat", "d skip", "e", axis=1),
        node("Conv", "e merge", "f", pads=[1] * 4),
        *norm("f", "g"),
        node("Split", "g", "h i", axis=1, num_outputs=2),
        node("Mul", "h i", "j"),
        node("Pad", "j border", "k", mode="reflect"),
        node("Conv", "k last", "y"),
    ]
    shapes = {"stem": (32, 4, 3, 3), "down": (32, 32, 3, 3), "up": (32, 32, 2, 2), "merge": (32, 64, 3, 3)}
    shapes |= {"last": (16, 16, 3, 3), "scale": (32,), "bias": (32,)}
    constants = {name: normal(rng, *shape, scale=0.1 if len(shape) > 1 else 1) for name, shape in shapes.items()}
    constants["border"] = np.int64([0, 0, 1, 1] * 2)
    return make_model(nodes, {"x": typed("float32", 1, 4, "h", "w")}, "y", constants)


def test_a_fused_norm_and_silu_adds_no_transpose_to_a_u_net(context, rng):
    def spelt_out(x, y):
        norm = node("GroupNormalization", f"{x} scale bias", f"{y}_n", num_groups=8)
        return [norm, node("Sigmoid", f"{y}_n", f"{y}_s"), node("Mul", f"{y}_n {y}_s", y)]

    original = u_net(spelt_out)
    twin = u_net(lambda x, y: [node("twin::GroupNormalization", f"{x} scale bias", y, num_groups=8, silu=1)])
    feeds = {"x": normal(rng, 1, 4, 16, 20)}
    assert steps(twin, feeds, context).count("Transpose") == steps(original, feeds).count("Transpose") == 2
    assert_close(run(twin, feeds, context=context), run_onnxruntime(original, feeds), atol=1e-4)


def test_a_lone_op_with_no_preference_keeps_its_layout(context, rng):
    feeds = {"x": normal(rng, 1, 16, 6, 6)}
    assert steps(make_model([pool("twin", "x", "y")], feeds, "y"), feeds, context) == ["MaxPool"]


def test_a_plugin_works_on_the_bytes_of_a_quantised_model(context, rng):
    def model(domain):
        nodes = [
            node("DequantizeLinear", "x scale zero", "a"),
            pool(domain, "a", "b"),
            node(f"{domain}::Relu", "b", "c"),
            node("QuantizeLinear", "c half zero", "y"),
        ]
        return make_model(nodes, feeds, "y", {"scale": np.float32(0.1), "half": np.float32(0.05), "zero": np.uint8(99)})

    feeds = {"x": rng.integers(0, 256, (2, 5, 8, 7), np.uint8)}
    assert steps(model("twin"), feeds, context) == ["MaxPool", "Lookup"]
    assert_close(run(model("twin"), feeds, context=context), run_onnxruntime(model(""), feeds))


def test_the_twins_pass_the_checker():
    run_command("check", TWIN_OPS)
