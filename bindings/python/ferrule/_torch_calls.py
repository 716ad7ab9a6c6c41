"""Runs, infers and differentiates one op on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

import ferrule
from ferrule import _recipes
from ferrule._errors import UnsupportedError
from ferrule._recipes import Recipe

# Tensors of these dtypes cross through NumPy, which takes a fraction of the time of DLPack.
_NUMPY_DTYPES = {
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.half,
    torch.float,
    torch.double,
}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_ferrule(tensor: torch.Tensor) -> Any:
    """Shares the memory of a tensor on the CPU."""
    return tensor.numpy(force=True) if tensor.dtype in _NUMPY_DTYPES else tensor.detach()


def to_torch(array: ferrule.Array) -> torch.Tensor:
    try:
        return torch.from_numpy(np.asarray(memoryview(array)))
    except BufferError:  # It is on a device, or NumPy lacks its dtype.
        return torch.from_dlpack(array)


def refuse_forward_mode(op: str) -> None:
    """PyTorch would take the op's derivative for zero. Under torch.func, no kernel sees the tangents."""
    if forward_ad._current_level >= 0:
        raise UnsupportedError(f"{op} has no rule for forward-mode autograd; use reverse mode")


def types_of(tensors: Sequence[torch.Tensor]) -> _recipes.Types:
    return [(dtype_name(tensor.dtype), tuple(tensor.shape)) for tensor in tensors]


def run(recipe: str, tensors: Sequence[torch.Tensor], seed: torch.Tensor | None) -> list[torch.Tensor]:
    refuse_forward_mode(Recipe.parse(recipe).op)
    device = tensors[0].device if tensors else torch.device("cpu")
    op = _recipes.compile_for(recipe, types_of(tensors), str(device), torch.get_num_threads())
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None
    inputs = [to_ferrule(tensor) if stream is None else tensor.detach().contiguous() for tensor in tensors]
    return [to_torch(output) for output in op.run(inputs, seed=None if seed is None else int(seed), stream=stream)]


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
        return _recipes.build_graph(
            recipe, [(dtype_name(t.dtype), tuple(map(convert, t.shape))) for t in tensors]
        ).outputs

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
    derived = recipe.gradient(len(tensors), wrt)
    results = dict(zip(wrt, torch.ops.ferrule.gradient(derived.text(), [*tensors, *grads], seed)))
    return [results.get(i) for i in range(len(tensors))]


@cache
def define_gradient_op() -> Any:
    """A backward pass must consist of ops, for torch.compile to trace it. This one serves every plugin."""
    schema = "(str recipe, Tensor[] tensors, Tensor? seed) -> Tensor[]"
    op = torch.library.custom_op("ferrule::gradient", run, mutates_args=(), schema=schema)

    def fake(recipe: str, tensors: Sequence[torch.Tensor], seed: Any) -> list[torch.Tensor]:
        return [tensors[i].new_empty(tensors[i].shape) for i in Recipe.parse(recipe).levels[-1][1]]

    def setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.recipe = Recipe.parse(inputs[0])
        ctx.save_for_backward(*inputs[1], inputs[2])

    def backward(ctx: Any, grads: list[torch.Tensor]) -> tuple[Any, ...]:
        *tensors, seed = ctx.saved_tensors
        return None, differentiate(ctx.recipe, tensors, seed, ctx.needs_input_grad[1], grads), None

    op.register_fake(fake)
    op.register_autograd(backward, setup_context=setup)
    return op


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
