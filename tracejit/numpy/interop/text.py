"""Arrays as text, and arrays from text, raw files and iterators. NumPy does the work."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tracejit.numpy.conversion import chosen_dtype
from tracejit.numpy.operands import ArrayLike
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import current_trace


def array_repr(
    arr: ArrayLike,
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
) -> str:
    """`repr(arr)`, under these print options."""
    with np.printoptions(linewidth=max_line_width, precision=precision, suppress=suppress_small):
        return repr(arr)


def array_str(
    a: ArrayLike,
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
) -> str:
    """`str(a)`, under these print options."""
    with np.printoptions(linewidth=max_line_width, precision=precision, suppress=suppress_small):
        return str(a)


def fromstring(string: str, dtype: Any = float, count: int = -1, *, sep: str) -> Array:
    """A vector of the numbers in a text, between which `sep` stands."""
    return to_array(np.fromstring(string, chosen_dtype("fromstring", dtype), count, sep=sep), "fromstring")


def _refuse_trace(name: str) -> None:
    if current_trace.get() is not None:
        problem = "a traced function would read its source only once. Call it outside, and pass the result."
        raise located(TypeError, f"{name}: {problem}")


def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1) -> Array:
    """A vector of the first `count` numbers that an iterable gives, or of all. It cannot be traced."""
    _refuse_trace("fromiter")
    return to_array(np.fromiter(iter, dtypes.canonical(dtype, "fromiter"), count), "fromiter")


def fromfile(file: Any, dtype: Any = float, count: int = -1, sep: str = "", offset: int = 0) -> Array:
    """A vector from a file of raw bytes, or of text if there is a `sep`. It cannot be traced.

    Here `float` means float64, as in NumPy, not the default float.
    """
    _refuse_trace("fromfile")
    return to_array(np.fromfile(file, dtype, count, sep, offset), "fromfile")
