"""Arrays, and their exchange with NumPy and through DLPack."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ferrule import _convert, _native
from ferrule._context import Context, or_default
from ferrule._errors import Error, InvalidArgumentError
from ferrule._operators import Operators
from ferrule._types import DTYPE_NAMES, MAPS, STRING, UNKNOWN, DType, NDArray, dtype_code, numpy_dtype

_CPU = (1, 0)  # DLPack's device type and device index for the CPU.

_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
_BINARY = [
    f"__{name}__" for name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), "lt", "le", "gt", "ge", "eq", "ne")
]
# An Array forwards these methods and properties to NumPy. None of them modifies the array.
_FROM_NUMPY = frozenset(
    (
        "all",
        "any",
        "argmin",
        "argpartition",
        "argsort",
        "clip",
        "cumprod",
        "cumsum",
        "diagonal",
        "dot",
        "flat",
        "flatten",
        "itemsize",
        "nbytes",
        "nonzero",
        "ravel",
        "repeat",
        "round",
        "searchsorted",
        "squeeze",
        "std",
        "swapaxes",
        "take",
        "tobytes",
        "tofile",
        "trace",
        "var",
        "view",
    )
)


def _promoting(name: str) -> Callable[[Any, Any], Any]:
    """Wraps an operator so that NumPy handles operands of two different dtypes, which no op accepts."""
    own = vars(Operators)[name]

    def method(self: Array, other: Any) -> Any:
        if isinstance(other, np.ndarray | np.generic | Array) and other.dtype != self.dtype:
            return getattr(self.numpy(), name)(other.numpy() if isinstance(other, Array) else other)
        return own(self, other)

    return method


if TYPE_CHECKING:

    class _Base(_native.Array, Operators): ...
else:  # A native class allows no second base.
    _Base = type(_native.Array)(
        "_Base", (_native.Array,), vars(Operators) | {name: _promoting(name) for name in _BINARY}
    )


class Array(_Base):
    """A dense, sparse or string array, a sequence of arrays, an optional one, or a map.

    Its arithmetic, bitwise and comparison operators run at once in the default context, and give new arrays. So do the
    reductions `sum`, `prod`, `mean`, `max` and `min`, which take `axis` and `keepdims`. NumPy's other everyday methods,
    such as `squeeze` and `argsort`, work too, and give NumPy arrays.
    """

    __slots__ = ()

    if TYPE_CHECKING:  # The native base class implements this.

        @property
        def parts(self) -> tuple[Array, ...]:
            """The arrays that a sparse, string, sequence, optional or map value is made of. See `frl_array_compose`."""

    def __init__(self, source: Any, dtype: Any = None, *, kind: str = "dense", context: Context | None = None) -> None:
        """Shares the memory of `source` where it can. Only Python's own numbers are converted to `dtype`."""
        code = UNKNOWN if dtype is None else dtype_code(dtype)
        array = _convert.as_array(or_default(context), source, code, kind)
        if code not in (UNKNOWN, array._dtype):
            raise InvalidArgumentError(f"expected {DTYPE_NAMES[code]}, not {DTYPE_NAMES[array._dtype]}")
        super().__init__(array)

    @staticmethod
    def csr(
        values: Any, row_offsets: Any, column_ids: Any, shape: Sequence[int], *, context: Context | None = None
    ) -> Array:
        """A sparse matrix from a copy of its parts. Column ids increase within each row."""
        return cast("Array", _convert.sparse(or_default(context), "csr", shape, values, row_offsets, column_ids))

    @staticmethod
    def row_sparse(values: Any, row_ids: Any, shape: Sequence[int], *, context: Context | None = None) -> Array:
        """An array that is zero but for the given rows, from a copy of its parts. Row ids increase."""
        return cast("Array", _convert.sparse(or_default(context), "row_sparse", shape, values, row_ids))

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype. Strings have the dtype `object`."""
        return numpy_dtype(self._dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def copy(self, device: str = "cpu", *, context: Context | None = None) -> Array:
        """A contiguous, writable copy on `device`."""
        return self._copy(or_default(context), device)

    def numpy(self) -> Any:
        """Converts the array to NumPy, and shares its memory where possible.

        A sparse array is made dense, a sequence is a list, and an optional is its content or None. A map is a dict, and
        a sequence of maps is a list of dicts.
        """
        if self.kind == "dense":
            return np.asarray(self if self.__dlpack_device__() == _CPU else self.copy())
        parts = [part.numpy() for part in self.parts]
        if self.kind == "sequence":
            return parts
        if self.kind.startswith("optional"):
            return parts[0] if parts else None
        if self.kind in MAPS:
            keys = parts[1].tolist()
            maps = [dict(zip(keys, row)) for row in np.atleast_2d(parts[0]).tolist()]
            return maps if self.ndim == 2 else maps[0]
        dense = np.zeros(self.shape, self.dtype)
        if self.kind == "csr":
            dense[np.repeat(np.arange(self.shape[0]), np.diff(parts[1])), parts[2]] = parts[0]
        else:
            dense[parts[1]] = parts[0]
        return dense

    def scipy(self) -> Any:
        """A copy of a sparse matrix, as a `scipy.sparse.csr_array`."""
        from scipy import sparse

        if self.kind not in ("csr", "row_sparse") or self.ndim != 2:
            raise InvalidArgumentError(f"expected a sparse matrix, not a {self.kind} array of the shape {self.shape}")
        values, *indices = (part.numpy() for part in self.parts)
        if self.kind == "csr":
            return sparse.csr_array((values, indices[1], indices[0]), self.shape, copy=True)
        rows, columns = np.nonzero(values)
        return sparse.csr_array((values[rows, columns], (indices[0][rows], columns)), self.shape)

    def __getattr__(self, name: str) -> Any:
        if name not in _FROM_NUMPY:
            raise AttributeError(f"an Array has no attribute {name!r}; numpy() gives a NumPy array")
        return getattr(self.numpy(), name)

    def item(self) -> Any:
        """Returns the only element as a Python number or string."""
        return self.numpy().item()

    def tolist(self) -> Any:
        """Returns the elements as nested Python lists. A map gives a dict."""
        if self.kind in MAPS:
            return self.numpy()
        return [part.tolist() for part in self.parts] if self.kind == "sequence" else self.numpy().tolist()

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        return operator.index(self.numpy())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __contains__(self, value: Any) -> bool:
        return value in self.numpy()

    def __len__(self) -> int:
        return len(self.parts) if self.kind == "sequence" else super().__len__()

    def __getitem__(self, key: Any) -> Any:
        if self.kind in MAPS:
            return self.numpy()[key]
        return self.parts[key] if self.kind == "sequence" else super().__getitem__(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numpy()) if self.kind in MAPS else super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        """An unpickled array is in host memory, whichever device the original was on."""
        if self.kind == "dense":
            return Array, (self.numpy(),)
        return _restore_parts, (self._dtype, self.kind, self.shape, self.parts)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if self.kind != "dense" or self.__dlpack_device__() != _CPU:
            raise InvalidArgumentError("NumPy shares only dense arrays in host memory; call numpy() to convert others")
        bits = _native.dtype_bits(self._dtype)
        if self.dtype.isbuiltin == 1 and self._dtype != STRING:
            return _converted(np.asarray(memoryview(self)), dtype, copy)
        if copy is False and (bits < 8 or not self.contiguous):
            raise InvalidArgumentError(f"this array of {DTYPE_NAMES[self._dtype]} reaches NumPy only as a copy")
        if self._dtype == STRING:
            offsets, data = self.parts
            elements = _convert.decode_strings(np.asarray(offsets), bytes(data))
        else:
            storage: Any = self if self.contiguous else self.copy()
            packed = np.frombuffer(storage, np.uint8)
            elements = (_convert.unpack(packed, bits, self.size) if bits < 8 else packed).view(self.dtype)
        return _converted(elements.reshape(self.shape), dtype, copy)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Passes NumPy arrays to NumPy's functions, which would otherwise call this class's methods, such as `sum`."""
        return function.__wrapped__(*(x.numpy() if isinstance(x, Array) else x for x in args), **kwargs)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Waits if the array is still being computed on a stream other than `stream`."""
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if (moves and copy is False) or ((moves or copy) and tuple(dl_device or self.__dlpack_device__()) != _CPU):
            raise BufferError("an array is exported where it is, or as a copy in host memory")
        try:
            if stream != -1:  # In DLPack, -1 asks the producer not to synchronise.
                on_default = stream in (None, 1) and self.__dlpack_device__()[0] in _convert.GPU_TYPES
                self._wait(0 if on_default else stream)
            is_copy, versioned = bool(copy or moves), max_version is not None and max_version[0] >= 1
            return (self.copy() if is_copy else self)._capsule(versioned, is_copy)
        except Error as error:
            raise BufferError(str(error)) from error

    def __repr__(self) -> str:
        details = f"dtype={DTYPE_NAMES[self._dtype]}"
        if self.kind != "dense":
            return f"Array(kind={self.kind}, {details}, shape={self.shape}, parts={self.parts})"
        return f"Array({np.array2string(self.numpy(), separator=', ', prefix='Array(')}, {details})"


def from_dlpack(source: Any, *, stream: int | None = None, context: Context | None = None) -> Array:
    """Shares the memory of any object that has `__dlpack__`. Data on a device is made ready for `stream`."""
    return cast("Array", _convert.from_dlpack(or_default(context), source, stream))


def _converted(values: NDArray, dtype: Any, copy: bool | None) -> NDArray:
    """NumPy 1 never passes `copy`, and its `asarray` does not take it."""
    return np.asarray(values, dtype) if copy is None else np.array(values, dtype, copy=copy)


def _restore_parts(dtype: int, kind: str, shape: Sequence[int], parts: Sequence[Array]) -> Array:
    return cast("Array", _convert.compose(or_default(None), dtype, kind, shape, list(parts)))
