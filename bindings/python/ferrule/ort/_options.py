"""The options of sessions and runs. Those that only tune ONNX Runtime's speed or memory are kept and not used."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

import ferrule
from ferrule._context import Path
from ferrule.ort import errors
from ferrule.ort._values import OrtValue


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


# Entries that ask for something which Ferrule does not do, and whose absence a caller would notice.
_REFUSED_ENTRIES = {
    "session.set_denormal_as_zero": "1",
    "session.load_model_format": "ORT",
    "session.save_model_format": "ORT",
    "ep.context_enable": "1",
}


@dataclass(slots=True, eq=False)
class SessionOptions:
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict)
    _libraries: list[str] = field(default_factory=list)
    _initializers: dict[str, Any] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if _REFUSED_ENTRIES.get(key) == value:
            raise errors.NotImplemented(f"Ferrule does not support {key}={value}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"SessionOptions does not have configuration with key: {key}")
        return self._entries[key]

    def register_custom_ops_library(self, path: Path) -> None:
        """The session loads the library through the plugin ort_ops."""
        if not os.path.isfile(path):  # noqa: PTH113
            raise errors.Fail(f"Failed to load library {os.fspath(path)}: there is no such file")
        self._libraries.append(os.path.abspath(path))  # noqa: PTH100

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """The session takes a copy of `value` in the place of the model's own initializer."""
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        raise errors.NotImplemented("Ferrule keeps no denotations; use add_free_dimension_override_by_name")

    def has_providers(self) -> bool:
        return False


@dataclass(slots=True, eq=False)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict)
    _token: ferrule.CancelToken = field(default_factory=ferrule.CancelToken)

    @property
    def terminate(self) -> bool:
        """Setting it, from any thread, ends the runs that have these options."""
        return self._token.cancelled

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._token.cancelled = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"RunOptions does not have configuration with key: {key}")
        return self._entries[key]

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        raise errors.NotImplemented("Ferrule does not read ONNX Runtime's adapters; feed their weights as inputs")
