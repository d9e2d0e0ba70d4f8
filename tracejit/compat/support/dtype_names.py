"""The rest of `jax.dtypes`, and the small dtypes that can be named but not computed in."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from tracejit.numpy import scalar_types
from tracejit.trace import dtypes
from tracejit.trace.errors import located

SMALL_TYPES = {
    name: scalar_types.ScalarType(np.dtype(getattr(ml_dtypes, name)))
    for name in dir(ml_dtypes)
    if name.startswith(("float4", "float6", "float8", "int", "uint"))
}


class ExtendedDType:
    """The base of a library's own dtypes. No array can have one."""


def itemsize_bits(dtype: Any) -> int:
    """How many bits an element has, which may be fewer than a byte's."""
    if dtype is None:
        raise located(ValueError, "itemsize_bits: expected a dtype, but got None.")
    if scalar_types.issubdtype(dtype, np.integer):
        return scalar_types.iinfo(np.dtype(dtype)).bits
    if scalar_types.issubdtype(dtype, np.floating):
        return scalar_types.finfo(np.dtype(dtype)).bits
    return 8 * np.dtype(dtype).itemsize


def scalar_type_of(x: Any) -> type:
    """Which of bool, int, float and complex the elements of an array, or of a dtype, are like."""
    dtype = x.dtype if hasattr(x, "dtype") else x if isinstance(x, np.dtype | type | str) else type(x)
    for category, python in (np.bool_, bool), (np.integer, int), (np.floating, float), (np.inexact, complex):
        if scalar_types.issubdtype(dtype, category):
            return python
    raise located(TypeError, f"scalar_type_of: expected numbers, but got {x!r}.")


def supports_inf(dtype: Any) -> bool:
    """Whether a dtype has infinities."""
    with np.errstate(all="ignore"):
        is_float = scalar_types.issubdtype(dtype, np.inexact)
        return is_float and bool(np.isinf(np.array(np.inf).astype(np.dtype(dtype))))


def is_supported_dtype(dtype: Any) -> bool:
    """Whether an array of this dtype can cross DLPack."""
    if dtype is None:
        raise located(TypeError, "is_supported_dtype: expected a dtype, but got None.")
    return np.dtype(dtype) in dtypes.ARITHMETIC
