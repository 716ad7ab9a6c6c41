"""Seeded random nodes and small graphs. In whatever form the device takes one, it must agree with the CPU."""

import numpy as np
import pytest

import ferrule
from cuda_cases import assert_agree
from support import const, make_model, node, one_node, run

ROUNDS = 25


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def ints(self, low, high, count):
        """Both ends are included."""
        return self.rng.integers(low, high + 1, count).tolist()

    def shape(self, fewest_axes=1):
        return [self.pick(1, 1, 2, 3, 4, 8, 17, 33, self.pick(0, 2, 5)) for _ in range(self.pick(fewest_axes, 2, 3))]

    def real(self, *shape, dtype=np.float32):
        return self.rng.standard_normal(shape).astype(dtype)

    def axis(self, rank):
        return self.pick(*range(-rank, rank))

    def axes(self, rank):
        return [int(axis) - self.pick(0, rank) for axis in self.rng.permutation(rank)[: self.rng.integers(rank + 1)]]

    def broadcast_to(self, shape):
        return [self.pick(1, size, size) for size in shape[self.rng.integers(len(shape) + 1) :]]

    def window(self, rank):
        pads = self.pick(
            {"pads": self.ints(0, 2, 2 * rank)}, {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        )
        return {"strides": self.ints(1, 3, rank), "dilations": self.ints(1, 2, rank), **pads}


def int64(values):
    return np.array(values, np.int64)


def broadcast(d):
    shape = d.shape()
    mask, a, b = (d.real(*d.broadcast_to(shape)) for _ in range(3))
    return d.pick(
        one_node("Sub", a, b), one_node("Where", mask > 0, np.float32(2), b), one_node("Clip", a, None, d.real())
    )


def reduction(d):
    shape = d.shape()
    op = d.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceSumSquare", "ReduceProd")
    flags = {"keepdims": d.pick(0, 1), "noop_with_empty_axes": d.pick(0, 1)}
    return one_node(op, d.real(*shape) / 4 + 1, d.pick(None, int64(d.axes(len(shape)))), **flags)


def rows(d):
    x = d.real(*d.shape())
    axis = d.axis(x.ndim)
    scale, bias = (d.real(*d.broadcast_to(x.shape[axis:])) for _ in range(2))
    return d.pick(
        one_node(d.pick("Softmax", "LogSoftmax"), x, axis=axis),
        one_node("ArgMax", x.round(), axis=axis, keepdims=d.pick(0, 1), select_last_index=d.pick(0, 1)),
        one_node("CumSum", x, const(axis), exclusive=d.pick(0, 1), reverse=d.pick(0, 1)),
        one_node("LayerNormalization", x, scale, d.pick(None, bias), axis=axis, epsilon=0.1, outputs=d.pick(1, 3)),
        one_node("RMSNormalization", x, scale, axis=axis),
    )


def movement(d):
    x = d.real(*d.shape())
    axes, axis = d.axes(x.ndim), d.axis(x.ndim)
    starts, ends = (int64([d.pick(*d.ints(-9, 9, 4), -(2**63), 2**63 - 1) for _ in axes]) for _ in range(2))
    steps, pads = int64([d.pick(1, 1, 2, -1, -3) for _ in axes]), int64(d.ints(-1, 5, 2 * len(axes)))
    return d.pick(
        one_node("Transpose", x, perm=d.rng.permutation(x.ndim).tolist()),
        one_node("Slice", x, starts, ends, int64(axes), steps),
        one_node(
            "Pad", x, pads, d.pick(None, d.real()), int64(axes), mode=d.pick("constant", "edge", "reflect", "wrap")
        ),
        one_node("Tile", x, int64(d.ints(0, 3, x.ndim))),
        one_node("Expand", d.real(*d.broadcast_to(x.shape)), int64(x.shape)),
        one_node("Concat", x, np.delete(x, slice(1), axis), x, axis=axis),
        one_node("Split", x, axis=axis, num_outputs=2, outputs=2),
        one_node("Trilu", x, int64(d.pick(-2, 0, 1, 40)), upper=d.pick(0, 1)),
    )


def indexing(d):
    x = d.real(*d.shape())
    axis, depth = d.axis(x.ndim), d.pick(*range(1, x.ndim + 1))
    within = lambda size, *shape: d.rng.integers(-size, max(size, 1), shape)  # noqa: E731
    elements = within(x.shape[axis], *(d.pick(size, (size + 1) // 2) for size in x.shape))
    coordinates = np.stack([within(size, 3, 2) for size in x.shape[:depth]], -1)
    return d.pick(
        one_node("Gather", x, within(x.shape[axis], *d.pick([], [3], [2, 1])), axis=axis),
        one_node("GatherElements", x, elements, axis=axis),
        one_node("GatherND", x, coordinates),
        one_node("ScatterElements", x, elements, d.real(*elements.shape), axis=axis, reduction=d.pick("add", "min")),
        one_node("ScatterND", x, coordinates, d.real(3, 2, *x.shape[depth:]), reduction="add"),
    )


def pool(d):
    rank = d.pick(1, 2, 3)
    op, attrs = d.pick(("MaxPool", {}), ("AveragePool", {"count_include_pad": d.pick(0, 1)}))
    x = d.real(2, 2, *d.ints(3, 9, rank))
    return one_node(op, x, kernel_shape=d.ints(1, 3, rank), ceil_mode=d.pick(0, 1), **attrs, **d.window(rank))


def convolution(d):
    rank, groups, (ins, outs) = d.pick(1, 2, 2, 3), d.pick(1, 1, 2), d.ints(1, 3, 2)
    x, taps, bias = (
        d.real(2, groups * ins, *d.ints(1, 7, rank)),
        d.ints(1, 3, rank),
        d.pick(None, d.real(groups * outs)),
    )
    attrs = {"group": groups, **d.window(rank)}
    if d.pick(True, False):
        return one_node("Conv", x, d.real(groups * outs, ins, *taps), bias, **attrs)
    extra = {"output_padding": [d.pick(0, stride - 1) for stride in attrs["strides"]]}
    attrs |= d.pick({}, extra, extra | {"output_shape": d.ints(3, 12, rank)})
    return one_node("ConvTranspose", x, d.real(groups * ins, outs, *taps), bias, **attrs)


def resize(d):
    x, axes = d.real(*d.ints(1, 9, 3)), d.axes(3) or [1]
    scales, sizes = np.float32([d.pick(0.4, 0.75, 1, 1.1, 2, 2.5) for _ in axes]), int64(d.ints(1, 9, len(axes)))
    mode = d.pick("nearest", "linear", "cubic")
    coordinates = d.pick("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    return one_node(
        "Resize",
        x,
        None,
        *d.pick([scales], [None, sizes]),
        axes=axes,
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode=d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        antialias=d.pick(0, mode != "nearest"),
        exclude_outside=d.pick(0, 1),
        keep_aspect_ratio_policy=d.pick("stretch", "stretch", "stretch", "not_larger"),
    )


def followed(d, nodes, feeds, constants, shape, steps):
    """A model of `nodes`, whose result `v0` has `shape`, and then up to four of `steps`, on operands of any shape."""
    dtype, count = next(iter(feeds.values())).dtype, d.pick(1, 2, 3, 4)
    for i in range(count):
        op, arity, attrs = d.pick(*steps)
        d.pick(feeds, constants)[f"w{i}"] = d.real(*d.pick(shape, d.broadcast_to(shape), shape[-1:], []), dtype=dtype)
        inputs = [f"v{i}", d.pick(f"w{i}", f"w{i}", f"w{i}", f"v{i}", "v0")][:arity]
        nodes.append(node(op, inputs[:: d.pick(1, -1)], f"v{i + 1}", **attrs))
    return make_model(nodes, feeds, d.pick([f"v{count}"], [f"v{count}", "v0"]), constants), feeds


def product(d):
    (m, k, n), batch = (d.pick(1, 3, 8) for _ in range(3)), d.ints(1, 3, d.pick(0, 1, 2))
    a = d.real(*d.pick([k], [m, k], [*d.broadcast_to(batch), m, k], [*batch, m, k]))
    b = d.real(*d.pick([k], [k, n], [*d.broadcast_to(batch), k, n], [*batch, k, n]))
    feeds, nodes = {}, []
    for name, x in {"a": a, "b": b}.items():
        order = [*range(x.ndim - 2), *d.pick(range(x.ndim)[-2:], range(x.ndim)[:-3:-1])]
        feeds[name] = x.transpose(order)
        nodes.append(node("Transpose", name, f"{name}t", perm=order))
    steps = [("Add", 2, {}), ("Add", 2, {}), ("Mul", 2, {}), ("Relu", 1, {}), ("Gelu", 1, {"approximate": "tanh"})]
    return followed(d, [*nodes, node("MatMul", "at bt", "v0")], feeds, {}, (a @ b).shape, steps)


def images(d):
    """In float16, so that the channels move to the last axis."""
    x, w, b = (d.real(*shape, dtype=np.float16) for shape in ([2, 4, 3, 4], [4, 4, 1, 1], [4]))
    pools = [(op, 1, {"kernel_shape": [1, 3], "pads": [0, 2, 0, 0]}) for op in ("MaxPool", "AveragePool")]
    steps = [("Add", 2, {}), ("Max", 2, {}), ("Relu", 1, {}), ("Softmax", 1, {"axis": 1}), *pools]
    return followed(d, [node("Conv", d.pick("x w", "x w b"), "v0")], {"x": x}, {"w": w / 4, "b": b}, x.shape, steps)


@pytest.mark.parametrize(
    "form", [broadcast, reduction, rows, movement, indexing, pool, convolution, resize, product, images]
)
def test_random_forms_agree_with_the_cpu(gpu, form):
    compared = 0
    for seed in range(ROUNDS):
        model, feeds = form(Draw(seed))
        try:
            expected = run(model, feeds)
        except ferrule.Error:
            with pytest.raises(ferrule.Error):
                run(model, feeds, context=gpu, device="cuda")
            continue
        assert_agree(run(model, feeds, context=gpu, device="cuda"), expected, f"with seed {seed}, outputs")
        compared += 1
    assert compared > ROUNDS // 2
