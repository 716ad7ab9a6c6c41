"""Converts what a caller passes to an array. An input that has a dtype, such as a NumPy array, keeps that dtype.

The results are instances of `ferrule.Array`. That class is built on this module, so the signatures here name its
native base class.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise
from typing import Any

import numpy as np

from ferrule import _native
from ferrule._context import Context
from ferrule._errors import Error, InvalidArgumentError
from ferrule._native import Array
from ferrule._types import DTYPE_NAMES, KINDS, MAPS, STRING, UNKNOWN, NDArray, dtype_code, numpy_dtype

_CPU_TYPES = (1, 3, 11)  # DLPack's numbers for host memory, plain and pinned.
GPU_TYPES = (2, 10)  # CUDA and ROCm, whose default stream has the handle 0.


def as_array(
    context: Context, source: Any, dtype: int = UNKNOWN, kind: str = "dense", stream: int | None = None
) -> Array:
    """Converts `source`. `dtype` and `kind` apply only if it has none of its own, as with a list of numbers."""
    if kind.startswith("optional") and not (isinstance(source, Array) and source.kind.startswith("optional")):
        inner = "sequence" if kind == "optional_sequence" else "dense"
        return _container(context, kind, [] if source is None else [as_array(context, source, dtype, inner)], dtype)
    if isinstance(source, list | tuple) and kind == "sequence":
        return _container(context, kind, [as_array(context, item, dtype) for item in source], dtype)
    if isinstance(source, Array):
        return source
    if isinstance(source, Mapping) or (kind in MAPS and isinstance(source, list | tuple)):
        return _from_maps(context, source, dtype, kind)
    if not isinstance(source, np.ndarray) and hasattr(source, "__dlpack__"):
        return from_dlpack(context, source, stream)
    if hasattr(source, "tocsr"):
        return _from_scipy(context, source)
    return _from_numpy(context, _as_numpy(source, dtype))


def as_input(
    context: Context, source: Any, label: str, dtype: int = UNKNOWN, kind: str = "dense", stream: int | None = None
) -> Array:
    """Calls `as_array`, and starts its errors with `label`. If no dtype is given, a list of arrays is a sequence."""
    if dtype == UNKNOWN and isinstance(source, list) and source and all(hasattr(x, "__dlpack__") for x in source):
        kind = "sequence"
    with labelled(label):
        return as_array(context, source, dtype, kind, stream)


@contextmanager
def labelled(label: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{label}: {error}") from None


def as_output(context: Context, target: Any, label: str, stream: int | None = None) -> Array:
    """Shares the memory of `target`, since a result that was written to a copy would be lost."""
    if not hasattr(target, "__dlpack__"):
        raise InvalidArgumentError(f"{label} cannot be written to a {type(target).__name__}")
    array = as_input(context, target, label, stream=stream)
    if isinstance(target, np.ndarray) and target.size and not np.may_share_memory(target, array):
        raise InvalidArgumentError(f"{label} cannot be written in place to this array of {target.dtype}")
    return array


def from_dlpack(context: Context, source: Any, stream: int | None = None) -> Array:
    """Shares the memory of `source`. Data on a device is made ready for `stream`, or else for the default stream."""
    device_type = source.__dlpack_device__()[0] if hasattr(source, "__dlpack_device__") else _CPU_TYPES[0]
    if device_type in _CPU_TYPES:
        stream = None
    # DLPack spells CUDA's stream 0 as None. It is passed explicitly, because by default PyTorch does not synchronise.
    options = {} if device_type in _CPU_TYPES else {"stream": stream or None}
    try:
        with _on_device_of(source):
            try:
                capsule = source.__dlpack__(max_version=(1, 0), **options)
            except TypeError:  # A producer that predates DLPack 1.0 does not accept `max_version`.
                capsule = source.__dlpack__(**options)
    except BufferError as error:
        raise InvalidArgumentError(str(error)) from error
    array = _native.from_capsule(context, capsule)
    if stream is not None or device_type in GPU_TYPES:
        array._queue_on(stream or 0, context)
    return array


def sparse(context: Context, kind: str, shape: Sequence[int], values: Any, *indices: Any) -> Array:
    index_arrays = [np.asarray(index) for index in indices]
    if any(index.size and index.dtype.kind not in "iu" for index in index_arrays):
        raise InvalidArgumentError(f"the indices of a {kind} array must be integers")
    # The parts are validated only once, so they are copied to stop the caller from changing them later.
    parts = [as_array(context, values)._copy(context, "cpu")]
    parts += [as_array(context, index.astype(np.int64)) for index in index_arrays]
    return compose(context, parts[0]._dtype, kind, shape, parts)


def compose(context: Context, dtype: int, kind: str, shape: Sequence[int], parts: list[Array]) -> Array:
    return _native.compose(context, dtype, KINDS.index(kind), shape, parts)


def unpack(packed: NDArray, bits: int, count: int) -> NDArray:
    """Unpacks the first `count` elements, which have `bits` bits each, into one byte each."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    elements: NDArray = packed[:, None] >> shifts & (1 << bits) - 1
    return elements.reshape(-1)[:count]


def decode_strings(offsets: NDArray, data: bytes) -> NDArray:
    return np.array([data[a:b].decode(errors="surrogateescape") for a, b in pairwise(offsets.tolist())], dtype=object)


def _on_device_of(source: Any) -> AbstractContextManager[Any]:
    """PyTorch exports a tensor only while its GPU is the current one."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.Tensor) and source.is_cuda:
        return torch.cuda.device(source.device)  # type: ignore[no-any-return]
    return nullcontext()


def _container(context: Context, kind: str, parts: list[Array], dtype: int) -> Array:
    if not parts and dtype == UNKNOWN:
        raise InvalidArgumentError(f"an empty {kind} needs a dtype")
    return compose(context, parts[0]._dtype if parts else dtype, kind, (), parts)


def _is_untyped(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return all(map(_is_untyped, source))
    return type(source) in (bool, int, float)


def _as_numpy(source: Any, dtype: int) -> NDArray:
    """Python's numbers take `dtype` if it holds them. A float may be rounded, but never becomes an integer."""
    try:
        values = np.asarray(source)
        if dtype == UNKNOWN or not _is_untyped(source):
            return values
        name = DTYPE_NAMES[dtype]
        if values.size == 0 or "float" in name:
            return np.asarray(source, numpy_dtype(dtype))
        if values.dtype.kind in ("biu" if "int" in name else "b" if name == "bool" else ""):
            converted = np.asarray(source, numpy_dtype(dtype))
            if (converted.astype(values.dtype) == values).all():
                return converted
    except (ValueError, OverflowError) as error:
        raise InvalidArgumentError(str(error)) from None
    raise InvalidArgumentError(f"expected {name}, which cannot hold the {values.dtype} numbers that were given")


def _from_numpy(context: Context, values: NDArray) -> Array:
    dtype, shape = dtype_code(values.dtype), values.shape
    if dtype == STRING:
        return _from_strings(context, values)
    if (bits := _native.dtype_bits(dtype)) < 8:
        values = _pack(values, bits)
    elif not values.dtype.isnative or any(stride % values.itemsize for stride in values.strides):
        values = values.astype(values.dtype.newbyteorder("="), order="C")
    return _native.wrap(context, values, dtype, shape)


def _from_scipy(context: Context, source: Any) -> Array:
    if source.ndim != 2:
        raise InvalidArgumentError(f"a sparse array from SciPy must have rank 2, not {source.ndim}")
    matrix = source.tocsr(copy=True)
    matrix.sum_duplicates()  # It sorts each row too.
    return sparse(context, "csr", matrix.shape, matrix.data, matrix.indptr, matrix.indices)


def _from_maps(context: Context, source: Mapping[Any, Any] | Sequence[Any], dtype: int, kind: str) -> Array:
    """Converts one map, or a list of maps that have the same keys."""
    maps = [source] if isinstance(source, Mapping) else source
    if not all(isinstance(item, Mapping) and item.keys() == maps[0].keys() for item in maps):
        raise InvalidArgumentError("expected a dict, or a list of dicts that have the same keys")
    keys = list(maps[0]) if maps else []
    if kind not in MAPS:
        kind = "string_map" if keys and isinstance(keys[0], str) else "int_map"
    key_type, noun = (str, "strings") if kind == "string_map" else (int | np.integer, "integers")
    if not all(isinstance(key, key_type) for key in keys):
        raise InvalidArgumentError(f"the keys of this map must be {noun}")
    shape = (len(keys),) if isinstance(source, Mapping) else (len(maps), len(keys))
    elements = [item[key].item() if isinstance(item[key], np.generic) else item[key] for item in maps for key in keys]
    values = np.array(elements, object) if dtype == STRING else _as_numpy(elements, dtype)
    parts = [_from_numpy(context, values.reshape(shape))]
    parts.append(_from_numpy(context, np.array(keys, object if kind == "string_map" else np.int64)))
    return compose(context, parts[0]._dtype, kind, shape, parts)


def _pack(values: NDArray, bits: int) -> NDArray:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    elements = np.pad(values.reshape(-1).view(np.uint8) & (1 << bits) - 1, (0, -values.size % shifts.size))
    packed: NDArray = np.bitwise_or.reduce(elements.reshape(-1, shifts.size) << shifts, axis=1)
    return packed


def _from_strings(context: Context, values: NDArray) -> Array:
    items = values.reshape(-1).tolist()
    for item in items:
        if not isinstance(item, str | bytes):
            raise InvalidArgumentError(f"expected an array, numbers or strings, not {type(item).__name__}")
    encoded = [item.encode(errors="surrogateescape") if isinstance(item, str) else item for item in items]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    data = np.frombuffer(b"".join(encoded), np.uint8)
    return compose(context, STRING, "dense", values.shape, [_from_numpy(context, part) for part in (offsets, data)])
