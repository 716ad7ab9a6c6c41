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
    """`ORT_DISABLE_ALL` turns Ferrule's default passes off. Every other level runs all of them."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """The values of `SessionOptions.execution_mode`, which has no effect in Ferrule."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """The values of `SessionOptions.execution_order`, which has no effect in Ferrule."""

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
    """The options of a session. The attributes from `enable_cpu_mem_arena` onwards are accepted and ignored."""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    intra_op_num_threads: int = 0  # How many threads a run may use. 0 means the context's number.
    optimized_model_filepath: str = ""  # If it is set, the session saves the optimised model there, as ONNX.
    enable_profiling: bool = False  # Whether to profile runs until `InferenceSession.end_profiling`.
    profile_file_prefix: str = "onnxruntime_profile_"  # The start of the profile's path.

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
        """Stores an entry. Most have no effect, and a few that Ferrule cannot honour raise `errors.NotImplemented`.

        "ferrule.plugins" lists plugins to load, separated by colons. "ferrule.passes" lists passes to run, separated by
        semicolons.
        """
        if _REFUSED_ENTRIES.get(key) == value:
            raise errors.NotImplemented(f"Ferrule does not support {key}={value}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Returns a stored entry, or raises `RuntimeError`."""
        if key not in self._entries:
            raise RuntimeError(f"SessionOptions does not have configuration with key: {key}")
        return self._entries[key]

    def register_custom_ops_library(self, path: Path) -> None:
        """Makes the session load a custom-op library of ONNX Runtime's, through the plugin `ort_ops`."""
        if not os.path.isfile(path):  # noqa: PTH113
            raise errors.Fail(f"Failed to load library {os.fspath(path)}: there is no such file")
        self._libraries.append(os.path.abspath(path))  # noqa: PTH100

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """The session takes a copy of `value` in the place of the model's own initializer."""
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Calls `add_initializer` for each name and value."""
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the size of the inputs' symbolic dim that has this name."""
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        """Raises `errors.NotImplemented`. Use `add_free_dimension_override_by_name` instead."""
        raise errors.NotImplemented("Ferrule keeps no denotations; use add_free_dimension_override_by_name")

    def has_providers(self) -> bool:
        """Returns False."""
        return False


@dataclass(slots=True, eq=False)
class RunOptions:
    """The options of a run. Only `terminate` has an effect; the others are accepted and ignored."""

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
        """Stores an entry, which has no effect on runs."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """Returns a stored entry, or raises `RuntimeError`."""
        if key not in self._entries:
            raise RuntimeError(f"RunOptions does not have configuration with key: {key}")
        return self._entries[key]

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        """Raises `errors.NotImplemented`. Feed the adapter's weights as inputs instead."""
        raise errors.NotImplemented("Ferrule does not read ONNX Runtime's adapters; feed their weights as inputs")
