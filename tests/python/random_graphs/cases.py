"""What a seed stands for: a model, the runs to make of it, and the options to compile it with."""

from dataclasses import dataclass
from itertools import compress

import ml_dtypes
import numpy as np
import onnx

import ferrule
from random_graphs import control, images, quantized, shapes, signals, transformers
from random_graphs.builder import Builder
from support import TWIN_OPS

CONTEXT = ferrule.Context()
CONTEXT.load_plugin(TWIN_OPS)
DEFAULT_PASSES = [info.name for info in CONTEXT.passes() if info.default]
FAMILIES = ["images", "quantized", "transformers", "shapes", "images", "quantized", "control", "halves", "signals"]
STEPS = {
    steps.__name__.rpartition(".")[2]: steps for steps in (control, images, quantized, shapes, signals, transformers)
}
OUTLIERS = [np.inf, -np.inf, 1e20, -1e20, -9999, 65535]

# The rounding error that a graph may add to values near 1, by the narrowest dtype that it computes in.
ROUNDING = {"float32": 1e-4, "float16": 8e-3, "bfloat16": 6e-2}


@dataclass
class Run:
    """One call. If it has outliers whose reach is to be found, `probe` is the same call with NaN in their places."""

    label: str
    feeds: dict
    planted: bool = False
    probe: dict | None = None


@dataclass
class Case:
    model: onnx.ModelProto
    runs: list[Run]
    options: dict  # For `ferrule.compile`.
    rounding: float
    saves_optimized: bool = True
    opset: int = 0  # To save in.


def family_of(seed):
    return FAMILIES[seed % len(FAMILIES)]


def make_case(seed):
    g, family, dtype = Builder(seed), family_of(seed), np.dtype(np.float32)
    if family == "halves":
        steps, dtype = g.pick(images, transformers), np.dtype(g.pick(np.float16, np.float16, ml_dtypes.bfloat16))
    else:
        steps = STEPS[family]
    x = steps.start(g)
    x = g.cast(x, dtype) if family == "halves" else x
    for _ in range(g.between(1, {"shapes": 6, "images": 6, "signals": 6, "quantized": 5}.get(family, 3))):
        x = steps.step(g, x)

    # A value that is also an output must survive the fusion that would have swallowed it.
    results = [x, *(g.pick(*g.values) for _ in range(g.pick(0, 0, 0, 1, 2)))]
    g.outputs += [g.cast(y, np.float32) if y.dtype == ml_dtypes.bfloat16 else y for y in results]
    model = g.model()
    sizes = list(compress(g.feeds, g.usable))
    runs = [Run(f"shapes {[list(x.shape) for x in feeds.values()]}", feeds) for feeds in sizes]
    runs += planted_runs(g, family, g.pick(*sizes[:3])) if sizes else []
    oldest = 21 if any(node.op_type == "GroupNormalization" for node in model.graph.node) else 13  # For the reference.
    options, saving = draw_options(g, model), (g.chance(0.8), g.pick(0, 0, g.between(oldest, 26)))
    return Case(model, runs, options, ROUNDING[dtype.name], *saving)


def planted_runs(g, family, feeds):
    """Runs with NaN, and with an outlier, in one element of the first input, in a few, or in half of it."""
    name, x = next(iter(feeds.items()))
    if x.size == 0:
        return []
    places = np.zeros(x.shape, bool)
    if g.chance(0.25):
        np.moveaxis(places, axis := g.between(0, x.ndim - 1), 0)[: (x.shape[axis] + 1) // 2] = True
    else:
        places.flat[g.rng.integers(x.size, size=g.pick(1, 1, 3))] = True

    def planted(number):
        return feeds | {name: np.where(places, np.float32(number), x)}

    outlier = g.pick(*OUTLIERS)
    if family == "quantized":  # QuantizeLinear saturates an outlier, and ONNX does not say what it makes of NaN.
        return [Run(f"{outlier} planted", planted(outlier), True)]
    return [
        Run("NaN planted", planted(np.nan), True),
        Run(f"{outlier} planted", planted(outlier), True, planted(np.nan)),
    ]


def draw_options(g, model):
    """Mostly the defaults. A pass that is turned off leaves the later ones other forms to work on."""
    kind = g.between(0, 11)
    if kind == 0:
        return {"disabled_passes": [g.pick(*DEFAULT_PASSES)]}
    if kind == 1:
        weights = [tensor.name for tensor in model.graph.initializer if len(tensor.dims) > 1]
        used = {name for node in model.graph.node for name in node.input}
        return {"parameters": [name for name in weights if name in used and g.chance(0.5)]}
    return {"optimize": False} if kind == 2 and g.chance(0.5) else {"threads": 3} if kind == 3 else {}
