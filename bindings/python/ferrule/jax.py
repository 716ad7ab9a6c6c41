"""The ops of Ferrule's plugins as JAX functions, which work under `jit`, `vmap` and `grad`."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ferrule
from ferrule import _native, _recipes
from ferrule._catalog import OpInfo
from ferrule._context import Context, Path, or_default
from ferrule._errors import UnsupportedError
from ferrule._functions import identifier
from ferrule._recipes import Recipe

__all__ = ["register"]

jax.ffi.register_ffi_target("ferrule", _native.xla_handler(), platform="cpu")


def register(plugin: Path | ferrule.Plugin, *, context: Context | None = None) -> SimpleNamespace:
    """Loads a plugin, and returns a function for each of its ops, by name.

    Inputs are positional and attributes are keywords. A random op also takes `key`, which is a key of `jax.random`.
    An op that JAX cannot express is left out with a warning.
    """
    context, functions = or_default(context), SimpleNamespace()
    for info, obstacle in _recipes.load_ops(context, plugin):
        if obstacle:
            warnings.warn(f"{info.op} is not offered to JAX: {obstacle}", stacklevel=2)
        else:
            _recipes.contexts[info.op] = context
            setattr(functions, identifier(info.name), _function_for(info))
    return functions


def _function_for(info: OpInfo) -> Callable[..., Any]:
    names = {identifier(attr.name): attr.name for attr in info.attrs}

    def function(*inputs: Any, output_count: int = _recipes.least_outputs(info), **keywords: Any) -> Any:
        if info.random and "key" not in keywords:
            raise TypeError(f"{info.op} is random, so it needs key=")
        seed = jax.random.bits(keywords.pop("key"), (2,), jnp.uint32) if info.random else None
        attrs = {names.get(name, name): np.asarray(value).tolist() for name, value in keywords.items()}
        recipe = Recipe(
            info.op, [x is not None for x in inputs], attrs, output_count, [], narrow=not jax.config.jax_enable_x64
        )
        outputs = _call(recipe.text(), [jnp.asarray(x) for x in inputs if x is not None], seed)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    function.__name__ = function.__qualname__ = info.name
    function.__doc__ = info.doc
    return function


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _call(recipe: str, arrays: Sequence[Any], seed: Any) -> list[Any]:
    types = [(x.dtype.name, x.shape) for x in arrays]
    results = []
    for output in _recipes.build_graph(Recipe.parse(recipe), types).outputs:
        if output.dtype is None or output.shape is None or not all(isinstance(dim, int) for dim in output.shape):
            raise UnsupportedError(
                f"JAX needs to know each output's shape, but {Recipe.parse(recipe).op} gives {output.type}"
            )
        results.append(jax.ShapeDtypeStruct(output.shape, output.dtype))
    op = _recipes.compile_for(recipe, types, "cpu", 0)
    # The key stands for what is computed, and for nothing of this process, since JAX may keep programs on disk.
    signature = f"{recipe}{[value.type for value in op.graph.inputs]}"
    key = int.from_bytes(hashlib.blake2b(signature.encode(), digest_size=7).digest())
    _native.offer_to_xla(key, op, seed is not None)
    operands = [*arrays, *[seed] * (seed is not None)]
    return list(jax.ffi.ffi_call("ferrule", results, vmap_method="sequential")(*operands, key=np.int64(key)))


def _forward(recipe: str, arrays: Sequence[Any], seed: Any) -> tuple[list[Any], Any]:
    """With symbolic zeros, each argument says whether its gradient is wanted."""
    values, seed = [x.value for x in arrays], seed and seed.value
    # The residuals must be arrays, so the choice is kept in their structure.
    wanted = [() if x.perturbed and _is_float(x.value) else None for x in arrays]
    return _call(recipe, values, seed), (values, seed, wanted)


def _backward(recipe: str, saved: Any, grads: Sequence[Any]) -> tuple[list[Any], None]:
    arrays, seed, wanted = saved
    wrt = [i for i, mark in enumerate(wanted) if mark is not None]
    given = [
        jnp.zeros(g.shape, g.dtype) if isinstance(g, jax.custom_derivatives.SymbolicZero) else g
        for g in grads
        if _is_float(g)
    ]
    results = dict(zip(wrt, _call(Recipe.parse(recipe).gradient(len(arrays), wrt).text(), [*arrays, *given], seed)))
    return [results.get(i) for i in range(len(arrays))], None


def _is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


_call.defvjp(_forward, _backward, symbolic_zeros=True)
