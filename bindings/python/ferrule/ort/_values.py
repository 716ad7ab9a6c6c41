"""ONNX Runtime's handle to a value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import ferrule
from ferrule._types import DType, dtype_code, numpy_dtype
from ferrule.ort import errors
from ferrule.ort._descriptions import tensor_type


def require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise errors.NotImplemented(f'ferrule.ort works on the CPU, not on "{device_type}"')


def dtype_of(element_type: Any) -> DType:
    """From one of NumPy's types, or from ONNX's number for one."""
    return numpy_dtype(element_type) if isinstance(element_type, int) else np.dtype(element_type)


class OrtValue:
    """Holds a NumPy array, whose memory it shares, or the list or dict that stands for a sequence or a map."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Any, /, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """Wraps an array. It is copied only if it is not C-contiguous."""
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Any, /, onnx_element_type: int) -> OrtValue:
        """Wraps an array, and reads its bytes as the type that has this number in ONNX."""
        return cls(np.asarray(data, order="C").view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Makes an array of zeros. `element_type` is a NumPy type, or ONNX's number for a type."""
        require_cpu(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """Shares the host memory of any object that has `__dlpack__`."""
        return cls(np.asarray(ferrule.from_dlpack(data)))

    def numpy(self) -> Any:
        """Returns the array, list or dict that is held, with no copy."""
        return self._value

    def shape(self) -> list[int]:
        """Returns the size of each axis."""
        return list(self._value.shape)

    def element_type(self) -> int:
        """Returns ONNX's number for the type of the elements."""
        return dtype_code(self._value.dtype)

    def data_type(self) -> str:
        """Returns the type in ONNX's notation, such as "tensor(float)"."""
        return tensor_type(self.element_type())

    def data_ptr(self) -> int:
        """Returns the address of the first element."""
        return int(self._value.ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        """Returns the number of bytes that the elements take."""
        return int(self._value.nbytes)

    def device_name(self) -> str:
        """Returns "cpu"."""
        return "cpu"

    def has_value(self) -> bool:
        """Returns False for an optional value that is empty."""
        return self._value is not None

    def is_tensor(self) -> bool:
        """Returns whether an array is held."""
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Returns whether a list is held."""
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        """Returns False."""
        return False

    def update_inplace(self, data: Any) -> None:
        """Copies `data`, which must have the same dtype and number of elements, into the array."""
        np.copyto(self._value, np.asarray(data).reshape(self._value.shape), casting="no")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._value, dtype) if copy is None else np.array(self._value, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._value.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._value.__dlpack_device__()
