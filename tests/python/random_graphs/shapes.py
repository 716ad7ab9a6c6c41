"""Steps that compute with sizes, for shape inference and the passes that trust it. Any size may be 0 or 1."""

from dataclasses import dataclass

import numpy as np

from random_graphs import pointwise
from random_graphs.builder import Value

MAX_ELEMENTS = 4000
END = 2**63 - 1


def start(g):
    rank = g.between(1, 4)
    empty = g.between(0, rank - 1)
    dims = [g.sizes(0 if g.chance(0.2) else 1, 5, open=g.chance(0.7)) for _ in range(rank)]
    dims[empty] = g.sizes(1, 5, zero=True)
    return g.input(*dims)


@dataclass
class Number:
    """A vector of one element, and what it holds in each run."""

    value: Value
    held: np.ndarray


ARITHMETIC = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
    "Div": lambda a, b: np.fix(a / b).astype(np.int64),
    "Mod": np.mod,
}


def size_of(g, x):
    axis = g.between(0, x.rank - 1)
    return Number(g.extent(x, axis), x.shape[axis])


def literal(g, low, high):
    held = g.between(low, high)
    return Number(g.constant([held]), np.full(g.runs, held))


def number(g, x, depth=2):
    """An expression of the sizes of `x`, which may be negative."""
    if depth == 0 or g.chance(0.35):
        return size_of(g, x) if g.chance(0.75) else literal(g, -3, 4)
    a, b = number(g, x, depth - 1), number(g, x, depth - 1)
    op = g.pick(*ARITHMETIC, "Where", "Neg", "Cast")
    if op == "Neg":
        return Number(g.add("Neg", a.value), -a.held)
    if op == "Cast":
        dtype = g.pick(np.int32, np.float32, bool)
        return Number(g.cast(g.cast(a.value, dtype), np.int64), a.held.astype(dtype).astype(np.int64))
    if op == "Where":
        test, holds = g.pick(("Equal", np.equal), ("Less", np.less), ("GreaterOrEqual", np.greater_equal))
        other = number(g, x, 0)
        chosen = g.add("Where", g.add(test, a.value, b.value, dtype=bool), other.value, a.value, dtype=np.int64)
        return Number(chosen, np.where(holds(a.held, b.held), other.held, a.held))
    if op in ("Div", "Mod"):  # ONNX Runtime dies of a division by zero.
        bound, limit = g.pick(("Max", 1), ("Max", 1), ("Min", -1))
        b = g.pick(literal(g, 1, 3), Number(g.add(bound, b.value, [limit]), ARITHMETIC[bound](b.held, limit)))
    return Number(g.add(op, a.value, b.value), ARITHMETIC[op](a.held, b.held))


def count(g, x, most=5):
    """An expression that is from 0 to `most`."""
    n = number(g, x, 1)
    if n.held.min() < 0:
        n = Number(g.add("Max", n.value, [0]), np.maximum(n.held, 0))
    return Number(g.add("Min", n.value, [most]), np.minimum(n.held, most)) if n.held.max() > most else n


def reshape(g, x):
    """To products of the sizes of `x`. Unless `allowzero` is set, a product that is 0 copies the input's size."""
    order = g.rng.permutation(x.rank) if g.chance(0.6) else np.arange(x.rank)
    groups = np.split(order, sorted(g.between(0, x.rank) for _ in range(g.between(0, 2))))
    allowzero = g.chance(0.25)
    rest = None if allowzero else g.between(-1, len(groups) - 1)
    entries, shape = [], g.shape(*(x.shape[axes].prod(axis=0) for axes in groups))
    for place, axes in enumerate(groups):
        if place == rest or len(axes) == 0:
            entries.append(-1 if place == rest else 1)
        elif list(axes) == [place] and not allowzero and g.chance(0.5):
            entries.append(0)
        else:
            entries.append(g.extent(x, int(axes[0])))
            for axis in axes[1:]:
                entries[-1] = g.add("Mul", entries[-1], g.extent(x, int(axis)))
    return g.add("Reshape", x, g.vector(*entries), shape=shape, allowzero=int(allowzero))


def flatten(g, x):
    axis = g.between(0, x.rank)
    return g.add("Flatten", x, shape=g.shape(x.shape[:axis].prod(axis=0), x.shape[axis:].prod(axis=0)), axis=axis)


def new_axis(g, x):
    axis = g.between(0, x.rank)
    y = g.add("Unsqueeze", x, [axis], shape=np.insert(x.shape, axis, 1, axis=0))
    if x.rank > 3 or g.chance(0.3):
        return g.add("Squeeze", y, [axis], shape=x.shape)
    n = count(g, x)
    return g.add(
        "Expand", y, g.vector(*[n.value if i == axis else 1 for i in range(y.rank)]), shape=y.resized(axis, n.held)
    )


def cut(g, x):
    axis, step = g.between(0, x.rank - 1), g.pick(1, 1, 1, 2, 3, -1, -2)
    first, last = number(g, x), number(g, x)
    if g.chance(0.4):
        end = END if step > 0 else -END
        last = Number(g.constant([end]), np.full(g.runs, end))
    # Going backwards, ONNX starts at the first element where Python would start before it.
    starts = np.maximum(first.held, -x.shape[axis]) if step < 0 else first.held
    sizes = [len(range(size)[a:b:step]) for size, a, b in zip(x.shape[axis], starts, last.held)]
    return g.add("Slice", x, first.value, last.value, [axis], [step], shape=x.resized(axis, sizes))


def join(g, x):
    axis = g.between(0, x.rank - 1)
    other = g.partner(x, axis)
    return g.add("Concat", x, other, shape=x.resized(axis, x.shape[axis] + other.shape[axis]), axis=axis)


def split(g, x):
    axis = g.between(0, x.rank - 1)
    whole = g.extent(x, axis)
    half, held = g.add("Div", whole, [2]), x.shape[axis] // 2
    parts = [(x.resized(axis, sizes), x.dtype) for sizes in (held, x.shape[axis] - held)]
    return g.pick(*g.add_many("Split", [x, g.vector(half, g.add("Sub", whole, half))], parts, axis=axis))


def grow(g, x):
    axis, n = g.between(0, x.rank - 1), count(g, x, 3)
    if g.chance(0.5):
        repeats = g.vector(*[n.value if i == axis else 1 for i in range(x.rank)])
        return g.add("Tile", x, repeats, shape=x.resized(axis, x.shape[axis] * n.held))
    return g.add("Pad", x, g.vector(n.value, 1), 0.5, [axis], shape=x.resized(axis, x.shape[axis] + n.held + 1))


def positions(g, x):
    """Adds a range along the last axis, or gathers by one."""
    length = g.add("Squeeze", g.extent(x, -1), shape=g.shape())
    if g.chance(0.5):
        indices = g.add("Range", 0, length, 1, shape=x.shape[-1:])
        return g.either_way("Add", x, g.add("Mul", g.cast(indices, x.dtype), 0.125))
    indices = g.add("Range", g.add("Sub", length, 1), -1, -2, shape=(x.shape[-1:] + 1) // 2)
    return g.add("Gather", x, indices, shape=x.resized(-1, indices.shape[0]), axis=-1)


def reduce(g, x):
    axis = g.between(0, x.rank - 1)
    total = g.add("Tanh", g.add("ReduceSum", x, [axis], shape=x.resized(axis, 1)))
    return g.either_way("Add", x, total) if g.chance(0.6) else total


def filled(g, x):
    dims = g.add("Shape", x, shape=g.shape(x.rank), dtype=np.int64)
    zeros = g.add("ConstantOfShape", dims, shape=x.shape, dtype=np.float32)
    return g.either_way(g.pick("Add", "Max"), x, zeros)


def report(g, x):
    """Makes an output of what inference claims to know."""
    g.outputs.append(
        number(g, x, 3).value if g.chance(0.5) else g.add("Shape", x, shape=g.shape(x.rank), dtype=np.int64)
    )
    return x


def permute(g, x):
    return g.transpose(x, g.rng.permutation(x.rank))


STEPS = [reshape, reshape, reshape, flatten, new_axis, cut, cut, join, split, grow, positions, reduce, filled, permute]


def step(g, x):
    y = g.pick(*STEPS, pointwise.step)(g, x) if x.largest() < MAX_ELEMENTS else cut(g, x)
    return report(g, y) if g.depth == 0 and g.chance(0.4) else y
