"""ONNX Runtime's Python API on Ferrule: `import ferrule.ort as ort`. It does not need ONNX Runtime."""

import logging
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import ferrule
from ferrule.ort import errors
from ferrule.ort._binding import IOBinding
from ferrule.ort._descriptions import ModelMetadata, NodeArg
from ferrule.ort._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ferrule.ort._session import PROVIDER, InferenceSession, set_seed
from ferrule.ort._values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "errors",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "set_default_logger_severity",
    "set_seed",
]

__version__ = "1.32.0"  # The release whose behaviour this follows. Packages choose their code by it.


def install() -> None:
    """Makes `import onnxruntime` give this module. Call it before importing the packages that should use Ferrule."""
    this = sys.modules[__name__]
    if sys.modules.get("onnxruntime", this) is not this:
        raise ferrule.AlreadyExistsError(
            "onnxruntime has been imported already; call ferrule.ort.install() before that"
        )
    # Packages import the classes and the errors from these inner modules too.
    capi = _module("onnxruntime.capi", __path__=[])
    names = {name: getattr(this, name) for name in __all__} | {name: getattr(errors, name) for name in errors.__all__}
    for inner in ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection"):
        setattr(capi, inner, _module(f"onnxruntime.capi.{inner}", **names))
    vars(this)["capi"] = capi
    sys.modules["onnxruntime"] = this


def _module(name: str, **members: Any) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None))
    return module


def get_available_providers() -> list[str]:
    """Returns `["CPUExecutionProvider"]`."""
    return [PROVIDER]


get_all_providers = get_available_providers  # Another name for the same function.


def get_device() -> str:
    """Returns "CPU"."""
    return "CPU"


def get_version_string() -> str:
    """Returns the release of ONNX Runtime whose behaviour this module follows."""
    return __version__


def get_build_info() -> str:
    """Returns "Ferrule" and its version."""
    return f"Ferrule {ferrule.__version__}"


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the logger "ferrule": 0 is verbose, 1 info, 2 warning, 3 error and 4 fatal."""
    if not 0 <= severity <= 4:
        raise RuntimeError("Invalid logging severity. 0:Verbose, 1:Info, 2:Warning, 3:Error, 4:Fatal")
    logging.getLogger("ferrule").setLevel(logging.DEBUG + 10 * severity)


def _do_nothing(*_arguments: Any, **_keywords: Any) -> None:
    """Ferrule has no verbosity, no telemetry and no libraries to preload."""


set_default_logger_verbosity = disable_telemetry_events = enable_telemetry_events = preload_dlls = _do_nothing
