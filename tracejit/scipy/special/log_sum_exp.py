"""`logsumexp`, `softmax` and their relatives, which `nn` exports too."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.numpy.arguments import Axis, sorted_axes
from tracejit.numpy.elementwise import logic
from tracejit.numpy.elementwise.complex_numbers import complex_sign
from tracejit.numpy.operands import ArrayLike, as_float, cast_like, constant, kind_of, unified, widened
from tracejit.numpy.reducing.reductions import kept_shape, mask_for, reduce
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.elementwise import exp, expm1, log, log1p, select, sign, stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.reductions import spread
from tracejit.primitives.views import Axes, reshaped
from tracejit.trace.array import Array
from tracejit.trace.dtypes import BOOL, COMPLEX
from tracejit.trace.tracing.tracer import full

_DOMINANT = 0.75
"""At most one weight is above this, however they round. Below it, `1 - weight` loses at most two bits."""
_SAFE_EXPONENT = 80
"""The exponential of anything below this is finite in float32."""


def _sum(x: Array, axes: Axes) -> Array:
    return reduce("sum", "add", x, axes)


def _maximum(x: Array, axes: Axes) -> Array:
    return reduce("max", "max", stop_gradient(x), axes)


def _minus_weighted_mean(tangent: Array, weights: Array, axes: Axes) -> Array:
    """The tangent minus its mean under `weights`, which sum to 1.

    A weight that rounds to 1 would leave its own element with a zero derivative. So that element's tangent is
    first subtracted from all, which changes nothing in exact arithmetic.
    """
    leading = _sum(select(weights > _DOMINANT, tangent, constant(0, tangent)), axes)
    tangent = tangent - spread(leading, weights.shape, axes)
    return tangent - spread(_sum(weights * tangent, axes), weights.shape, axes)


def softmax_tangent(primals: Sequence[Array], result: Array, tangents: Sequence[Array], axes: Axes) -> Array:
    return result * _minus_weighted_mean(tangents[0], result, axes)


@composite("softmax", softmax_tangent, "along axes")
def _softmax(x: Array, axes: Axes) -> Array:
    weights = exp(x - spread(_maximum(x, axes), x.shape, axes))
    return weights / spread(_sum(weights, axes), x.shape, axes)


def _complex_softmax(z: Array, axes: Axes) -> Array:
    weights = exp(z - spread(_maximum(z.real, axes), z.shape, axes))
    return weights / spread(_sum(weights, axes), z.shape, axes)


def _complex_log_softmax(z: Array, axes: Axes) -> Array:
    shifted = z - spread(_maximum(z.real, axes), z.shape, axes)
    return shifted - spread(log(_sum(exp(shifted), axes)), z.shape, axes)


def _log_softmax_tangent(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], axes: Axes
) -> Array:
    return _minus_weighted_mean(tangents[0], exp(result), axes)


def _log_total(shifted: Array, is_peak: Array, axes: Axes) -> Array:
    """`log(sum(exp(shifted)))`.

    The maximum's term, 1, stays out of the sum, where it would swamp the rest.
    """
    zero, one = constant(0, shifted), constant(1, shifted)
    ties = _sum(select(is_peak, one, zero), axes) - 1
    return log1p(_sum(select(is_peak, zero, exp(shifted)), axes) + ties)


@composite("log_softmax", _log_softmax_tangent, "along axes")
def _log_softmax(x: Array, axes: Axes) -> Array:
    shifted = x - spread(_maximum(x, axes), x.shape, axes)
    return shifted - spread(_log_total(shifted, shifted == 0, axes), x.shape, axes)


def _normalized(
    name: str, function: Callable[..., Array], x: Any, axis: Axis, where: Any, absent: float
) -> Array:
    x = as_float(name, x, borrow=True)
    wide, axes = widened(x), sorted_axes(name, axis, x)
    if where is None:
        return cast_like(function(wide, axes=axes), x)
    mask = mask_for(name, where, x)
    result = function(select(mask, wide, constant(-math.inf, wide)), axes=axes)
    return cast_like(select(mask, result, constant(absent, result)), x)


def softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """`exp(x)` scaled to sum to 1 along axes. Elements outside `where` give 0 and affect nothing."""
    is_complex = kind_of("softmax", x)[0] in COMPLEX
    return _normalized("softmax", _complex_softmax if is_complex else _softmax, x, axis, where, 0)


def log_softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """The logarithm of `softmax`, which stays finite where that rounds to 0. Outside `where` it is -inf."""
    function = _complex_log_softmax if kind_of("log_softmax", x)[0] in COMPLEX else _log_softmax
    return _normalized("log_softmax", function, x, axis, where, -math.inf)


def minus_maximum(x: Array, axes: Axes, counted: Array | None = None) -> tuple[Array, Array]:
    """`x` minus its maximum, and that maximum. An infinite one counts as 0, to avoid `inf - inf`."""
    peak = _maximum(x if counted is None else select(counted, x, constant(-math.inf, x)), axes)
    peak = select(abs(peak) < math.inf, peak, constant(0, peak))
    return x - spread(peak, x.shape, axes), peak


@composite("logsumexp_weights", softmax_tangent)
def _logsumexp_weights(x: Array, axes: Axes) -> Array:
    """`softmax`, but elements of inf share the whole weight, and a slice of all -inf gives zeros."""
    peak = spread(_maximum(x, axes), x.shape, axes)
    weights = select(x == peak, cast_like(peak > -math.inf, x), exp(x - peak))
    total = _sum(weights, axes)
    return weights * spread(1 / select(total == 0, constant(1, total), total), x.shape, axes)


def _logsumexp_tangent(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], axes: Axes
) -> Array:
    # Not exp(x - result): the rounding of a large result would spoil the weights.
    return _sum(_logsumexp_weights(primals[0], axes=axes) * tangents[0], axes)


@composite("logsumexp", _logsumexp_tangent, "reduction")
def _logsumexp(x: Array, axes: Axes) -> Array:
    peak = _maximum(x, axes)
    peaks = spread(peak, x.shape, axes)
    return _log_total(x - peaks, x == peaks, axes) + peak


def _weighted_logsumexp(x: Array, weights: Array, axes: Axes) -> tuple[Array, Array]:
    """The logarithm of the magnitude of the sum, and its sign."""
    shifted, peak = minus_maximum(x, axes, weights != 0)
    # A term whose weight is 0 must not overflow, but otherwise stays, for the derivative by that weight.
    shifted = select((weights == 0) & ~(shifted < _SAFE_EXPONENT), constant(-math.inf, x), shifted)
    total = _sum(weights * exp(shifted), axes)
    return log(abs(total)) + peak, sign(total)


def _complex_total(z: Array, weights: Array, axes: Axes) -> tuple[Array, Array]:
    """The weighted sum of the exponentials, divided by `exp(peak)`; and that real peak."""
    shifted, peak = minus_maximum(z.real, axes, weights != 0)
    shifted = select((weights == 0) & ~(shifted < _SAFE_EXPONENT), constant(-math.inf, shifted), shifted)
    return _sum(weights * exp(make_complex(shifted, z.imag)), axes), peak


def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """`log(sum(b * exp(a)))` along axes, with no overflow on the way.

    A negative sum gives NaN. With `return_sign` the result is the logarithm of its magnitude, and its sign,
    which for a complex sum is the sum divided by that magnitude.
    """
    x, *weights = unified("logsumexp", *([a] if b is None else [a, b]), floating=True, borrow=True)
    wide, axes = widened(x), sorted_axes("logsumexp", axis, x)
    if where is not None:
        mask = mask_for("logsumexp", where, x)
        wide = select(mask, wide, constant(-math.inf, wide))
        weights = [logic.where(mask, w, 0) for w in weights]
    if x.dtype in COMPLEX:
        total, peak = _complex_total(wide, weights[0] if weights else constant(1, wide), axes)
        results = [log(abs(total)) + peak, complex_sign(total)] if return_sign else [log(total) + peak]
    elif weights:
        result, signs = _weighted_logsumexp(wide, widened(weights[0]), axes)
        results = [result, signs] if return_sign else [logic.where(signs < 0, math.nan, result)]
    else:
        result = _logsumexp(wide, axes=axes)
        results = [result]
        if return_sign:
            results.append(logic.where(result != result, result, cast_like(result > -math.inf, result)))
    results = [cast_like(v, x if v.dtype in COMPLEX else x.real) for v in results]
    results = [reshaped(v, kept_shape(x.shape, axes)) if keepdims else v for v in results]
    return tuple(results) if return_sign else results[0]


@composite("logmeanexp", _logsumexp_tangent)
def _logmeanexp(x: Array, counted: Array, axes: Axes) -> Array:
    """Elements that are not counted must be -inf. `logsumexp - log(count)` would cancel."""
    (shifted, peak), count = minus_maximum(x, axes), _sum(cast_like(counted, x), axes)
    mean = _sum(exp(shifted), axes) / count
    deficit = _sum(select(counted, expm1(shifted), constant(0, x)), axes) / count
    return peak + select(mean > 0.5, log1p(deficit), log(mean))


def logmeanexp(
    x: ArrayLike, axis: Axis = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """`log(mean(exp(x)))` along axes, with no overflow on the way."""
    x = as_float("logmeanexp", x, borrow=True)
    wide, axes = widened(x), sorted_axes("logmeanexp", axis, x)
    counted = full(True, x.shape, BOOL) if where is None else mask_for("logmeanexp", where, x)
    result = _logmeanexp(select(counted, wide, constant(-math.inf, wide)), counted, axes=axes)
    return cast_like(reshaped(result, kept_shape(x.shape, axes)) if keepdims else result, x)
