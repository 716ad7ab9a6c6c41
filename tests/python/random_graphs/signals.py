"""Steps on [batch, channels, length] and on volumes, whose convolutions and pools have one or three axes."""

import numpy as np

from random_graphs import images, pointwise


def start(g):
    longest, rank, open = g.pick(6, 40, 40, 300), g.pick(1, 1, 1, 3), g.chance(0.6)
    sides = [g.sizes(1, longest if rank == 1 else 6, open=open) for _ in range(rank)]
    return g.input(g.sizes(1, 2, zero=g.chance(0.3)), g.pick(*images.CHANNELS), *sides)


def draw_window(g, x):
    """A kernel, attributes with enough padding for any size, and the kernel's reach."""
    rank = x.rank - 2
    kernel = np.array([g.pick(1, 2, 3, 3, 4, 7, 11) if rank == 1 else g.between(1, 3) for _ in range(rank)])
    attrs = {name: [g.pick(1, 1, 1, 2, 3) for _ in range(rank)] for name in ("strides", "dilations")}
    reach = (kernel - 1) * attrs["dilations"] + 1
    before = g.pick((reach - 1) // 2, reach - 1)
    return kernel, attrs | {"pads": [*before.tolist(), *(reach - 1 - before).tolist()]}, reach


def column(numbers):
    return np.array(numbers)[:, None]


def convolve(g, x):
    inputs, (kernel, attrs, reach) = x.fixed(1), draw_window(g, x)
    groups = g.pick(1, 1, 1, inputs, 2 if inputs % 2 == 0 else 1)
    channels = groups * (g.pick(inputs, g.pick(*images.CHANNELS)) if groups == 1 else g.pick(1, 1, 2))
    spread, strides = (inputs // groups * kernel.prod()) ** -0.5, column(attrs["strides"])
    bias = [g.numbers(channels, 0.3)] if g.chance(0.7) else []
    if g.chance(0.3) and x.largest() * strides.prod() < images.MAX_ELEMENTS:
        op, dims = "ConvTranspose", (inputs, channels // groups, *kernel)
        attrs["pads"] = [int(pad * g.pick(0, 0.5, 1)) for pad in attrs["pads"]]
        attrs["output_padding"] = [g.between(0, stride - 1) for stride in attrs["strides"]]
        extra = reach + attrs["output_padding"] - np.reshape(attrs["pads"], (2, -1)).sum(axis=0)
        sides = (x.shape[2:] - 1) * strides + column(extra)
    else:
        op, dims, sides = "Conv", (channels, inputs // groups, *kernel), (x.shape[2:] - 1) // strides + 1
    shape = g.shape(x.shape[0], channels, *sides)
    y = g.add(op, x, g.numbers(dims, spread), *bias, shape=shape, group=groups, **attrs)
    y = g.either_way("Add", y, g.partner(y)) if g.chance(0.4) else y
    return pointwise.activation(g, y) if g.chance(0.6) else y


def pool(g, x):
    kernel, strides = ([g.between(1, 3) for _ in x.shape[2:]] for _ in range(2))
    pads = [size // 2 for size in kernel] + [(size - 1) // 2 for size in kernel]
    shape = g.shape(*x.shape[:2], *(x.shape[2:] - 1) // column(strides) + 1)
    return g.add(g.pick("MaxPool", "AveragePool"), x, shape=shape, kernel_shape=kernel, strides=strides, pads=pads)


def gate(g, x):
    half = x.fixed(1) // 2
    if x.fixed(1) % 2:
        return x
    a, b = g.add_many("Split", [x], [(x.resized(1, half), x.dtype)] * 2, axis=1, num_outputs=2)
    return g.either_way("Mul", g.add("Tanh", a), g.add("Sigmoid", b))


def pad_end(g, x):
    count = g.between(0, 3)
    pads, shape = [0] * (2 * x.rank - 1) + [count], x.resized(-1, x.shape[-1] + count)
    return g.add("Pad", x, pads, shape=shape, mode=g.pick("constant", "edge"))


def reverse(g, x):
    return g.add("Slice", x, [-1], [-(2**31)], [g.between(1, x.rank - 1)], [-1])


def centre(g, x):
    axis = g.between(1, x.rank - 1)
    return g.add("Sub", x, g.add("ReduceMean", x, [axis], shape=x.resized(axis, 1)))


STEPS = [*[convolve] * 10, pool, gate, pad_end, reverse, centre, images.group_norm, images.batch_norm, pointwise.step]


def step(g, x):
    return g.pick(*STEPS)(g, x) if x.largest() < images.MAX_ELEMENTS else pool(g, x)
