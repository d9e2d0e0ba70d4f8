"""Finding and counting elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any

from tracejit.numpy import blocks
from tracejit.numpy.arguments import is_sequence, require_choice, require_rank, static_shape
from tracejit.numpy.creation.filled import asarray, positions
from tracejit.numpy.elementwise import logic
from tracejit.numpy.indexing.selection import integers, take, unravel_index
from tracejit.numpy.indexing.updates import write
from tracejit.numpy.manipulation.joining import concatenate, stack
from tracejit.numpy.manipulation.shapes import atleast_1d, flip, ravel
from tracejit.numpy.operands import ArrayLike, as_bool, cast, cast_like, shape_of, widened_floats
from tracejit.numpy.reducing.reductions import accumulated, count_nonzero
from tracejit.numpy.sort_primitives.declarations import sort_together
from tracejit.primitives import views
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import Tracer, full


def _first_by_slots(mask: Array, count: int) -> Array:
    """The first `count` positions at which a vector holds, filled up with -1."""
    slots = logic.where(mask, mask.cumsum() - 1, count)
    found = full(-1, (count,), dtypes.INT64)
    return write("nonzero", "set", found, slots, positions(mask.size), True, "drop", False)


def _first_by_rows(mask: Array, count: int) -> Array:
    """The same without a running count for each element: find each one's row, and then its place there."""
    width = min(2 * math.isqrt(mask.size // count), 1 << 14)
    rows = views.pad(mask, padding=((0, -mask.size % width, 0),)).reshape(-1, width)
    ends, numbers = count_nonzero(rows, 1).cumsum(), positions(count)
    row = searchsorted(ends, numbers, "right")
    earlier = cast(numbers - logic.where(row > 0, take(ends, row - 1, mode="clip"), 0), dtypes.INT16)
    running = take(rows, row, 0, mode="clip").cumsum(1, dtypes.INT16)
    return logic.where(row < len(rows), row * width + count_nonzero(running <= earlier[:, None], 1), -1)


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    """The positions of the nonzero elements: one vector for each axis.

    A traced array needs `size`. The vectors are cut to it, or filled up with `fill_value`, by default 0.
    """
    mask = as_bool("nonzero", a)
    require_rank("nonzero", mask, 1)
    if size is None:
        return tuple(map(asarray, mask.concretize("nonzero() without size=").nonzero()))
    (size,) = static_shape("nonzero", (size,))
    fills = fill_value if is_sequence(fill_value) else [0 if fill_value is None else fill_value] * mask.ndim
    if len(fills) != mask.ndim:
        raise located(ValueError, f"nonzero: expected 1 or {mask.ndim} fill values, but got {len(fills)}.")
    shape = [max(length, 1) for length in mask.shape]  # of an empty mask, all that is found is filled
    are_few = mask.size > blocks.HUGE and 0 < 64 * size <= mask.size
    flat = (_first_by_rows if are_few else _first_by_slots)(ravel(mask), size)
    return tuple(logic.where(flat < 0, fill, found) for fill, found in zip(fills, unravel_index(flat, shape)))


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """`nonzero` of the flattened array, as one vector."""
    return nonzero(ravel(a), size=size, fill_value=fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """`nonzero`, with one row for each element found."""
    return stack(nonzero(atleast_1d(a), size=size, fill_value=fill_value), 1)[:, : len(shape_of(a))]


def bincount(
    x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0, *, length: int | None = None
) -> Array:
    """How often each integer from 0 occurs, or the sum of its weights, in the dtype that `sum` gives.

    A traced `x` needs `length`. Values that are negative, or not below `length`, are dropped.
    """
    values = to_array(x, "bincount")
    values = integers("bincount", cast(values, dtypes.UINT8) if values.dtype == dtypes.BOOL else values)
    if values.ndim != 1 or (weights is not None and shape_of(weights) != values.shape):
        raise located(
            ValueError, f"bincount: expected a vector, and weights of its shape, but got {values.type}."
        )
    if length is None:
        length = max(
            minlength, int(values.concretize("bincount() without length=").max()) + 1 if values.size else 0, 0
        )
    amounts = asarray(1) if weights is None else to_array(weights, "bincount")
    amounts = accumulated("bincount", amounts)
    totals = full(0, static_shape("bincount", (length,)), amounts.dtype, amounts.weakness)
    parts: Iterable[tuple[Array, Array]] = [(values, amounts)]
    if blocks.wants_blocks(values.size):  # positions are widened to int64
        parts = zip(
            blocks.runs(values, length),
            blocks.runs(amounts, length) if amounts.ndim else itertools.repeat(amounts),
        )
    for bins, added in parts:
        totals = write("bincount", "add", totals, bins, added, False, "drop", False)
    return totals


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


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None) -> Array:
    """The number of the bin that each value falls in. The edges rise or fall throughout."""
    edges, side, method = to_array(bins, "digitize"), "left" if right else "right", method or "scan"
    rising = searchsorted(edges, x, side, method=method)
    if edges.size < 2:
        return rising
    return logic.where(
        edges[0] > edges[-1], edges.size - searchsorted(flip(edges), x, side, method=method), rising
    )


def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    """Interpolate linearly between the points (xp, fp), whose xp rise.

    Outside them the result is `left` or `right`: the end value by default, or "extrapolate". With a
    `period`, the xp may come in any order, and repeat at that distance, so that nothing is outside.
    """
    (x, xp, fp), kind = widened_floats("interp", x, xp, fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise located(
            ValueError, f"interp: expected two vectors of one length, but got {xp.type} and {fp.type}."
        )
    if period is not None:
        if shape_of(period) or (not isinstance(period, Tracer) and period == 0):
            raise located(ValueError, f"interp: expected a scalar period that is not 0, but got {period}.")
        turn, left, right = abs(cast_like(to_array(period, "interp"), xp)), None, None
        x, (xp, fp) = x % turn, sort_together("interp", [xp % turn, fp], 0)
        xp, fp = concatenate([xp[-1:] - turn, xp, xp[:1] + turn]), concatenate([fp[-1:], fp, fp[:1]])
    upper = searchsorted(xp, x, "right").clip(1, xp.size - 1)
    x0, x1, y0, y1 = (take(table, index, mode="clip") for table in (xp, fp) for index in (upper - 1, upper))
    result = logic.where(x1 == x0, y1, y0 + (y1 - y0) / (x1 - x0) * (x - x0))
    for outside, value, end in ((x < xp[0], left, 0), (x > xp[-1], right, -1)):
        if isinstance(value, str):
            require_choice("interp", "left and right", value, ("extrapolate",))
        else:
            result = logic.where(outside, fp[end] if value is None else value, result)
    return cast(result, *kind) if kind[0] in dtypes.HALF else result
