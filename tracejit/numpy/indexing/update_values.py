"""The values of an indexed update: their dtype, and their totals where an index repeats."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.numpy.conversion import asarray
from tracejit.numpy.elementwise.arithmetic import maximum, minimum
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import (
    as_float32_for_float16,
    broadcast_in_dim,
    cast,
    cast_like,
    common_kind,
    conform,
    constant,
    kind_of,
    may_exceed_float16,
)
from tracejit.numpy.sort_primitives.declarations import sort
from tracejit.primitives import elementwise
from tracejit.primitives.indexing import gather, scatter
from tracejit.primitives.reductions import argmax, delayed, identity
from tracejit.primitives.views import Axes, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.sources import NESTING, samples
from tracejit.trace.dtypes import FLOAT16, FLOAT64, FLOATING, INTEGER
from tracejit.trace.errors.warnings import warn
from tracejit.trace.tracing.tracer import full, is_tracer, literal_of
from tracejit.trace.types import Shape

_EXACT_IN_FLOAT64 = 2**53
"""Every integer below this magnitude is a float64."""
_MOST_PAIRED = 256
"""Up to this many indices, comparing all pairs is cheaper than sorting them."""


def sequence_as_array(name: str, values: Any, x: Array) -> Any:
    """A list or tuple as an Array, in the dtype that its elements and `x` promote to.

    Others are unchanged.
    """
    if not isinstance(values, NESTING):
        return values
    return asarray(values, common_kind(name, [x, *samples(name, values)])[0])


def warn_of_fractions(name: str, values: Any, x: Array) -> None:
    """Warn of floats that are to go into the integers `x`, unless they are known to be whole."""
    if x.dtype not in INTEGER or kind_of(name, values)[0] not in FLOATING:
        return
    known = values
    if isinstance(values, Array):
        literal = literal_of(values)
        known = literal.value if literal else math.nan if is_tracer(values) else values.to_numpy()
    if not np.all(np.trunc(known) == known):
        warn(
            f"{name}: the array is {x.dtype}, so the update loses any fraction. "
            "Convert the array to floats, or the values to integers, with .astype."
        )


def replacement_values(name: str, values: Any, x: Array) -> Array:
    """Values that are to replace elements of `x`, in its dtype."""
    values = sequence_as_array(name, values, x)
    warn_of_fractions(name, values, x)
    return conform(name, values, (x.dtype, x.weakness))


def update_values_for(name: str, combine: str, values: Any, x: Array) -> Array:
    """Values that are to be combined into `x`: in its dtype, unless that would change the result."""
    values = sequence_as_array(name, values, x)
    dtype, weak = kind_of(name, values)
    if combine == "set" or dtype == x.dtype:
        return replacement_values(name, values, x)
    if combine in ("max", "min") and x.dtype in INTEGER and dtype in INTEGER and not weak:
        # Clamp first: converted as it is, a value out of range could wrap around and become the extreme.
        (low, high), (least, greatest) = dtypes.extremes(x.dtype), dtypes.extremes(dtype)
        low, high = max(low, least), min(high, greatest)
        values = maximum(values, low) if combine == "max" else minimum(values, high)
    if dtypes.kind(dtype) > dtypes.kind(x.dtype) and (combine in ("add", "mul") or x.dtype == dtypes.BOOL):
        warn_of_fractions(name, values, x)
        wide = FLOAT64 if dtype in FLOATING else common_kind(name, (x, values))[0]
        return conform(name, values, (wide, False))
    if x.dtype == FLOAT16 and combine in ("add", "mul") and may_exceed_float16(name, values):
        return as_float32_for_float16(name, values)
    return replacement_values(name, values, x)


def combine_in_wider_dtype(
    name: str, operation: Callable[[Array, Array], Array], old: Array, totals: Array
) -> Array:
    """`operation(old, totals)` in the wider dtype of `totals`, converted back to that of `old`.

    Large 64-bit integers, which float64 would round, are combined as integers wherever the total is one.
    """
    wide = cast(old, totals.dtype)
    new = operation(wide, totals)
    result = conform(name, new, (old.dtype, old.weakness))
    if old.dtype in INTEGER and old.itemsize == 8 and totals.dtype == FLOAT64:
        whole = cast(totals, dtypes.INT64)
        inexact = (maximum(abs(wide), abs(new)) >= _EXACT_IN_FLOAT64) & (abs(new) < 2.0**63)
        exact = operation(old, cast_like(whole, old))
        result = elementwise.select(inexact & (cast(whole, FLOAT64) == totals), exact, result)
    return result


def _group_numbers(vectors: Sequence[Array]) -> Array:
    """Label each position with a number below the length. Labels are equal where all the vectors are."""
    count = vectors[0].size
    if count <= _MOST_PAIRED:
        equal = [
            broadcast_in_dim(x, (count, count), (0,)) == broadcast_in_dim(x, (count, count), (1,))
            for x in vectors
        ]
        return argmax(functools.reduce(elementwise.bitwise_and, equal), axis=1)

    *ordered, order = sort(*vectors, positions(count), keys=len(vectors))
    changes = functools.reduce(elementwise.bitwise_or, [x != delayed(x, 0, 1, 0, False) for x in ordered])
    numbers = reshaped(changes.cumsum() - changes[0], (count, 1))
    return scatter(constant(0, order), numbers, order, axes=(0,), combine="set", unique=True)


def totals_by_window(
    combine: str, shape: Shape, values: Array, starts: Sequence[Array], axes: Axes, sizes: Shape
) -> Array:
    """For each window of a scatter into `shape`, the combination of all the values that go to it.

    Windows must be equal or disjoint. The cost is in proportion to the values, however large `shape` is.
    """
    count, blank = starts[0].size, identity(combine, values.dtype)
    if math.prod(shape) < count * min(count, _MOST_PAIRED):
        start = full(blank, shape, values.dtype)
        totals = scatter(start, values, *starts, axes=axes, combine=combine, unique=False)
        return gather(totals, *starts, axes=axes, sizes=sizes)
    groups = _group_numbers([reshaped(start, (count,)) for start in starts])
    rows = reshaped(values, (count, 1, values.size // count))
    start = full(blank, (count, rows.shape[2]), values.dtype)
    totals = scatter(start, rows, groups, axes=(0,), combine=combine, unique=False)
    return reshaped(gather(totals, groups, axes=(0,), sizes=(1,)), values.shape)
