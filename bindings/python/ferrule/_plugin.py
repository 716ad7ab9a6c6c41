"""Plugins that are written in Python. The native module calls the methods of their definitions."""

from __future__ import annotations

import inspect
import keyword
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn, TypeVar, get_args, get_origin, overload

from ferrule import _convert, _native, _options
from ferrule._apply import active_editor
from ferrule._array import Array
from ferrule._catalog import ATTR_TYPES
from ferrule._context import Context, default_context
from ferrule._dims import RawType, Type, UnknownSizeError, raw_type, wrap_type
from ferrule._editor import Editor
from ferrule._errors import InvalidArgumentError, PluginError
from ferrule._graph import Graph
from ferrule._symbols import LiveNode
from ferrule._types import DTYPE_NAMES, KINDS, dtype_code

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

_OPTIONAL_PORT, _ANY_NUMBER = 1, 3  # FRL_PORT_* flags. A variadic port is also optional.
_REQUIRED_ATTR, _OPTIONAL_ATTR = 1, 2
_ATTR_NAMES = {bool: "int", int: "int", float: "float", str: "string", bytes: "bytes", Array: "array", Graph: "graph"}
_STAGES = ("on request", "clean-up", "lowering")  # In the order of the FRL_STAGE_* values.
_MAIN_GRAPH_ONLY, _BEFORE_CLEAN_UP, _CHANGES_SIGNATURE = 1, 4, 16  # FRL_PASS_*


class Plugin:
    """Ops and passes in Python, for prototyping. `ferrule.load_plugin` takes it, and replaces one of the same name.

    A function is its own schema: its docstring is the description, its positional parameters are the inputs, and its
    keyword-only ones are the attributes or options. Those take their type from their annotation or their default.
    """

    def __init__(self, name: str) -> None:
        """Makes an empty plugin. Its decorators add ops and passes to it."""
        self.name = name
        self.__module__ = sys._getframe(1).f_globals.get("__name__", "__main__")
        self._ops: dict[str, _Op] = {}
        self._passes: dict[str, _Pass] = {}

    def op(
        self,
        name: str,
        *,
        outputs: int = 1,
        dtypes: Iterable[Any] = (),
        pure: bool = False,
        infer: Function | None = None,
        gradient: Function | None = None,
    ) -> Callable[[F], F]:
        """Makes a function on NumPy arrays the kernel of the op `name`, such as "example::Softplus".

        Args:
            dtypes: The allowed dtypes. If any are given, all inputs and outputs must have the same dtype.
            pure: Whether equal inputs give equal outputs and nothing else happens, so nodes may be merged or folded.
            infer: Takes a `Type` for each input, and the attributes, and returns one for each output. Without it
                nothing is known of the outputs until the kernel has run.
            gradient: Takes a symbol for the gradient of each output, one for each input, and the attributes. Returns
                the gradient of each input. None stands for zero.
        """

        def define(kernel: F) -> F:
            self._ops[name] = _Op(name, kernel, outputs, dtypes, pure, kernel, infer, gradient, None)
            return kernel

        return define

    def composite(
        self, name: str, *, outputs: int = 1, dtypes: Iterable[Any] = (), pure: bool = False
    ) -> Callable[[F], F]:
        """Makes a function on symbols the op `name`. That alone gives it inference, a gradient and every device."""

        def define(function: F) -> F:
            self._ops[name] = _Op(name, function, outputs, dtypes, pure, None, None, None, function)
            return function

        return define

    @overload
    def graph_pass(self, function: F, /) -> F: ...

    @overload
    def graph_pass(self, /, **settings: Any) -> Callable[[F], F]: ...

    def graph_pass(self, function: Function | None = None, /, **settings: Any) -> Any:
        """Makes a function of an `Editor` a pass, under the function's name.

        Args:
            changes_signature: It may add, remove, rename, reorder and retype the main graph's inputs and outputs.
            main_graph_only: It does not run on subgraphs.
            before_clean_up: It runs before clean-up can remove or rename values.
            stage: "clean-up" or "lowering" makes it run by default, at the place that the number `order` gives.
        """
        if function is None:
            return partial(self.graph_pass, **settings)
        self._passes[function.__name__] = _Pass(function, function, **settings)
        return function

    def rewrite(self, pattern: str, **settings: Any) -> Callable[[F], F]:
        """Makes a function a pass that is one `Editor.rewrite`. The settings are those of `graph_pass`."""

        def define(replace: F) -> F:
            def body(editor: Editor, /, **options: Any) -> None:
                editor.rewrite(pattern, partial(replace, **options))

            self._passes[replace.__name__] = _Pass(replace, body, **settings)
            return replace

        return define

    def __reduce__(self) -> str:
        """A plugin is pickled by its module and its global name, as a function is."""
        for name, value in vars(sys.modules[self.__module__]).items():
            if value is self:
                return name
        raise pickle.PicklingError(f'the plugin "{self.name}" cannot be pickled: it is no global of its module')


class _Definition:
    """What ops and passes share: a description, and attributes."""

    def __init__(self, function: Function) -> None:
        self.doc = inspect.getdoc(function) or ""
        self.parameters = list(inspect.signature(function, eval_str=True).parameters.values())
        self.keywords: dict[str, str] = {}  # The parameter for each attribute.
        self.without_default: list[tuple[str, int, int]] = []
        defaults = {}
        for parameter in (p for p in self.parameters if p.kind == p.KEYWORD_ONLY):
            name = parameter.name[:-1] if keyword.iskeyword(parameter.name.removesuffix("_")) else parameter.name
            self.keywords[name] = parameter.name
            default, attr_type = parameter.default, _attr_type(parameter.annotation)
            if default is not parameter.empty and default is not None:
                defaults[name] = _as_floats(default) if attr_type in ("float", "floats") else default
            elif attr_type in ATTR_TYPES:
                flags = _OPTIONAL_ATTR if default is None else _REQUIRED_ATTR
                self.without_default.append((name, ATTR_TYPES.index(attr_type) + 1, flags))
            else:
                problem = "needs a default, or an annotation such as int, float, str or list[int]"
                raise InvalidArgumentError(f"the parameter {parameter.name} of {function.__name__} {problem}")
        self.defaults = _options.attributes(default_context(), defaults)

    def arguments(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return {parameter: attrs.get(name) for name, parameter in self.keywords.items()}


class _Pass(_Definition):
    def __init__(
        self,
        function: Function,
        body: Function,
        *,
        changes_signature: bool = False,
        main_graph_only: bool = False,
        before_clean_up: bool = False,
        stage: str = "on request",
        order: int = 0,
    ) -> None:
        super().__init__(function)
        if stage not in _STAGES:
            raise InvalidArgumentError(f'there is no stage "{stage}"; the stages are {", ".join(_STAGES)}')
        self.name, self.body, self.stage, self.order = function.__name__, body, _STAGES.index(stage), order
        requested = {
            _CHANGES_SIGNATURE: changes_signature,
            _MAIN_GRAPH_ONLY: main_graph_only,
            _BEFORE_CLEAN_UP: before_clean_up,
        }
        self.flags = sum(flag for flag, is_wanted in requested.items() if is_wanted)

    def run(self, loan: _native.Loan, options: dict[str, Any], depth: int, device: str | None) -> int:
        """Returns how many matches the pass has counted itself."""
        with Editor(loan, is_pass=True)._session() as editor:
            editor.depth, editor.device = depth, device
            self.body(editor, **self.arguments(options))
            return editor._match_count


class _Op(_Definition):
    def __init__(
        self,
        name: str,
        function: Function,
        output_count: int,
        dtypes: Iterable[Any],
        pure: bool,
        kernel: Function | None,
        inference: Function | None,
        gradient: Function | None,
        decomposition: Function | None,
    ) -> None:
        super().__init__(function)
        if output_count < 1:
            raise InvalidArgumentError("an op has at least one output")
        self.domain, _, self.name = name.rpartition("::")
        self.pure, self.kernel, self.inference = bool(pure), kernel, inference
        self.gradient, self.decomposition = gradient, decomposition

        codes = set(map(dtype_code, dtypes))
        accepts = (sum(1 << code for code in codes or DTYPE_NAMES), (1 << len(KINDS)) - 1, 1 if codes else 0)
        self.inputs = [
            (p.name, *accepts, _ANY_NUMBER if p.kind == p.VAR_POSITIONAL else _OPTIONAL_PORT * (p.default is None))
            for p in self.parameters
            if p.kind < p.KEYWORD_ONLY
        ]
        self.outputs = [(f"output{i}" if output_count > 1 else "output", *accepts, 0) for i in range(output_count)]

    def infer(self, loan: _native.Loan, inputs: Sequence[RawType | None], attrs: dict[str, Any]) -> list[RawType]:
        assert self.inference is not None
        types = [None if raw is None else wrap_type(loan, raw, _no_graph) for raw in inputs]
        try:
            with _outside_graphs():
                returned = self.inference(*self._padded(types), **self.arguments(attrs))
        except UnknownSizeError:  # Inference runs again for each execution plan, when the sizes are known.
            return [raw_type(loan, Type())] * len(self.outputs)
        results = _listed(returned, len(self.outputs), "infer")
        if not all(isinstance(result, Type) for result in results):
            raise PluginError(f"infer must return a ferrule.Type for each output, not {results}")
        return [raw_type(loan, result) for result in results]

    def run(self, context: Context, inputs: Sequence[Array | None], attrs: dict[str, Any]) -> list[_native.Array]:
        assert self.kernel is not None
        with _outside_graphs(), context.as_default():
            arrays = [x if x is None else x.scipy() if x.kind == "csr" else x.numpy() for x in inputs]
            returned = self.kernel(*self._padded(arrays), **self.arguments(attrs))
            results = enumerate(_listed(returned, len(self.outputs), "the kernel"))
            return [_convert.as_input(context, result, f"output {i}")._copy(context, "cpu") for i, result in results]

    def differentiate(self, loan: _native.Loan, node_address: int, output_grads: Sequence[int]) -> list[int]:
        assert self.gradient is not None
        with Editor(loan)._session() as editor:
            node = LiveNode(editor, node_address)
            inputs = self._padded(node.inputs)
            returned = self.gradient(*editor._symbols_at(output_grads), *inputs, **self.arguments(node.attrs))
            grads = _listed(returned, len(inputs), "the gradient")
            return [editor._address_of(grad) for grad in grads[: len(node.inputs)]]

    def decompose(self, loan: _native.Loan, node_address: int) -> list[int]:
        assert self.decomposition is not None
        with Editor(loan)._session() as editor:
            node = LiveNode(editor, node_address)
            returned = self.decomposition(*self._padded(node.inputs), **self.arguments(node.attrs))
            return [editor._address_of(result) for result in _listed(returned, len(self.outputs), "the function")]

    def _padded(self, inputs: list[Any]) -> list[Any]:
        """Appends None for each trailing optional input that is left out."""
        fixed = sum(port[-1] != _ANY_NUMBER for port in self.inputs)
        return inputs + [None] * (fixed - len(inputs))


def _listed(returned: Any, count: int, source: str) -> list[Any]:
    results = list(returned) if isinstance(returned, tuple) and not isinstance(returned, Type) else [returned]
    if len(results) != count:
        raise PluginError(f"{source} must return {count} {'value' if count == 1 else 'values'}, not {len(results)}")
    return results


@contextmanager
def _outside_graphs() -> Iterator[None]:
    """Suspends tracing. A kernel may be called during a trace, and the ops that it runs must not be recorded."""
    token = active_editor.set(None)
    try:
        yield
    finally:
        active_editor.reset(token)


def _no_graph(axis: int) -> NoReturn:
    raise InvalidArgumentError("inference cannot give a dim to an op")


def _attr_type(annotation: Any) -> str:
    arguments = [argument for argument in get_args(annotation) if argument not in (type(None), ...)]
    if get_origin(annotation) in (list, tuple, Sequence):
        return _attr_type(arguments[0]) + "s"
    return _attr_type(arguments[0]) if len(arguments) == 1 else _ATTR_NAMES.get(annotation, "")


def _as_floats(default: Any) -> Any:
    return [float(item) for item in default] if isinstance(default, list | tuple) else float(default)
