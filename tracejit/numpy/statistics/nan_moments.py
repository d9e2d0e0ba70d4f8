"""Means and variances that ignore NaN. Unlike NumPy's, they do not warn when every element is NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.numpy.arguments import Axis
from tracejit.numpy.elementwise import logic
from tracejit.numpy.operands import ArrayLike
from tracejit.numpy.statistics import moments
from tracejit.trace.array import Array


def _not_nan(a: Any, where: Any) -> Array:
    present = ~logic.isnan(a)
    return present if where is None else present & where


def nanmean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """The mean of the elements that are not NaN."""
    return moments.mean(a, axis, dtype, out, keepdims, where=_not_nan(a, where))


def nanvar(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """The variance of the elements that are not NaN. It is NaN unless there are more than `ddof`."""
    counted = _not_nan(a, where)
    variance = moments.var(a, axis, dtype, out, ddof, keepdims, where=counted, mean=mean)
    return logic.where(counted.sum(axis, keepdims=keepdims) > ddof, variance, np.nan)


def nanstd(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Array:
    """The square root of `nanvar`."""
    counted = _not_nan(a, where)
    deviation = moments.std(a, axis, dtype, out, ddof, keepdims, where=counted, mean=mean)
    return logic.where(counted.sum(axis, keepdims=keepdims) > ddof, deviation, np.nan)
