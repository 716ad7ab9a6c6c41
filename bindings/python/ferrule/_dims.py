"""Types whose dims may be symbolic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple, NoReturn

from ferrule import _native
from ferrule._apply import Traced, active_editor
from ferrule._errors import InvalidArgumentError
from ferrule._types import KINDS, UNKNOWN, dtype_code, numpy_dtype

RawType = tuple[int, int, Sequence[int] | None]  # A dtype, a kind and dims, as the ABI numbers them.

_UNKNOWN_DIM = -0x5000000000000000
_LAST_SYMBOL = -0x4FFFFFFF00000001
_OPERATIONS = {operator.add: 1, operator.sub: 2, operator.mul: 3, operator.floordiv: 4}  # FRL_DIM_*


class UnknownSizeError(InvalidArgumentError):
    """Python code has asked for a size that only a run gives."""


class Type(NamedTuple):
    """What is known of a value. A dim is a number, a `Dim`, a name for `trace`, or None for any size."""

    dtype: Any = None  # None if the dtype is unknown.
    shape: Sequence[Any] | None = None  # None if the rank is unknown.
    kind: str = "dense"  # As in `Array.kind`.


def _arithmetic(function: Callable[[Any, Any], Any], *, reflected: bool = False) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        if not isinstance(other, int | float | Number):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)

        def compute() -> Any:
            values: list[Any] = [x.compute() if isinstance(x, Number) else x for x in operands]
            a, b = values
            if hasattr(a, "dtype") and hasattr(b, "dtype") and a.dtype != b.dtype:
                a, b = a.astype(float), b.astype(float)
            return function(a, b)

        if isinstance(self, Dim) and isinstance(other, int | Dim) and function in _OPERATIONS:
            a, b = (raw_dim(self._loan, x) for x in operands)
            return wrap_dim(self._loan, self._loan.dim_apply(_OPERATIONS[function], a, b), compute)
        return Number(compute)

    return method


def _both(function: Callable[[Any, Any], Any]) -> tuple[Callable[[Number, Any], Any], ...]:
    return _arithmetic(function), _arithmetic(function, reflected=True)


class Number(Traced):
    """A number that follows from dims when the graph runs. Like Python's own, it takes the dtype that is wanted."""

    __slots__ = ("compute",)

    def __init__(self, compute: Callable[[], Any]) -> None:
        self.compute = compute  # Adds the nodes, and returns a symbol.

    __add__, __radd__ = _both(operator.add)
    __sub__, __rsub__ = _both(operator.sub)
    __mul__, __rmul__ = _both(operator.mul)
    __floordiv__, __rfloordiv__ = _both(operator.floordiv)
    __truediv__, __rtruediv__ = _both(operator.truediv)
    __mod__, __rmod__ = _both(operator.mod)
    __pow__, __rpow__ = _both(operator.pow)

    def __neg__(self) -> Any:
        return 0 - self

    def _refuse(self, *_: object) -> NoReturn:
        raise UnknownSizeError(f"the size {self} is not known yet")

    __index__ = __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __eq__(self, other: object) -> bool:
        self._refuse()

    def __repr__(self) -> str:
        return "?"


class Dim(Number):
    """A size that is not known yet, such as `batch`. `+`, `-`, `*` and `//` give further dims, such as `n+5`.

    `a == b` is an error unless the answer is the same for every size. Only in a pass does it say whether the two are
    sure to be equal. As the input of an op, a dim is computed when the graph runs.
    """

    __slots__ = ("_loan", "_raw")

    def __init__(self, loan: _native.Loan, raw: int, compute: Callable[[], Any]) -> None:
        super().__init__(compute)
        self._loan, self._raw = loan, raw

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dim) and other._loan is self._loan:
            if other._raw == self._raw:
                return True
            if isinstance(difference := self - other, int):
                return difference == 0
        if _is_in_pass():
            return False
        if isinstance(other, Real | Number):
            self._refuse()
        return NotImplemented  # A symbol compares when the graph runs, and None or a name is no size.

    def __hash__(self) -> int:
        if not _is_in_pass():  # A set or a dict would answer without ever comparing.
            self._refuse()
        return self._raw

    def __repr__(self) -> str:
        return self._loan.dim_text(self._raw)


def _is_in_pass() -> bool:
    editor = active_editor.get()
    return editor is not None and editor._is_pass


def wrap_dim(loan: _native.Loan, raw: int, compute: Callable[[], Any]) -> int | Dim:
    return Dim(loan, raw, compute) if _UNKNOWN_DIM <= raw <= _LAST_SYMBOL else raw


def raw_dim(loan: _native.Loan, dim: Any) -> int:
    if isinstance(dim, Dim) and dim._loan is loan:
        return dim._raw
    if dim is None:
        return _UNKNOWN_DIM
    if isinstance(dim, Number) or not hasattr(dim, "__index__"):
        raise InvalidArgumentError(f"a dim is a whole number, None or a dim of the same graph, not {dim!r}")
    return int(dim)


def wrap_type(loan: _native.Loan, raw: RawType, compute_dim: Callable[[int], Any]) -> Type:
    dtype, kind, dims = raw
    wrapped = (wrap_dim(loan, dim, lambda axis=axis: compute_dim(axis)) for axis, dim in enumerate(dims or ()))  # type: ignore[misc]
    return Type(None if dtype == UNKNOWN else numpy_dtype(dtype), None if dims is None else tuple(wrapped), KINDS[kind])


def raw_type(loan: _native.Loan, type: Type) -> RawType:
    if type.kind not in KINDS:
        raise InvalidArgumentError(f'there is no kind "{type.kind}"; the kinds are {", ".join(KINDS)}')
    dims = None if type.shape is None else [raw_dim(loan, dim) for dim in type.shape]
    return UNKNOWN if type.dtype is None else dtype_code(type.dtype), KINDS.index(type.kind), dims
