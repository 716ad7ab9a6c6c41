"""Graphs that are being built or edited."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, cast

from ferrule import _convert, _native, _options
from ferrule._apply import active_editor, current_editor, has_no_dtype, with_dtype_of, with_dtypes
from ferrule._array import Array
from ferrule._context import Context, or_default
from ferrule._dims import Dim, Number, RawType, Type, raw_type
from ferrule._errors import InvalidArgumentError, PluginError
from ferrule._graph import Graph
from ferrule._matches import Decline, Match
from ferrule._symbols import LiveNode, Symbol
from ferrule._types import CONTAINERS


class Editor:
    """The graph that a pass is given. New nodes come from `ferrule.ops` and the operators of symbols.

    Calling a `Graph` on symbols inlines it. Wherever a method takes a value, an array or a number becomes a constant.

    The methods from `add_input` to `cut` change the graph's inputs and outputs. A pass that calls them must be declared
    with `changes_signature`.
    """

    def __init__(self, loan: _native.Loan, outer: Editor | None = None, *, is_pass: bool = False) -> None:
        # The loan is the native handle to the graph. It identifies values and nodes by their addresses.
        self._loan, self._is_pass = loan, is_pass
        self.context = cast("Context", loan.context())  # The context that the graph belongs to.
        self.depth = 0  # How many subgraphs deep this graph is.
        self.device: str | None = None  # The target device, or None if the graph is only being optimised.
        self._match_count = 0
        self._symbols: dict[int, Symbol] = {}
        self._labels: dict[Any, Dim] = {}
        self._outer = outer  # If this graph is a subgraph, the editor of the graph that contains it.
        self._captures: dict[Symbol, Symbol] = {}  # The input that stands for each outer value.

    # Reading

    @property
    def inputs(self) -> list[Symbol]:
        """The graph's inputs, in order."""
        return self._symbols_at(self._loan.inputs())

    @property
    def outputs(self) -> list[Symbol]:
        """The values that are the graph's outputs, in order."""
        return self._symbols_at(self._loan.outputs())

    @property
    def output_names(self) -> list[str]:
        """The names of the outputs, which may differ from the names of their values."""
        return self._loan.output_names()

    @property
    def constants(self) -> list[Symbol]:
        """The graph's constants."""
        return self._symbols_at(self._loan.constants())

    @property
    def nodes(self) -> list[LiveNode]:
        """The nodes in execution order. Nodes that this pass has added may be out of order."""
        return self._nodes_at(self._loan.nodes())

    @property
    def metadata(self) -> Mapping[str, str]:
        """A read-only copy of the model's metadata. Use `set_metadata` to change it."""
        return MappingProxyType(dict(self._loan.metadata()))

    def value(self, name: str) -> Symbol:
        """Returns the graph output that has this name, or else the value that has it."""
        return self._symbol_at(self._loan.value(name))

    def find(self, pattern: str) -> list[Match[Symbol, LiveNode]]:
        """Returns the occurrences of a pattern in execution order."""
        return [self._match_at(found) for found in self._loan.find(pattern)]

    # Changing nodes

    def add_node(
        self,
        op: str,
        inputs: Sequence[Any],
        attrs: Mapping[str, Any] | None = None,
        *,
        outputs: int = 1,
        name: str = "",
    ) -> list[Symbol]:
        """Adds a node of an op that is given by its name, such as `node.op`, and returns its outputs."""
        return self._add_node(op, with_dtypes(self.context, op, inputs), attrs or {}, outputs, name)

    def replace(self, value: Symbol, replacement: Any) -> None:
        """Makes the graph's outputs and each user of `value` use `replacement`.

        The nodes that were added to compute the replacement go on using `value`, so `replace(x, f(x))` inserts `f`.
        """
        self._loan.replace(self._address_of(value), self._address_of(replacement, value))

    def set_input(self, node: LiveNode, index: int, value: Any) -> None:
        """Makes `value` the node's input number `index`."""
        self._loan.set_input(self._node_address(node), index, self._address_of(value))

    def remove(self, node: LiveNode) -> None:
        """Removes a node whose outputs nothing uses."""
        self._loan.remove(self._node_address(node))

    def infer(self, node: LiveNode) -> None:
        """Infers a node's outputs again, after its inputs have changed. The end of the pass does so for all nodes."""
        self._loan.infer(self._node_address(node))

    def set_metadata(self, key: str, text: str | None) -> None:
        """Sets an entry of the graph's metadata, or removes the entry if `text` is None."""
        self._loan.set_metadata(key, text)

    def count_match(self) -> None:
        """Counts a change for the pass's report. `rewrite` and `partition` count their own."""
        self._match_count += 1

    def rewrite(self, pattern: str, replace: Callable[..., Any]) -> None:
        """Puts what `replace` returns in the place of each occurrence of `pattern`, unless that is None or a `Decline`.

        Each parameter of `replace` gets the value that has its name in the pattern. For a pattern with several roots,
        it returns a sequence with a value for each.
        """
        names = [p.name for p in inspect.signature(replace).parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]

        def relay(found: Any) -> tuple[list[int], str]:
            match = self._match_at(found)
            answer = replace(*(match[name] for name in names))
            if answer is None or isinstance(answer, Decline):
                return [], "" if answer is None else answer.reason
            values = answer if len(match.roots) > 1 and isinstance(answer, tuple | list) else [answer]
            if len(values) != len(match.roots):
                raise PluginError(f"the pattern has {len(match.roots)} roots, but the pass gave {len(values)} for them")
            return [self._address_of(value) for value in values], ""

        self._loan.rewrite(pattern, relay)

    def decompose(self, node: LiveNode) -> list[Symbol] | None:
        """Adds the node's decomposition, if it has one, and returns what stands for its outputs. The node stays."""
        addresses = self._loan.decompose(self._node_address(node))
        return None if addresses is None else self._symbols_at(addresses)

    def differentiate(self, node: LiveNode, output_grads: Sequence[Any], wanted: Sequence[bool]) -> list[Any] | None:
        """Applies the node's gradient rule, if it has one, and returns the gradients of the inputs.

        A gradient that is None stands for zero.
        """
        grads = [self._address_of(grad) for grad in output_grads]
        addresses = self._loan.differentiate(self._node_address(node), grads, [int(bool(flag)) for flag in wanted])
        return None if addresses is None else self._symbols_at(addresses)

    def outline(self, nodes: Iterable[LiveNode], op: str, attrs: Mapping[str, Any] | None = None) -> LiveNode:
        """Puts one node of `op` in the place of `nodes`, with them as the subgraph in its attribute "body"."""
        addresses = [self._node_address(node) for node in nodes]
        return LiveNode(self, self._loan.outline(addresses, op, _options.attributes(self.context, attrs or {})))

    def partition(
        self,
        op: str,
        supports: Callable[[LiveNode], Any],
        review: Callable[[list[LiveNode]], Any] = bool,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        """Outlines each connected region of the nodes that `supports` accepts, if `review` accepts the region."""
        tests = (lambda at: bool(supports(LiveNode(self, at))), lambda region: bool(review(self._nodes_at(region))))
        self._loan.partition(op, _options.attributes(self.context, attrs or {}), tests)

    # Changing the signature, for a pass that has `changes_signature`

    def add_input(self, name: str, type: Type) -> Symbol:
        """Appends an input. Dims that have the same name, or are the same dim of another graph, become one dim."""
        return self._symbol_at(self._loan.add_input(name, self._raw_type(type)))

    def add_output(self, value: Any, name: str = "") -> None:
        """Appends an output. Without a name, it takes the name of the value."""
        self._loan.add_output(name, self._address_of(value))

    def add_parameter(self, name: str, array: Any) -> Symbol:
        """Appends an input with an initial value, which a cached op holds and callers do not pass."""
        return self._symbol_at(self._loan.add_parameter(name, _as_array(self.context, array, name).copy()))

    def update_parameter(self, parameter: Symbol, value: Any) -> None:
        """Makes `value` the parameter's value in the next call."""
        self._loan.update_parameter(self._address_of(parameter), self._address_of(value))

    def rename_input(self, input: Symbol, name: str) -> None:
        """Gives an input of the graph another name."""
        self._loan.rename_input(self._address_of(input), name)

    def retype_input(self, input: Symbol, type: Type) -> None:
        """Changes an input's type. If its users need the old type, then `replace` the input with a conversion of it."""
        self._loan.retype_input(self._address_of(input), self._raw_type(type))

    def set_inputs(self, inputs: Iterable[Symbol]) -> None:
        """Keeps only these of the inputs, in this order. Nothing may use one that is left out."""
        self._loan.set_inputs([self._address_of(value) for value in inputs])

    def set_outputs(self, outputs: Mapping[str, Any] | Sequence[Any]) -> None:
        """Replaces all outputs. A mapping gives their names, and the values in a sequence keep their own names."""
        names, values = (list(outputs), outputs.values()) if isinstance(outputs, Mapping) else ([], outputs)
        self._loan.set_outputs([self._address_of(value) for value in values], names)

    def cut(self, inputs: Iterable[Symbol | str], outputs: Iterable[Symbol | str]) -> None:
        """Keeps only the part that computes `outputs` from `inputs`, which are any values or their names."""

        def addresses(values: Any) -> list[int]:
            return [self._loan.value(v) if isinstance(v, str) else self._address_of(v) for v in _options.names(values)]

        self._loan.cut(addresses(inputs), addresses(outputs))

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
        """Makes this the active editor for one block. After the block, its symbols can no longer be used."""
        try:
            with self._active():
                yield self
        finally:
            self._loan.end()

    def _finish(self) -> Graph:
        return cast("Graph", self._loan.finish())

    def _symbols_at(self, addresses: Sequence[int]) -> list[Any]:
        return [self._symbol_at(at) if at else None for at in addresses]

    def _symbol_at(self, address: int) -> Symbol:
        return self._symbols.setdefault(address, Symbol(self, address))

    def _nodes_at(self, addresses: Sequence[int]) -> list[LiveNode]:
        return [LiveNode(self, address) for address in addresses]

    def _match_at(self, found: Any) -> Match[Symbol, LiveNode]:
        roots, nodes, names, values = found
        return Match(self._symbols_at(roots), self._nodes_at(nodes), names, self._symbols_at(values))

    def _node_address(self, node: LiveNode) -> int:
        if node._editor is not self:
            raise InvalidArgumentError("the node belongs to another graph")
        return node._address

    def _address_of(self, value: Any, model: Symbol | None = None) -> int:
        """Returns a value's address. An array or a number becomes a constant; a number takes the dtype of `model`."""
        if value is None:
            return 0
        if model is not None and has_no_dtype(value):
            value = with_dtype_of(value, model)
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
            self._captures[value] = self.add_input("", value.type)
        return self._captures[value]

    def _raw_type(self, type: Type) -> RawType:
        def own(dim: Any) -> Any:
            is_foreign = isinstance(dim, str) or (isinstance(dim, Dim) and dim._loan is not self._loan)
            return self._label(dim) if is_foreign else dim

        return raw_type(self._loan, type._replace(shape=None if type.shape is None else [*map(own, type.shape)]))

    def _label(self, dim: str | Dim) -> Dim:
        key = dim if isinstance(dim, str) else (dim._loan, dim._raw)
        if key not in self._labels:
            self._labels[key] = Dim(self._loan, self._loan.dim_symbol(str(dim)), lambda: None)
        return self._labels[key]

    def _add_constant(self, source: Any, name: str = "") -> Symbol:
        array = _as_array(self.context, source, "a constant")
        # The graph would share the array's memory, which the caller may change later, so it gets a copy.
        return self._symbol_at(self._loan.add_constant(name, array.copy()))

    def _add_graph(self, graph: _native.Graph, inputs: list[Any]) -> list[Any]:
        """Inlines `graph`, and returns the symbols of its outputs."""
        return self._symbols_at(self._loan.add_graph(graph, [self._address_of(value) for value in inputs]))

    def _add_node(
        self, op: str, inputs: list[Any], attrs: Mapping[str, Any], output_count: int | None, node_name: str = ""
    ) -> list[Any]:
        """Adds a node, and traces each attribute that is a function into a subgraph.

        If `output_count` is None, the number of outputs follows from the node's first subgraph.
        """
        functions = {name: value for name, value in attrs.items() if _is_function(value)}
        subgraphs, captures = self._trace_subgraphs(functions, inputs)
        attrs = _options.attributes(self.context, {**attrs, **subgraphs})
        if output_count is None:
            body = next(value for value in attrs.values() if isinstance(value, _native.Graph))
            output_count = len(body.output_names) - (op == "Loop")  # A loop's body also gives its condition.
        addresses = [self._address_of(value) for value in (*inputs, *captures)]
        return self._symbols_at(self._loan.add_node(op, addresses, attrs, output_count, len(captures), node_name))

    def _trace_subgraphs(
        self, functions: dict[str, Callable[..., Any]], inputs: list[Any]
    ) -> tuple[dict[str, Graph], list[Symbol]]:
        """Returns a subgraph for each function, and the values of the outer graph that the functions use.

        A function's parameters take the dtypes of the node's last inputs. Every subgraph then takes all of the outer
        values as further inputs, including those that only another subgraph uses.
        """
        editors: dict[str, Editor] = {}
        captures: list[Symbol] = []
        for name, function in functions.items():
            count = sum(p.default is p.empty for p in inspect.signature(function).parameters.values())
            dtypes = [None] * count + [getattr(value, "dtype", None) for value in inputs]
            with Editor(_native.Loan(self.context), self)._active() as editor:
                arguments = [editor.add_input("", Type(dtype)) for dtype in dtypes[len(dtypes) - count :]]
                for value in captures:
                    editor._capture(value)
                editor._add_outputs(function(*arguments))
            editors[name], captures = editor, list(editor._captures)
        graphs = {}
        for name, editor in editors.items():
            with editor._session():
                for value in captures:
                    editor._capture(value)
                graphs[name] = editor._finish()
        return graphs, captures

    def _add_outputs(self, result: Any) -> None:
        if isinstance(result, tuple | list):
            result = {f"output{i}": value for i, value in enumerate(result)}
        for name, value in (result if isinstance(result, Mapping) else {"output": result}).items():
            if value is None:
                raise InvalidArgumentError(f'the function returned None for "{name}"')
            self._loan.add_output(name, self._address_of(value))


def _as_array(context: Context, source: Any, label: str) -> Array:
    return cast("Array", _convert.as_input(context, source, label))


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
        symbols = [editor.add_input(name, _type_of(given, name)) for name, given in zip(names, inputs)]
        editor._add_outputs(function(*symbols))
        return editor._finish()


def constant(array: Any, name: str = "") -> Symbol:
    """A copy of `array` in the graph that is being built. By its name it can be differentiated, trained or replaced."""
    symbol: Symbol = current_editor()._add_constant(array, name)
    return symbol


def _type_of(example: Any, name: str) -> Type:
    if isinstance(example, Type):
        return example
    array = _as_array(or_default(None), example, f'input "{name}"')
    return Type(array.dtype, None if array.kind in CONTAINERS else array.shape, array.kind)
