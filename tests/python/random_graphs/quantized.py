"""Steps in 8 bits: float ops between QuantizeLinear and DequantizeLinear, and the ops that take integers themselves."""

from dataclasses import dataclass

import numpy as np

from random_graphs import images, pointwise, transformers


@dataclass
class Grid:
    """A scale and a zero point: scalars, or vectors along `axis`."""

    scale: np.ndarray
    zero: np.ndarray
    axis: int | None = None

    @classmethod
    def draw(cls, g, step, dims=(), axis=None, symmetric=0.3):
        dtype = g.pick(np.int8, np.uint8)
        middle, limits = (0 if dtype == np.int8 else 128), np.iinfo(dtype)
        zero = np.full(dims, middle) if g.chance(symmetric) else middle + g.rng.integers(-30, 30, dims)
        if not dims and symmetric < 0.5 and g.chance(0.2):
            zero = g.pick(limits.min, limits.min, limits.min, limits.max - 20)
        return cls(np.asarray(step * g.rng.uniform(0.6, 1.6, dims), np.float32), np.asarray(zero, dtype), axis)

    def apply(self, g, op, x, dtype):
        """ONNX takes a zero point that is left out to be 0, and for QuantizeLinear to be unsigned."""
        implied = not self.zero.any() and (op == "DequantizeLinear" or self.zero.dtype == np.uint8) and g.chance(0.3)
        attrs = {} if self.axis is None else {"axis": g.pick(self.axis, self.axis - x.rank)}
        return g.add(op, x, self.scale, *([] if implied else [self.zero]), dtype=dtype, **attrs)

    def quantize(self, g, x):
        return self.apply(g, "QuantizeLinear", x, self.zero.dtype)

    def dequantize(self, g, codes):
        y = self.apply(g, "DequantizeLinear", codes, np.float32)
        y.grid = self
        return y


def activation_grid(g):
    return Grid.draw(g, 0.025)


def round_trip(g, x, like=None):
    """Quantizes and dequantizes, often on the grid of `like`, as tools do around ops that only move data."""
    grid, axis = activation_grid(g), 1 if x.rank == 4 else x.rank - 1
    if like is not None and like.grid is not None and like.grid.axis is None and g.chance(0.7):
        grid = like.grid
    elif x.rank and x.fixed(axis) > 1 and g.chance(0.06):
        grid = Grid.draw(g, 0.025, (x.fixed(axis),), axis)
    return grid.dequantize(g, grid.quantize(g, x))


def finish(g, y):
    """What follows a product or a sum. Sometimes its result stays in float32."""
    y = pointwise.activation(g, y) if g.chance(0.35) else y
    return round_trip(g, y) if g.chance(0.9) else y


def weight_codes(g, dims, depth, axis):
    """Codes over the whole range of the dtype, and a grid per tensor or along `axis`."""
    per_channel = axis is not None and g.chance(0.5)
    grid = Grid.draw(g, depth**-0.5 / 74, *([(dims[axis],), axis] if per_channel else []), symmetric=0.7)
    limits = np.iinfo(grid.zero.dtype)
    return g.constant(g.rng.integers(limits.min, limits.max, dims, grid.zero.dtype, endpoint=True)), grid


def weights(g, dims, depth, axis):
    """Dequantized weights. A near miss has its scales along another axis than that of the outputs."""
    codes, grid = weight_codes(g, dims, depth, transformers.usually(g, axis, axis, 1 - axis))
    if g.chance(0.1):  # As training with simulated quantization leaves them.
        codes = grid.quantize(g, g.constant(g.numbers(dims, depth**-0.5)))
    return grid.dequantize(g, codes)


def bias(g, x, w, channels):
    """None, floats, or int32 whose scale is usually the product of those of `x` and `w`."""
    numbers = g.numbers(channels, 0.3)
    if x.grid is None or x.grid.axis is not None or w.grid.scale.size not in (1, channels) or g.chance(0.35):
        return g.pick([], [numbers])
    scale = np.asarray(x.grid.scale * w.grid.scale * np.float32(transformers.usually(g, 1, 3)))
    codes = g.constant(np.round(numbers / scale).astype(np.int32))
    zero = [np.zeros(scale.shape, np.int32)] if g.chance(0.5) else []
    return [g.add("DequantizeLinear", codes, scale, *zero, dtype=np.float32, axis=0)]


def conv(g, x):
    form = images.Convolution.draw(g, x)
    w = weights(g, form.weights, np.prod(form.weights[1:]), 0)
    y = g.add("Conv", x, w, *bias(g, x, w, form.weights[0]), shape=form.shape, **form.attrs)
    return finish(g, g.either_way("Add", y, partner(g, y)) if g.chance(0.15) else y)


def matmul(g, x):
    depth, width = x.fixed(-1), g.pick(*transformers.WIDTHS, 1, 17)
    w = weights(g, (depth, width), depth, 1)
    y = g.add("MatMul", x, w, shape=x.resized(-1, width))
    for term in bias(g, x, w, width):
        y = g.either_way("Add", round_trip(g, y) if g.chance(0.3) else y, term)
    return finish(g, y)


def gemm(g, x):
    depth, width, transposed = x.fixed(2), g.pick(*transformers.WIDTHS), g.between(0, 1)
    rows = round_trip(g, g.add("Flatten", x, shape=g.shape(x.shape[0] * x.shape[1], depth), axis=2), x)
    w = weights(g, (width, depth) if transposed else (depth, width), depth, 1 - transposed)
    attrs = {
        "transB": transposed,
        "alpha": transformers.usually(g, 1.0, 0.5),
        "beta": transformers.usually(g, 1.0, 2.0),
    }
    y = finish(g, g.add("Gemm", rows, w, *bias(g, rows, w, width), shape=rows.resized(1, width), **attrs))
    target = g.vector(g.extent(x, 0), g.extent(x, 1), width)
    return round_trip(g, g.add("Reshape", y, target, shape=x.resized(2, width), allowzero=1), y)


def product_of_activations(g, x):
    keys = round_trip(g, g.transpose(x, (0, 2, 1)), x)
    scores = g.add("MatMul", x, keys, shape=x.resized(2, x.shape[1]))
    grid = Grid.draw(g, 0.03 * x.fixed(2) ** 0.5)
    attended = round_trip(g, g.add("Softmax", grid.dequantize(g, grid.quantize(g, scores))))
    return round_trip(g, g.add("MatMul", attended, x, shape=x.shape))


def partner(g, x, axis=None):
    other = g.partner(x, axis)
    return other if other.grid is not None or g.chance(0.1) else round_trip(g, other)


def binary(g, x):
    kind = g.between(0, 4)
    if kind == 0:
        other = round_trip(g, pointwise.operand(g, x)) if g.chance(0.7) else x
    elif kind == 1 and x.rank == 4:
        other = round_trip(g, images.global_pool(g, x))
    else:
        other = partner(g, x)
    return finish(g, g.either_way(g.pick("Add", "Add", "Mul", "Sub"), x, other))


def activation(g, x):
    return round_trip(g, g.pick(pointwise.activation, pointwise.activation, transformers.gelu)(g, x), g.pick(x, None))


def concat(g, x):
    axis = 1 if x.rank == 4 else 2
    other = partner(g, x, axis)
    other = other if other.fixed(axis) else x
    return round_trip(
        g, g.add("Concat", x, other, shape=x.resized(axis, x.shape[axis] + other.shape[axis]), axis=axis), x
    )


def move(g, x):
    return round_trip(g, g.pick(*images.MOVES, images.global_pool)(g, x), x)


def integer_operands(g, x, per_channel):
    """For a convolution of an image, or else a matrix product: the op's suffix, weights, their grid, and options."""
    if x.rank == 4:
        form = images.Convolution.draw(g, x)
        codes, grid = weight_codes(g, form.weights, np.prod(form.weights[1:]), 0 if per_channel else None)
        return "Conv", codes, grid, {"shape": form.shape, **form.attrs}
    dims = (x.fixed(-1), g.pick(*transformers.WIDTHS, 1, 17))
    return "MatMul", *weight_codes(g, dims, dims[0], 1 if per_channel else None), {"shape": x.resized(-1, dims[1])}


def qlinear(g, x):
    """One or two of QLinearConv or QLinearMatMul in a row."""
    source = activation_grid(g)
    codes = source.quantize(g, x)
    for _ in range(g.between(1, 2)):
        kind, w, grid, options = integer_operands(g, codes, True)
        target = activation_grid(g)
        inputs = [codes, source.scale, source.zero, w, grid.scale, grid.zero, target.scale, target.zero]
        if kind == "Conv" and g.chance(0.7):
            inputs.append(np.round(g.numbers(w.fixed(0), 0.3) / (source.scale * grid.scale)).astype(np.int32))
        codes, source = g.add(f"QLinear{kind}", *inputs, dtype=target.zero.dtype, **options), target
    return source.dequantize(g, codes)


def integer(g, x):
    """ConvInteger or MatMulInteger, after DynamicQuantizeLinear or on a fixed grid, and the way back to floats."""
    if g.chance(0.65) and x.shape.all(axis=0)[:-1].all():
        results = [(x.shape, np.uint8), (g.shape(), np.float32), (g.shape(), np.uint8)]
        codes, scale, zero = g.add_many("DynamicQuantizeLinear", [x], results)
    else:
        source = activation_grid(g)
        codes, scale, zero = source.quantize(g, x), g.constant(source.scale), source.zero
    kind, w, grid, options = integer_operands(g, x, x.rank != 4)
    sums = g.add(f"{kind}Integer", codes, w, zero, grid.zero, dtype=np.int32, **options)
    scales = g.either_way("Mul", scale, g.constant(grid.scale), shape=g.shape(*grid.scale.shape))
    y = g.either_way("Mul", g.cast(sums, np.float32), scales)
    y = g.either_way("Add", y, pointwise.operand(g, y, 1 if x.rank == 4 else -1)) if g.chance(0.7) else y
    return pointwise.activation(g, y) if g.chance(0.4) else y


def start(g):
    x = g.pick(images.start, images.start, transformers.start)(g)
    g.values.remove(x)  # So that planted values meet a QuantizeLinear first.
    return round_trip(g, x)


IMAGE_STEPS = [*[conv] * 8, *[move] * 4, binary, binary, activation, concat, qlinear, qlinear, integer]
SEQUENCE_STEPS = [
    *[matmul] * 3,
    gemm,
    gemm,
    product_of_activations,
    binary,
    activation,
    concat,
    qlinear,
    *[integer] * 3,
]


def step(g, x):
    if x.rank != 4:
        return g.pick(*SEQUENCE_STEPS)(g, x)
    if x.largest() > images.MAX_ELEMENTS or x.fixed(1) > 96:
        return round_trip(g, images.take_channels(g, x), x)
    return g.pick(*IMAGE_STEPS)(g, x)
