"""Inputs and outputs that are bound once for many runs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.ort._values import OrtValue, dtype_of, require_cpu


def _at_address(address: int, element_type: Any, shape: Sequence[int]) -> Any:
    dtype = dtype_of(element_type)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class IOBinding:
    """Inputs and outputs that are bound once for many runs. They must be in host memory."""

    def __init__(self, session: Any) -> None:
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, Any] = {}  # None where each run makes a new array.
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Binds an input to an array, with no copy."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Binds an input to the array that an `OrtValue` holds."""
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Binds an input to the memory at `buffer_ptr`, which the caller must keep alive."""
        require_cpu(device_type)
        self._inputs[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Binds an output to the memory at `buffer_ptr`. Without that, each run makes a new array."""
        require_cpu(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise ValueError("`element_type` and `shape` are to be provided if pre-allocated memory is provided")
        else:
            self._targets[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Makes each run write an output into the array that an `OrtValue` holds."""
        self._targets[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        """Returns the outputs of the last run, in the order in which they were bound."""
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Returns copies of the last run's outputs, as NumPy arrays."""
        return [output.numpy().copy() for output in self._outputs]

    def clear_binding_inputs(self) -> None:
        """Unbinds all inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Unbinds all outputs, and drops those of the last run."""
        self._targets, self._outputs = {}, []

    def synchronize_inputs(self) -> None:
        """Does nothing, because on the CPU there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs  # This method does nothing either.
