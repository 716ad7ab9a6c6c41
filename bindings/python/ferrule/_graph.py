"""Graphs, and snapshots of their nodes and values."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, cast

from ferrule import _convert, _native, _options
from ferrule._apply import as_value, current_editor, has_no_dtype, is_traced
from ferrule._array import Array
from ferrule._context import Context, Path
from ferrule._errors import InvalidArgumentError
from ferrule._matches import Match
from ferrule._options import Pass
from ferrule._types import KINDS, UNKNOWN, DType, dtype_code, numpy_dtype


class Value(NamedTuple):
    """The name and type of a value in a graph, and its contents if it is a constant."""

    name: str
    type: str  # As text, such as "float32[batch,3]".
    dtype_code: int  # ONNX's number for the dtype, or 0 if the dtype is unknown.
    kind: str  # As in `Array.kind`.
    shape: tuple[int | str, ...] | None  # A symbolic dim is text such as "n+5". None if the rank is unknown.
    constant: Array | None  # The contents, or None if they may differ between calls.

    @property
    def dtype(self) -> DType | None:
        """The NumPy dtype, or None if it is unknown."""
        return None if self.dtype_code == UNKNOWN else numpy_dtype(self.dtype_code)

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"


class FrozenAttrs(dict[str, Any]):
    """The attributes of a `Node`. They are read-only, because changing them would not change the graph."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a Graph cannot be changed; set the attribute in a pass, on a node of its editor")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Node(NamedTuple):
    """A read-only snapshot of one node of a `Graph`."""

    name: str
    op: str  # Such as "Relu" or "com.example::Swish".
    inputs: tuple[Value | None, ...]  # An optional input that is left out is None.
    outputs: tuple[Value | None, ...]
    attrs: dict[str, Any]  # These include the defaults from the op's schema.
    given_attrs: tuple[str, ...]  # The names of the attributes that are not defaults from the schema.
    plugin: str | None  # The plugin that provides the op, or None if no loaded plugin does.

    def __str__(self) -> str:
        arguments = [value.name if value else "_" for value in self.inputs]
        arguments += [f"{name}={_show_attr(self.attrs[name])}" for name in self.given_attrs]
        return f"{', '.join(str(value or '_') for value in self.outputs)} = {self.op}({', '.join(arguments)})"


class PassReport(NamedTuple):
    """What one run of a pass did."""

    name: str
    matches: int  # How many changes it counted.
    misses: tuple[str, ...]  # Where its patterns came closest to matching, and why it declined.
    before: Graph  # The graph that it was given.
    after: Graph  # The graph that it made.

    def __str__(self) -> str:
        count = f"{self.name}: {self.matches} {'match' if self.matches == 1 else 'matches'}"
        return "\n  missed: ".join([count, *self.misses])

    def __repr__(self) -> str:
        return str(self)


class Graph(_native.Graph):
    """An immutable model, as `ferrule.load` returns it."""

    __slots__ = ()

    if TYPE_CHECKING:  # The native base class implements these.

        @property
        def context(self) -> Context:
            """The context that the graph belongs to."""

        @property
        def inputs(self) -> tuple[Value, ...]:
            """The graph's inputs, in order."""

        @property
        def outputs(self) -> tuple[Value, ...]:
            """The graph's outputs, in order. Each has the output's name, which may differ from that of its value."""

        @property
        def constants(self) -> tuple[Value, ...]:
            """The graph's constants, such as its weights."""

        @property
        def defaults(self) -> tuple[Value, ...]:
            """The constants that a caller may feed, as ONNX allows for an initializer that is also an input."""

        def value(self, name: str, /) -> Value:
            """Returns the value or output that has this name, or raises `NotFoundError`."""

        def _outputs(self) -> tuple[Value, ...]: ...
        def _nodes(self) -> tuple[Node, ...]: ...

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes in execution order. Each access builds the tuple again."""
        return self._nodes()

    @property
    def values(self) -> tuple[Value, ...]:
        """The inputs, the constants and the nodes' outputs. `value(name)` finds one by its name."""
        return (*self.inputs, *self.constants, *(value for node in self.nodes for value in node.outputs if value))

    @property
    def metadata(self) -> dict[str, str]:
        """A copy of the model's metadata."""
        return dict(self._metadata())

    def infer(self, inputs: Mapping[str, Any]) -> Graph:
        """Returns a copy in which the named inputs have more specific types, and all other types are inferred again.

        `inputs` maps a name to a shape, in which None keeps a dim as it is, or to an array whose shape and dtype the
        input takes.
        """
        if unknown := [name for name in inputs if name not in self.input_names]:
            known = ", ".join(f'"{name}"' for name in self.input_names)
            raise InvalidArgumentError(f'there is no input "{unknown[0]}"; the inputs are {known}')
        types = []
        for value in self.inputs:
            given = inputs.get(value.name)
            dtype = dtype_code(given.dtype) if hasattr(given, "dtype") else value.dtype_code  # type: ignore[union-attr]
            types.append((dtype, KINDS.index(value.kind), getattr(given, "shape", given)))
        return self._infer(types)

    def optimize(
        self,
        passes: Iterable[Pass] = (),
        *,
        default_passes: bool = True,
        disabled_passes: Iterable[str] = (),
        outputs: Iterable[str] = (),
        parameters: Iterable[str] = (),
        fed_defaults: Iterable[str] = (),
    ) -> Graph:
        """A copy after the clean-up passes and `passes`, each a name or a pair of a name and options.

        `outputs` names the values that are to be the outputs, intermediate ones too. `parameters` names constants
        that become inputs with an initial value, which a cached op holds and callers do not pass. `fed_defaults` names
        the entries of `defaults` that become inputs. The other entries become plain constants.
        """
        settings = _options.optimization(
            self.context, passes, default_passes, disabled_passes, outputs, parameters, fed_defaults
        )
        return self._optimize(settings)

    def explain(
        self, passes: Iterable[Pass] = (), *, default_passes: bool = True, disabled_passes: Iterable[str] = ()
    ) -> list[PassReport]:
        """Optimises as `optimize` does, and reports on each of `passes`. With none, it reports on the default ones."""
        settings = _options.optimization(self.context, passes, default_passes, disabled_passes, (), ())
        requested = {name for name, _ in settings["passes"]}
        reports = [PassReport(*report) for report in self._explain(settings)]
        return [report for report in reports if report.name in requested or not requested]

    def find(self, pattern: str) -> list[Match[Value, Node]]:
        """Returns the occurrences of a pattern in execution order, followed by its occurrences in subgraphs."""
        return [Match(*found) for found in self._find(pattern)]

    def cut(self, inputs: Iterable[str], outputs: Iterable[str]) -> Graph:
        """The part that computes the values named `outputs` from those named `inputs`."""
        loan = _native.Loan(self)
        loan.cut(*([loan.value(name) for name in _options.names(names)] for names in (inputs, outputs)))
        return cast("Graph", loan.finish())

    def save(self, path: Path, *, format: str = "", **options: Any) -> None:
        """Writes the format that is named, or else the one that the suffix stands for, with that format's options."""
        self._save(os.fsencode(path), format, _options.attributes(self.context, options))

    def __call__(self, *inputs: Any) -> Any:
        """Adds the graph's nodes to the one being traced or edited, and returns its output or a tuple of them."""
        editor = current_editor()
        if len(inputs) != len(self.inputs):
            raise InvalidArgumentError(f"{len(inputs)} values were given for the inputs {self.input_names}")
        values = [
            _convert.as_input(editor.context, x, f'input "{port.name}"', port.dtype_code)
            if has_no_dtype(x) and not is_traced(x)
            else as_value(x, f'input "{port.name}"')
            for port, x in zip(self.inputs, inputs)
        ]
        outputs = editor._add_graph(self, values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph is pickled as a .ferrule file. That stores parameters as constants, so their names are kept too."""
        import pickle
        import tempfile

        parameters = self._parameter_names()
        if any(f"{name}:next" in self.output_names for name in parameters):
            raise pickle.PicklingError("a graph that updates its parameters cannot be pickled; its cached op can")
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := f"{folder}/graph.ferrule")
            with open(path, "rb") as file:  # noqa: PTH123
                return _restore, (self.context, file.read(), parameters)

    def __str__(self) -> str:
        lines = [f"constant {value}" for value in self.constants]
        lines += [str(node) for node in self.nodes]
        returned = zip(self.output_names, self._outputs())
        lines.append("return " + ", ".join(n if n == value.name else f"{value.name} as {n}" for n, value in returned))
        body = "\n".join(lines).replace("\n", "\n  ")
        return f"graph({', '.join(map(str, self.inputs))}) {{\n  {body}\n}}"

    def __repr__(self) -> str:
        return f"<Graph ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"


def grad(graph: Graph, *, of: str, wrt: Iterable[str], seed: str = "") -> Graph:
    """A graph with the same inputs, whose outputs are followed by the gradient of `of` for each name in `wrt`.

    With `seed`, the gradients are vector-Jacobian products. `seed` names the value that weights the elements of `of`.
    If the graph has no value of that name, it becomes a new input.
    """
    return graph.optimize([("gradient", {"of": of, "wrt": _options.names(wrt), "seed": seed})], default_passes=False)


def _restore(context: Context, data: bytes, parameters: tuple[str, ...]) -> Graph:
    graph = cast("Graph", _native.load(context, data, False, "ferrule", {}))
    return graph.optimize(parameters=parameters, default_passes=False) if parameters else graph


def _show_attr(value: Any) -> str:
    if isinstance(value, Array):
        return f"<{value.dtype}{list(value.shape)}>"
    if isinstance(value, float):
        return f"{value:.7g}"
    return str(value) if isinstance(value, Graph) else repr(value)
