"""Applies an op: at once to arrays, or as a new node while a graph is being built."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from ferrule import _convert, _native, _options
from ferrule._catalog import PortInfo
from ferrule._context import Context, default_context
from ferrule._errors import InvalidArgumentError
from ferrule._types import dtype_code


class GraphBuilder(Protocol):
    """What is needed to add nodes to the graph that is being built. `Editor` implements it, and returns symbols."""

    context: Context
    _is_pass: bool

    def _add_node(
        self, op: str, inputs: list[Any], attrs: Mapping[str, Any], output_count: int | None
    ) -> list[Any]: ...

    def _add_graph(self, graph: _native.Graph, inputs: list[Any]) -> list[Any]: ...

    def _add_constant(self, source: Any, name: str) -> Any: ...


active_editor: ContextVar[GraphBuilder | None] = ContextVar("editor", default=None)

_ANY_PORT = PortInfo("", "", (), (), False, False)


class Traced:
    """The base class of symbols and dims, which stand for values that exist only when a graph runs."""

    __slots__ = ()


def is_traced(value: Any) -> bool:
    return any(map(is_traced, value)) if isinstance(value, list | tuple) else isinstance(value, Traced)


def current_editor() -> GraphBuilder:
    if (editor := active_editor.get()) is None:
        raise InvalidArgumentError("no graph is being built: this works only inside a trace, a pass or a rule")
    return editor


def apply(
    op: str,
    inputs: Sequence[Any],
    attrs: Mapping[str, Any] | None = None,
    output_count: int | None = 1,
    *,
    record: bool = False,
    seed: int | None = None,
) -> list[Any]:
    """Adds a node if an input is traced or `record` is set, and otherwise runs the op."""
    editor = current_editor() if record or is_traced(inputs) else None
    context = default_context()
    values = with_dtypes(context, op, inputs)
    if editor is not None:
        return editor._add_node(op, values, attrs or {}, output_count)
    if output_count is None:
        raise InvalidArgumentError(f"{op} has subgraphs, so it works only inside a trace, a pass or a rule")
    return _native.run_op(context, op, values, _options.attributes(context, attrs or {}), output_count, seed)


def with_dtype_of(number: Any, model: Any) -> Any:
    """Converts a number, a dim or a list of them to an array or a symbol that has the dtype of `model`."""
    if not is_traced(number) and model.dtype is not None:
        return _convert.as_array(default_context(), number, dtype_code(model.dtype))
    value = as_value(number, "the operand")
    if value.dtype == np.float64 and model.dtype is not None and "float" not in model.dtype.name:
        raise InvalidArgumentError(f"expected {model.dtype}, which cannot hold a fraction")
    return value if value.dtype is not None and value.dtype == model.dtype else apply("CastLike", [value, model])[0]


def has_no_dtype(value: Any) -> bool:
    """Whether `value` is a Python number, a dim or a list of them. These take their dtype from where they are used."""
    if isinstance(value, list | tuple):
        return all(map(has_no_dtype, value))
    return type(value) in (bool, int, float) or (isinstance(value, Traced) and not hasattr(value, "dtype"))


def with_dtypes(context: Context, op: str, inputs: Sequence[Any]) -> list[Any]:
    """Converts the inputs of `op` to arrays or symbols.

    A Python number takes the dtype of another input if the op's schema requires the two to have the same dtype.
    Otherwise it takes one of the dtypes that the schema allows for it.
    """
    values = [x if x is None or has_no_dtype(x) else as_value(x, f"input {i}") for i, x in enumerate(inputs)]
    numbers = [i for i, value in enumerate(values) if has_no_dtype(value)]
    schema = context.schema(op) if numbers else None
    declared = (schema.inputs if schema else ()) or (_ANY_PORT,)
    ports = [declared[min(i, len(declared) - 1)] for i in range(len(inputs))]
    for i in numbers:
        group = ports[i].dtype_group
        tied = [x for x, port in zip(values, ports) if group and port.dtype_group == group and x is not None]
        if typed := [x for x in tied if not has_no_dtype(x)]:
            with _convert.labelled(f"input {i}"):
                values[i] = with_dtype_of(values[i], typed[0])
        elif is_traced(values[i]):
            values[i] = as_value(values[i], f"input {i}")
        else:
            dtype = _dtype_for([x for x in tied or [values[i]] if not is_traced(x)], ports[i].dtypes)
            values[i] = _convert.as_input(context, values[i], f"input {i}", dtype_code(dtype))
    return values


def _dtype_for(numbers: list[Any], allowed: Sequence[str]) -> str:
    natural = np.result_type(*(np.asarray(number) for number in numbers)).name
    wider = ["float32", "float64"] if natural == "float64" else ["int64", "int32", "float32", "float64"]
    return next((dtype for dtype in [natural, *wider] if dtype in allowed), allowed[0] if allowed else natural)


def as_value(source: Any, label: str) -> Any:
    """Converts `source` to an array or a symbol. Errors start with `label`.

    A list that holds traced scalars becomes a vector, such as a shape. A list of traced arrays becomes a sequence.
    """
    if isinstance(source, Traced):
        return source if hasattr(source, "dtype") else source.compute()  # type: ignore[attr-defined]
    if not is_traced(source):
        return _convert.as_input(default_context(), source, label)
    if getattr(source[0], "shape", None):
        return apply("SequenceConstruct", source)[0]
    items = [apply("Unsqueeze", [item, [0]])[0] if is_traced(item) else [item] for item in source]
    return apply("Concat", items, {"axis": 0})[0]
