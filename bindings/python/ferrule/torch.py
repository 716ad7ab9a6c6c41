"""Ferrule in PyTorch: the ops of plugins as PyTorch's ops, and the back end "ferrule" of `torch.compile`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

import ferrule
from ferrule import _recipes, _torch_calls
from ferrule._context import Context, Path, or_default
from ferrule._errors import AlreadyExistsError
from ferrule._torch_compile import backend
from ferrule._torch_ops import TorchOp, registered

__all__ = ["backend", "onnx_translations", "register"]

# An installed Ferrule has an entry point for this. One in a build tree has not.
if "ferrule" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, "ferrule")


def register(plugin: Path | ferrule.Plugin, *, context: Context | None = None) -> SimpleNamespace:
    """Loads a plugin and defines `torch.ops.DOMAIN.NAME` for each of its ops. The result has them by name too.

    Inputs are positional and attributes are keywords. An op that PyTorch cannot express is left out with a warning.
    """
    context, defined = or_default(context), SimpleNamespace()
    _torch_calls.define_gradient_op()
    for info, obstacle in _recipes.load_ops(context, plugin):
        if obstacle:
            warnings.warn(f"{info.op} is not registered with PyTorch: {obstacle}", stacklevel=2)
            continue
        op = TorchOp(info)
        if info.op not in registered:
            op.define()
            registered[info.op] = op
        elif registered[info.op].schema() != op.schema():
            raise AlreadyExistsError(f"PyTorch already has {info.op}, as {registered[info.op].schema()}")
        registered[info.op].shortcuts.clear()
        _recipes.contexts[info.op] = context
        setattr(defined, op.name, getattr(getattr(torch.ops, op.namespace), op.name))
    return defined


def onnx_translations() -> dict[Any, Callable[..., Any]]:
    """The `custom_translation_table` for `torch.onnx.export`, which then writes each op as one node."""
    return {op.overload(): op.translation() for op in registered.values()}
