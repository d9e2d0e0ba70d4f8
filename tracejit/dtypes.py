"""Questions about dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.numpy import scalar_types
from tracejit.numpy.scalar_types import canonicalize_dtype
from tracejit.trace.boundary import publish
from tracejit.trace.dtypes import extended, prng_key
from tracejit.trace.errors import located

__all__ = [
    "canonicalize_dtype",
    "extended",
    "issubdtype",
    "itemsize_bits",
    "prng_key",
    "result_type",
    "scalar_type_of",
]


def issubdtype(a: Any, b: Any) -> bool:
    """Whether a dtype is, or belongs to, another or a category such as `floating` or `prng_key`."""
    return scalar_types.issubdtype(a, b)


def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """The promoted dtype of arrays, numbers and dtypes, and on request whether it is weak."""
    dtype, weak = scalar_types.result_kind("result_type", args)
    return (dtype, bool(weak)) if return_weak_type_flag else dtype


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


publish(globals())
