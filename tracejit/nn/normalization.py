"""Standardizing along axes to a mean of 0 and a variance of 1."""

from __future__ import annotations

import math
from typing import Any

from tracejit.numpy.arguments import Axis, require_choice, several_axes, sorted_axes
from tracejit.numpy.elementwise.exponents import frexp, ldexp
from tracejit.numpy.operands import ArrayLike, as_float, cast_like, constant, promoted, widened
from tracejit.numpy.reducing.reductions import mask_for
from tracejit.numpy.reducing.vector_norms import inverse_rms
from tracejit.numpy.statistics import moments
from tracejit.primitives.elementwise import rsqrt, select
from tracejit.trace.array import Array
from tracejit.trace.dtypes import COMPLEX
from tracejit.trace.sizes import is_dynamic


def half_deviations(x: Array, axis: Axis, where: Any = None) -> Array:
    """`(x - mean(x)) / 2`, computed so that neither the sum nor the difference overflows."""
    count = math.prod(x.shape[n] for n in several_axes("standardize", axis, x.ndim))
    shrink = ldexp(1.0, -frexp(count)[1]) if is_dynamic(count) else 2.0 ** -count.bit_length()
    return 0.5 * x - moments.mean(x * shrink, axis, keepdims=True, where=where) * (0.5 / shrink)


def _inverse_deviation(centred: Array, axis: Axis, epsilon: ArrayLike, where: Any) -> Array:
    centred, epsilon = promoted("standardize", centred, epsilon)
    axes = sorted_axes("standardize", axis, centred)
    if where is not None:
        mask = mask_for("standardize", where, centred)
        share = cast_like(mask, centred).mean(axes, keepdims=True)
        centred = select(mask, centred, constant(0, centred)) * rsqrt(share)
    return inverse_rms(centred, epsilon, axes=axes)


def standardize(
    x: ArrayLike,
    axis: Axis = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """`(x - mean) / sqrt(variance + epsilon)`, by default with the statistics of `x` along axes.

    Both algorithms take the variance in two passes, so it cannot cancel.
    """
    require_choice("standardize", "algorithm", algorithm, ("fast", "stable"))
    x = as_float("standardize", x, borrow=True)
    wide = widened(x)
    if mean is None and variance is None and x.dtype not in COMPLEX:
        centred = half_deviations(wide, axis, where)
        epsilon = 0.25 * widened(as_float("standardize", epsilon))
    else:
        centred = wide - (moments.mean(wide, axis, keepdims=True, where=where) if mean is None else mean)
    if variance is None and centred.dtype not in COMPLEX:
        result = centred * _inverse_deviation(centred, axis, epsilon, where)
    else:
        if variance is None:
            variance = moments.mean(centred * centred, axis, keepdims=True, where=where)
        result = centred * rsqrt(widened(as_float("standardize", variance)) + epsilon)
    return cast_like(result, x) if result.dtype == wide.dtype else result
