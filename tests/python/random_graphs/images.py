"""Steps on [batch, channels, height, width], for the passes that fuse convolutions and choose their layout."""

from dataclasses import dataclass

import numpy as np

from random_graphs import pointwise

CHANNELS = (1, 3, 4, 8, 16, 16, 17, 24, 32, 32, 32, 40, 64)
MAX_ELEMENTS = 40_000


def start(g):
    """A third of the images are tall enough for chains of convolutions, or for Winograd's method."""
    (low, high), open = g.pick((1, 6), (4, 12), (4, 12), (7, 14), (14, 20), (24, 30)), g.chance(0.6)
    batch = g.sizes(1, 2 if high < 20 else 1, zero=True)
    return g.input(batch, g.pick(*CHANNELS[:-1]), g.sizes(low, high, open=open), g.sizes(low // 2 + 1, high, open=open))


def window(g, x, kernel, *, pool=False):
    """Random attributes for a window that fits `x`, and the height and width of the result."""
    kernel, sides = np.array(kernel)[:, None], x.shape[2:]
    attrs = {"strides": g.pick([1, 1], [1, 1], [1, 1], [2, 2], [g.between(1, 3), g.between(1, 2)])}
    strides, reach = np.array(attrs["strides"])[:, None], kernel
    if g.chance(0.1) and (kernel >= strides).all():
        return attrs | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}, -(-sides // strides)
    if g.chance(0.12) and not pool:
        attrs["dilations"] = [g.between(1, 2), 2]
        reach = (kernel - 1) * np.array(attrs["dilations"])[:, None] + 1
    before, after = (reach - 1) // 2, reach // 2
    if g.chance(0.3):
        pads = g.rng.integers(0, kernel), g.rng.integers(0, kernel)
        before, after = pads if (sides + sum(pads) >= reach).all() else (before, after)
    attrs["pads"] = [*before[:, 0].tolist(), *after[:, 0].tolist()]
    travel = sides + before + after - reach
    if pool and g.chance(0.35):
        return attrs | {"ceil_mode": 1}, np.minimum(-(-travel // strides) + 1, -(-(sides + before) // strides))
    return attrs, travel // strides + 1


@dataclass
class Convolution:
    """The dims of the weights, the attributes, and the shape of the result."""

    weights: tuple
    attrs: dict
    shape: np.ndarray

    @classmethod
    def draw(cls, g, x, kind=None, channels=None):
        inputs, groups = x.fixed(1), 1
        kind = kind or g.pick("dense", "dense", "dense", "pointwise", "pointwise", "depthwise", "grouped", "odd")
        channels = channels or g.pick(inputs, g.pick(*CHANNELS))
        kernel = {"pointwise": (1, 1), "odd": (g.between(1, 5), g.between(1, 4))}.get(kind, (3, 3))
        if kind == "depthwise":
            groups, channels, kernel = inputs, inputs * g.pick(1, 1, 1, 1, 2), g.pick((3, 3), (3, 3), (5, 5), (2, 3))
        elif kind == "grouped":
            groups = g.pick(1, *[count for count in (2, 2, 3, 4) if inputs % count == 0] * 3)
            channels, kernel = groups * g.pick(1, 3, 8, 16), g.pick((1, 1), (3, 3))
        attrs, sides = window(g, x, kernel)
        return cls(
            (channels, inputs // groups, *kernel), attrs | {"group": groups}, g.shape(x.shape[0], channels, *sides)
        )


def convolve(g, x, kind=None, channels=None):
    conv = Convolution.draw(g, x, kind, channels)
    weights = g.numbers(conv.weights, np.prod(conv.weights[1:]) ** -0.5, x.dtype)
    bias = [g.numbers(conv.weights[:1], 0.3, x.dtype)] if g.chance(0.7) else []
    return g.add("Conv", x, weights, *bias, shape=conv.shape, **conv.attrs)


def batch_norm(g, x):
    scale, shift, mean, variance = (g.numbers(x.fixed(1), 0.3) + centre for centre in (g.pick(1, 1, 0), 0, 0, 1))
    terms = [term.astype(x.dtype) for term in (scale, shift, mean, variance)]
    return g.add("BatchNormalization", x, *terms, epsilon=g.pick(1e-5, 0.1))


def conv_block(g, x, kind=None, channels=None):
    """A convolution, and some of what may be folded into it or fused with it."""
    x = convolve(g, x, kind, channels)
    if g.chance(0.3):
        x = batch_norm(g, x)
    if g.chance(0.2):
        x = g.either_way(g.pick("Add", "Mul"), x, pointwise.operand(g, x, g.pick(1, 1, 1, 0, 2, 3)))
    if g.chance(0.3):
        x = g.either_way("Add", x, g.partner(x))
    return pointwise.activation(g, x) if g.chance(0.6) else x


def inverted_residual(g, x):
    wide = conv_block(g, conv_block(g, x, "pointwise", g.pick(16, 32, 48)), "depthwise")
    y = convolve(g, wide, "pointwise", x.fixed(1))
    return g.either_way("Add", y, x) if (y.shape == x.shape).all() else y


def group_norm(g, x):
    """Of any rank. PyTorch spells it with an InstanceNormalization of the groups."""
    channels, form = x.fixed(1), g.between(0, 2)
    groups = g.pick(*[count for count in (1, 2, 4, 8) if channels % count == 0])
    scale, bias = (g.numbers(channels, 0.3, x.dtype) + x.dtype.type(centre) for centre in (1, 0))
    if x.dtype != np.float32 or not x.shape[0].all():
        return x
    if form == 0:
        return g.add("InstanceNormalization", x, scale, bias, epsilon=0.1)
    if form == 1:
        return g.add("GroupNormalization", x, scale, bias, num_groups=groups, epsilon=0.1, domain=g.domain(x))
    grouped = g.add(
        "Reshape", x, [0, groups, -1], shape=g.shape(x.shape[0], groups, x.shape[1:].prod(axis=0) // groups)
    )
    ones = np.full(groups, g.pick(1, 1, 1, 1, 0.5), np.float32)
    normal = g.add("InstanceNormalization", grouped, ones, ones * 0, epsilon=0.1)
    y = g.add("Reshape", normal, g.add("Shape", x, shape=g.shape(x.rank), dtype=np.int64), shape=x.shape)
    spread = (channels, *[1] * (x.rank - 2))
    return g.either_way("Add", g.either_way("Mul", y, scale.reshape(spread)), bias.reshape(spread))


def pool(g, x):
    if x.shape[2:].min() > 1 and g.domain(x):
        return g.add("MaxPool", x, shape=g.shape(*x.shape[:2], *x.shape[2:] // 2), domain="twin")
    kernel = g.pick([2, 2], [3, 3], [g.between(1, 3), g.between(1, 4)])
    attrs, sides = window(g, x, kernel, pool=True)
    op = g.pick("MaxPool", "AveragePool")
    if op == "AveragePool":
        attrs["count_include_pad"] = g.between(0, 1)
    return g.add(op, x, shape=g.shape(*x.shape[:2], *sides), kernel_shape=kernel, **attrs)


def global_pool(g, x):
    op = g.pick("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax")
    axes = [g.pick([2, 3], [-1, -2])] if op.startswith("Reduce") else []
    return g.add(op, x, *axes, shape=g.shape(*x.shape[:2], 1, 1))


def squeeze_and_excite(g, x):
    weights = g.numbers((x.fixed(1), x.fixed(1), 1, 1), x.fixed(1) ** -0.5, x.dtype)
    return g.either_way("Mul", x, g.add(g.pick("Sigmoid", "HardSigmoid"), g.add("Conv", global_pool(g, x), weights)))


def resize(g, x):
    factors = g.pick((2, 2), (2, 2), (1, 2), (3, 1)) if x.largest() < MAX_ELEMENTS / 4 else (1, 1)
    shape = x.shape * np.array([1, 1, *factors])[:, None]
    attrs = g.pick(
        {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        {"mode": "nearest"},
        {"mode": "linear"},
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    )
    if g.chance(0.7):
        return g.add("Resize", x, None, np.array([1, 1, *factors], np.float32), shape=shape, **attrs)
    sizes = g.add("Mul", g.add("Shape", x, shape=g.shape(4), dtype=np.int64), [1, 1, *factors])
    return g.add("Resize", x, None, None, sizes, shape=shape, **attrs)


def concat(g, x):
    axis = g.pick(1, 1, 1, 1, 0, 2, 3)
    other = g.partner(x, axis)
    shape = x.resized(axis, x.shape[axis] + other.shape[axis])
    return g.add("Concat", *g.pick((x, other), (other, x)), shape=shape, axis=g.pick(axis, axis - 4))


def take_channels(g, x):
    channels = x.fixed(1)
    count = g.between(1, channels)
    if count < channels and g.chance(0.5):
        parts = [(x.resized(1, size), x.dtype) for size in (count, channels - count)]
        return g.pick(*g.add_many("Split", [x, [count, channels - count]], parts, axis=1))
    return g.add("Slice", x, [channels - count], [channels], [1], shape=x.resized(1, count))


def pad(g, x):
    before, after = ([0, g.pick(0, 0, 0, 2), g.between(0, 2), g.between(0, 2)] for _ in range(2))
    shape = x.shape + np.add(before, after)[:, None]
    if before[1] + after[1] == 0 and g.chance(0.3):
        return g.add("Pad", x, before + after, shape=shape, mode="edge")
    return g.add("Pad", x, before + after, *g.pick([], [0.5]), shape=shape)


def rearrange(g, x):
    channels = x.fixed(1)
    if channels % 4 == 0 and g.chance(0.3):
        shape = g.shape(x.shape[0], channels // 4, *x.shape[2:] * 2)
        return g.add("DepthToSpace", x, shape=shape, blocksize=2, mode=g.pick("DCR", "CRD"))
    if channels % 2 == 0 and g.chance(0.5):
        sides = g.extent(x, 2), g.extent(x, 3)
        split = g.shape(x.shape[0], 2, channels // 2, *x.shape[2:])
        groups = g.add("Reshape", x, g.vector(0, 2, channels // 2, *sides), shape=split)
        return g.add("Reshape", g.transpose(groups, (0, 2, 1, 3, 4)), g.vector(0, channels, *sides), shape=x.shape)
    return g.transpose(x, (0, 1, 3, 2))


def transposed_conv(g, x):
    channels, size, stride = g.pick(3, 16), g.between(2, 3), 2 if x.largest() < MAX_ELEMENTS / 8 else 1
    weights = g.numbers((x.fixed(1), channels, size, size), (x.fixed(1) * size) ** -0.5, x.dtype)
    shape = g.shape(x.shape[0], channels, *(x.shape[2:] - 1) * stride + size)
    return g.add("ConvTranspose", x, weights, shape=shape, strides=[stride, stride])


def over_channels(g, x):
    """A product over the channels, spelt with transpositions as in ConvNeXt."""
    last, channels = g.transpose(x, (0, 2, 3, 1)), g.pick(*CHANNELS)
    weights = g.numbers((x.fixed(1), channels), x.fixed(1) ** -0.5, x.dtype)
    return g.transpose(g.add("MatMul", last, weights, shape=last.resized(3, channels)), (0, 3, 1, 2))


MOVES = [pool, pool, resize, concat, concat, take_channels, pad, rearrange]
STEPS = [
    *[conv_block] * 12,
    *[inverted_residual] * 2,
    *MOVES,
    *[pointwise.step] * 3,
    batch_norm,
    group_norm,
    squeeze_and_excite,
    transposed_conv,
    over_channels,
]


def step(g, x):
    if x.largest() > MAX_ELEMENTS or x.fixed(1) > 96:
        return convolve(g, x, "pointwise", g.pick(3, 16))
    return g.pick(*STEPS)(g, x)
