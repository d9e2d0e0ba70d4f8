"""Indices as the `gather` and `scatter` primitives take them: int64 values, counted from the front."""

from __future__ import annotations

from tracejit.numpy.operands import cast, constant
from tracejit.primitives import elementwise, views
from tracejit.primitives.indexing import gather
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.dtypes import INT64


def positions(count: int, start: int = 0, step: int = 1) -> Array:
    """`count` int64 values from `start`, `step` apart: `arange` with no checks."""
    result = views.iota(shape=(count,), axis=0)
    result = result if step == 1 else result * step
    return result if start == 0 else result + start


def as_index(index: Array) -> Array:
    """Integers as int64. A uint64 beyond that range saturates, so it stays out of bounds."""
    if index.dtype == dtypes.UINT64:
        index = elementwise.minimum(index, constant(dtypes.extremes(INT64)[1], index))
    return cast(index, INT64)


def non_negative_index(index: Array, size: int) -> Array:
    """`as_index`, with negative indices counted from the end of an axis of this size."""
    start = as_index(index)
    return start if index.dtype in dtypes.UNSIGNED else elementwise.select(start < 0, start + size, start)


def gather_along_axis(x: Array, index: Array, axis: int) -> Array:
    """`take_along_axis` for an int64 `index` that has the result's shape. One out of bounds is clamped."""
    axes = tuple(n for n in range(x.ndim) if n == axis or x.shape[n] > 1)
    starts = [index if n == axis else views.iota(shape=index.shape, axis=n) for n in axes]
    return views.reshaped(gather(x, *starts, axes=axes, sizes=(1,) * len(axes)), index.shape)


def gather_rows(x: Array, index: Array) -> Array:
    """`x[index]` for an int64 `index`. One out of bounds is clamped."""
    return views.reshaped(gather(x, index, axes=(0,), sizes=(1,)), index.shape + x.shape[1:])
