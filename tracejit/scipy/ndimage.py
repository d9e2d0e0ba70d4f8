"""Sampling an array between its elements."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from tracejit.numpy.arguments import is_sequence, require_choice, static_int
from tracejit.numpy.conversion import asarray
from tracejit.numpy.elementwise.arithmetic import clip
from tracejit.numpy.elementwise.logic import isfinite, where
from tracejit.numpy.operands import ArrayLike, as_real, cast, common_shape, conform, widened
from tracejit.primitives.elementwise import floor, sign, trunc
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import publish
from tracejit.trace.dtypes import BITWISE, COMPLEX128, FLOAT64, INT64
from tracejit.trace.errors import located

_NAME = "map_coordinates"
_MODES = ("constant", "nearest", "wrap", "mirror", "reflect")
_FARTHEST = 2.0**62
"""Coordinates are clipped to this, so that an infinite one has neighbours, and int64 holds them."""


def _rounded(x: Array) -> Array:
    """Round to the nearest integer, with ties away from zero."""
    whole = trunc(x)
    return where(abs(x - whole) >= 0.5, whole + sign(x), whole)


def _folded(index: Array, size: int, mode: str) -> Array:
    """Map an index outside an axis to the element that `mode` extends the axis with."""
    if mode in ("constant", "nearest") or size == 1:
        return clip(index, 0, size - 1)
    if mode == "wrap":
        return index % size
    repeats_edge = int(mode == "reflect")
    period = 2 * (size - 1 + repeats_edge)
    index = index % period
    return where(index < size, index, period - repeats_edge - index)


def _neighbours(coordinate: Array, order: int) -> list[tuple[Array, Any]]:
    """The positions along one axis that contribute, with their weights."""
    if order == 0:
        return [(cast(_rounded(coordinate), INT64), 1)]
    coordinate = clip(coordinate, -_FARTHEST, _FARTHEST)
    below = floor(coordinate)
    fraction = coordinate - below
    return [(cast(below, INT64), 1 - fraction), (cast(below, INT64) + 1, fraction)]


def map_coordinates(
    input: ArrayLike,
    coordinates: Sequence[ArrayLike] | ArrayLike,
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
) -> Array:
    """`input` at fractional positions: the nearest element if `order` is 0, and linear if it is 1.

    `coordinates` has an array for each axis. `mode` says how `input` continues past its edges:
    "constant" (with `cval`), "nearest", "wrap", "mirror" or "reflect". As in JAX, it interpolates
    past the edges too, so "constant" and "wrap" are SciPy's "grid-constant" and "grid-wrap".

    A NaN coordinate gives NaN, as an infinite one does where `input` repeats. It gives `cval` instead if
    `input` holds integers, or with order 0 in the mode "constant".
    """
    x = to_array(input, _NAME)
    require_choice(_NAME, "mode", mode, _MODES)
    if static_int(_NAME, order, "order") not in (0, 1):
        raise located(NotImplementedError, f"{_NAME}: expected order 0 or 1, but got {order}. Use order=1.")
    given: Any = coordinates
    if not is_sequence(given) or len(given) != x.ndim or not x.size or not x.ndim:
        got = len(given) if is_sequence(given) else "a scalar"
        problem = "expected an input that is not empty, and an array of coordinates for each of its axes"
        raise located(ValueError, f"{_NAME}: {problem}, but got {x.type} and {got}.")
    axes = [widened(as_real(_NAME, asarray(coordinate))) for coordinate in given]
    common_shape(_NAME, [coordinate.shape for coordinate in axes])
    values = cast(x, FLOAT64) if x.dtype in BITWISE and order else widened(x)
    if order and values.dtype in (FLOAT64, COMPLEX128):  # the weights need as many digits as the values
        axes = [cast(coordinate, FLOAT64) for coordinate in axes]
    fill = conform(_NAME, cval, (values.dtype, False))
    terms = []
    for corner in itertools.product(*[_neighbours(coordinate, order) for coordinate in axes]):
        indices, weights = zip(*corner)
        term = values.at[tuple(_folded(i, size, mode) for i, size in zip(indices, x.shape))].get(mode="clip")
        if mode == "constant":
            inside = [(i >= 0) & (i < size) for i, size in zip(indices, x.shape)]
            term = where(functools.reduce(operator.and_, inside), term, fill)
        if order:
            # A NaN or an infinity that has no weight, as `cval` has at the last element, must not show.
            weight = functools.reduce(operator.mul, weights)
            term = where((weight == 0) & ~isfinite(term), 0, term) * weight
        terms.append(term)
    total = functools.reduce(operator.add, terms)
    known = [c == c if mode in ("constant", "nearest") else isfinite(c) for c in axes]
    unknown = fill if x.dtype in BITWISE or (mode == "constant" and not order) else math.nan
    total = where(functools.reduce(operator.and_, known), total, unknown)
    return cast(_rounded(total) if x.dtype in BITWISE and order else total, x.dtype)


publish(globals())
