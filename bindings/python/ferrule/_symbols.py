"""The live values and nodes of a graph that is being built or edited."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol, cast

import numpy as np

from ferrule import _native, _options
from ferrule._apply import Traced, apply
from ferrule._array import Array
from ferrule._context import Context
from ferrule._dims import Type, wrap_type
from ferrule._errors import InvalidArgumentError
from ferrule._operators import Operators
from ferrule._types import DTYPE_NAMES, dtype_code

# The NumPy functions that work on symbols. Each maps to an operator and its reflected form, to a method or to an op.
_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv"}
_ARITHMETIC |= {"remainder": "mod", "power": "pow", "matmul": "matmul", "left_shift": "lshift", "right_shift": "rshift"}
_ARITHMETIC |= {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_OPERATORS = {ufunc: (name, f"r{name}") for ufunc, name in _ARITHMETIC.items()}
_OPERATORS |= {"less": ("lt", "gt"), "less_equal": ("le", "ge"), "equal": ("eq", "eq")}
_OPERATORS |= {"greater": ("gt", "lt"), "greater_equal": ("ge", "le"), "not_equal": ("ne", "ne")}
_UFUNCS = {
    op.lower(): op for op in ("Exp", "Log", "Sqrt", "Sin", "Cos", "Tan", "Tanh", "Floor", "Ceil", "Sign", "IsNaN")
}
_UFUNCS |= {"absolute": "Abs", "negative": "Neg", "maximum": "Max", "minimum": "Min"}
_METHODS = ("sum", "prod", "mean", "max", "min", "argmax", "reshape", "transpose")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "where": lambda condition, x, y: apply("Where", [condition, x, y])[0],
    "clip": lambda a, min=None, max=None: _clip(a, min, max),
    "concatenate": lambda arrays, axis=0: apply("Concat", arrays, {"axis": axis})[0],
}


def _clip(x: Any, low: Any, high: Any) -> Any:
    """Uses Max or Min if a bound is missing. On that side Clip would make an infinity finite, unlike NumPy."""
    if low is not None and high is not None:
        return apply("Clip", [x, low, high])[0]
    raised = x if low is None else apply("Max", [x, low])[0]
    return raised if high is None else apply("Min", [raised, high])[0]


class SymbolOwner(Protocol):
    """What symbols and nodes need from the `Editor` that they belong to."""

    context: Context
    _loan: _native.Loan

    def _symbols_at(self, addresses: Sequence[int]) -> list[Any]: ...


class Symbol(Operators, Traced):
    """A value of a graph that is being built. Its operators, and `ferrule.ops`, add nodes.

    It has NumPy's arithmetic, bitwise and comparison operators, and the reductions `sum`, `prod`, `mean`, `max` and
    `min`, which take `axis` and `keepdims`.

    A value has one symbol, so `a is b` says whether two are the same value.
    """

    __slots__ = ("_address", "_editor")
    __hash__ = object.__hash__

    def __init__(self, editor: SymbolOwner, address: int) -> None:
        self._editor, self._address = editor, address

    @property
    def type(self) -> Type:
        """What is known so far of the dtype, the shape and the kind."""
        loan = self._editor._loan
        return wrap_type(loan, loan.value_type(self._address), lambda axis: apply("Shape", [self])[0][axis])

    @property
    def dtype(self) -> Any:
        """The dtype, or None while it is unknown."""
        return self.type.dtype

    @property
    def shape(self) -> Any:
        """A tuple of numbers and `Dim`s, or None while the rank is unknown."""
        return self.type.shape

    @property
    def ndim(self) -> int:
        """The number of axes. It is an error while the rank is unknown."""
        if (shape := self.shape) is None:
            raise InvalidArgumentError(f"the rank of {self} is not known")
        return len(shape)

    @property
    def name(self) -> str:
        """The value's name, which may be empty until the graph is finished."""
        return self._editor._loan.value_info(self._address)[0]

    @property
    def constant(self) -> Array | None:
        """The contents, if they are the same on every call."""
        return cast("Array | None", self._editor._loan.value_info(self._address)[1])

    @property
    def producer(self) -> LiveNode | None:
        """The node that computes this value, or None for an input or a constant."""
        address = self._editor._loan.value_info(self._address)[2]
        return LiveNode(self._editor, address) if address else None

    @property
    def users(self) -> list[LiveNode]:
        """The nodes that read this value, with one entry for each use."""
        return [LiveNode(self._editor, user) for user in self._editor._loan.value_info(self._address)[3]]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        if names := _OPERATORS.get(ufunc.__name__):
            a, b = inputs
            return getattr(a, f"__{names[0]}__")(b) if a is self else getattr(b, f"__{names[1]}__")(a)
        return apply(_UFUNCS[ufunc.__name__], inputs)[0] if ufunc.__name__ in _UFUNCS else NotImplemented

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = function.__name__
        rule = getattr(Symbol, name) if name in _METHODS else _FUNCTIONS.get(name)
        return rule(*args, **kwargs) if rule else NotImplemented

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise InvalidArgumentError(f"{self} has no contents until the graph runs; use ferrule.ops, such as Where or If")

    __bool__ = __array__ = __float__ = __int__ = _refuse

    def __repr__(self) -> str:
        dtype, shape, kind = self.type
        dims = "..." if shape is None else ",".join(map(str, shape))
        name = "?" if dtype is None else DTYPE_NAMES[dtype_code(dtype)]
        return f"<Symbol {self.name}{': ' * bool(self.name)}{'' if kind == 'dense' else kind + ' '}{name}[{dims}]>"


class LiveAttrs(dict[str, Any]):
    """A node's attributes, defaults included. Changing one changes the node, and deleting one restores its default."""

    def __init__(self, node: LiveNode) -> None:
        self._node = node
        super().__init__(node._info()[4])

    def update(self, *others: Any, **changes: Any) -> None:
        editor, (*_, values, given) = self._node._editor, self._node._info()
        wanted = {name: values[name] for name in given} | dict(*others, **changes)
        editor._loan.set_attrs(self._node._address, _options.attributes(editor.context, wanted))
        super().clear()
        super().update(self._node._info()[4])

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def __ior__(self, changes: Any) -> LiveAttrs:  # type: ignore[misc, override]
        self.update(changes)
        return self

    def pop(self, name: str, *default: Any) -> Any:
        value = dict(self).pop(name, *default)
        self.update({name: None})
        return value

    def popitem(self) -> tuple[str, Any]:
        name, _ = dict(self).popitem()
        return name, self.pop(name)

    def setdefault(self, name: str, value: Any = None) -> Any:
        if name not in self:
            self[name] = value
        return self.get(name)

    def clear(self) -> None:
        self.update(dict.fromkeys(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dict, which changes no node."""
        return dict, (dict(self),)


class LiveNode:
    """A node of the graph in an `Editor`. Unlike a `Node`, it reflects later changes to the graph."""

    __slots__ = ("_address", "_editor", "_name", "_op")

    def __init__(self, editor: SymbolOwner, address: int) -> None:
        self._editor, self._address = editor, address
        self._name, self._op, *_ = self._info()

    @property
    def name(self) -> str:
        """The node's name, which may be empty."""
        return self._name

    @property
    def op(self) -> str:
        """The name of its op, such as "Relu" or "com.example::Swish"."""
        return self._op

    @property
    def inputs(self) -> list[Any]:
        """A new list of symbols, with None for an input that is left out. Use `Editor.set_input` to change an input."""
        return self._editor._symbols_at(self._info()[2])

    @property
    def outputs(self) -> list[Any]:
        """A new list of symbols, with None for an output that is left out."""
        return self._editor._symbols_at(self._info()[3])

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes. Setting one, as in `node.attrs["axis"] = 0`, changes the node and infers its types again."""
        return LiveAttrs(self)

    @attrs.setter
    def attrs(self, values: dict[str, Any]) -> None:
        self.attrs.update(dict.fromkeys(self.attrs) | dict(values))

    def _info(self) -> tuple[str, str, tuple[int, ...], tuple[int, ...], dict[str, Any], tuple[str, ...]]:
        return self._editor._loan.node_info(self._address)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LiveNode) and (self._editor, self._address) == (other._editor, other._address)

    def __hash__(self) -> int:
        return self._address

    def __repr__(self) -> str:
        return f"<LiveNode {self.name or 'of'} {self.op}>"
