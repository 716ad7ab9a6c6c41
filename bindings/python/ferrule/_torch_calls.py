"""Runs, infers and differentiates one op on PyTorch's tensors."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch

import ferrule
from ferrule._apply import apply
from ferrule._errors import UnsupportedError

contexts: dict[str, ferrule.Context] = {}  # Of each registered op.


class Recipe(NamedTuple):
    """A function of tensors: an op, differentiated any number of times. It enters PyTorch's graphs as text."""

    op: str
    present: list[bool]  # Which of the op's inputs are given.
    attrs: dict[str, Any]
    output_count: int
    # For each differentiation: how many tensors the function took before it, and whose gradients it gives instead of
    # its outputs. It then also takes the gradient of each floating-point output that it had.
    levels: list[tuple[int, list[int]]]

    def text(self) -> str:
        return json.dumps(self)


def run(recipe: str, tensors: Sequence[torch.Tensor], seed: torch.Tensor | None) -> list[torch.Tensor]:
    # PyTorch would take the op's derivative for zero. Under torch.func, nothing here shows which inputs have tangents.
    if torch.autograd.forward_ad._current_level >= 0:
        raise UnsupportedError(f"{json.loads(recipe)[0]} has no rule for forward-mode autograd; use reverse mode")
    device = tensors[0].device if tensors else torch.device("cpu")
    place = (str(device), torch.get_num_threads())
    op = _compiled(recipe, tuple((_dtype_name(tensor), (None,) * tensor.ndim) for tensor in tensors), *place)
    op = op or _compiled(recipe, tuple((_dtype_name(tensor), tuple(tensor.shape)) for tensor in tensors), *place)
    assert op is not None
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
    inputs = [tensor.detach() if stream is None else tensor.detach().contiguous() for tensor in tensors]
    outputs = op.run(inputs, seed=None if seed is None else int(seed), stream=stream)
    return [torch.from_dlpack(output) for output in outputs]


def infer(recipe: Recipe, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Fake outputs, whose sizes follow from those of the inputs, symbolic or not."""
    sizes: dict[str, Any] = {}
    labels: dict[str, str] = {}

    def label(size: Any) -> int | str:
        if isinstance(size, int):
            return size
        name = labels.setdefault(str(size), f"s{len(labels)}")
        sizes[name] = size
        return name

    def outputs_for(convert: Any) -> tuple[ferrule.Value, ...]:
        return _graph(recipe, [(_dtype_name(t), tuple(map(convert, t.shape))) for t in tensors]).outputs

    outputs = outputs_for(label)
    if sizes and not _is_settled(outputs, sizes) and (hinted := _with_hints(outputs_for, sizes)):
        outputs = hinted

    fakes = []
    for output in outputs:
        if output.dtype is None or output.shape is None:
            raise UnsupportedError(f"{recipe.op} does not infer the dtype and rank of its outputs, which PyTorch needs")
        for dim in output.shape:
            if _evaluate(dim, sizes) is None:
                sizes[str(dim)] = torch.library.get_ctx().new_dynamic_size()
        shape = [_evaluate(dim, sizes) for dim in output.shape]
        device = tensors[0].device if tensors else None
        fakes.append(torch.empty(shape, dtype=getattr(torch, output.dtype.name), device=device))
    return fakes


def differentiate(
    recipe: Recipe, tensors: Sequence[torch.Tensor], seed: Any, wanted: Sequence[bool], grads: Sequence[torch.Tensor]
) -> list[torch.Tensor | None]:
    """The gradient of each of `tensors`, from those of the floating-point outputs."""
    wrt = [i for i, needed in enumerate(wanted) if needed]
    derived = recipe._replace(levels=[*recipe.levels, (len(tensors), wrt)])
    results = dict(zip(wrt, torch.ops.ferrule.gradient(derived.text(), [*tensors, *grads], seed)))
    return [results.get(i) for i in range(len(tensors))]


def forget_code() -> None:
    _compiled.cache_clear()


@cache
def define_gradient_op() -> Any:
    """A backward pass must consist of ops, for torch.compile to trace it. This one serves every plugin."""
    schema = "(str recipe, Tensor[] tensors, Tensor? seed) -> Tensor[]"
    op = torch.library.custom_op("ferrule::gradient", run, mutates_args=(), schema=schema)

    def fake(recipe: str, tensors: Sequence[torch.Tensor], seed: Any) -> list[torch.Tensor]:
        return [tensors[i].new_empty(tensors[i].shape) for i in Recipe(*json.loads(recipe)).levels[-1][1]]

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.recipe = Recipe(*json.loads(inputs[0]))
        ctx.save_for_backward(*inputs[1], inputs[2])

    def backward(ctx: Any, grads: list[torch.Tensor]) -> tuple[Any, ...]:
        *tensors, seed = ctx.saved_tensors
        return None, differentiate(ctx.recipe, tensors, seed, ctx.needs_input_grad[1], grads), None

    op.register_fake(fake)
    op.register_autograd(backward, setup_context=setup)
    return op


Types = Sequence[tuple[str, tuple[Any, ...]]]


def _dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


@lru_cache(maxsize=256)
def _compiled(recipe: str, types: Types, device: str, threads: int) -> ferrule.CachedOp | None:
    """None if the sizes are left open and the gradient needs them, as some decompositions do."""
    try:
        graph = _graph(Recipe(*json.loads(recipe)), types)
    except UnsupportedError:
        if any(None in shape for _, shape in types):
            return None
        raise
    return ferrule.compile(graph, device=device, threads=threads)


def _graph(recipe: Recipe, types: Types) -> ferrule.Graph:
    def trace(function: Any) -> ferrule.Graph:
        return ferrule.trace(function, *(ferrule.Type(*type) for type in types), context=contexts[recipe.op])

    def node(*x: ferrule.Symbol) -> Any:
        given = iter(x)
        inputs = [next(given) if present else None for present in recipe.present]
        return apply(recipe.op, inputs, recipe.attrs, recipe.output_count, record=True)

    if not recipe.levels:
        return trace(node)
    count, wrt = recipe.levels[-1]
    function = _graph(recipe._replace(levels=recipe.levels[:-1]), types[:count])

    def weighted_sum(*x: ferrule.Symbol) -> Any:
        outputs = function(*x[:count])
        floats = [y for y in (outputs if isinstance(outputs, tuple) else [outputs]) if _may_be_float(y)]
        return sum((y * grad).sum().astype("float32") for y, grad in zip(floats, x[count:], strict=True))

    gradient = ferrule.grad(trace(weighted_sum), of="output", wrt=[f"x{i}" for i in wrt])
    return gradient.optimize(outputs=gradient.output_names[1:])


def _may_be_float(value: ferrule.Symbol) -> bool:
    return value.dtype is None or "float" in value.dtype.name


def _evaluate(dim: int | str, sizes: dict[str, Any]) -> Any:
    """A dim such as "(s0+1)/2" in PyTorch's sizes; None if it has a symbol that is none of theirs."""
    if isinstance(dim, int) or dim in sizes:
        return sizes.get(dim, dim)  # type: ignore[arg-type]
    # PyTorch treats a size of 1 as a number, so symbolic sizes that broadcast are equal.
    functions = {"min": torch.sym_min, "max": torch.sym_max, "broadcast": torch.sym_max, "__builtins__": {}}
    try:
        return eval(dim.replace("/", "//"), functions, sizes)
    except (NameError, SyntaxError):
        return None


def _is_settled(outputs: Sequence[ferrule.Value], sizes: dict[str, Any]) -> bool:
    return all(y.shape is not None and all(_evaluate(dim, sizes) is not None for dim in y.shape) for y in outputs)


def _with_hints(outputs_for: Any, sizes: dict[str, Any]) -> Any:
    """For inference that needs numbers: it gets the present sizes, to which PyTorch then specialises."""
    from torch.fx.experimental.symbolic_shapes import guarding_hint_or_throw, has_guarding_hint

    if all(map(has_guarding_hint, sizes.values())) and _is_settled(outputs_for(guarding_hint_or_throw), {}):
        return outputs_for(int)
    return None
