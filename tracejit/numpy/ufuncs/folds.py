"""Combining the elements along an array's first axis with any element-wise function of two arrays.

Those that take an associative function keep the elements' order, and round as a pairwise sum does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tracejit.control_flow import fori_loop, scan
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import gather_rows
from tracejit.numpy.manipulation.joining import join
from tracejit.numpy.operands import permuted, sliced
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array

Combine = Callable[[Array, Array], Array]


def merged_in_front(x: Array, axes: Sequence[int]) -> Array:
    """`x` with these axes merged into one, which comes first."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    length = math.prod(x.shape[axis] for axis in axes)
    return reshaped(permuted(x, [*axes, *others]), (length, *(x.shape[axis] for axis in others)))


def reduce_in_pairs(combine: Combine, x: Array) -> Array:
    """The total of at least one row, by an associative function."""
    leftovers = []
    while (length := x.shape[0]) > 1:
        if length % 2:
            leftovers.append(x[-1])
        x = combine(sliced(x, 0, 0, length - 1, 2), sliced(x, 0, 1, length, 2))
    total = x[0]
    for row in reversed(leftovers):
        total = combine(total, row)
    return total


def accumulate_by_doubling(combine: Combine, x: Array, axis: int = 0) -> Array:
    """The running totals along an axis, by an associative function."""
    for level in range(max(x.shape[axis] - 1, 0).bit_length()):
        reach = 1 << level
        later = combine(sliced(x, axis, 0, -reach), sliced(x, axis, reach, None))
        x = join([sliced(x, axis, 0, reach), later], axis)
    return x


def accumulate_in_order(combine: Combine, x: Array) -> Array:
    """The running totals, one row after another."""
    if x.shape[0] < 2:
        return x
    return join([x[:1], scan(lambda total, row: (combine(total, row),) * 2, x[0], x[1:])[1]], 0)


def _for_rows(flags: Array, x: Array) -> Array:
    return reshaped(flags, flags.shape + (1,) * (x.ndim - 1))


def segments_by_doubling(combine: Combine, x: Array, totals: Array, starts: Array, counts: Array) -> Array:
    """Combine into each of `totals` its count of rows from its start, by an associative function.

    A segment is cut into pieces whose lengths are powers of two, and all such pieces' totals are tabulated.
    """
    for level in range(max(x.shape[0] - 1, 0).bit_length()):
        reach, half = 1 << level, (1 << level) // 2
        x = combine(sliced(x, 0, 0, -half), sliced(x, 0, half, None)) if level else x
        totals = where(_for_rows(counts & reach != 0, x), combine(totals, gather_rows(x, starts)), totals)
        starts = starts + (counts & reach)
    return totals


def segments_in_order(combine: Combine, x: Array, totals: Array, starts: Array, counts: Array) -> Array:
    """`segments_by_doubling` for any function, one row after another."""

    def step(done: Array, totals: Array) -> Array:
        return where(_for_rows(done < counts, x), combine(totals, gather_rows(x, starts + done)), totals)

    return fori_loop(0, counts.max(initial=0), step, totals)
