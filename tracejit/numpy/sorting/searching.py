"""Finding elements: those that are not zero, those that a mask picks, or places in a sorted vector."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tracejit.numpy import blocks
from tracejit.numpy.arguments import is_sequence, refuse_out, require_choice, require_rank, static_shape
from tracejit.numpy.conversion import asarray
from tracejit.numpy.elementwise import logic
from tracejit.numpy.index_values import positions
from tracejit.numpy.indexing.selection import take, unravel_index
from tracejit.numpy.indexing.update_values import replacement_values
from tracejit.numpy.indexing.updates import write
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.manipulation.shapes import atleast_1d, flat_or_along, ravel
from tracejit.numpy.operands import ArrayLike, as_bool, broadcasted, cast, shape_of
from tracejit.numpy.reducing.reductions import count_nonzero
from tracejit.primitives import views
from tracejit.primitives.views import move_axis, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

_WIDEST_ROW = 1 << 14
"""The running counts within a row must fit int16."""
_SPARSE_RATIO = 64
"""Searching by rows pays if a huge mask has this many elements for each index wanted."""


def _first_by_cumsum(mask: Array, count: int) -> Array:
    """The first `count` indices at which a vector is true, padded with -1."""
    slots = logic.where(mask, mask.cumsum() - 1, count)
    found = full(-1, (count,), dtypes.INT64)
    return write("nonzero", "set", found, slots, positions(mask.size), unique=True, mode="drop", wrap=False)


def _first_by_rows(mask: Array, count: int) -> Array:
    """`_first_by_cumsum` with no int64 for each element: it finds a row of the mask, then the column."""
    width = min(2 * math.isqrt(mask.size // count), _WIDEST_ROW)
    rows = views.pad(mask, padding=((0, -mask.size % width, 0),)).reshape(-1, width)
    ends, numbers = count_nonzero(rows, 1).cumsum(), positions(count)
    row = searchsorted(ends, numbers, "right")
    earlier = cast(numbers - logic.where(row > 0, take(ends, row - 1, mode="clip"), 0), dtypes.INT16)
    running = take(rows, row, 0, mode="clip").cumsum(1, dtypes.INT16)
    return logic.where(row < len(rows), row * width + count_nonzero(running <= earlier[:, None], 1), -1)


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    """The positions of the nonzero elements: one vector for each axis.

    A traced array needs `size`. The vectors are truncated to it, or padded with `fill_value`, or 0.
    """
    mask = as_bool("nonzero", a)
    require_rank("nonzero", mask, 1)
    if size is None:
        return tuple(map(asarray, mask.concretize("nonzero() without size=").nonzero()))
    (size,) = static_shape("nonzero", (size,))
    fills = fill_value if is_sequence(fill_value) else [0 if fill_value is None else fill_value] * mask.ndim
    if len(fills) != mask.ndim:
        raise located(ValueError, f"nonzero: expected 1 or {mask.ndim} fill values, but got {len(fills)}.")
    shape = [max(length, 1) for length in mask.shape]  # an empty mask gives only fill values
    are_few = mask.size > blocks.HUGE and 0 < _SPARSE_RATIO * size <= mask.size
    flat = (_first_by_rows if are_few else _first_by_cumsum)(ravel(mask), size)
    return tuple(logic.where(flat < 0, fill, found) for fill, found in zip(fills, unravel_index(flat, shape)))


def where(
    condition: ArrayLike,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """`x` where the condition holds and `y` elsewhere. The other branch adds nothing to any derivative.

    With the condition alone, this is `nonzero`.
    """
    if x is None and y is None:
        return nonzero(condition, size=size, fill_value=fill_value)
    if x is None or y is None or size is not None or fill_value is not None:
        raise located(
            ValueError, "where: expected both x and y, or neither. size and fill_value go with neither."
        )
    return logic.where(condition, x, y)


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """`nonzero` of the flattened array, as one vector."""
    return nonzero(ravel(a), size=size, fill_value=fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """`nonzero`, with one row for each element found."""
    return stack(nonzero(atleast_1d(a), size=size, fill_value=fill_value), 1)[:, : len(shape_of(a))]


@takes_callbacks("mask_func")
def mask_indices(
    n: int, mask_func: Callable[[Array, int], ArrayLike], k: int = 0, *, size: int | None = None
) -> tuple[Array, ...]:
    """The rows and columns where `mask_func(ones((n, n)), k)` is not zero. Under `jit` it needs `size`."""
    return nonzero(mask_func(full(1, static_shape("mask_indices", (n, n)), dtypes.INT32), k), size=size)


def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None, *, method: str = "scan"
) -> Array:
    """Where each of `v` would go in the sorted vector `a`: before its equals, or after them if "right".

    NaN counts as greatest. Every `method` is a binary search.
    """
    require_choice("searchsorted", "side", side, ("left", "right"))
    require_choice("searchsorted", "method", method, ("scan", "scan_unrolled", "sort", "compare_all"))
    table = to_array(a, "searchsorted")
    if table.ndim != 1:
        raise located(ValueError, f"searchsorted: expected a sorted vector, but got {table.type}.")
    table, unordered = table if sorter is None else take(table, sorter), logic.isnan(v)
    count = full(0, unordered.shape, dtypes.INT64)
    for level in reversed(range(table.size.bit_length())):
        more = count + (1 << level)
        probe = take(table, more - 1, mode="clip")
        before = (probe < v) | (unordered & (probe == probe)) if side == "left" else (probe <= v) | unordered
        count = logic.where(before & (more <= table.size), more, count)
    return count


def true_indices(name: str, mask: Array, size: int | None) -> Array:
    """The indices at which a vector of bools is true. With `size`, they are padded with the mask's length."""
    if size is None:
        return asarray(mask.concretize(f"{name}() without size=").nonzero()[0])
    return flatnonzero(mask, size=static_shape(name, (size,))[0], fill_value=mask.size)


def rows_at(name: str, x: Array, found: Array, fill_value: Any) -> Array:
    """The rows of `x` at these indices. The index `len(x)` gives `fill_value`, which may be a row."""
    fill = broadcasted(name, replacement_values(name, fill_value, x), (found.size, *x.shape[1:]))
    if not len(x):
        return fill
    is_row = reshaped(found < len(x), (found.size, *[1] * (x.ndim - 1)))
    return logic.where(is_row, take(x, found, 0, mode="clip"), fill)


def _compress(name: str, mask: Array, x: Array, size: int | None, fill_value: Any) -> Array:
    if mask.size > len(x) and mask[len(x) :].concretize(f"{name}() with too long a condition").any():
        raise located(IndexError, f"{name}: the condition holds past the end of an axis of {len(x)}.")
    length = min(mask.size, len(x))
    return rows_at(name, x[:length], true_indices(name, mask[:length], size), fill_value)


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> Array:
    """The slices along an axis for which a vector of conditions holds. Those past its end are left out.

    A traced condition needs `size`. The result is truncated to it, or padded with `fill_value`.
    """
    refuse_out("compress", out)
    mask = as_bool("compress", asarray(condition) if isinstance(condition, list | tuple) else condition)
    x, axis = flat_or_along("compress", a, axis)
    if mask.ndim != 1:
        raise located(ValueError, f"compress: expected a vector as the condition, but got {mask.type}.")
    return move_axis(_compress("compress", mask, move_axis(x, axis, 0), size, fill_value), 0, axis)


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> Array:
    """`compress` of the flattened array by the flattened condition."""
    mask, x = as_bool("extract", condition), to_array(arr, "extract")
    return _compress("extract", ravel(mask), ravel(x), size, fill_value)


def compress_method(self: Array, condition: ArrayLike, axis: int | None = None, **options: Any) -> Array:
    """`compress(condition, self, axis)`."""
    return compress(condition, self, axis, **options)
