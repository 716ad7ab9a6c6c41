"""Graphs that are being built or edited, and their live values and nodes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ferrule import _convert, _native, _options
from ferrule._apply import Traced, active_editor, apply, current_editor, has_no_dtype, like
from ferrule._context import Context, or_default
from ferrule._dims import Dim, Number, Type, raw_type, wrap_type
from ferrule._errors import InvalidArgumentError
from ferrule._operators import Operators
from ferrule._types import DTYPE_NAMES, dtype_code

if TYPE_CHECKING:
    from ferrule import Array, Graph

# NumPy's functions that a symbol answers: by an operator and its reflection, or by an op.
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
    """Clip would bring an infinity into the finite range on a side with no bound, which NumPy does not."""
    if low is not None and high is not None:
        return apply("Clip", [x, low, high])[0]
    raised = x if low is None else apply("Max", [x, low])[0]
    return raised if high is None else apply("Min", [raised, high])[0]


class Symbol(Operators, Traced):
    """A value of a graph that is being built. Its operators, and `ferrule.ops`, add nodes.

    A value has one symbol, so `a is b` says whether two are the same value.
    """

    __slots__ = ("_address", "_editor")
    __hash__ = object.__hash__

    def __init__(self, editor: Editor, address: int) -> None:
        self._editor, self._address = editor, address

    @property
    def type(self) -> Type:
        loan = self._editor._loan
        return wrap_type(loan, loan.value_type(self._address), lambda axis: apply("Shape", [self])[0][axis])

    @property
    def dtype(self) -> Any:
        """None while it is unknown."""
        return self.type.dtype

    @property
    def shape(self) -> Any:
        """Numbers and `Dim`s, or None while the rank is unknown."""
        return self.type.shape

    @property
    def ndim(self) -> int:
        if (shape := self.shape) is None:
            raise InvalidArgumentError(f"the rank of {self} is not known")
        return len(shape)

    @property
    def name(self) -> str:
        return self._editor._loan.value_info(self._address)[0]

    @property
    def constant(self) -> Array | None:
        """The contents, if they are the same on every call."""
        return self._editor._loan.value_info(self._address)[1]

    @property
    def producer(self) -> LiveNode | None:
        """None for an input or a constant."""
        address = self._editor._loan.value_info(self._address)[2]
        return LiveNode(self._editor, address) if address else None

    @property
    def users(self) -> list[LiveNode]:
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


class LiveNode:
    """A node in an editor."""

    def __init__(self, editor: Editor, address: int) -> None:
        self._editor, self._address = editor, address
        self.name, self.op, _, outputs, self.attrs = editor._loan.node_info(address)
        self.outputs = editor._symbols_at(outputs)

    @property
    def inputs(self) -> list[Any]:
        """Symbols, and None where one is left out."""
        return self._editor._symbols_at(self._editor._loan.node_info(self._address)[2])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LiveNode) and (self._editor, self._address) == (other._editor, other._address)

    def __hash__(self) -> int:
        return self._address

    def __repr__(self) -> str:
        return f"<LiveNode {self.name or 'of'} {self.op}>"


class Editor:
    """The graph that a pass is given. New nodes come from `ferrule.ops` and the operators of symbols."""

    def __init__(self, loan: _native.Loan, outer: Editor | None = None, *, is_pass: bool = False) -> None:
        self._loan, self._is_pass = loan, is_pass
        self.context: Context = loan.context()
        self._symbols: dict[int, Symbol] = {}
        self._labels: dict[Any, Dim] = {}
        self._outer = outer  # Of a subgraph.
        self._captures: dict[Symbol, Symbol] = {}  # The input that stands for each outer value.

    @property
    def inputs(self) -> list[Symbol]:
        return self._symbols_at(self._loan.inputs())

    @property
    def outputs(self) -> list[Symbol]:
        return self._symbols_at(self._loan.outputs())

    @property
    def nodes(self) -> list[LiveNode]:
        """In running order, but for those that the pass has added."""
        return [LiveNode(self, address) for address in self._loan.nodes()]

    def replace(self, value: Symbol, replacement: Any) -> None:
        """Makes the graph's outputs and each user of `value`, but the replacement's own node, use `replacement`."""
        self._loan.replace(self._address_of(value), self._address_of(replacement, value))

    def set_input(self, node: LiveNode, index: int, value: Any) -> None:
        self._loan.set_input(self._own(node), index, self._address_of(value))

    def remove(self, node: LiveNode) -> None:
        """Removes a node whose outputs nothing uses."""
        self._loan.remove(self._own(node))

    def rewrite(self, pattern: str, replace: Callable[..., Any]) -> None:
        """Puts what `replace` returns in the place of each occurrence of `pattern`, unless that is None.

        Each parameter of `replace` gets the value that has its name in the pattern.
        """
        names = [p.name for p in inspect.signature(replace).parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]

        def relay(values: dict[str, int]) -> int:
            if unknown := [name for name in names if name not in values]:
                raise InvalidArgumentError(f'the pattern has no name "{unknown[0]}"')
            return self._address_of(replace(*self._symbols_at([values[name] for name in names])))

        self._loan.rewrite(pattern, relay)

    @contextmanager
    def _active(self) -> Iterator[Editor]:
        token = active_editor.set(self)
        try:
            with self.context.as_default():
                yield self
        finally:
            active_editor.reset(token)

    @contextmanager
    def _session(self) -> Iterator[Editor]:
        """Is active for one block, after which its symbols are of no use."""
        try:
            with self._active():
                yield self
        finally:
            self._loan.end()

    def _symbols_at(self, addresses: Sequence[int]) -> list[Any]:
        return [self._symbols.setdefault(at, Symbol(self, at)) if at else None for at in addresses]

    def _own(self, node: LiveNode) -> int:
        if node._editor is not self:
            raise InvalidArgumentError("the node belongs to another graph")
        return node._address

    def _address_of(self, value: Any, model: Symbol | None = None) -> int:
        """What is no symbol becomes a constant. Python's numbers take the dtype of `model`."""
        if value is None:
            return 0
        if model is not None and has_no_dtype(value):
            value = like(value, model)
        if isinstance(value, Number):
            value = value.compute()
        if not isinstance(value, Symbol):
            return self._add_constant(value)._address
        if value._editor is not self:
            return self._capture(value)._address
        return value._address

    def _capture(self, value: Symbol) -> Symbol:
        if self._outer is None:
            raise InvalidArgumentError("a symbol is used outside the trace, pass or rule that it belongs to")
        if value not in self._captures:
            self._captures[value] = self._add_input("", value.type)
        return self._captures[value]

    def _add_input(self, name: str, type: Type) -> Symbol:
        """Dims with one name, or one meaning in another graph, become one symbol."""
        shape = None if type.shape is None else [self._label(d) if isinstance(d, str | Dim) else d for d in type.shape]
        symbol: Symbol
        (symbol,) = self._symbols_at([self._loan.add_input(name, raw_type(self._loan, type._replace(shape=shape)))])
        return symbol

    def _label(self, dim: str | Dim) -> Dim:
        key = dim if isinstance(dim, str) else (dim._loan, dim._raw)
        if key not in self._labels:
            self._labels[key] = Dim(self._loan, self._loan.dim_symbol(str(dim)), lambda: None)
        return self._labels[key]

    def _add_constant(self, source: Any, name: str = "") -> Symbol:
        array = _convert.as_input(self.context, source, "a constant")
        # A graph shares its constants, and the caller may go on to change its array.
        symbol: Symbol
        (symbol,) = self._symbols_at([self._loan.add_constant(name, array.copy())])
        return symbol

    def _add_node(self, op: str, inputs: list[Any], attrs: Mapping[str, Any], output_count: int | None) -> list[Any]:
        """An attribute that is a function is traced into a subgraph. With no count, a subgraph gives it."""
        functions = {name: value for name, value in attrs.items() if _is_function(value)}
        subgraphs, captures = self._trace_subgraphs(functions, inputs)
        attrs = _options.attributes(self.context, {**attrs, **subgraphs})
        if output_count is None:
            body = next(value for value in attrs.values() if isinstance(value, _native.Graph))
            output_count = len(body.output_names) - (op == "Loop")  # A loop's body also gives its condition.
        addresses = [self._address_of(value) for value in (*inputs, *captures)]
        return self._symbols_at(self._loan.add_node(op, addresses, attrs, output_count, len(captures)))

    def _trace_subgraphs(
        self, functions: dict[str, Callable[..., Any]], inputs: list[Any]
    ) -> tuple[dict[str, Graph], list[Symbol]]:
        """All subgraphs of a node take the same captures, after inputs like the node's own last ones."""
        editors: dict[str, Editor] = {}
        captures: list[Symbol] = []
        for name, function in functions.items():
            count = sum(p.default is p.empty for p in inspect.signature(function).parameters.values())
            dtypes = [None] * count + [getattr(value, "dtype", None) for value in inputs]
            with Editor(_native.Loan(self.context), self)._active() as editor:
                arguments = [editor._add_input("", Type(dtype)) for dtype in dtypes[len(dtypes) - count :]]
                for value in captures:
                    editor._capture(value)
                editor._add_outputs(function(*arguments))
            editors[name], captures = editor, list(editor._captures)
        graphs = {}
        for name, editor in editors.items():
            with editor._session():
                for value in captures:
                    editor._capture(value)
                graphs[name] = editor._loan.finish()
        return graphs, captures

    def _add_outputs(self, result: Any) -> None:
        if isinstance(result, tuple | list):
            result = {f"output{i}": value for i, value in enumerate(result)}
        for name, value in (result if isinstance(result, Mapping) else {"output": result}).items():
            if value is None:
                raise InvalidArgumentError(f'the function returned None for "{name}"')
            self._loan.add_output(name, self._address_of(value))


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type | _native.Graph)


def trace(function: Callable[..., Any], *inputs: Any, context: Context | None = None) -> Graph:
    """Calls `function` on symbols, and returns the graph of what it did with them.

    Each input is a `Type`, or an array whose dtype and shape it takes, and has the name of the function's parameter.
    The function returns one value, a tuple, or a dict that names the outputs. Arrays that it uses are copied.
    """
    names = []
    for name, given in inspect.signature(function).bind(*inputs).arguments.items():
        variadic = inspect.signature(function).parameters[name].kind == inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}{i}" for i in range(len(given))] if variadic else [name]
    with Editor(_native.Loan(or_default(context)))._session() as editor:
        symbols = [editor._add_input(name, _type_of(given, name)) for name, given in zip(names, inputs)]
        editor._add_outputs(function(*symbols))
        return editor._loan.finish()


def constant(array: Any, name: str = "") -> Symbol:
    """A copy of `array` in the graph that is being built. By its name it can be differentiated, trained or replaced."""
    return current_editor()._add_constant(array, name)


def _type_of(example: Any, name: str) -> Type:
    if isinstance(example, Type):
        return example
    array = _convert.as_input(or_default(None), example, f'input "{name}"')
    return Type(array.dtype, array.shape if array.kind in ("dense", "csr", "row_sparse") else None, array.kind)
