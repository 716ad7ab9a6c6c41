"""Reading models, and reading and writing files of arrays."""

import os
from collections.abc import Mapping
from typing import Any, cast

from ferrule import _convert, _native, _options
from ferrule._array import Array
from ferrule._context import Context, Path, or_default
from ferrule._errors import InvalidArgumentError
from ferrule._graph import Graph

Source = Path | bytes | bytearray | memoryview


def load(source: Source, *, format: str = "", context: Context | None = None, **options: Any) -> Graph:
    """Reads a model from a path or from bytes. Further keywords are options of its format.

    Unless `format` names one, the format follows from the path's suffix, or else from the contents.
    """
    context = or_default(context)
    attrs = _options.attributes(context, options)
    if isinstance(source, bytes | bytearray | memoryview):
        return cast("Graph", _native.load(context, bytes(source), False, format, attrs))
    return cast("Graph", _native.load(context, os.fsencode(source), True, format, attrs))


def load_arrays(
    source: Source, *, format: str = "", context: Context | None = None, **options: Any
) -> dict[str, Array]:
    """Reads a file of arrays, such as .npz or .safetensors. The arrays are read-only."""
    outputs = load(source, format=format, context=context, **options).outputs
    arrays = {value.name: value.constant for value in outputs if value.constant is not None}
    if len(arrays) < len(outputs):
        raise InvalidArgumentError("expected a file of arrays, not a model")
    return arrays


def save_arrays(
    path: Path, arrays: Mapping[str, Any], *, format: str = "", context: Context | None = None, **options: Any
) -> None:
    """Writes named arrays to a file. The format and its options are chosen as in `Graph.save`."""
    context = or_default(context)
    converted = [_convert.as_input(context, array, f'array "{name}"') for name, array in arrays.items()]
    attrs = _options.attributes(context, options)
    _native.save_arrays(context, os.fsencode(path), list(arrays), converted, format, attrs)
