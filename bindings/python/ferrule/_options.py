"""Converts attributes and options to the few types that the native module accepts."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ferrule import _convert, _native
from ferrule._context import Context
from ferrule._types import dtype_code

Pass = str | tuple[str, Mapping[str, Any]]


def attributes(context: Context, values: Mapping[str, Any]) -> dict[str, Any]:
    """An entry that is None is left out, and so takes its default."""
    return {name: _attribute(context, value) for name, value in values.items() if value is not None}


def names(given: Iterable[str]) -> list[str]:
    """Returns a list of names. A single string counts as one name, not as a sequence of letters."""
    return [given] if isinstance(given, str) else list(given)


def optimization(
    context: Context,
    passes: Iterable[Pass],
    default_passes: bool,
    disabled: Iterable[str],
    outputs: Iterable[str],
    parameters: Iterable[str],
    fed_defaults: Iterable[str] = (),
) -> dict[str, Any]:
    requests = [(p, {}) if isinstance(p, str) else p for p in ([passes] if isinstance(passes, str) else passes)]
    return {
        "passes": [(name, attributes(context, _with_feeds_on_disk(context, options))) for name, options in requests],
        "default_passes": bool(default_passes),
        "disabled_passes": names(disabled),
        "outputs": names(outputs),
        "parameters": names(parameters),
        "fed_defaults": names(fed_defaults),
    }


class _FeedFolder(str):
    """The path of a temporary folder, which lasts as long as this string."""

    owner: tempfile.TemporaryDirectory[str]

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (self.owner.name,)


def _with_feeds_on_disk(context: Context, options: Mapping[str, Any]) -> dict[str, Any]:
    """An option cannot hold sample inputs, so each sample is saved to a file and the option names their folder."""
    return {name: _write_feeds(context, value) if _has_feeds(value) else value for name, value in options.items()}


def _has_feeds(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and isinstance(value[0], Mapping)
    is_plain = isinstance(value, str | bytes | range | set | Mapping) or hasattr(value, "__dlpack__")
    return isinstance(value, Iterable) and not is_plain


def _write_feeds(context: Context, feeds: Iterable[Any]) -> _FeedFolder:
    owner = tempfile.TemporaryDirectory(prefix="ferrule-feeds-")
    folder = _FeedFolder(owner.name)
    folder.owner = owner
    for index, feed in enumerate(feeds):
        if not isinstance(feed, Mapping):
            raise TypeError(f"sample {index} is a {type(feed).__name__}, not a mapping from input names to arrays")
        arrays = [_convert.as_input(context, array, f'sample {index}: input "{name}"') for name, array in feed.items()]
        path = f"{folder}{os.sep}sample-{index:09}.ferrule"
        _native.save_arrays(context, os.fsencode(path), list(feed), arrays, "", {})
    return folder


def _attribute(context: Context, value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.dtype | type):
        return dtype_code(value)
    if isinstance(value, Mapping):  # An option cannot hold a mapping, so it becomes a list of "KEY=VALUE".
        return [f"{key}={np.dtype(item) if isinstance(item, type) else item}" for key, item in value.items()]
    if isinstance(value, list | tuple | range):
        items = [_attribute(context, item) for item in value]
        mixed = {type(item) for item in items} == {int, float}
        return [float(item) for item in items] if mixed else items
    if hasattr(value, "__dlpack__") and not isinstance(value, _native.Array):
        return _convert.as_array(context, value)._copy(context, "cpu")
    return value
