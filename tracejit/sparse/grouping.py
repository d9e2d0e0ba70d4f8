"""Putting the entries of a matrix in order of their rows: once on NumPy, or in compiled code."""

from __future__ import annotations

import numpy as np

from tracejit.control_flow import scan
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import cast
from tracejit.numpy.sort_primitives.declarations import narrow_iota, sort
from tracejit.primitives import views
from tracejit.primitives.indexing import scatter
from tracejit.primitives.views import reshaped
from tracejit.sparse.kernels import take_rows
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.tracing.tracer import full

_MAX_DIAGONALS = 32
"""A matrix is multiplied diagonal by diagonal if it has at most this many, since each is unrolled."""
_MAX_DIAGONAL_FILL = 1.3
"""The most slots in those diagonals for each stored entry. More would waste work on zeros."""
_PROBED_ENTRIES = 4096
"""Counting the diagonals of so many entries rules out most matrices without sorting all of them."""


def host_grouping(row: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Where each row starts, and the stable order that sorts `row`, which is None if it is sorted."""
    bounds = np.concatenate([[0], np.bincount(row, minlength=rows)[:rows].cumsum()]).astype(row.dtype)
    if (row[:-1] <= row[1:]).all():
        return bounds, None
    if row.dtype == np.int32:  # NumPy's unstable sort is several times the faster
        return bounds, np.sort(row.astype(np.int64) << 32 | np.arange(len(row))).astype(np.int32)
    return bounds, np.argsort(row, kind="stable")


def diagonal_table(row: np.ndarray, col: np.ndarray, rows: int) -> tuple[tuple[int, ...], np.ndarray] | None:
    """For a matrix of a few nearly full diagonals: their offsets, and each one's entry in each row, or -1."""
    shifts = col.astype(np.int64) - row
    if not len(row) or len(np.unique(shifts[:_PROBED_ENTRIES])) > _MAX_DIAGONALS:
        return None
    offsets = np.unique(shifts)
    if len(offsets) > _MAX_DIAGONALS or len(offsets) * rows > _MAX_DIAGONAL_FILL * len(row):
        return None
    table = np.full((len(offsets), rows), -1, row.dtype)
    table[np.searchsorted(offsets, shifts), row] = np.arange(len(row))
    has_duplicates = np.count_nonzero(table >= 0) < len(row)
    return None if has_duplicates else (tuple(offsets.tolist()), table)


def added_at(total: Array, values: Array, index: Array) -> Array:
    """`total.at[index].add(values)` for a vector, where a bad index is dropped."""
    updates, starts = reshaped(values, (*index.shape, 1)), cast(index, dtypes.INT64)
    return scatter(total, updates, starts, axes=(0,), combine="add", unique=False) if total.size else total


def histogram(index: Array, size: int) -> Array:
    return added_at(full(0, (size,), index.dtype), full(1, index.shape, index.dtype), index)


def row_bounds(row: Array, rows: int) -> Array:
    """Where each row starts once the entries are sorted. Padding, whose row is `rows`, comes last."""
    return cast(views.pad(histogram(row, rows), padding=((1, 0, 0),)).cumsum(), row.dtype)


def sorting_order(row: Array) -> Array:
    return sort(row, narrow_iota(row, 0), keys=1)[1]


def counting_order(row: Array, bounds: Array) -> Array:
    """`sorting_order` in one pass on one thread, which on a CPU is much the faster."""
    last = len(bounds) - 1

    def take_place(free: Array, at: Array) -> tuple[Array, Array]:
        return added_at(free, full(1, (), free.dtype), at), take_rows(free, at)

    places = scan(take_place, bounds, where((row >= 0) & (row < last), row, last))[1]
    numbers = reshaped(cast(narrow_iota(row, 0), row.dtype), (len(row), 1))
    unfilled = full(0, row.shape, row.dtype)
    return scatter(unfilled, numbers, cast(places, dtypes.INT64), axes=(0,), combine="set", unique=True)
