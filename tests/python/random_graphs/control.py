"""If, Loop and Scan, nested, around steps that use values from outside."""

import numpy as np

from random_graphs import images, pointwise, shapes, transformers
from random_graphs.builder import Value, declaration

MAX_DEPTH = 2


def start(g):
    return g.pick(shapes.start, shapes.start, transformers.start, images.start)(g)


def body(g, x):
    """Some steps that keep the shape of `x`."""
    for _ in range(g.between(1, 2)):
        if g.depth <= MAX_DEPTH - 1 and x.rank > 0 and g.chance(0.4):
            x = g.pick(branch, loop, scan)(g, x)
        elif x.rank == 4 and x.fixed(1) and x.shape[2:].all() and g.chance(0.5):
            weights = g.numbers((x.fixed(1), x.fixed(1), 3, 3), (9 * x.fixed(1)) ** -0.5)
            x = g.add("Relu", images.batch_norm(g, g.add("Conv", x, weights, pads=[1] * 4)))
        elif x.rank == 3 and x.fixed(2) > 1 and g.chance(0.5):
            x = g.pick(transformers.feed_forward, transformers.gelu)(g, x)
        else:
            x = pointwise.step(g, x)
    return g.add("Tanh", x)


def declare(g, value):
    """With the rank, and some of the sizes that do not change."""
    return declaration(value, [(value.fixed(axis) if g.chance(0.5) else 0) or None for axis in range(value.rank)])


def parameter(g, graph, shape, dtype):
    value = Value(g.name("p"), shape, np.dtype(dtype))
    graph.input.append(declare(g, value) if value.dtype.kind == "f" else declaration(value, [1] * value.rank))
    g.values.append(value)
    return value


def condition(g, x):
    kind = g.between(0, 3)
    if kind == 0:
        return g.constant(g.chance(0.5))
    if kind == 1:
        return g.input(dtype=bool, fill=lambda dims: g.chance(0.5))
    return g.add(g.pick("Equal", "Less"), shapes.number(g, x, 1).value, [g.between(0, 3)], dtype=bool)


def branch(g, x):
    cond, branches = condition(g, x), {}
    for name in ("then_branch", "else_branch"):
        with g.subgraph() as branches[name]:
            y = body(g, x) if g.chance(0.8) else g.add("Identity", x)
            branches[name].output.append(declaration(y, None))
    return g.add_many("If", [cond], [(x.shape, x.dtype)], **branches)[0]


def loop(g, x):
    """The counter may be declared as a vector. A loop that runs at least once may also stack values."""
    stacks = g.chance(0.5)
    trips = shapes.count(g, x, 3)
    limit, held = (g.add("Add", trips.value, [1]), trips.held + 1) if stacks else (trips.value, trips.held)
    with g.subgraph() as graph:
        counter = parameter(g, graph, g.shape(*g.pick([], [], [1])), np.int64)
        going = parameter(g, graph, g.shape(), bool)
        carried = parameter(g, graph, x.shape, x.dtype)
        offsets = g.constant(g.numbers(4, 0.3, x.dtype))
        if x.rank > 0 and g.chance(0.4):
            begin = g.add("Reshape", counter, [1], shape=g.shape(1))
            offset = g.add("Slice", offsets, begin, g.add("Add", begin, [1]), shape=g.shape(1))
        else:
            offset = g.add("Gather", offsets, counter, shape=counter.shape)
        y = body(g, g.add("Add", carried, offset))
        if not stacks and g.chance(0.3):
            going = g.add("Less", counter, 1, dtype=bool)
        stacked = [g.pick(y, offset)] if stacks else []
        graph.output.extend(declaration(g.add("Identity", value), None) for value in (going, y, *stacked))
    results = [(x.shape, x.dtype), *((g.shape(held, *item.shape), x.dtype) for item in stacked)]
    last, *stack = g.add_many("Loop", [limit, True, x], results, body=graph)
    g.outputs += stack if g.depth == 0 else []
    return last


def growing_loop(g, x):
    """The carried value gets longer on each iteration."""
    axis, trips = g.between(0, x.rank - 1), shapes.count(g, x, 2)
    with g.subgraph() as graph:
        parameter(g, graph, g.shape(), np.int64)
        going = parameter(g, graph, g.shape(), bool)
        carried = Value(g.name("p"), x.shape, x.dtype)
        graph.input.append(declaration(carried, [None] * x.rank))
        y = g.add("Concat", g.add("Tanh", carried), x, axis=axis)
        graph.output.extend(declaration(value, None) for value in (g.add("Identity", going), y))
    shape = x.resized(axis, x.shape[axis] * (trips.held + 1))
    return g.add_many("Loop", [trips.value, True, x], [(shape, x.dtype)], body=graph)[0]


def scan(g, x):
    """Along a short axis that is never empty. ONNX Runtime divides by zero when it scans an empty array."""
    axes = [axis for axis in range(x.rank) if x.shape[axis].all() and x.shape[axis].max() <= 6]
    if not axes:
        return pointwise.step(g, x)
    axis = g.pick(*axes)
    g.usable &= x.shape.all(axis=0)
    item_shape = np.delete(x.shape, axis, axis=0)
    first = g.add("Gather", x, 0, shape=item_shape, axis=axis)
    with g.subgraph() as graph:
        state, item = (parameter(g, graph, item_shape, x.dtype) for _ in range(2))
        y = body(g, g.add("Sub", item, state))
        graph.output.extend(declare(g, value) for value in (y, g.add("Neg", y)))
    ways = {f"scan_{side}_axes": [axis] for side in ("input", "output")}
    ways |= {f"scan_{side}_directions": [g.between(0, 1)] for side in ("input", "output")}
    results = [(item_shape, x.dtype), (x.shape, x.dtype)]
    return g.add_many("Scan", [first, x], results, body=graph, num_scan_inputs=1, **ways)[1]


def step(g, x):
    y = g.pick(branch, branch, loop, loop, scan, scan, pointwise.step, growing_loop)(g, x)
    return shapes.report(g, y) if g.chance(0.2) else y
