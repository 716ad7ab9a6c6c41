"""Ferrule: a small tensor-graph runtime whose ops, passes, devices and formats are plugins."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ferrule._array import Array, from_dlpack
from ferrule._catalog import AttrInfo, FormatInfo, OpInfo, PassInfo, PluginInfo, PortInfo
from ferrule._context import Context, default_context, load_plugin, unload_plugin
from ferrule._errors import (
    AlreadyExistsError,
    CancelledError,
    CorruptError,
    Error,
    FailedError,
    FileError,
    InvalidArgumentError,
    NotFoundError,
    OutOfMemoryError,
    PluginError,
    TimedOutError,
    UnsupportedError,
)
from ferrule._files import load, load_arrays, save_arrays
from ferrule._graph import Graph, Node, PassReport, Value, grad
from ferrule._matches import Decline, Match
from ferrule._native import VERSION as __version__
from ferrule._native import CancelToken
from ferrule._profile import Profile, ProfileRow
from ferrule._run import CachedOp, Outputs, State, compile, run_op

if TYPE_CHECKING:
    from ferrule import ops, training
    from ferrule._dims import Dim, Type
    from ferrule._editor import Editor, constant, trace
    from ferrule._paths import cmake_dir, onnxruntime_library
    from ferrule._plugin import Plugin
    from ferrule._symbols import LiveNode, Symbol
else:
    # What running a model does not need is imported on first use.
    _LATER = {
        "_dims": ("Dim", "Type"),
        "_editor": ("Editor", "constant", "trace"),
        "_paths": ("cmake_dir", "onnxruntime_library"),
        "_plugin": ("Plugin",),
        "_symbols": ("LiveNode", "Symbol"),
    }

    def __getattr__(name: str) -> Any:
        if name in ("ops", "training"):
            return import_module(f"ferrule.{name}")
        for module, names in _LATER.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"ferrule.{module}"), name))
        raise AttributeError(f"module 'ferrule' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AlreadyExistsError",
    "Array",
    "AttrInfo",
    "CachedOp",
    "CancelToken",
    "CancelledError",
    "Context",
    "CorruptError",
    "Decline",
    "Dim",
    "Editor",
    "Error",
    "FailedError",
    "FileError",
    "FormatInfo",
    "Graph",
    "InvalidArgumentError",
    "LiveNode",
    "Match",
    "Node",
    "NotFoundError",
    "OpInfo",
    "OutOfMemoryError",
    "Outputs",
    "PassInfo",
    "PassReport",
    "Plugin",
    "PluginError",
    "PluginInfo",
    "PortInfo",
    "Profile",
    "ProfileRow",
    "State",
    "Symbol",
    "TimedOutError",
    "Type",
    "UnsupportedError",
    "Value",
    "__version__",
    "cmake_dir",
    "compile",
    "constant",
    "default_context",
    "from_dlpack",
    "grad",
    "load",
    "load_arrays",
    "load_plugin",
    "onnxruntime_library",
    "ops",
    "run_op",
    "save_arrays",
    "trace",
    "training",
    "unload_plugin",
]
