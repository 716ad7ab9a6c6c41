"""Steps on [batch, length, width]: the layers of a transformer as exporters spell them, and near misses of each, which
a fusion must leave alone."""

import ml_dtypes
import numpy as np

from random_graphs import pointwise

WIDTHS = (4, 6, 8, 12, 16, 24, 32, 40, 64)


def start(g):
    empty, longest = g.pick("batch", "length"), g.pick(4, 9, 9, 20, 70)
    batch, length = g.sizes(1, 3, zero=empty == "batch"), g.sizes(1, longest, zero=empty == "length")
    return g.input(batch, length, g.pick(*WIDTHS))


def usually(g, expected, *others):
    return expected if g.chance(0.88) else g.pick(*others)


def weights_in_4_bits(g, depth, width):
    dtype, blocks = g.pick(ml_dtypes.int4, ml_dtypes.uint4), (-(-depth // 16), width)
    least = ml_dtypes.iinfo(dtype).min
    codes = g.constant((g.rng.integers(16, size=(depth, width)) + least).astype(dtype))
    scales = (g.numbers(blocks, 0.2) + 1) * np.float32(depth**-0.5 / 5)
    zeros = [(g.rng.integers(6, 10, blocks) + least).astype(dtype)] if least == 0 or g.chance(0.5) else []
    return g.add("DequantizeLinear", codes, scales, *zeros, dtype=np.float32, axis=0, block_size=16)


def linear(g, x, width=None):
    depth, width = x.fixed(-1), width or g.pick(x.fixed(-1), g.pick(*WIDTHS))
    weights, form = g.numbers((depth, width), depth**-0.5, x.dtype), g.between(0, 7)
    if form == 0:
        weights = g.transpose(g.constant(weights.T.copy()), (1, 0))
    elif form == 1:
        weights = g.cast(g.constant(weights.astype(np.float16)), x.dtype)
    elif form == 2:
        return gemm(g, x, weights)
    elif form == 3 and x.dtype == np.float32:
        weights = weights_in_4_bits(g, depth, width)
    y = g.add("MatMul", x, weights, shape=x.resized(-1, width), domain=g.domain(x))
    return g.either_way("Add", y, pointwise.operand(g, y, usually(g, -1, None))) if g.chance(0.7) else y


def gemm(g, x, weights):
    (depth, width), transposed = weights.shape, g.between(0, 1)
    rows = g.add("Flatten", x, shape=g.shape(x.shape[0] * x.shape[1], depth), axis=2)
    bias = [g.numbers(g.pick((width,), (1, width), (1,)), 0.3, x.dtype)] if g.chance(0.8) else []
    attrs = {"transB": transposed, "alpha": usually(g, 1.0, 0.5), "beta": usually(g, 1.0, -2.0)}
    y = g.add("Gemm", rows, weights.T.copy() if transposed else weights, *bias, shape=rows.resized(1, width), **attrs)
    y = pointwise.activation(g, y) if g.chance(0.5) else y
    return g.add(
        "Reshape",
        y,
        g.vector(g.extent(x, 0), g.extent(x, 1), width),
        shape=x.resized(2, width),
        allowzero=g.between(0, 1),
    )


def feed_forward(g, x):
    hidden = g.pick(gelu, pointwise.activation)(g, linear(g, x))
    return g.either_way("Add", linear(g, hidden, x.fixed(2)), x)


def layer_norm(g, x):
    def mean(y):
        axes = usually(g, g.pick([-1], [2]), [1], [1, 2], [0])
        axes = axes if y.shape[axes].all() else [2]  # ONNX leaves the mean of no elements undefined.
        return g.add("ReduceMean", y, axes, shape=y.resized(axes, 1))

    if g.chance(0.15):
        return g.add("LayerNormalization", x, *(g.numbers(x.fixed(2), 0.5, x.dtype) for _ in range(2)), epsilon=1e-2)
    centred = g.add("Sub", x, mean(usually(g, x, g.partner(x)))) if g.chance(0.8) else x
    squared = usually(g, centred, x)
    square = g.add("Pow", squared, usually(g, 2.0, 4.0)) if g.chance(0.5) else g.add("Mul", squared, squared)
    epsilon = g.pick(1e-5, 1e-2, 0.5) if x.dtype == np.float32 else 0.1
    y = g.add("Div", centred, g.add("Sqrt", g.either_way("Add", mean(square), epsilon)))
    for op in ("Mul", "Add"):
        y = g.either_way(op, y, pointwise.operand(g, y, usually(g, -1, None))) if g.chance(0.85) else y
    return y


def gelu(g, x):
    inner = usually(g, x, g.partner(x))
    if g.chance(0.5):
        op, factor = g.pick(("Div", 2**0.5), ("Mul", 0.5**0.5))
        curve = g.add("Erf", g.add(op, inner, usually(g, factor, factor * 1.01, 1 / factor)))
    else:
        cube = g.add("Pow", x, 3.0) if g.chance(0.5) else g.either_way("Mul", x, g.add("Mul", x, x))
        cubic = g.either_way("Add", inner, g.either_way("Mul", cube, usually(g, 0.044715, 0.05)))
        curve = g.add("Tanh", g.either_way("Mul", cubic, (2 / np.pi) ** 0.5))
    gate, half = g.either_way("Add", curve, usually(g, 1.0, 0.99)), usually(g, 0.5, 0.51)
    first, second, third = g.pick((x, gate, half), (x, half, gate), (gate, half, x))
    return g.either_way("Mul", g.either_way("Mul", first, second), third)


def split_heads(g, x, heads, size):
    """A projection of `x`, as [batch, length, heads, size]."""
    leading = g.pick((0, 0), (0, 0), None) or (g.extent(x, 0), g.pick(g.extent(x, 1), 0))
    shape = g.shape(*x.shape[:2], heads, size)
    return g.add("Reshape", linear(g, x, heads * size), g.vector(*leading, heads, size), shape=shape)


def repeat_heads(g, x, times):
    """Repeats each head of [batch, heads, length, size]. The near miss repeats all the heads in turn."""
    if times == 1:
        return x
    axis, (batch, heads, length, size) = usually(g, 2, 1), x.shape
    spread = g.add("Unsqueeze", x, [axis], shape=np.insert(x.shape, axis, 1, axis=0))
    spread = g.add("Expand", spread, [times if i == axis else 1 for i in range(5)], shape=spread.resized(axis, times))
    target = g.vector(g.extent(x, 0), x.fixed(1) * times, g.extent(x, 2), x.fixed(3))
    return g.add(
        "Reshape", spread, target, shape=g.shape(batch, heads * times, length, size), allowzero=g.between(0, 1)
    )


def swap_last_axes(g, x):
    """PyTorch's exporter goes by way of rank 3."""
    if g.chance(0.75):
        return g.transpose(x, (0, 1, 3, 2))
    batch, length, size = g.extent(x, 0), g.extent(x, 2), x.fixed(3)
    merged = g.add("Reshape", x, g.vector(-1, length, size), shape=g.shape(x.shape[0] * x.shape[1], *x.shape[2:]))
    target = g.vector(batch, x.fixed(1), size, length)
    return g.add(
        "Reshape", g.transpose(merged, (0, 2, 1)), target, shape=x.shape[[0, 1, 3, 2]], allowzero=g.between(0, 1)
    )


def attention_mask(g, scores, guarded):
    """Only where a guard follows may a query have all of its keys masked by infinities."""
    hidden = g.pick(-np.inf, -1e4) if scores.dtype == np.float32 else -np.inf
    if g.chance(0.3):
        sides = g.vector(g.extent(scores, 2), g.extent(scores, 3))
        return g.add(
            "Trilu", g.add("Expand", g.constant(np.array(hidden, scores.dtype)), sides, shape=scores.shape[2:]), 1
        )

    def fill(dims):
        mask = np.where(g.rng.random(dims) < 0.4, hidden, g.numbers(dims, 0.3))
        mask[..., :1] = mask[..., :1] if guarded and hidden == -np.inf else 0
        return mask

    dims = [sizes if g.chance(0.5) else 1 for sizes in scores.shape[g.between(0, 2) : 3]]
    mask = g.input(*dims, scores.shape[3], fill=fill)
    g.values.remove(mask)  # It is no partner for ordinary arithmetic.
    return mask if scores.dtype == np.float32 else g.cast(mask, scores.dtype)


def attention(g, x):
    heads, times, size, value_size = g.between(1, 3), g.pick(1, 1, 2), g.pick(2, 4, 8, 17), g.pick(4, 8, 9)
    memory = g.pick(x, x, None) or g.cast(g.input(x.shape[0], g.sizes(1, g.pick(5, 40)), 8), x.dtype)
    q = g.transpose(split_heads(g, x, heads * times, size), (0, 2, 1, 3))
    k, v = split_heads(g, memory, heads, size), split_heads(g, memory, heads, value_size)
    if times == 1 and g.chance(0.5):
        k = g.transpose(k, (0, 2, 3, 1))
    else:
        k = swap_last_axes(g, repeat_heads(g, g.transpose(k, (0, 2, 1, 3)), times))
    v = repeat_heads(g, g.transpose(v, (0, 2, 1, 3)), times)

    place, guarded = g.pick("operands", "Mul", "Div"), g.chance(0.25)
    if place == "operands":
        q, k = g.either_way("Mul", q, size**-0.25), g.either_way("Mul", k, size**-0.25)
    scores = g.add("MatMul", q, k, shape=q.resized(3, k.shape[3]))
    if place != "operands":
        scores = g.add(place, scores, usually(g, size ** (-0.5 if place == "Mul" else 0.5), -1.5))
    visible = len(g.values)
    axis = usually(g, g.pick(-1, 3), 2, 1)
    if g.chance(0.6) and axis in (-1, 3):
        scores = g.either_way("Add", scores, attention_mask(g, scores, guarded))
    weights = g.add("Softmax", scores, axis=axis)
    del g.values[visible:]  # These may hold infinities.
    if guarded:
        weights = g.add(
            "Where", g.add("IsNaN", weights, dtype=bool), g.constant(np.zeros((), x.dtype)), weights, dtype=x.dtype
        )
    y = g.transpose(g.add("MatMul", weights, v, shape=q.resized(3, value_size)), (0, 2, 1, 3))
    width = heads * times * value_size
    return g.add("Reshape", y, [0, 0, width], shape=x.resized(2, width))


STEPS = [
    linear,
    linear,
    feed_forward,
    layer_norm,
    layer_norm,
    gelu,
    attention,
    attention,
    pointwise.step,
    pointwise.step,
]


def cached_feed_forward(g, x):
    """What makes a model a decoder, and weights that are large enough to be narrowed. Most of them fit 16 bits."""
    cache = g.input(x.shape[0], g.sizes(1, 5), x.shape[2], dtype=x.dtype)
    g.outputs.append(g.add("Concat", cache, x, shape=x.resized(1, x.shape[1] + cache.shape[1]), axis=1))
    for width in (-(-(1 << 16) // x.fixed(-1)), x.fixed(-1)):
        trained_in = usually(g, g.pick(np.float16, ml_dtypes.bfloat16), np.float32)
        weights = g.numbers((x.fixed(-1), width), x.fixed(-1) ** -0.5, trained_in).astype(x.dtype)
        x = g.add("MatMul", x, weights, shape=x.resized(-1, width))
    return x


def step(g, x):
    if x.dtype == np.float32 and g.depth == 0 and x.fixed(-1) >= 32 and g.chance(0.15):
        return cached_feed_forward(g, x)
    return g.pick(*STEPS)(g, x)
