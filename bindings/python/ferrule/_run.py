"""Compiling and running."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from ferrule import _convert, _native, _options
from ferrule._array import Array
from ferrule._context import Context, or_default
from ferrule._errors import InvalidArgumentError, NotFoundError
from ferrule._files import Source, load
from ferrule._graph import Graph, Node
from ferrule._options import Pass
from ferrule._types import UNKNOWN

_MAX_VARIANTS = 4  # The limit is low because each variant of a cached op holds its own packed weights.


class Outputs(list[Array]):
    """What `CachedOp.run` returns: a list, in which an output can also be looked up by its name."""

    __slots__ = ("names",)
    names: tuple[str, ...]  # The name of each output, in order.

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return list.__getitem__(self, key)
        if key not in self.names:
            raise NotFoundError(f'there is no output "{key}"; the outputs are {", ".join(self.names)}')
        return list.__getitem__(self, self.names.index(key))

    def keys(self) -> tuple[str, ...]:
        """Returns the names of the outputs. This method also makes `dict(outputs)` work."""
        return self.names


class CachedOp(_native.CachedOp):
    """A compiled graph, which any number of threads may run at once.

    `op.run({"x": x})` gives the list of outputs. `op(x)` gives the one output, or a tuple of them. Both take
    `out` (arrays to write the outputs into), `state` (a `State`), `seed` (for random ops), `stream` (the handle of
    the device's stream to queue the work on, without waiting for it), `profile` (a `Profile`), `timeout` (in
    seconds) and `cancel` (a `CancelToken`).

    On the main thread, signal handlers run during a call, so Ctrl-C ends it.
    """

    __slots__ = ("_recipe", "_variants")
    _recipe: tuple[Any, ...]  # The arguments of `_compile`.
    # The same model, compiled to take some defaults as inputs. Each key holds their names. The oldest entry is first.
    _variants: dict[tuple[str, ...], CachedOp]

    if TYPE_CHECKING:  # The native base class implements these.

        @property
        def graph(self) -> Graph:
            """The graph after all passes."""

        def parameter(self, name: str, /) -> Array:
            """Returns the value of a parameter, as a read-only array in host memory."""

        def _export(self, model: Graph, state: _native.State | None) -> Graph: ...
        def run(
            self,
            inputs: Mapping[str, Any] | Sequence[Any] = (),
            *,
            out: Any = None,
            state: _native.State | None = None,
            seed: int | None = None,
            stream: int | None = None,
            profile: _native.Profile | None = None,
            timeout: float | None = None,
            cancel: _native.CancelToken | None = None,
        ) -> Outputs:
            """Runs the graph on inputs that are given by name or in order. `CachedOp` describes the keywords."""

    def create_state(self) -> State:
        """Makes a fresh `State`, to pass to calls as `state=`."""
        return State(self)

    def set_parameters(self, values: Mapping[str, Any]) -> None:
        """Sets the named parameters to copies of the values, atomically. Calls that are running keep the old values."""
        self._set_parameters(list(values), [self._array_for(name, value) for name, value in values.items()])

    def export(self, model: Graph, state: State | None = None) -> Graph:
        """Returns `model` with the current values of the parameters. Those that the graph updates come from `state`."""
        return self._export(model, state)

    def _variant_for(self, inputs: Any, has_state: bool) -> CachedOp:
        """The same model, compiled to take the defaults that `inputs` names. The native `run` calls this."""
        graph, settings, *rest = self._recipe
        if not isinstance(inputs, Mapping):
            return self
        taken = self.graph.input_names
        fed = tuple(value.name for value in graph.defaults if value.name in inputs and value.name not in taken)
        if not fed:
            return self
        if has_state or self.parameter_names:
            raise InvalidArgumentError(
                f"with a state or parameters, compile with fed_defaults={list(fed)} to feed those"
            )
        variant = self._variants.get(fed)
        if variant is None:
            variant = _compile(graph, settings | {"fed_defaults": [*settings["fed_defaults"], *fed]}, *rest)
            self._variants = dict([*self._variants.items(), (fed, variant)][-_MAX_VARIANTS:])
        return variant

    def _array_for(self, name: str, value: Any) -> _native.Array:
        """Converts `value` to an array for the parameter or input that is called `name`."""
        graph = self.graph
        if name in self.parameter_names:
            return _convert.as_input(graph.context, value, f'parameter "{name}"', self.parameter(name)._dtype)
        dtype, kind = next(((v.dtype_code, v.kind) for v in graph.inputs if v.name == name), (UNKNOWN, "dense"))
        return _convert.as_input(graph.context, value, f'input "{name}"', dtype, kind)

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling compiles the same graph with the same settings, and restores the values of the parameters."""
        return _compile, self._recipe, {name: self.parameter(name) for name in self.parameter_names} or None

    __setstate__ = set_parameters

    def __repr__(self) -> str:
        return f"<CachedOp on {self.device} of {self.graph!r}>"


class State(_native.State):
    """The values that persist between calls of one cached op. Only one call at a time may use a state."""

    __slots__ = ("_caches", "_ties", "op")

    if TYPE_CHECKING:  # The native base class implements this.

        def _get(self, name: str, /) -> Array: ...

    def __init__(self, op: CachedOp, source: State | None = None) -> None:
        """Makes a fresh state for `op`, or a copy of `source`. `op.create_state()` and `clone()` do the same."""
        super().__init__(op, source)
        self.op = op  # The cached op that this state is for.
        # These map the name of a tied input to the output that feeds it, and to the axis and capacity of its cache.
        self._ties: dict[str, str] = dict(source._ties) if source else {}
        self._caches: dict[str, tuple[int, int]] = dict(source._caches) if source else {}

    def tie(self, output: str, input: str, initial: Any) -> None:
        """Feeds `output` of each run to `input` of the next, starting from `initial`. Runs then leave `input` out."""
        self._tie(output, input, self.op._array_for(input, initial))
        self._ties[input] = output
        self._caches.pop(input, None)

    def reserve(self, input: str, axis: int, capacity: int) -> None:
        """Makes a tied input a cache that grows along `axis`, with room for `capacity` positions.

        The room doubles as needed. Runs append in place, and give None for the output that is tied to the input.
        """
        self._reserve(input, axis, capacity)
        self._caches[input] = (axis, capacity)

    def __getitem__(self, name: str) -> Array:
        """A copy of a parameter that the graph updates, or of a tied input."""
        return self._get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        """Copies `value` into a parameter that the graph updates, or into a tied input."""
        self._set(name, self.op._array_for(name, value))

    def clone(self) -> State:
        """Returns an independent copy of this state."""
        return State(self.op, self)

    def _values(self) -> dict[str, Array]:
        """Copies of the parameters that the graph updates, and of the tied inputs."""
        values = {}
        for name in [*self.op.parameter_names, *self._ties]:
            with suppress(NotFoundError):  # A parameter that the graph only reads.
                values[name] = self[name]
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        """The cached op is pickled too, and becomes the `op` of the unpickled state."""
        import pickle

        if node := next(_stateful_nodes(self.op.graph), None):
            raise pickle.PicklingError(f"the state cannot be pickled, as only its plugin can read that of {node.op}")
        scratch = self.clone()
        values = scratch._values()
        scratch.reset()
        ties = [(output, input, scratch[input]) for input, output in self._ties.items()]
        return _restore_state, (self.op, ties, self._caches, values)


def _stateful_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        schema = graph.context.schema(node.op)
        if schema is not None and schema.stateful:
            yield node
        for attr in node.attrs.values():
            if isinstance(attr, Graph):
                yield from _stateful_nodes(attr)


def _restore_state(
    op: CachedOp, ties: list[tuple[str, str, Array]], caches: dict[str, tuple[int, int]], values: dict[str, Array]
) -> State:
    state = State(op)
    for tie in ties:
        state.tie(*tie)
    for input, (axis, capacity) in caches.items():
        state.reserve(input, axis, capacity)
    for name, value in values.items():
        state[name] = value
    return state


def compile(
    graph: Graph | Source,
    *,
    device: str = "cpu",
    threads: int = 0,
    passes: Iterable[Pass] = (),
    optimize: bool = True,
    disabled_passes: Iterable[str] = (),
    outputs: Iterable[str] = (),
    parameters: Iterable[str] = (),
    fed_defaults: Iterable[str] = (),
    cpu_fallback: bool = True,
    max_plans: int = 0,
    max_frames: int = 0,
) -> CachedOp:
    """Optimises `graph` and makes it ready to run.

    Args:
        graph: A graph, or a model's path or bytes, which are loaded into the default context.
        device: A name with an optional index, such as "cuda:1".
        threads: How many threads a call may use. By default, the context's number.
        passes: The passes to run, in order. Each is a name, or a pair of a name and options.
        optimize: Whether the default passes run too.
        disabled_passes: Default passes to skip.
        outputs: The names of values to be the outputs, intermediate ones too.
        parameters: The names of constants that `set_parameters` may replace.
        fed_defaults: The names of `graph.defaults` that calls will feed. Without this, the first call that feeds a
            default by name compiles the graph again.
        cpu_fallback: Whether a node with no kernel on the device may run on the CPU.
        max_plans: How many input signatures keep their plans; by default 32.
        max_frames: How many arenas are kept for concurrent calls; by default 16.
    """
    graph = graph if isinstance(graph, Graph) else load(graph)
    settings = _options.optimization(
        graph.context, passes, optimize, disabled_passes, outputs, parameters, fed_defaults
    )
    return _compile(graph, settings, device, threads, max_plans, max_frames, cpu_fallback)


def _compile(*recipe: Any) -> CachedOp:
    op = cast("CachedOp", _native.compile(*recipe))
    op._recipe, op._variants = recipe, {}
    return op


def run_op(
    op: str,
    inputs: Sequence[Any] = (),
    attrs: Mapping[str, Any] | None = None,
    *,
    output_count: int = 1,
    seed: int | None = None,
    context: Context | None = None,
) -> list[Array]:
    """Runs one op, such as "Relu" or "com.example::Swish", at once. An input that is None is left out."""
    context = or_default(context)
    arrays = [None if x is None else _convert.as_input(context, x, f"input {i}") for i, x in enumerate(inputs)]
    return _native.run_op(context, op, arrays, _options.attributes(context, attrs or {}), output_count, seed)
