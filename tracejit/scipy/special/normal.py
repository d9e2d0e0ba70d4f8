"""The normal distribution function, its logarithm and its inverse, and the scaled error function."""

from __future__ import annotations

import math

import numpy as np

from tracejit.numpy.elementwise.elementary import Unary, rounded_once
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import cast, cast_like, constant
from tracejit.primitives import references
from tracejit.primitives.elementwise import erfc, exp, smooth
from tracejit.scipy.special.partials import mul_no_nan, with_partials
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64, FLOATING

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_ROOT_HALF = math.sqrt(0.5)
_FRACTION_FROM, _FRACTION_TERMS = 2.5, 44
"""The recurrence for the derivatives of `erfcx` cancels as `x` grows.

From this argument on, a continued fraction of this many terms replaces it.
"""
_LINEAR_HAZARD = -1e9
"""Below this the hazard is `-x` to float64's precision."""


@with_partials("normal_density", lambda x, y: mul_no_nan(y, -x))
def _density(x: Array) -> Array:
    return exp(-0.5 * x * x) * (1 / _ROOT_TWO_PI)


@with_partials("ndtr", lambda x, y: _density(x))
def _ndtr(x: Array) -> Array:
    return 0.5 * erfc(x * -_ROOT_HALF)


def _in_float64(function: Unary) -> Unary:
    return lambda x: cast_like(function(cast(x, FLOAT64)), x)


def _derivative_ratio(x: Array, order: int) -> Array:
    """The derivative of `erfcx` of this order over the one before, by Laplace's continued fraction."""
    ratio = constant(0, x)
    for k in range(_FRACTION_TERMS + order, order - 1, -1):
        ratio = -k / (x - 0.5 * ratio)
    return ratio


@with_partials("erfcx_derivative", lambda x, y, order: _erfcx_derivative(x, order=order + 1))
def _erfcx_derivative(x: Array, order: int) -> Array:
    last = _erfcx(x) if order == 1 else _erfcx_derivative(x, order=order - 1)
    if order == 1:
        rest = constant(-2 / math.sqrt(math.pi), x)
    else:
        rest = 2 * (order - 1) * (_erfcx(x) if order == 2 else _erfcx_derivative(x, order=order - 2))
    return where(x > _FRACTION_FROM, last * _derivative_ratio(x, order), 2 * x * last + rest)


def _erfcx_slope(x: Array, y: Array) -> Array:
    return cast_like(_erfcx_derivative(cast(x, FLOAT64), order=1), x)


@with_partials("erfcx", _erfcx_slope)
def _erfcx(x: Array) -> Array:
    return _erfcx_primitive(x)


def _hazard_slope(x: Array, hazard: Array) -> Array:
    t = -_ROOT_HALF * x
    excess = where(t > _FRACTION_FROM, -_ROOT_HALF * _derivative_ratio(t, 1), x + hazard)
    return where(x < _LINEAR_HAZARD, -1, -mul_no_nan(hazard, excess))


@with_partials("normal_hazard", _hazard_slope)
def _hazard(x: Array) -> Array:
    """`density(x) / ndtr(x)`"""
    return where(x < _LINEAR_HAZARD, -x, math.sqrt(2 / math.pi) / _erfcx(-_ROOT_HALF * x))


def _log_ndtr_slope(x: Array, y: Array) -> Array:
    return _in_float64(_hazard)(x)


@with_partials("log_ndtr", _log_ndtr_slope)
def _log_ndtr(x: Array) -> Array:
    return _log_ndtr_primitive(x)


def _ndtri_slope(p: Array, x: Array) -> Array:
    x = x if p.dtype == FLOAT64 else _ndtri(cast(p, FLOAT64))  # the exponential would magnify its rounding
    return cast_like(_ROOT_TWO_PI * exp(0.5 * x * x), p)


@with_partials("ndtri", _ndtri_slope)
def _ndtri(p: Array) -> Array:
    return _ndtri_primitive(p)


def _erfcx_reference(x: np.ndarray) -> np.ndarray:
    import scipy.special

    # SciPy rounds `x * x`, which the exponential magnifies. The square of `head` is exact.
    head = np.rint(x * 2.0**20) * 2.0**-20
    reflected = 2 * np.exp(head * head) * np.exp((x - head) * (x + head)) - scipy.special.erfcx(-x)
    return np.where((x < 0) & (x * x < np.log(np.finfo(x.dtype).max / 2)), reflected, scipy.special.erfcx(x))


# The primitives' arithmetic is in `kernels/math`, and is in float64 whatever their dtype.
_erfcx_primitive = smooth("erfcx", references.in_float64(_erfcx_reference), _erfcx_slope, FLOATING)
_log_ndtr_primitive = smooth("log_ndtr", references.from_scipy("log_ndtr"), _log_ndtr_slope, FLOATING)
_ndtri_primitive = smooth("ndtri", references.from_scipy("ndtri"), _ndtri_slope, FLOATING)

ndtr, erfcx, log_ndtr, ndtri = map(rounded_once, (_ndtr, _erfcx, _log_ndtr, _ndtri))
