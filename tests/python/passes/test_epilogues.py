"""What a convolution, a product or a normalisation takes over from the elementwise nodes after it."""

import numpy as np
import pytest

import ferrule
from support import check, load, make_model, node, normal, steps, typed

CONV = node("Conv", "x w b", "c", pads=[1] * 4)
NORM = node("BatchNormalization", "c b b b positive", "n")
MATMUL = node("MatMul", "x matrix", "c")


def small_model(rng, nodes, outputs="y"):
    shapes = {"w": (4, 4, 3, 3), "b": (4,), "channel": (4, 1, 1), "matrix": (4, 4), "wide": (2, 1, 1, 1, 4)}
    constants = {name: normal(rng, *shape) for name, shape in shapes.items()}
    constants |= {"positive": rng.uniform(0.5, 2, 4).astype("f4"), "low": np.float32(-1), "high": np.float32(2)}
    feeds = {"x": normal(rng, 2, 4, 4, 4)}
    model = make_model(nodes, feeds, outputs, constants)
    check(model, feeds, atol=1e-4)
    return model, feeds


def kernels(rng, nodes, outputs="y"):
    ran = steps(*small_model(rng, nodes, outputs), disabled_passes=["channels_last"])
    return sorted(op.removeprefix("Fused") for op in ran)


@pytest.mark.parametrize(
    "nodes",
    [
        [CONV, NORM, node("Mul", "channel n", "m"), node("Add", "m high", "y")],
        [node("Conv", "x w", "c"), node("Add", "c channel", "y")],
    ],
)
def test_a_scale_and_a_shift_become_part_of_the_weights(rng, nodes):
    model, _ = small_model(rng, nodes)
    assert [each.op for each in load(model).optimize(["fold_into_conv"]).nodes] == ["Conv"]


@pytest.mark.parametrize(
    "nodes",
    [
        pytest.param([CONV, NORM, node("Add", "x n", "s"), node("Relu", "s", "y")], id="a residual"),
        pytest.param([CONV, node("Clip", "c low high", "y")], id="a clamp"),
        pytest.param([CONV, node("Clip", ["c", "", "high"], "y")], id="one bound"),
        pytest.param([CONV, node("Clip", "c high low", "y")], id="crossed bounds"),
        pytest.param([CONV, node("Add", "c b", "y")], id="a constant along the width"),
        pytest.param([CONV, node("Add", "c c", "y")], id="a value added to itself"),
        pytest.param([CONV, node("Relu", "c", "r"), node("Mul", "c r", "y")], id="a value with two users"),
        pytest.param([MATMUL, node("Add", "b c", "s"), node("Relu", "s", "y")], id="a bias"),
        pytest.param([MATMUL, node("Add", "c channel", "y")], id="a bias along another axis"),
        pytest.param([MATMUL, node("Less", "c x", "l"), node("Where", "l c b", "y")], id="a choice"),
    ],
)
def test_one_kernel_does_it_all(rng, nodes):
    assert kernels(rng, nodes) == [nodes[0].op_type]


def test_the_later_of_two_convolutions_adds_them(rng):
    assert kernels(rng, [CONV, node("Conv", "x w", "d", pads=[1] * 4), node("Add", "c d", "y")]) == ["Conv", "Conv"]


def test_a_node_that_enlarges_the_result_runs_alone(rng):
    assert kernels(rng, [CONV, node("Mul", "c wide", "y")]) == ["Conv", "Mul"]


def test_a_value_that_is_an_output_is_kept(rng):
    assert kernels(rng, [CONV, node("Relu", "c", "y")], "c y") == ["Conv", "Relu"]


def test_an_operand_that_turns_out_to_be_the_larger_is_broadcast_to(rng):
    nodes = [MATMUL, node("Add", "c z", "s"), node("Tanh", "s", "y")]
    inputs = {"x": typed("float32", "m", 4), "z": typed("float32", "n", 4)}
    model = make_model(nodes, inputs, "y", {"matrix": normal(rng, 4, 4)})
    for m, n in [(5, 5), (1, 5), (5, 1)]:
        check(model, {"x": normal(rng, m, 4), "z": normal(rng, n, 4)})


# Each has an op, the dims of its input and of its constants, and its attributes.
HOSTS = {
    "pointwise": ("Conv", (2, 24, 9, 11), [(40, 24, 1, 1)], {}),
    "strided": ("Conv", (1, 5, 21, 19), [(33, 5, 3, 3), (33,)], {"strides": [2, 2]}),
    "winograd": ("Conv", (1, 48, 18, 22), [(48, 48, 3, 3)], {"pads": [1] * 4}),
    "depthwise": ("Conv", (2, 21, 13, 12), [(21, 1, 5, 5)], {"group": 21, "pads": [2] * 4}),
    "grouped": ("Conv", (1, 32, 8, 9), [(48, 16, 3, 3)], {"group": 2}),
    "signal": ("Conv", (2, 20, 301), [(35, 20, 7)], {"dilations": [3], "pads": [9, 9]}),
    "volume": ("Conv", (1, 17, 4, 5, 9), [(18, 17, 2, 3, 3)], {}),
    "transposed": ("ConvTranspose", (1, 20, 6, 7), [(20, 18, 4, 4)], {"strides": [2, 2], "pads": [1] * 4}),
    "product": ("MatMul", (3, 37, 700), [(700, 150)], {}),
    "one row": ("MatMul", (1, 300), [(300, 77)], {}),
    "batched": ("MatMul", (3, 5, 9), [(3, 9, 11)], {}),
    "gemm": ("Gemm", (19, 40), [(50, 40), (50,)], {"transB": 1, "alpha": 0.5}),
    "layer norm": ("LayerNormalization", (2, 9, 50), [(50,), (50,)], {}),
    "instance norm": ("InstanceNormalization", (2, 6, 7, 9), [(6,), (6,)], {}),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("layout", [[], ["channels_last"]], ids=["chosen layout", "given layout"])
@pytest.mark.parametrize("host", HOSTS)
def test_any_program_runs_inside_any_host(host, layout, threads, rng):
    op, dims, others, attrs = HOSTS[host]
    constants = {f"w{i}": normal(rng, *shape, scale=0.1) for i, shape in enumerate(others)}
    feeds, first = {"x": normal(rng, *dims)}, node(op, ["x", *constants], "c", **attrs)
    shape = load(make_model([first], feeds, "c", constants)).outputs[0].shape
    feeds["z"], other = normal(rng, *dims), node(op, ["z", *constants], "residual", **attrs)
    constants["gain"] = normal(rng, shape[1], *[1] * (len(shape) - 2))
    nodes = [other, first, node("Mul", "c gain", "g"), node("HardSwish", "g", "h"), node("Sub", "h residual", "y")]
    model, options = make_model(nodes, feeds, "y", constants), {"threads": threads, "disabled_passes": layout}
    check(model, feeds, atol=2e-4, **options)
    assert not {"Epilogue", "FusedElementwise", "Mul", "HardSwish", "Sub"} & set(steps(model, feeds, **options))


@pytest.mark.parametrize("activation", ["Tanh", "HardSwish", "Gelu"])
def test_a_chain_of_convolutions_survives_any_activation(activation, rng):
    nodes = [
        node("Conv", "x widen", "w"),
        node(activation, "w", "a"),
        node("Conv", "a filter", "f", group=64, pads=[1] * 4),
        node(activation, "f", "b"),
        node("Conv", "b narrow", "n"),
        node("Add", "n x", "y"),
    ]
    shapes = {"widen": (64, 16, 1, 1), "filter": (64, 1, 3, 3), "narrow": (16, 64, 1, 1)}
    feeds = {"x": normal(rng, 2, 16, 50, 61)}
    model = make_model(nodes, feeds, "y", {name: normal(rng, *shape, scale=0.2) for name, shape in shapes.items()})
    assert steps(model, feeds) == ["Transpose", "ConvChain", "Transpose"]
    check(model, feeds, threads=3)


def test_options_leave_a_default_pass_in_its_place(rng):
    model, feeds = small_model(rng, [MATMUL, node("Add", "b c", "s"), node("Relu", "s", "y")])
    unpacked = [("weights_in_place", {"pack_limit": 0})]
    assert steps(model, feeds, passes=unpacked) == ["FusedMatMul"]
    assert ferrule.compile(load(model), passes=unpacked).graph.nodes[0].attrs["pack"] == 0
