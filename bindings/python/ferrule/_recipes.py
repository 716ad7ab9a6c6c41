"""A plugin's op as a function of tensors, for the frameworks that host it: PyTorch and JAX."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import ferrule
from ferrule._apply import apply
from ferrule._catalog import OpInfo
from ferrule._errors import UnsupportedError

Types = Sequence[tuple[str, tuple[Any, ...]]]  # The name of a dtype and a shape for each tensor.

PLAIN_ATTR_TYPES = ("int", "float", "string", "ints", "floats", "strings")

contexts: dict[str, ferrule.Context] = {}  # Of each registered op.


class Recipe(NamedTuple):
    """An op, differentiated any number of times. It enters the framework's graphs as text."""

    op: str
    present: list[bool]  # Which of the op's inputs are given.
    attrs: dict[str, Any]
    output_count: int
    # For each differentiation: how many tensors the function took before it, and whose gradients it gives instead of
    # its outputs. It then also takes the gradient of each floating-point output that it had.
    levels: list[tuple[int, list[int]]]
    # Whether 32-bit numbers stand for 64-bit ones, as they do in JAX by default.
    narrow: bool = False

    def text(self) -> str:
        return json.dumps(self)

    @staticmethod
    def parse(text: str) -> Recipe:
        return Recipe(*json.loads(text))

    def gradient(self, tensor_count: int, wrt: list[int]) -> Recipe:
        return self._replace(levels=[*self.levels, (tensor_count, wrt)])


def load_ops(context: ferrule.Context, plugin: Any) -> Iterator[tuple[OpInfo, str]]:
    """Loads a plugin, and gives the newest version of each of its ops, with the reason if it cannot be hosted."""
    name = context.load_plugin(plugin)
    compiled.cache_clear()  # The plugin may have been rebuilt.
    newest = {info.op: info for info in sorted(context.ops(), key=lambda info: info.version) if info.plugin == name}
    return ((info, _obstacle(info)) for info in newest.values())


def _obstacle(info: OpInfo) -> str:
    if info.stateful:
        return "it keeps state between calls"
    for port in (*info.inputs, *info.outputs):
        if "dense" not in port.kinds or port.dtypes == ("string",):
            return f"{port.name} is no dense array of numbers"
    for attr in info.attrs:
        if attr.required and attr.type not in PLAIN_ATTR_TYPES:
            return f"its attribute {attr.name} is of the type {attr.type}"
    return ""


def least_outputs(info: OpInfo) -> int:
    return max(sum(not port.optional for port in info.outputs), 1)


def compile_for(recipe: str, types: Types, device: str, threads: int) -> ferrule.CachedOp:
    """One cached op serves all sizes, unless the gradient needs to know them, as some decompositions do."""
    open_types = tuple((dtype, (None,) * len(shape)) for dtype, shape in types)
    op = compiled(recipe, open_types, device, threads) or compiled(recipe, tuple(types), device, threads)
    assert op is not None
    return op


@lru_cache(maxsize=256)
def compiled(recipe: str, types: Types, device: str, threads: int) -> ferrule.CachedOp | None:
    """None if some sizes are left open and the graph cannot be built without them."""
    try:
        graph = build_graph(Recipe.parse(recipe), types)
    except UnsupportedError:
        if any(None in shape for _, shape in types):
            return None
        raise
    return ferrule.compile(graph, device=device, threads=threads)


def add_node(recipe: Recipe, tensors: Sequence[Any]) -> list[Any]:
    """Adds the op itself to the graph that is being traced."""
    given = iter(tensors)
    inputs = [next(given) if present else None for present in recipe.present]
    if not recipe.narrow:
        return apply(recipe.op, inputs, recipe.attrs, recipe.output_count, record=True)
    schema = contexts[recipe.op].schema(recipe.op)
    assert schema is not None
    for i, x in enumerate(inputs):
        allowed = schema.inputs[min(i, len(schema.inputs) - 1)].dtypes
        if x is not None and x.dtype.name not in allowed and (wide := x.dtype.name.replace("32", "64")) in allowed:
            inputs[i] = x.astype(wide)
    outputs = apply(recipe.op, inputs, recipe.attrs, recipe.output_count, record=True)
    return [
        y.astype(y.dtype.name.replace("64", "32")) if y.dtype is not None and y.dtype.itemsize == 8 else y
        for y in outputs
    ]


def build_graph(recipe: Recipe, types: Types) -> ferrule.Graph:
    def trace(function: Any) -> ferrule.Graph:
        return ferrule.trace(function, *(ferrule.Type(*type) for type in types), context=contexts[recipe.op])

    if not recipe.levels:
        return trace(lambda *x: add_node(recipe, x))
    count, wrt = recipe.levels[-1]
    function = build_graph(recipe._replace(levels=recipe.levels[:-1]), types[:count])

    def weighted_sum(*x: ferrule.Symbol) -> Any:
        outputs = function(*x[:count])
        floats = [y for y in (outputs if isinstance(outputs, tuple) else [outputs]) if _may_be_float(y)]
        return sum((y * grad).sum().astype("float32") for y, grad in zip(floats, x[count:], strict=True))

    gradient = ferrule.grad(trace(weighted_sum), of="output", wrt=[f"x{i}" for i in wrt])
    return gradient.optimize(outputs=gradient.output_names[1:])


def _may_be_float(value: ferrule.Symbol) -> bool:
    return value.dtype is None or "float" in value.dtype.name
