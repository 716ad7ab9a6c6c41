"""The passes that run when a graph is compiled: each changes the ops as it says, and not the results."""

import numpy as np
import pytest

import ferrule
from support import assert_close, check, load, make_model, node, normal, run, run_onnxruntime, typed


def lowered(model, context=None, **options):
    return ferrule.compile(load(model, context), **options).graph.nodes


def ops(model, context=None, **options):
    return [n.op.rpartition("::")[2] for n in lowered(model, context, **options)]


# Layout


def between_convs(rng, middle, channels=20, outputs="y", **constants):
    """`middle` goes from "a" to "b", which has so many channels."""
    nodes = [node("Conv", "x first", "a", pads=[1] * 4), *middle, node("Conv", "b last", "y")]
    constants |= {"first": normal(rng, 20, 3, 3, 3, scale=0.3), "last": normal(rng, 18, channels, 1, 1, scale=0.3)}
    return make_model(nodes, {"x": typed("float32", "n", 3, "h", "w")}, outputs, constants, opset=19)


MIDDLES = {
    "max pool": [node("MaxPool", "a", "b", kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1], ceil_mode=1)],
    "average": [node("AveragePool", "a", "b", kernel_shape=[3, 3], pads=[1] * 4, dilations=[1, 2])],
    "padded average": [node("AveragePool", "a", "b", kernel_shape=[2, 3], pads=[1] * 4, count_include_pad=1)],
    "depthwise": [node("Conv", "a depthwise", "b", group=20, strides=[2, 2], auto_pad="SAME_UPPER")],
    "residual": [node("Conv", "a dense", "c", pads=[1] * 4), node("Add", "c a", "s"), node("Relu", "s", "b")],
    "per channel": [node("PRelu", "a slopes", "p"), node("Sigmoid", "p", "s"), node("Mul", "p s", "b")],
    "pre-activation": [
        node("BatchNormalization", "a gain shift shift gain", "n", epsilon=0.1),
        node("Relu", "n", "r"),
        node("Add", "r a", "b"),
    ],
    "excitation": [
        node("GlobalAveragePool", "a", "m"),
        node("Conv", "m dense", "e", pads=[1] * 4),
        node("Mul", "a e", "b"),
    ],
    "nearest": [node("Resize", ["a", "", "scales"], "b")],
    "linear": [node("Resize", ["a", "", "scales"], "b", mode="linear")],
    "concat": [node("Neg", "a", "n"), node("Concat", "a n", "b", axis=-1)],
    "split": [node("Split", "a", "p q", axis=1, num_outputs=2), node("Concat", "q p", "b", axis=1)],
    "slice": [node("Slice", "a one three two", "b")],
    "pad": [node("Pad", "a border", "b", mode="edge")],
    "softmax": [node("Softmax", "a", "b", axis=1)],
    "reduction": [node("ReduceSum", "a two", "s"), node("Add", "a s", "b")],
    "instance norm": [node("InstanceNormalization", "a gain shift", "b")],
    "transposed": [node("ConvTranspose", "a dense shift", "b", strides=[2, 1], pads=[1, 0, 0, 1])],
    "group norm": [
        node("Reshape", "a groups", "g"),
        node("InstanceNormalization", "g ones zeros", "n"),
        node("Shape", "a", "dims"),
        node("Reshape", "n dims", "r"),
        node("Mul", "r slopes", "b"),
    ],
}


@pytest.mark.parametrize("middle", MIDDLES)
def test_the_channels_stay_last_from_one_convolution_to_the_next(middle, rng):
    constants = {
        "depthwise": normal(rng, 20, 1, 5, 5, scale=0.2),
        "dense": normal(rng, 20, 20, 3, 3, scale=0.1),
        "slopes": normal(rng, 20, 1, 1),
        "gain": rng.uniform(0.5, 2, 20).astype(np.float32),
        "shift": normal(rng, 20),
        "scales": np.float32([1, 1, 2, 1.5]),
        "border": np.int64([0, 0, 1, 2, 0, 0, 0, 1]),
        "groups": np.int64([0, 4, -1]),
        "ones": np.ones(4, np.float32),
        "zeros": np.zeros(4, np.float32),
    }
    constants |= {"one": np.int64([1]), "two": np.int64([2]), "three": np.int64([3])}
    model = between_convs(rng, MIDDLES[middle], **constants)
    assert ops(model).count("Transpose") == 2
    for shape in [(1, 3, 17, 22), (2, 3, 4, 6)]:
        check(model, {"x": normal(rng, *shape)}, atol=1e-4)


@pytest.mark.parametrize("sides", [(90,), (5, 6, 14)])
def test_signals_and_volumes_keep_their_channels_last_too(sides, rng):
    rank = len(sides)
    nodes = [
        node("Conv", "x w", "a", dilations=[2] * rank, pads=[2] * 2 * rank),
        node("LeakyRelu", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[2] * rank),
        node("ConvTranspose", "c w", "y", strides=[1] * (rank - 1) + [2]),
    ]
    feeds = {"x": normal(rng, 2, 32, *sides)}
    model = make_model(nodes, feeds, "y", {"w": normal(rng, 32, 32, *[3] * rank, scale=0.05)})
    assert ops(model).count("Transpose") == 2
    check(model, feeds, atol=1e-4)


def test_lowering_twice_changes_nothing(rng):
    model = between_convs(rng, [node("Relu", "a", "b")])
    check(model, {"x": normal(rng, 1, 3, 20, 20)}, passes=["channels_last", "chain_convs", "fuse_elementwise"])


def test_an_output_in_the_middle_and_an_op_without_the_interface_see_the_usual_layout(rng):
    feeds = {"x": normal(rng, 1, 3, 5, 6)}
    model = between_convs(rng, [node("Trilu", "a", "b")])
    (triangle,) = (n for n in lowered(model) if n.op == "Trilu")
    assert triangle.inputs[0].shape[1] == 20
    check(between_convs(rng, [node("Relu", "a", "b")], outputs="y a b"), feeds)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("kernel", "stride", "pad"), [(3, 1, 1), (3, 2, 1), (5, 1, 0), (1, 3, 0), (3, 1, 4)])
def test_a_chain_of_light_convolutions_runs_in_bands(kernel, stride, pad, threads, rng):
    nodes = [
        node("Conv", "x stem", "s", pads=[1] * 4),
        node("Conv", "s widen", "w"),
        node("Relu", "w", "r"),
        node("Conv", "r filter bias", "f", group=72, strides=[stride] * 2, pads=[pad] * 4),
        node("Conv", "f narrow", "n"),
        node("Add", "n s", "y") if (kernel, stride, pad) == (3, 1, 1) else node("Relu", "n", "y"),
    ]
    shapes = {"stem": (16, 3, 3, 3), "widen": (72, 16, 1, 1), "filter": (72, 1, kernel, kernel), "bias": (72,)}
    constants = {name: normal(rng, *shape, scale=0.2) for name, shape in (shapes | {"narrow": (16, 72, 1, 1)}).items()}
    model = make_model(nodes, {"x": typed("float32", "n", 3, "h", "w")}, "y", constants)
    assert "ConvChain" in ops(model)
    for shape in [(2, 3, 61, 90), (1, 3, 6, 7)]:
        check(model, {"x": normal(rng, *shape)}, threads=threads)


def test_winograd_is_accurate_and_can_be_turned_off(rng):
    feeds = {"x": normal(rng, 1, 64, 28, 28)}
    model = make_model([node("Conv", "x w", "y", pads=[1] * 4)], feeds, "y", {"w": normal(rng, 64, 64, 3, 3)})
    (expected,) = run_onnxruntime(model, feeds)
    (fast,), (plain,) = run(model, feeds), run(model, feeds, disabled_passes=["winograd"])
    assert_close(fast, expected, rtol=0, atol=1e-4 * abs(expected).max())
    assert_close(plain, expected, rtol=0, atol=2e-6 * abs(expected).max())
    assert not np.array_equal(fast, plain)


# Transformers


def layer_norm(axis=-1, scale="scale"):
    return [
        node("ReduceMean", "x", "mean", axes=[axis]),
        node("Sub", "x mean", "d"),
        node("Pow", "d two", "square"),
        node("ReduceMean", "square", "variance", axes=[axis]),
        node("Add", "variance epsilon", "sum"),
        node("Sqrt", "sum", "root"),
        node("Div", "d root", "n"),
        node("Mul", f"n {scale}", "scaled"),
        node("Add", "scaled bias", "y"),
    ]


ERF = [node("Div", "x sqrt2", "z"), node("Erf", "z", "curve")]
TANH = [
    node("Pow", "x three", "cube"),
    node("Mul", "cube cubic", "c"),
    node("Add", "x c", "s"),
    node("Mul", "s slope", "z"),
    node("Tanh", "z", "curve"),
]
GATE = [node("Add", "curve one", "gate"), node("Mul", "x half", "h"), node("Mul", "h gate", "y")]


@pytest.mark.parametrize(
    ("nodes", "fused"),
    [
        (layer_norm(), ["LayerNormalization"]),
        (layer_norm(axis=1), None),
        (layer_norm(scale="column"), None),
        (ERF + GATE, ["Gelu"]),
        (TANH + GATE, ["Gelu"]),
        ([node("Div", "x two", "z"), ERF[1], *GATE], None),
    ],
)
def test_a_layer_that_is_spelt_out_is_fused_and_a_near_miss_is_not(nodes, fused, rng):
    numbers = {"one": 1, "two": 2, "three": 3, "half": 0.5, "epsilon": 1e-3, "cubic": 0.044715}
    numbers |= {"sqrt2": np.sqrt(2), "slope": np.sqrt(2 / np.pi)}
    constants = {name: np.float32(number) for name, number in numbers.items()}
    constants |= {"scale": normal(rng, 6), "bias": normal(rng, 6), "column": normal(rng, 6, 1)}
    feeds = {"x": normal(rng, 2, 6, 6, scale=2)}
    model = make_model(nodes, feeds, "y", constants, opset=13)
    assert ops(model) == fused if fused else not {"LayerNormalization", "Gelu"} & set(ops(model))
    check(model, feeds)


@pytest.mark.parametrize("queries", [1, 50])
@pytest.mark.parametrize("mask", [None, "keys", "both", "batch", "column", "blind"])
@pytest.mark.parametrize("style", ["divide", "both sides"])
def test_attention_becomes_one_node(style, mask, queries, rng):
    feeds = {"q": normal(rng, 1, queries, 3, 8), "k": normal(rng, 1, 21, 3, 8), "v": normal(rng, 1, 21, 3, 5)}
    nodes = [node("Transpose", name, name * 2, perm=[0, 2, 1, 3]) for name in "qv"]
    nodes.append(node("Transpose", "k", "kk", perm=[0, 2, 3, 1]))
    if style == "divide":
        nodes += [node("MatMul", "qq kk", "p"), node("Div", "p c", "scores")]
    else:
        nodes += [node("Mul", "qq c", "sq"), node("Mul", "c kk", "sk"), node("MatMul", "sq sk", "scores")]
    if mask:
        shapes = {"keys": (21,), "batch": (2, 1, 1, 21), "column": (queries, 1)}
        feeds["mask"] = normal(rng, *shapes.get(mask, (1, 1, queries, 21)))
        nodes.append(node("Add", "scores mask", "masked"))
    nodes.append(node("Softmax", "masked" if mask else "scores", "w"))
    if mask == "blind":
        feeds["mask"][..., 0, :] = -np.inf
        nodes += [node("IsNaN", "w", "nan"), node("Where", "nan zero w", "guarded")]
    nodes += [node("MatMul", [nodes[-1].output[0], "vv"], "o"), node("Transpose", "o", "y", perm=[0, 2, 1, 3])]
    model = make_model(nodes, feeds, "y", {"c": np.float32(0.8), "zero": np.float32(0)})
    assert ops(model) == ["FusedAttention"]
    check(model, feeds, reference="onnx")


def test_large_weights_are_packed_straight_from_their_transpose(rng):
    feeds = {"x": normal(rng, 2, 3, 1000)}
    nodes = [node("Transpose", "w", "t"), node("MatMul", "x t", "y")]
    model = make_model(nodes, feeds, "y", {"w": normal(rng, 1100, 1000, scale=0.03)})
    assert [n.inputs[1].shape for n in lowered(model)] == [(1100, 1000)]
    check(model, feeds)


def test_a_shape_is_computed_once(rng):
    nodes = [node("Neg", "x", "n"), node("Shape", "x", "a"), node("Shape", "n", "b"), node("Mul", "a b", "y")]
    model = make_model(nodes, {"x": typed("float32", "rows", 3)}, "y")
    assert ops(model) == ["Shape", "Mul"]
    check(model, {"x": normal(rng, 5, 3)})


# Elementwise chains


def test_a_plugin_op_joins_a_fused_loop(context, rng):
    context.load_plugin("softshrink")
    nodes = [node("Mul", "x w", "a"), node("example::SoftShrink", "a", "b"), node("Tanh", "b", "y")]
    x, w = normal(rng, 300, 333), normal(rng, 333)
    model = make_model(nodes, {"x": x}, "y", {"w": w})
    assert ops(model, context) == ["FusedElementwise"]
    check(model, {"x": x}, reference=[np.tanh(x * w - np.clip(x * w, -0.5, 0.5))], context=context)


@pytest.mark.parametrize("seed", range(30))
def test_random_elementwise_graphs_match_onnxruntime(seed):
    rng = np.random.default_rng(seed)
    shapes = {"x": (5, 40, 51), "y": (5, 40, 51), "row": (51,), "column": (5, 40, 1), "one": (1,)}
    feeds = {name: normal(rng, *shape) for name, shape in shapes.items()}
    constants = {"low": np.float32(-1), "high": np.float32(2), "plane": normal(rng, 40, 51)}
    names, nodes = [*feeds, "low", "plane"], []
    for i in range(14):
        op = rng.choice(["Add", "Sub", "Mul", "Max", "Tanh", "Relu", "LeakyRelu", "Clip", "Cos"])
        others = {"Clip": ["low", "high"]}.get(op, [rng.choice(names)] if op in {"Add", "Sub", "Mul", "Max"} else [])
        nodes.append(node(op, [names[-1] if i else "x", *others], f"v{i}"))
        names.append(f"v{i}")
    model = make_model(nodes, feeds, ["v13", f"v{rng.integers(13)}"], constants)
    assert "FusedElementwise" in ops(model)
    check(model, feeds, atol=1e-4)
