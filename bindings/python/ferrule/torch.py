"""The ops of Ferrule's plugins as PyTorch ops, with autograd, fake tensors and export to ONNX."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch

import ferrule
from ferrule import _torch_calls as calls
from ferrule._catalog import AttrInfo, OpInfo
from ferrule._context import Context, Path, or_default
from ferrule._errors import AlreadyExistsError
from ferrule._functions import identifier

__all__ = ["onnx_translations", "register"]

_ATTR_TYPES = {
    "int": "int",
    "float": "float",
    "string": "str",
    "ints": "int[]",
    "floats": "float[]",
    "strings": "str[]",
}

_registered: dict[str, _Op] = {}


def register(plugin: Path | ferrule.Plugin, *, context: Context | None = None) -> SimpleNamespace:
    """Loads a plugin and defines `torch.ops.DOMAIN.NAME` for each of its ops. The result has them by name too.

    Inputs are positional and attributes are keywords. An op that PyTorch cannot express is left out with a warning.
    """
    context = or_default(context)
    name = context.load_plugin(plugin)
    calls.define_gradient_op()
    calls.forget_code()
    defined = SimpleNamespace()
    newest = {info.op: info for info in sorted(context.ops(), key=lambda info: info.version) if info.plugin == name}
    for info in newest.values():
        if reason := _obstacle(info):
            warnings.warn(f"{info.op} is not registered with PyTorch: {reason}", stacklevel=2)
            continue
        op = _Op(info)
        if info.op not in _registered:
            op.define()
            _registered[info.op] = op
        elif _registered[info.op].schema() != op.schema():
            raise AlreadyExistsError(f"PyTorch already has {info.op}, as {_registered[info.op].schema()}")
        calls.contexts[info.op] = context
        setattr(defined, op.name, getattr(getattr(torch.ops, op.namespace), op.name))
    return defined


def onnx_translations() -> dict[Any, Callable[..., Any]]:
    """The `custom_translation_table` for `torch.onnx.export`, which then writes each op as one node."""
    return {op.overload(): op.translation() for op in _registered.values()}


def _obstacle(info: OpInfo) -> str:
    if info.stateful:
        return "it keeps state between calls"
    for port in (*info.inputs, *info.outputs):
        if "dense" not in port.kinds or not any(hasattr(torch, dtype) for dtype in port.dtypes):
            return f"{port.name} is no dense array of numbers"
    for attr in info.attrs:
        if attr.required and attr.type not in _ATTR_TYPES:
            return f"its attribute {attr.name} is of the type {attr.type}"
    return ""


def _declaration(attr: AttrInfo) -> str:
    type, name = _ATTR_TYPES[attr.type], identifier(attr.name)
    if attr.required:
        return f"{type} {name}"
    is_number = isinstance(attr.default, int | float) and math.isfinite(attr.default)
    return f"{type} {name}={attr.default!r}" if is_number else f"{type}? {name}=None"


class _Op:
    """A random op is defined as a pure one, which takes a seed first, and a wrapper that draws that from PyTorch."""

    def __init__(self, info: OpInfo) -> None:
        self.info = info
        self.namespace, self.name = re.sub(r"\W", "_", info.domain or "ai.onnx"), identifier(info.name)
        self.core_name = f"{self.name}_seeded" if info.random else self.name
        self.attrs = {identifier(attr.name): attr for attr in info.attrs if attr.type in _ATTR_TYPES}
        self.gives_list = any(port.optional or port.variadic for port in info.outputs)
        self.least_outputs = max(sum(not port.optional for port in info.outputs), 1)

    def overload(self) -> Any:
        return getattr(getattr(torch.ops, self.namespace), self.core_name).default

    def schema(self, *leading: str) -> str:
        arguments = list(leading)
        for i, port in enumerate(self.info.inputs):
            default = "=None" if all(later.optional and not later.variadic for later in self.info.inputs[i:]) else ""
            type = "Tensor[]" if port.variadic else "Tensor?" if port.optional else "Tensor"
            arguments.append(f"{type} {identifier(port.name)}{default}")
        keywords = [_declaration(attr) for attr in self.attrs.values()]
        keywords += [f"int output_count={self.least_outputs}"] * self.gives_list
        results = "Tensor[]" if self.gives_list else f"({', '.join(['Tensor'] * len(self.info.outputs))})"
        return f"({', '.join(arguments + ['*'] * bool(keywords) + keywords)}) -> {results}"

    def define(self) -> None:
        schema = self.schema(*["Tensor seed_"] * self.info.random)
        core = torch.library.custom_op(f"{self.namespace}::{self.core_name}", self.run, mutates_args=(), schema=schema)
        core.register_fake(self.fake)
        core.register_autograd(self.backward, setup_context=self.setup)
        self.core = core  # PyTorch holds it only weakly.
        if self.info.random:

            def draw(*arguments: Any, **keywords: Any) -> Any:
                return core(torch.randint(1 << 62, ()), *arguments, **keywords)

            torch.library.define(
                f"{self.namespace}::{self.name}", self.schema(), tags=torch.Tag.nondeterministic_seeded
            )
            torch.library.impl(f"{self.namespace}::{self.name}", "CompositeImplicitAutograd", draw)

    def parse(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[calls.Recipe, list[Any], Any]:
        """A call's recipe, tensors and seed."""
        inputs = _flat(arguments[self.info.random :])
        while inputs and inputs[-1] is None:
            inputs.pop()
        given = ((attr, keywords.get(name)) for name, attr in self.attrs.items())
        attrs = {attr.name: value for attr, value in given if value not in (None, attr.default)}
        count = keywords.get("output_count", self.least_outputs) if self.gives_list else self.least_outputs
        recipe = calls.Recipe(self.info.op, [x is not None for x in inputs], attrs, count, [])
        return recipe, [x for x in inputs if x is not None], arguments[0] if self.info.random else None

    def packed(self, outputs: list[Any]) -> Any:
        return outputs if self.gives_list else outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, *arguments: Any, **keywords: Any) -> Any:
        recipe, tensors, seed = self.parse(arguments, keywords)
        return self.packed(calls.run(recipe.text(), tensors, seed))

    def fake(self, *arguments: Any, **keywords: Any) -> Any:
        return self.packed(calls.infer(*self.parse(arguments, keywords)[:2]))

    def setup(self, ctx: Any, inputs: Any, output: Any, keyword_only_inputs: dict[str, Any] | None = None) -> None:
        ctx.recipe, tensors, seed = self.parse(inputs, keyword_only_inputs or {})
        ctx.floats = [y.is_floating_point() for y in _flat([output])]
        ctx.save_for_backward(*tensors, seed)

    def backward(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        *tensors, seed = ctx.saved_tensors
        needs = ctx.needs_input_grad  # With a list for a list of tensors.
        wanted = [needed for needed, present in zip(_flat(needs[self.info.random :]), ctx.recipe.present) if present]
        grads = tuple(grad for grad, is_float in zip(_flat(grads), ctx.floats) if is_float)
        results = iter(g for g in calls.differentiate(ctx.recipe, tensors, seed, wanted, grads) if g is not None)

        def take(needed: Any) -> Any:
            return list(map(take, needed)) if isinstance(needed, list) else next(results) if needed else None

        return tuple(map(take, needs))

    def translation(self) -> Callable[..., Any]:
        import onnxscript
        from onnx.defs import OpSchema

        def translate(*arguments: Any, **keywords: Any) -> Any:
            recipe, values, _ = self.parse(arguments, keywords)
            types = {attr.name: getattr(OpSchema.AttrType, attr.type.upper()) for attr in self.attrs.values()}
            optional = OpSchema.FormalParameterOption.Optional
            inputs = [f"x{i}" for i in range(len(recipe.present))]
            outputs = [f"y{i}" for i in range(recipe.output_count)]
            schema = OpSchema(
                self.info.name,
                self.info.domain,
                self.info.version,
                inputs=[OpSchema.FormalParameter(name, name, param_option=optional) for name in inputs],
                outputs=[OpSchema.FormalParameter(name, name) for name in outputs],
                attributes=[OpSchema.Attribute(name, types[name]) for name in recipe.attrs],
                type_constraints=[(name, ["tensor(float)"], "") for name in inputs + outputs],
            )
            op = onnxscript.values.Op(onnxscript.values.Opset(schema.domain, self.info.version), schema.name, schema)
            given = iter(values)
            results = op(*(next(given) if present else None for present in recipe.present), **recipe.attrs)
            return self.packed(_flat([results]))

        return translate


def _flat(items: Sequence[Any]) -> list[Any]:
    return [x for item in items for x in (item if isinstance(item, list | tuple) else [item])]
