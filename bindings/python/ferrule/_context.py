"""Contexts, and the one that is used when none is named."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, cast
from weakref import WeakValueDictionary

from ferrule import _native
from ferrule._catalog import FormatInfo, OpInfo, PassInfo, PluginInfo
from ferrule._errors import NotFoundError

Path = str | os.PathLike[str]


class PythonPlugin(Protocol):
    """What a context needs from a `ferrule.Plugin`. The native module reads the definitions of its ops and passes."""

    name: str

    @property
    def _ops(self) -> Mapping[str, object]: ...

    @property
    def _passes(self) -> Mapping[str, object]: ...


class _Record:
    """The Python state of a native context. All `Context` objects that wrap that native context share it."""

    def __init__(self, threads: int, memory_limit: int, autoload: bool) -> None:
        self.options: dict[str, Any] = {"threads": threads, "memory_limit": memory_limit, "autoload": autoload}
        # Maps each plugin's name to its path or object, and to the `override` argument that it was loaded with.
        self.plugins: dict[str, tuple[str | PythonPlugin, bool]] = {}
        self.schemas: dict[str, OpInfo] = {}
        self.functions: dict[str, Any] = {}

    def forget_ops(self) -> None:
        self.schemas, self.functions = {}, {}


_records: WeakValueDictionary[int, _Record] = WeakValueDictionary()
_defaults: dict[None, Context] = {}
_chosen: ContextVar[Context | None] = ContextVar("context", default=None)


class Context(_native.Context):
    """Owns a registry of plugins, a thread pool and a memory limit. It logs to the logger "ferrule"."""

    __slots__ = ()

    if TYPE_CHECKING:  # The native base class implements these.

        def ops(self) -> tuple[OpInfo, ...]:
            """Returns the schemas of the ops that are loaded."""

        def passes(self) -> tuple[PassInfo, ...]:
            """Describes the passes that are loaded."""

        def formats(self) -> tuple[FormatInfo, ...]:
            """Describes the file formats that are loaded."""

        def plugins(self) -> tuple[PluginInfo, ...]:
            """Describes the plugins that are loaded."""

    def __init__(self, *, threads: int = 0, memory_limit: int = 0, autoload: bool = True) -> None:
        """Makes a context that has the built-in ops, passes and formats.

        Args:
            threads: The default for cached ops. 0 means one for each CPU that the process may use.
            memory_limit: The most bytes that the context may allocate. 0 means no limit.
            autoload: Whether Ferrule's own plugins load themselves when a model needs their ops.
        """
        record = _Record(threads, memory_limit, autoload)
        super().__init__(threads, memory_limit, autoload, record)
        _records[self._address] = record

    @property
    def _record(self) -> _Record:
        return _records[self._address]

    def load_plugin(self, library: Path | PythonPlugin, *, override: bool = False) -> str:
        """Loads a plugin, and returns the name that it gives itself.

        `library` is a path, a `Plugin`, or a name. A name refers to a library on FERRULE_PLUGIN_PATH, a first-party
        plugin, or a plugin that a wheel has installed. With `override`, the plugin may replace ops, passes, formats
        and devices that another plugin provides.
        """
        record = self._record
        source: str | PythonPlugin
        if not hasattr(library, "_ops"):
            name = self._load_library(library, override)
            source = next(plugin.path for plugin in self.plugins() if plugin.name == name)
        else:
            source = cast("PythonPlugin", library)
            name = source.name
            if name in record.plugins and not isinstance(record.plugins[name][0], str):
                self.unload_plugin(name)
            _native.add_plugin(self, source, override)
        record.plugins[name] = (source, override)
        record.forget_ops()
        return name

    def _load_library(self, library: Path, override: bool) -> str:
        if not isinstance(library, str):  # A path object drops a leading "./", and would pass for a name.
            library = os.fsdecode(os.path.abspath(library))  # noqa: PTH100
        try:
            return self._load_plugin(os.fsencode(library), override)
        except NotFoundError:
            for folder in wheel_plugin_folders() if "/" not in library else ():
                if os.path.isfile(path := f"{folder}/{library}.so"):  # noqa: PTH113
                    return self._load_plugin(os.fsencode(path), override)
            raise

    def unload_plugin(self, name: str) -> None:
        """Unregisters what a plugin provides. Graphs and cached ops that already use the plugin keep working."""
        self._unload_plugin(name)
        self._record.plugins.pop(name, None)
        self._record.forget_ops()

    def schema(self, op: str) -> OpInfo | None:
        """The newest version of an op such as "Relu" or "com.example::Swish", if a loaded plugin provides it."""
        schemas = self._record.schemas
        if op not in schemas and (found := self._find_op(*op.rpartition("::")[::2])):
            schemas[op] = found
        return schemas.get(op)

    @contextmanager
    def as_default(self) -> Iterator[Context]:
        """Makes this the default context of the present thread or task, for one block."""
        token = _chosen.set(self)
        try:
            yield self
        finally:
            _chosen.reset(token)

    def __reduce__(self) -> tuple[Any, ...]:
        """The default context is unpickled as the default context of that process, and any other as a new context.

        In both cases, unpickling loads the same plugins.
        """
        options = None if self == _defaults.get(None) else self._record.options
        return _restore, (options, dict(self._record.plugins))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self._address == other._address

    def __hash__(self) -> int:
        return hash(self._address)


def _restore(options: dict[str, Any] | None, plugins: dict[str, tuple[str | PythonPlugin, bool]]) -> Context:
    context = _process_default() if options is None else Context(**options)
    for name, (source, override) in plugins.items():
        if name not in context._record.plugins:
            context.load_plugin(source, override=override)
    return context


def wheel_plugin_folders() -> list[str]:
    """Returns the folders in which installed wheels keep their plugin libraries."""
    folders = (os.path.abspath(os.path.join(entry, "ferrule_plugins")) for entry in sys.path)  # noqa: PTH100, PTH118
    return list(filter(os.path.isdir, folders))


def _process_default() -> Context:
    # `setdefault` is atomic. A lock would not do, because a fork could copy it while another thread holds it.
    return _defaults.get(None) or _defaults.setdefault(None, Context())


def default_context() -> Context:
    """The context of every function that is given none. It is made on first use; see also `Context.as_default`."""
    return _chosen.get() or _process_default()


def or_default(context: Context | None) -> Context:
    return context or default_context()


def load_plugin(library: Path | PythonPlugin, *, override: bool = False) -> str:
    """`Context.load_plugin` on the default context."""
    return default_context().load_plugin(library, override=override)


def unload_plugin(name: str) -> None:
    """`Context.unload_plugin` on the default context."""
    default_context().unload_plugin(name)
