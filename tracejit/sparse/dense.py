"""Operations between a sparse matrix, given as values and a pattern, and dense arrays."""

from __future__ import annotations

import math
from typing import Any

from tracejit.numpy.conversion import asarray
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.manipulation.shapes import moveaxis
from tracejit.numpy.operands import cast, promoted, shape_of
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.indexing import gather
from tracejit.primitives.views import reshaped
from tracejit.sparse.grouping import added_at
from tracejit.sparse.kernels import take_rows
from tracejit.sparse.patterns import Fixed, Pattern
from tracejit.sparse.validation import refuse_if
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.tracing.tracer import full


def to_dense(data: Array, pattern: Pattern) -> Array:
    flat = full(0, (math.prod(pattern.shape),), data.dtype)
    return reshaped(added_at(flat, data, pattern.keys()), pattern.shape)


def diagonal(data: Array, pattern: Pattern, k: int) -> Array:
    rows, columns = pattern.shape
    size = max(min(rows + min(k, 0), columns - max(k, 0)), 0)
    result = full(0, (size,), data.dtype)
    if not size:
        return result
    if isinstance(pattern, Fixed):
        entries, places = pattern.diagonal(k)
        values = take_rows(data, entries)
        return values if places is None else added_at(result, values, places)
    row, col = pattern.coordinates()
    return added_at(result, data, where((col - row == k) & (row < rows), row if k >= 0 else col, size))


def at_entries(name: str, x: Any, pattern: Pattern) -> Any:
    """What `x` holds at each entry once it is broadcast to the matrix. A number stays a number."""
    shape = shape_of(x)
    if not shape:
        return x
    sizes = (1,) * (2 - len(shape)) + shape
    refuse_if(
        len(sizes) > 2 or any(size not in (1, own) for size, own in zip(sizes, pattern.shape)),
        f"{name}: cannot broadcast the shape {shape} to the sparse matrix's {pattern.shape}.",
    )
    x, at = reshaped(asarray(x), sizes), [cast(index, dtypes.INT64) for index in pattern.coordinates()]
    return gather(x, *at, axes=(0, 1), sizes=(1, 1)).reshape(-1) if x.size else full(1, (), x.dtype)


def sums_along(data: Array, pattern: Pattern, axis: int) -> Array:
    """The sums along an axis, as one column."""
    if data.dtype in dtypes.COMPLEX:  # times a complex 1, an infinity would give a NaN
        return make_complex(sums_along(data.real, pattern, axis), sums_along(data.imag, pattern, axis))
    data = cast(data, data[:0].sum().dtype)
    return pattern.times(data, full(1, (pattern.shape[axis], 1), data.dtype), transposed=axis == 0)


def product(name: str, data: Array, pattern: Pattern, x: Any, on_left: bool) -> Array:
    """`matrix @ x`, or with `on_left` `x @ matrix`. The other axes of `x` become columns."""
    data, x = promoted(name, data, x, borrow=True)
    axis = x.ndim - 1 if on_left else max(x.ndim - 2, 0)
    others = x.shape[:axis] + x.shape[axis + 1 :]
    y = pattern.times(data, reshaped(moveaxis(x, axis, 0), (x.shape[axis], math.prod(others))), on_left)
    return moveaxis(reshaped(y, (len(y), *others)), 0, axis)
