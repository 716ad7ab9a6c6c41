"""Ferrule's dtypes and storage kinds, and their NumPy counterparts."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ferrule._errors import UnsupportedError
from ferrule._native import DTYPE_CODES

DType = np.dtype[Any]
NDArray = np.ndarray[Any, DType]

CONTAINERS = ("sequence", "optional", "optional_sequence")  # The kinds that have no shape of their own.
MAPS = ("int_map", "string_map")
KINDS = ("dense", "csr", "row_sparse", *CONTAINERS, *MAPS)  # In the order of their codes.
UNKNOWN = 0
STRING = DTYPE_CODES["string"]
DTYPE_NAMES = {code: name for name, code in DTYPE_CODES.items()}


@cache
def numpy_dtype(code: int) -> DType:
    """Strings are objects, and the dtypes that NumPy lacks are those of the package ml_dtypes."""
    name = "object" if code == STRING else DTYPE_NAMES[code]
    dtype: DType = np.dtype(name if name in np.sctypeDict else getattr(import_module("ml_dtypes"), name))
    return dtype


def dtype_code(dtype: Any) -> int:
    """The code of a name such as "bfloat16", or of anything that `numpy.dtype` takes."""
    if isinstance(dtype, str) and dtype in DTYPE_CODES:
        return DTYPE_CODES[dtype]
    dtype = np.dtype(dtype)
    if dtype.kind in "OSTU":
        return STRING
    if dtype.name not in DTYPE_CODES:
        raise UnsupportedError(f"dtype {dtype} is not supported")
    return DTYPE_CODES[dtype.name]
