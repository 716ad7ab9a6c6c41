"""Steps that suit a value of any shape, and keep that shape. Like every step, each takes a builder and a value, and
returns the value to go on from. They keep values near 1 in size and are continuous, so that rounding stays small."""

import numpy as np


def activation(g, x):
    op = g.pick(
        *["Relu"] * 4, "Clip", "Clip", "SiLU", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Gelu"
    )
    if op == "Clip":
        return g.add("Clip", x, *g.pick((0.0, 6.0), (-1.0, 0.5), (None, 1.0), (-0.25,)))
    if op == "SiLU":
        return g.either_way("Mul", x, g.add("Sigmoid", x), domain=g.domain(x))
    return g.add(op, x, domain=g.domain(x) if op == "Relu" else "")


def operand(g, x, axis=None, spread=0.5, centre=0.0):
    """A constant that broadcasts to `x`, and varies along `axis`, or else along random axes."""
    axes = [axis % x.rank] if axis is not None else [i for i in range(x.rank) if g.chance(0.4)]
    dims = [max(x.fixed(i), 1) if i in axes else 1 for i in range(x.rank)]
    while dims and dims[0] == 1 and g.chance(0.8):
        dims.pop(0)
    return g.constant(np.asarray(g.numbers(dims, spread) + centre).astype(x.dtype))


def with_constant(g, x):
    op = g.pick("Add", "Mul", "Sub", "Div", "Max", "Min")
    if op == "Div":
        return g.add(op, x, operand(g, x, spread=0.2, centre=1.5))
    return g.either_way(op, x, operand(g, x), domain=g.domain(x) if op == "Mul" else "")


def with_partner(g, x):
    op, other = g.pick("Add", "Add", "Sub", "Mul", "Max", "Sum", "Mean"), g.partner(x)
    return g.either_way(op, x, g.add("Tanh", other) if op == "Mul" else other)


def selection(g, x):
    positive = g.add("Greater", x, 0.0, dtype=bool)
    return g.add("Where", positive, x, g.add("Mul", x, 0.25), dtype=x.dtype)


def softmax(g, x):
    return g.add("Softmax", x, axis=g.between(-x.rank, x.rank - 1)) if x.rank else x


def no_op(g, x):
    """Nodes that clean-up may remove, and their neighbours that it must keep."""
    kind = g.between(0, 5)
    if kind == 0:
        return g.add(g.pick("Identity", "Dropout", "Dropout", "Sum", "Max"), x)
    if kind == 1:
        op = g.pick("Neg", "Abs", "Relu")
        return g.add(g.pick(op, op, "Neg"), g.add(op, x))
    if kind == 2:
        return g.either_way(g.pick("Add", "Sub", "Mul"), x, g.pick(0.0, -0.0, 1.0))
    if kind == 3:
        return g.cast(g.cast(x, np.float64), x.dtype)
    if kind == 4 and x.rank > 1:
        order = g.rng.permutation(x.rank)
        return g.transpose(g.pick(activation, lambda g, y: y)(g, g.transpose(x, order)), np.argsort(order))
    dims = g.add("Shape", x, shape=g.shape(x.rank), dtype=np.int64)
    return g.either_way(g.pick("Add", "Mul"), x, g.add("Expand", operand(g, x), dims, shape=x.shape))


def twice(g, x):
    """Two nodes that are equal, or that differ only in an attribute."""
    first, second = (g.add("LeakyRelu", x, alpha=g.pick(0.1, 0.3)) for _ in range(2))
    return g.add("Sub", g.add("Add", first, x), second)


STEPS = [activation, activation, with_constant, with_partner, selection, softmax, no_op, no_op, twice]


def step(g, x):
    return g.pick(*STEPS)(g, x)
