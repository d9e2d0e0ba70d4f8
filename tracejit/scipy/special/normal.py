"""The normal distribution function, its logarithm and its inverse, and the scaled error function."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.elementary import Unary, polynomial, rounded_once
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import cast, cast_like, constant
from tracejit.primitives.elementwise import (
    copysign,
    erf_inv,
    erfc,
    exp,
    log,
    log1p,
    minimum,
    round_even,
    sqrt,
)
from tracejit.scipy.special.partials import mul_no_nan, with_partials
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_ROOT_HALF = math.sqrt(0.5)
_FAR_TAIL = -20
"""Below this the normal distribution is a series, of which 12 terms reach float64's precision."""
_FRACTION_FROM, _FRACTION_TERMS = 2.5, 44
"""The recurrence for the derivatives of `erfcx` cancels as `x` grows.

From this argument on, a continued fraction of this many terms replaces it.
"""
_ERFCX_OVERFLOWS = -27
"""Below this `erfcx` is infinite in float64."""
_LINEAR_HAZARD = -1e9
"""Below this the hazard is `-x` to float64's precision."""


@with_partials("normal_density", lambda x, y: mul_no_nan(y, -x))
def _density(x: Array) -> Array:
    return exp(-0.5 * x * x) * (1 / _ROOT_TWO_PI)


@with_partials("ndtr", lambda x, y: _density(x))
def _ndtr(x: Array) -> Array:
    return 0.5 * erfc(x * -_ROOT_HALF)


def _tail_series(x: Array) -> Array:
    """`ndtr(x) * -x / density(x)` in the far tail."""
    return polynomial(1 / (x * x), [(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(12)])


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


@with_partials("erfcx", lambda x, y: _erfcx_derivative(x, order=1))
def _erfcx(x: Array) -> Array:
    # The square of `head` is exact, where the exponential would magnify the rounding of `x * x`.
    head = round_even(x * 2.0**20) * 2.0**-20
    near = exp(head * head) * (exp((x - head) * (x + head)) * erfc(x))
    far = _tail_series(math.sqrt(2) * x) / math.sqrt(math.pi) / x
    return where(x > -_FAR_TAIL, far, where(x < _ERFCX_OVERFLOWS, math.inf, near))


def _hazard_slope(x: Array, hazard: Array) -> Array:
    t = -_ROOT_HALF * x
    excess = where(t > _FRACTION_FROM, -_ROOT_HALF * _derivative_ratio(t, 1), x + hazard)
    return where(x < _LINEAR_HAZARD, -1, -mul_no_nan(hazard, excess))


@with_partials("normal_hazard", _hazard_slope)
def _hazard(x: Array) -> Array:
    """`density(x) / ndtr(x)`"""
    return where(x < _LINEAR_HAZARD, -x, math.sqrt(2 / math.pi) / _erfcx(-_ROOT_HALF * x))


@with_partials("log_ndtr", lambda x, y: _hazard(x))
def _log_ndtr(x: Array) -> Array:
    tail = _ndtr(-abs(x))
    far = -0.5 * x * x - log(-x) + log(_tail_series(x) / _ROOT_TWO_PI)
    return where(x < _FAR_TAIL, far, where(x > 0, log1p(-tail), log(tail)))


@with_partials("ndtri", lambda p, x: _ROOT_TWO_PI * exp(0.5 * x * x))
def _ndtri(p: Array) -> Array:
    # 2p - 1 loses the digits of a small p, so in the tails it is only a start for Newton's method.
    tail = minimum(p, 1 - p)
    central, logarithm = math.sqrt(2) * erf_inv(2 * p - 1), log(tail)
    x = where(tail > 1e-12, -abs(central), -sqrt(-2 * logarithm - log(-4 * math.pi * logarithm)))
    for _ in range(3):
        reached = _log_ndtr(x)
        x = x - (reached - logarithm) * _ROOT_TWO_PI * exp(reached + 0.5 * x * x)
    return where((tail > 0) & (tail < 0.25), copysign(x, central), where(tail < 0, math.nan, central))


def _in_float64(function: Unary) -> Unary:
    return lambda x: cast_like(function(cast(x, FLOAT64)), x)


ndtr = rounded_once(_ndtr)
erfcx, log_ndtr, ndtri = map(_in_float64, (_erfcx, _log_ndtr, _ndtri))
