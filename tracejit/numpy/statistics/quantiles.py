"""Medians, quantiles and percentiles. Half precision is computed in float32, and integers as weak floats."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.numpy.arguments import Axis, require_choice
from tracejit.numpy.elementwise.arithmetic import ceil, clip, floor, maximum, minimum, rint
from tracejit.numpy.elementwise.logic import isfinite, where
from tracejit.numpy.indexing.selection import take_in_bounds
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.operands import (
    ArrayLike,
    as_float,
    broadcasted,
    cast,
    cast_like,
    constant,
    permuted,
    widened,
)
from tracejit.numpy.reducing.reductions import kept_shape, operand_and_axes
from tracejit.numpy.sort_primitives.declarations import sort_together
from tracejit.numpy.statistics.moments import broadcast_weights
from tracejit.primitives.elementwise import require_dtype
from tracejit.primitives.views import other_axes, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.observation import tell
from tracejit.trace.tracing.tracer import Tracer, full

# Where the quantile q of n sorted values lies, counted from 0. The named ones are Hyndman and Fan's.
_POSITIONS = {
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "midpoint": lambda n, q: (floor((n - 1) * q) + ceil((n - 1) * q)) / 2,
    "nearest": lambda n, q: rint((n - 1) * q),
    "inverted_cdf": lambda n, q: ceil(n * q) - 1,
    "averaged_inverted_cdf": lambda n, q: (ceil(n * q) + floor(n * q) - 1) / 2,
    "closest_observation": lambda n, q: rint(n * q) - 1,
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": lambda n, q: n * q - 1 / 2,
    "weibull": lambda n, q: (n + 1) * q - 1,
    "median_unbiased": lambda n, q: (n + 1 / 3) * q - 2 / 3,
    "normal_unbiased": lambda n, q: (n + 1 / 4) * q - 5 / 8,
}


def _fractions(name: str, q: Any, whole: int) -> Array:
    """`q` divided by `whole`, which is 1 or 100. A list keeps the precision of its Python floats."""
    if isinstance(q, list | tuple) and not any(isinstance(x, Array) for x in q):
        q = np.array(q, np.float64)
    elif isinstance(q, list | tuple):
        q = stack(q)
    given = widened(as_float(name, q))
    require_dtype(name, given.type, dtypes.FLOATING)
    tell("depend_on_values", q)
    if not isinstance(q, Tracer) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= whole)):
        raise located(ValueError, f"{name}: expected q from 0 to {whole}, but got {q}.")
    return given / whole


def _interpolated(rows: Array, position: Array, count: Array) -> Array:
    """The values at fractional indices of sorted rows, of which the first `count` elements are used."""
    last = maximum(count - 1, 0)
    position = clip(position, 0, cast_like(last, position))
    below = cast(floor(position), dtypes.INT64)
    low, high = take_in_bounds(rows, minimum(below, last)), take_in_bounds(rows, minimum(below + 1, last))
    share, gap = cast_like(position - floor(position), rows), high - low
    # Interpolating from the nearer end is exact between equal values. Next to an infinity the gap is not
    # finite, so a weighted mean is used.
    near = where(share < 0.5, low + gap * share, high - gap * (1 - share))
    return where(isfinite(gap), near, where(share == 0, low, low * (1 - share) + high * share))


def _weighted(name: str, rows: Array, weights: Array, fractions: Array) -> Array:
    """The first value at which the weights so far reach each fraction of their total."""
    rows, weights = sort_together(name, [rows, where(rows != rows, 0, weights)], 1)
    running = weights.cumsum(1)
    reached = running / running[:, -1:]
    short = (reached[:, None, :] < fractions[:, None]) | (reached[:, None, :] == 0)
    valid = (weights >= 0).all(1, keepdims=True) & (running[:, -1:] > 0)
    return where(valid, take_in_bounds(rows, short.sum(2)), math.nan)


def _weights_for(name: str, weights: Any, x: Array, axis: Axis, method: str) -> Array:
    if method != "inverted_cdf":
        raise located(ValueError, f'{name}: weights need method="inverted_cdf", but got {method!r}.')
    return broadcast_weights(name, widened(as_float(name, weights)), x, axis)


def _quantile(
    name: str, a: Any, q: Any, axis: Axis, out: Any, method: str, keepdims: bool, weights: Any = None
) -> Array:
    """What all the public functions do. A `name` that starts with "nan" ignores NaN."""
    require_choice(name, "method", method, tuple(_POSITIONS))
    require_dtype(name, to_array(a, name, borrow=True).type, dtypes.ORDERED)
    x, axes = operand_and_axes(name, as_float(name, a), axis, out)
    given, others = _fractions(name, q, 100 if "percentile" in name else 1), other_axes(x.ndim, axes)
    kept = kept_shape(x.shape, axes) if keepdims else tuple(x.shape[n] for n in others)
    if not x.size or not given.size:
        return full(math.nan, given.shape + kept, x.dtype, x.weakness)

    def as_rows(values: Array) -> Array:
        return reshaped(permuted(values, others + axes), (math.prod(kept), x.size // math.prod(kept)))

    rows, fractions = as_rows(widened(x)), reshaped(given, (given.size,))
    present = (rows == rows).sum(1, keepdims=True)
    count = present if name.startswith("nan") else constant(rows.shape[1], present)
    if weights is None:
        position = _POSITIONS[method](cast_like(count, fractions), fractions)
        position = broadcasted(name, position, (rows.shape[0], given.size))
        found = _interpolated(sort_together(name, [rows], 1)[0], position, count)
    else:
        found = _weighted(name, rows, as_rows(_weights_for(name, weights, x, axis, method)), fractions)
    found = where((present == count) & (fractions >= 0) & (fractions <= 1), found, math.nan)
    return cast_like(reshaped(found.T, given.shape + kept), x)


def quantile(
    a: ArrayLike,
    q: Any,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """The values below which the fractions `q` of the elements lie. The axes of `q` come first.

    `method` is any of NumPy's, and `weights` need "inverted_cdf". A NaN among the elements gives NaN,
    and so does a traced `q` outside [0, 1].
    """
    return _quantile("quantile", a, q, axis, out, method, keepdims, weights)


def percentile(
    a: ArrayLike,
    q: Any,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """`quantile`, with `q` from 0 to 100."""
    return _quantile("percentile", a, q, axis, out, method, keepdims, weights)


def nanquantile(
    a: ArrayLike,
    q: Any,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """`quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", a, q, axis, out, method, keepdims, weights)


def nanpercentile(
    a: ArrayLike,
    q: Any,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """`percentile` of the elements that are not NaN."""
    return _quantile("nanpercentile", a, q, axis, out, method, keepdims, weights)


def median(
    a: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The middle element along axes, or the mean of the middle two. A NaN among them gives NaN."""
    return _quantile("median", a, 0.5, axis, out, "linear", keepdims)


def nanmedian(
    a: ArrayLike, axis: Axis = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """`median` of the elements that are not NaN."""
    return _quantile("nanmedian", a, 0.5, axis, out, "linear", keepdims)
