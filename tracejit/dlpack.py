"""Sharing memory with other array libraries."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.numpy.interop import dlpack
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import publish
from tracejit.trace.errors import located

__all__ = ["from_dlpack", "is_supported_dtype"]


def from_dlpack(external_array: Any, device: Any = None, copy: bool | None = None) -> Array:
    """An Array that borrows the memory of another library's array, as `numpy.from_dlpack` makes it."""
    return dlpack.from_dlpack(external_array, device=device, copy=copy)


def is_supported_dtype(dtype: Any) -> bool:
    """Whether an array of this dtype can cross DLPack."""
    if dtype is None:
        raise located(TypeError, "is_supported_dtype: expected a dtype, but got None.")
    return np.dtype(dtype) in dtypes.ARITHMETIC


publish(globals())
