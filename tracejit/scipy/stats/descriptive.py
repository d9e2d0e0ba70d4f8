"""Statistics of samples. `nan_policy` is "propagate", or "omit" to leave NaNs out."""

from __future__ import annotations

import math
from typing import NamedTuple

import tracejit.numpy as tnp
from tracejit.lax import cummax
from tracejit.numpy.arguments import one_axis, require_choice, several_axes
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import ArrayLike, as_float, cast, cast_like, refuse_complex, widened
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.dtypes import INT64, default_float

_POLICIES = ("propagate", "omit")


class ModeResult(NamedTuple):
    """The most common values, and how often each occurs."""

    mode: Array
    count: Array  # type: ignore[assignment]


def _rows(name: str, a: ArrayLike, axis: int | None, nan_policy: str) -> Array:
    """The samples, along the last axis."""
    require_choice(name, "nan_policy", nan_policy, _POLICIES)
    refuse_complex(name, a)
    x = tnp.atleast_1d(to_array(a, name))
    return x.ravel() if axis is None else tnp.moveaxis(x, one_axis(name, axis, x.ndim), -1)


def _earlier_ties(ordered: Array) -> Array:
    """For each element of sorted rows, how many equal ones precede it. NaNs equal each other."""
    places, previous = positions(ordered.shape[-1]), tnp.roll(ordered, 1, -1)
    is_tied = (ordered == previous) | (tnp.isnan(ordered) & tnp.isnan(previous))
    return places - cummax(tnp.where(is_tied, 0, places), ordered.ndim - 1)


def mode(
    a: ArrayLike, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> ModeResult:
    """The most common value along an axis, and its count. A tie gives the least, and no values give NaN."""
    x = to_array(a, "stats.mode")
    ordered = tnp.sort(_rows("stats.mode", x, axis, nan_policy))
    if ordered.shape[-1]:
        counts = tnp.where(tnp.isnan(ordered) & (nan_policy == "omit"), 0, _earlier_ties(ordered) + 1)
        found = tnp.take_along_axis(ordered, counts.argmax(-1, keepdims=True), -1)[..., 0], counts.max(-1)
    else:
        found = tnp.full(ordered.shape[:-1], math.nan, default_float()), tnp.zeros(ordered.shape[:-1], INT64)
    kept = () if not keepdims else tuple(range(x.ndim)) if axis is None else axis
    return ModeResult(*[tnp.expand_dims(part, kept) for part in found])


def rankdata(
    a: ArrayLike, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> Array:
    """The ranks of the values along an axis, from 1, as floats.

    Equal values get the "average", "min" or "max" of their ranks. "dense" counts them once, and "ordinal"
    ranks them in the order that they come.
    """
    name = "stats.rankdata"
    require_choice(name, "method", method, ("average", "min", "max", "dense", "ordinal"))
    x = _rows(name, a, axis, nan_policy)
    order = tnp.argsort(x)
    ordered, ordinal = (
        tnp.take_along_axis(x, order, -1),
        tnp.broadcast_to(positions(x.shape[-1]) + 1, x.shape),
    )
    before, after = _earlier_ties(ordered), _earlier_ties(ordered[..., ::-1])[..., ::-1]
    ranks = {
        "average": ordinal + 0.5 * (after - before),
        "min": ordinal - before,
        "max": ordinal + after,
        "dense": (before == 0).cumsum(-1),
        "ordinal": ordinal,
    }[method]
    ranks, is_nan = cast(tnp.take_along_axis(ranks, tnp.argsort(order), -1), default_float()), tnp.isnan(x)
    ranks = tnp.where(is_nan if nan_policy == "omit" else is_nan.any(-1, keepdims=True), math.nan, ranks)
    return ranks if axis is None else tnp.moveaxis(ranks, -1, axis)


def sem(
    a: ArrayLike,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    """The standard error of the mean: the standard deviation over the root of the number of values."""
    require_choice("stats.sem", "nan_policy", nan_policy, _POLICIES)
    given = as_float("stats.sem", a)
    several_axes("stats.sem", axis, given.ndim)
    x, omits = widened(given), nan_policy == "omit"
    spread = (tnp.nanstd if omits else tnp.std)(x, axis, ddof=ddof, keepdims=keepdims)
    count = (~(tnp.isnan(x) & omits)).sum(axis, keepdims=keepdims)
    return cast(spread / tnp.sqrt(cast_like(count, spread)), tnp.real(given).dtype, given.weakness)
