"""The operators and methods that arrays and symbols share. Each applies a few ops to behave as in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ferrule import _indexing
from ferrule._apply import Traced, apply, as_value, has_no_dtype, is_traced, with_dtype_of
from ferrule._errors import InvalidArgumentError
from ferrule._types import dtype_code

Axes = int | Sequence[int] | None
Rule = Callable[[Any, Any], Any]


def _op(op: str, **attrs: Any) -> Callable[..., Any]:
    return lambda *inputs: apply(op, inputs, attrs)[0]


def _is_whole(x: Any) -> bool:
    """Whether `x` is known to hold integers or bools."""
    return x.dtype is not None and ("int" in x.dtype.name or x.dtype == np.bool_)


def _is_float(x: Any) -> bool:
    if x.dtype is None:
        raise InvalidArgumentError("this operator needs to know its operand's dtype; call astype() first")
    return not _is_whole(x)


def _logical(for_bools: str, for_integers: str) -> Callable[..., Any]:
    return lambda x, *rest: apply(for_bools if x.dtype in (None, np.bool_) else for_integers, [x, *rest])[0]


def _divide(a: Any, b: Any) -> Any:
    return _op("Div")(*((a.astype(np.float64), b.astype(np.float64)) if _is_whole(a) and _is_whole(b) else (a, b)))


def _remainder(a: Any, b: Any) -> Any:
    if not _is_float(a):
        return _op("Mod")(a, b)
    rest = _op("Mod", fmod=1)(a, b)
    return _op("Where")((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _floor_divide(a: Any, b: Any) -> Any:
    if _is_float(a):
        return _op("Round")((a - _remainder(a, b)) / b)
    # Div rounds towards zero, which is too high exactly where the two kinds of remainder differ.
    return _op("Div")(a, b) - (_op("Mod")(a, b) != _op("Mod", fmod=1)(a, b)).astype(a.dtype)


def _differ(a: Any, b: Any) -> Any:
    return _op("Not")(_op("Equal")(a, b))


def _binary(rule: Rule, *, reflected: bool = False) -> Rule:
    def method(self: Any, other: Any) -> Any:
        if has_no_dtype(other):
            other = as_value(other, "the operand") if is_traced(other) else other
            if _is_whole(self):
                kind = (other if is_traced(other) else np.asarray(other)).dtype.kind
                if kind == "f" or (kind == "i" and self.dtype == np.bool_):
                    self = self.astype(np.float64 if kind == "f" else np.int64)
            other = with_dtype_of(other, self)
        elif isinstance(other, str | list | tuple | np.generic) or hasattr(other, "__dlpack__"):
            other = as_value(other, "the operand")
        elif not isinstance(other, Traced):
            return NotImplemented
        return rule(other, self) if reflected else rule(self, other)

    return method


def _both(rule: Rule) -> tuple[Rule, Rule]:
    return _binary(rule), _binary(rule, reflected=True)


def _reduction(op: str) -> Callable[..., Any]:
    def method(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
        if op == "ReduceMean" and _is_whole(self):
            self = self.astype(np.float64)
        elif op in ("ReduceSum", "ReduceProd") and _is_whole(self) and self.dtype.itemsize < 8:
            self = self.astype(np.uint64 if self.dtype.kind == "u" else np.int64)
        axes = None if axis is None else np.array(axis, np.int64).reshape(-1)
        return apply(op, [self, axes], {"keepdims": keepdims, "noop_with_empty_axes": axis is not None})[0]

    return method


def _unpacked(arguments: tuple[Any, ...]) -> list[Any]:
    """Returns the numbers that a caller passed, either as separate arguments or as one sequence."""
    items = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], list | tuple | np.ndarray) else arguments
    return [item if is_traced(item) else item.__index__() for item in items]


class Operators:
    """Both operands must have the same dtype. A Python number takes the dtype of the other operand, as in NumPy."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def dtype(self) -> Any: ...
        @property
        def shape(self) -> Any: ...
        @property
        def ndim(self) -> int: ...

    __add__, __radd__ = _both(_op("Add"))
    __sub__, __rsub__ = _both(_op("Sub"))
    __mul__, __rmul__ = _both(_op("Mul"))
    __truediv__, __rtruediv__ = _both(_divide)
    __floordiv__, __rfloordiv__ = _both(_floor_divide)
    __mod__, __rmod__ = _both(_remainder)
    __pow__, __rpow__ = _both(_op("Pow"))
    __matmul__, __rmatmul__ = _both(_op("MatMul"))
    __and__, __rand__ = _both(_logical("And", "BitwiseAnd"))
    __or__, __ror__ = _both(_logical("Or", "BitwiseOr"))
    __xor__, __rxor__ = _both(_logical("Xor", "BitwiseXor"))
    __lshift__, __rlshift__ = _both(_op("BitShift", direction="LEFT"))
    __rshift__, __rrshift__ = _both(_op("BitShift", direction="RIGHT"))
    __lt__, __gt__ = _binary(_op("Less")), _binary(_op("Greater"))
    __le__, __ge__ = _binary(_op("LessOrEqual")), _binary(_op("GreaterOrEqual"))
    __eq__, __ne__ = _binary(_op("Equal")), _binary(_differ)
    __neg__, __abs__, __invert__ = _op("Neg"), _op("Abs"), _logical("Not", "BitwiseNot")

    sum, prod, mean = _reduction("ReduceSum"), _reduction("ReduceProd"), _reduction("ReduceMean")
    max, min = _reduction("ReduceMax"), _reduction("ReduceMin")

    def __pos__(self) -> Self:
        return self

    def __getitem__(self, key: Any) -> Any:
        """Indexes as NumPy does, except that the result may be a copy where NumPy would return a view."""
        return _indexing.index(self, key)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a scalar has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def astype(self, dtype: Any) -> Any:
        """Converts the elements to another dtype, as the op Cast does."""
        return _op("Cast", to=dtype_code(dtype))(self)

    def reshape(self, *shape: Any) -> Any:
        """Gives the elements another shape, in which one -1 stands for whatever size is left."""
        return _op("Reshape", allowzero=1)(self, _unpacked(shape))

    def transpose(self, *axes: Any) -> Any:
        """Permutes the axes. If no order is given, the axes are reversed."""
        order = [axis + len(_unpacked(axes)) * (axis < 0) for axis in _unpacked(axes)]
        return _op("Transpose", perm=order or None)(self)

    @property
    def T(self) -> Any:
        """The transpose, which has the axes in reverse order."""
        return self.transpose()

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        """Returns the indices of the largest elements along `axis`, or by default in the flattened array."""
        if axis is None:
            return self.reshape(-1).argmax(0).reshape([1] * (self.ndim if keepdims else 0))
        return _op("ArgMax", axis=axis, keepdims=keepdims)(self)
