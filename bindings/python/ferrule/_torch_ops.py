"""Defines a plugin's op as one of PyTorch's, with autograd, autocast, fake tensors and export to ONNX."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

import ferrule
from ferrule import _recipes
from ferrule import _torch_calls as calls
from ferrule._catalog import AttrInfo, OpInfo
from ferrule._functions import identifier
from ferrule._recipes import Recipe

_ATTR_TYPES = {
    "int": "int",
    "float": "float",
    "string": "str",
    "ints": "int[]",
    "floats": "float[]",
    "strings": "str[]",
}

_MAX_SHORTCUTS = 256

registered: dict[str, TorchOp] = {}


def _declaration(attr: AttrInfo) -> str:
    type, name = _ATTR_TYPES[attr.type], identifier(attr.name)
    if attr.required:
        return f"{type} {name}"
    is_number = isinstance(attr.default, int | float) and math.isfinite(attr.default)
    return f"{type} {name}={attr.default!r}" if is_number else f"{type}? {name}=None"


class TorchOp:
    """A random op is defined as a pure one, which takes a seed first, and a wrapper that draws that from PyTorch."""

    def __init__(self, info: OpInfo) -> None:
        self.info = info
        self.namespace, self.name = re.sub(r"\W", "_", info.domain or "ai.onnx"), identifier(info.name)
        self.core_name = f"{self.name}_seeded" if info.random else self.name
        self.attrs = {identifier(attr.name): attr for attr in info.attrs if attr.type in _ATTR_TYPES}
        self.gives_list = any(port.optional or port.variadic for port in info.outputs)
        self.least_outputs = _recipes.least_outputs(info)
        # The cached op for each signature of a call that is on the CPU and has only tensors and numbers as arguments.
        self.shortcuts: dict[tuple[Any, ...], ferrule.CachedOp] = {}
        self.is_simple = (
            not info.random and not self.gives_list and not any(p.optional or p.variadic for p in info.inputs)
        )
        self.is_simple &= all(attr.type in ("int", "float", "string") for attr in self.attrs.values())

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
        # These calls do what torch.library.custom_op does, without its checks on every call.
        name = f"{self.namespace}::{self.core_name}"
        torch.library.define(name, schema, tags=torch.Tag.pt2_compliant_tag)
        torch.library.impl(name, "default", self.run)
        torch.library.register_fake(name, self.fake)
        torch.library.register_autograd(name, self.backward, setup_context=self.setup)
        for device in ("cpu", "cuda"):
            torch.library.register_autocast(name, device, torch.float32)
        if self.is_simple:
            self.add_fast_path(name)
        if self.info.random:

            def draw(*arguments: Any, **keywords: Any) -> Any:
                return self.overload()(torch.randint(1 << 62, ()), *arguments, **keywords)

            torch.library.define(
                f"{self.namespace}::{self.name}", self.schema(), tags=torch.Tag.nondeterministic_seeded
            )
            torch.library.impl(f"{self.namespace}::{self.name}", "CompositeImplicitAutograd", draw)

    def add_fast_path(self, name: str) -> None:
        """Where there is nothing to record for autograd, this saves a second trip through PyTorch's dispatcher."""
        general = torch.library.get_kernel(name, "AutogradCPU")
        is_plain: dict[int, bool] = {}  # For each set of dispatch keys: whether the CPU's kernel comes next.

        def dispatch(keys: Any, *tensors: Any, **keywords: Any) -> Any:
            if (bits := keys.raw_repr()) not in is_plain:
                following = (keys & torch._C._after_autograd_keyset).highestPriorityTypeId()
                is_plain[bits] = following == torch.DispatchKey.CPU
            if is_plain[bits] and not (torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)):
                return self.run(*tensors, **keywords)
            return general.call_boxed(keys, *tensors, **keywords)

        self.library = torch.library.Library(self.namespace, "FRAGMENT")  # It owns the registration.
        self.library.impl(self.core_name, dispatch, "AutogradCPU", with_keyset=True)

    def parse(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Recipe, list[Any], Any]:
        """A call's recipe, tensors and seed."""
        inputs = flat(arguments[self.info.random :])
        while inputs and inputs[-1] is None:
            inputs.pop()
        given = ((attr, keywords.get(name)) for name, attr in self.attrs.items())
        attrs = {attr.name: value for attr, value in given if value not in (None, attr.default)}
        count = keywords.get("output_count", self.least_outputs) if self.gives_list else self.least_outputs
        recipe = Recipe(self.info.op, [x is not None for x in inputs], attrs, count, [])
        return recipe, [x for x in inputs if x is not None], arguments[0] if self.info.random else None

    def packed(self, outputs: list[Any]) -> Any:
        return outputs if self.gives_list else outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, *arguments: Any, **keywords: Any) -> Any:
        if self.is_simple and (op := self.shortcut(arguments, keywords)):
            calls.refuse_forward_mode(self.info.op)
            outputs = op(*map(calls.to_ferrule, arguments))
            return tuple(map(calls.to_torch, outputs)) if type(outputs) is tuple else calls.to_torch(outputs)
        recipe, tensors, seed = self.parse(arguments, keywords)
        return self.packed(calls.run(recipe.text(), tensors, seed))

    def shortcut(self, tensors: Sequence[Any], keywords: dict[str, Any]) -> ferrule.CachedOp | None:
        key = [torch.get_num_threads(), *keywords.items()]
        for tensor in tensors:
            if not tensor.is_cpu:
                return None
            key += tensor.dtype, tensor.ndim
        op = self.shortcuts.get(signature := tuple(key))
        if op is None:
            types = tuple((dtype, (None,) * len(shape)) for dtype, shape in calls.types_of(tensors))
            op = _recipes.compiled(self.parse(tensors, keywords)[0].text(), types, "cpu", torch.get_num_threads())
            if len(self.shortcuts) >= _MAX_SHORTCUTS:
                self.shortcuts.clear()
            if op is not None:
                self.shortcuts[signature] = op
        return op

    def fake(self, *arguments: Any, **keywords: Any) -> Any:
        return self.packed(calls.infer(*self.parse(arguments, keywords)[:2]))

    def setup(self, ctx: Any, inputs: Any, output: Any, keyword_only_inputs: dict[str, Any] | None = None) -> None:
        ctx.recipe, tensors, seed = self.parse(inputs, keyword_only_inputs or {})
        ctx.floats = [y.is_floating_point() for y in flat([output])]
        ctx.save_for_backward(*tensors, seed)

    def backward(self, ctx: Any, *grads: Any) -> tuple[Any, ...]:
        *tensors, seed = ctx.saved_tensors
        needs = ctx.needs_input_grad  # With a list for a list of tensors.
        wanted = [needed for needed, present in zip(flat(needs[self.info.random :]), ctx.recipe.present) if present]
        grads = tuple(grad for grad, is_float in zip(flat(grads), ctx.floats) if is_float)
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
            return self.packed(flat([results]))

        return translate


def flat(items: Sequence[Any]) -> list[Any]:
    return [x for item in items for x in (item if isinstance(item, list | tuple) else [item])]
