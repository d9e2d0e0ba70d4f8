"""Histograms. A bin holds its lower edge, and the last holds its upper one too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracejit.numpy import blocks
from tracejit.numpy.arguments import is_sequence, static_int, static_shape
from tracejit.numpy.conversion import asarray
from tracejit.numpy.elementwise import logic
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.indexing.selection import index_operand, take
from tracejit.numpy.indexing.updates import write
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.manipulation.shapes import flip, ravel
from tracejit.numpy.operands import ArrayLike, as_float, broadcast_in_dim, cast, cast_like, shape_of, widened
from tracejit.numpy.reducing.reductions import in_accumulator_dtype
from tracejit.numpy.sorting.searching import searchsorted
from tracejit.primitives.elementwise import require_dtype
from tracejit.primitives.higher_order import control
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE
from tracejit.trace.observation import tell
from tracejit.trace.rewriter import stage
from tracejit.trace.sizes import hint
from tracejit.trace.tracing.tracer import Tracer, full

_SEARCHED_BINS, _SEARCHED_ELEMENTS = 16, 20_000
"""With more equal bins and elements than these, arithmetic finds the bins much sooner than a search."""
_ROUNDINGS = 32
"""Bins that are this many roundings of their edges wide keep that arithmetic within one bin."""


def _samples(name: str, a: Any) -> Array:
    x = as_float(name, a)
    require_dtype(name, x.type, dtypes.FLOATING)
    return widened(x)


def _in_precision_of(name: str, given: Any, x: Array) -> Array:
    """Numbers in the dtype of `x`. Those in a list are not rounded to the default float on the way."""
    return cast_like(
        asarray(given, x.dtype) if isinstance(given, list | tuple | range) else to_array(given, name), x
    )


def _are_known(given: Any) -> bool:
    tell("depend_on_values", given)
    return not any(isinstance(x, Tracer) for x in (given if isinstance(given, list | tuple) else [given]))


def _limits(name: str, x: Array, limits: Any) -> tuple[Array, Array]:
    if limits is None and x.size:
        low, high = x.min(), x.max()
    else:
        limits = (0, 1) if limits is None else limits
        if not is_sequence(limits) or len(limits) != 2:
            raise located(ValueError, f"{name}: expected a range of two numbers, but got {limits!r}.")
        low, high = _in_precision_of(name, limits, x)
    ends = [low, high] if limits is None else limits
    if _are_known(ends) and not -math.inf < float(ends[0]) <= float(ends[1]) < math.inf:
        raise located(
            ValueError,
            f"{name}: expected a finite range that increases, but got {ends[0]} to {ends[1]}. Pass range=.",
        )
    return where(low == high, low - 0.5, low), where(low == high, high + 0.5, high)


def _edges(name: str, x: Array, bins: Any, limits: Any) -> Array:
    if isinstance(bins, str):
        known = x.concretize(f"{name}() with a rule as bins=")
        try:
            bins = np.histogram_bin_edges(known, bins, limits).size - 1
        except ValueError as error:
            raise located(ValueError, f"{name}: {error}.") from None
    if is_sequence(bins):
        is_listed = isinstance(bins, list | tuple | range)
        edges = _in_precision_of(name, bins, x) if is_listed else as_float(name, bins)
        is_vector = edges.ndim == 1 and edges.size
        if not is_vector or (_are_known(bins) and (np.diff(np.asarray(bins, float)) < 0).any()):
            raise located(ValueError, f"{name}: expected a vector of edges that increase, but got {bins!r}.")
        return edges
    count = static_int(name, bins, "the number of bins")
    if count < 1:
        raise located(ValueError, f"{name}: expected at least one bin, but got {count}.")
    # Computed in float64, so that each edge is correctly rounded and round values land in the expected bin.
    low, high = (cast(end, dtypes.FLOAT64) for end in _limits(name, x, limits))
    steps = positions(count + 1)
    return cast_like(where(steps == count, high, low + steps * ((high - low) / count)), x)


def _searched(edges: Array, x: Array) -> list[Array]:
    return [searchsorted(edges[1:-1], x, "right")]


def _estimated(edges: Array, x: Array) -> list[Array]:
    """By arithmetic, which rounding may leave one bin away."""
    count, (low, high) = edges.size - 1, (cast(edges[n], dtypes.FLOAT64) for n in (0, -1))
    near = cast((cast(x, dtypes.FLOAT64) - low) * (count / (high - low)), dtypes.INT32).clip(0, count - 1)
    below, above = x < take(edges, near, mode="clip"), x >= take(edges, near + 1, mode="clip")
    return [cast(where(below, near - 1, where(above, near + 1, near)).clip(0, count - 1), dtypes.INT64)]


def _bin_of(x: Array, edges: Array, are_equal: bool) -> Array:
    """For an element outside the edges it may be any."""
    if not are_equal or not _SEARCHED_BINS < edges.size < 2**31 or hint(x.size) < _SEARCHED_ELEMENTS:
        return _searched(edges, x)[0]
    low, high, limits = edges[0], edges[-1], np.finfo(x.dtype)
    width, largest = (high - low) / (edges.size - 1), where(-low > high, -low, high)
    are_apart = (width > _ROUNDINGS * (limits.eps * largest + limits.tiny)) & (high - low < math.inf)
    if not isinstance(are_apart, Tracer):
        return (_estimated if are_apart else _searched)(edges, x)[0]
    branches = tuple(
        stage(method, [edges.type, x.type], UNKNOWN_SOURCE) for method in (_searched, _estimated)
    )
    return control.cond(cast(are_apart, dtypes.INT64), edges, x, branches=branches)[0]


def _count(
    name: str,
    columns: Sequence[Array],
    edges: Sequence[Array],
    bins: Sequence[Any],
    weights: Any,
    density: bool | None,
) -> Array:
    if weights is not None and shape_of(to_array(weights, name)) != columns[0].shape:
        raise located(
            ValueError, f"{name}: expected weights of shape {columns[0].shape}, but got {shape_of(weights)}."
        )
    shape = tuple(bounds.size - 1 for bounds in edges)
    cell, inside = asarray(0), asarray(True)
    for x, bounds, given, size in zip(map(ravel, columns), edges, bins, shape):
        cell = cell * size + _bin_of(x, bounds, not is_sequence(given))
        inside = inside & (x >= bounds[0]) & (x <= bounds[-1])
    amounts = None if weights is None else ravel(weights)
    amounts = widened(amounts) if amounts is not None and density else amounts  # their total may be large
    totals = reshaped(bincount(where(inside, cell, -1), amounts, length=math.prod(shape)), shape)
    if not density:
        return totals.with_weak_type(False) if weights is None else totals
    totals = totals / totals.sum()
    for axis, bounds in enumerate(edges):
        totals = totals / broadcast_in_dim(bounds[1:] - bounds[:-1], shape, (axis,))
    return totals


def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    """The edges that `histogram` uses."""
    return _edges("histogram_bin_edges", _samples("histogram_bin_edges", a), bins, range)


def histogram(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: Any = None, density: bool | None = None
) -> tuple[Array, Array]:
    """How many elements fall in each bin, or the sum of their weights; and the edges of the bins.

    `bins` is the edges, or how many equal bins divide `range`, by default that of the data. For data that
    are known it may name one of NumPy's rules. With `density` the histogram integrates to 1.
    """
    x = _samples("histogram", a)
    edges = _edges("histogram", x, bins, range)
    return _count("histogram", [x], [edges], [bins], weights, density), edges


def _joint(
    name: str, points: Array, bins: Any, limits: Any, weights: Any, density: bool | None
) -> tuple[Array, list[Array]]:
    columns = list(points.T)
    bins = bins if is_sequence(bins) else [bins] * len(columns)
    limits = [None] * len(columns) if limits is None else limits
    if not is_sequence(limits) or not len(bins) == len(limits) == len(columns):
        raise located(
            ValueError,
            f"{name}: expected bins and a range for each of {len(columns)} dimensions, "
            f"but got {bins!r} and {limits!r}.",
        )
    edges = [_edges(name, *arguments) for arguments in zip(columns, bins, limits)]
    return _count(name, columns, edges, bins, weights, density), edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool | None = None
) -> tuple[Array, list[Array]]:
    """`histogram` of points that are the rows of a matrix, or a list of vectors of coordinates.

    `bins` and `range` have an entry for each dimension. One number of bins serves all.
    """
    name = "histogramdd"
    points = _samples(name, stack(sample, -1) if isinstance(sample, list | tuple) else sample)
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or not points.shape[1]:
        raise located(
            ValueError, f"{name}: expected a matrix with a point in each row, but got {points.type}."
        )
    return _joint(name, points, bins, range, weights, density)


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: Any = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    """`histogramdd` of the points (x, y), with the edges of each. One vector of edges may serve both."""
    name = "histogram2d"
    first, second = _samples(name, x), _samples(name, y)
    if first.ndim != 1 or first.shape != second.shape:
        raise located(
            ValueError, f"{name}: expected two vectors of one length, but got {first.type} and {second.type}."
        )
    bins = [bins, bins] if is_sequence(bins) and len(bins) != 2 else bins
    totals, edges = _joint(name, stack([first, second], 1), bins, range, weights, density)
    return totals, edges[0], edges[1]


def bincount(
    x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0, *, length: int | None = None
) -> Array:
    """How often each integer from 0 occurs, or the sum of its weights, in the dtype that `sum` gives.

    A traced `x` needs `length`. Values from `length` up are dropped, and so are negative ones, for which
    NumPy raises.
    """
    values = to_array(x, "bincount")
    values = index_operand("bincount", cast(values, dtypes.UINT8) if values.dtype == dtypes.BOOL else values)
    if values.ndim != 1 or (weights is not None and shape_of(weights) != values.shape):
        raise located(
            ValueError, f"bincount: expected a vector, and weights of its shape, but got {values.type}."
        )
    if length is None:
        length = max(
            minlength, int(values.concretize("bincount() without length=").max()) + 1 if values.size else 0, 0
        )
    amounts = asarray(1) if weights is None else to_array(weights, "bincount")
    amounts = in_accumulator_dtype("bincount", amounts)
    totals = full(0, static_shape("bincount", (length,)), amounts.dtype, amounts.weakness)
    parts: Iterable[tuple[Array, Array]] = [(values, amounts)]
    if blocks.wants_blocks(values.size):  # positions are widened to int64
        each = blocks.chunks(amounts, length) if amounts.ndim else itertools.repeat(amounts)
        parts = zip(blocks.chunks(values, length), each)
    for bins, added in parts:
        totals = write("bincount", "add", totals, bins, added, unique=False, mode="drop", wrap=False)
    return totals


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None) -> Array:
    """The index of the bin that each value falls in. The edges must be monotonic."""
    edges, side, method = to_array(bins, "digitize"), "left" if right else "right", method or "scan"
    rising = searchsorted(edges, x, side, method=method)
    if edges.size < 2:
        return rising
    return logic.where(
        edges[0] > edges[-1], edges.size - searchsorted(flip(edges), x, side, method=method), rising
    )
