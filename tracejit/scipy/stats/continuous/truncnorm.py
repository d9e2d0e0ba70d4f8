"""The normal distribution, given that `(x - loc) / scale` lies from `a` to `b`."""

from __future__ import annotations

import functools
import math

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import unified
from tracejit.primitives.elementwise import erf, expm1, log, log1p
from tracejit.scipy.special import log_ndtr, ndtr
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.special.partials import with_partials
from tracejit.scipy.special.stirling import LOG_ROOT_TWO_PI
from tracejit.scipy.stats.formulas import (
    Value,
    formula,
    log_probability,
    standardized,
)
from tracejit.trace.array import Array

_bounded = functools.partial(formula, double=True, free=("a", "b"))


def _share(bound: Array, log_mass: Array) -> Array:
    """The density at a bound, over the mass."""
    return exp_or_zero(-0.5 * bound * bound - LOG_ROOT_TWO_PI - log_mass)


@with_partials("log_normal_mass", lambda a, b, y: -_share(a, y), lambda a, b, y: _share(b, y))
def _log_mass(a: Array, b: Array) -> Array:
    """`log(ndtr(b) - ndtr(a))`. An interval on the right is mirrored, so that both terms are small."""
    low, high = where(a + b > 0, -b, a), where(a + b > 0, -a, b)
    central = 0.5 * (erf(math.sqrt(0.5) * high) - erf(math.sqrt(0.5) * low))
    upper = log_ndtr(high)
    tail = where(upper == -math.inf, upper, upper + log(0 - expm1(log_ndtr(low) - upper)))
    return where(high > -1, log_probability(central, ndtr(low) + ndtr(-high)), tail)


def _log_tail(z: Array, a: Array, b: Array) -> Array:
    """The logarithm of the probability below `z`."""
    z, a, b = unified("truncnorm", z, a, b)
    whole = _log_mass(a, b)
    below, above = _log_mass(a, z) - whole, _log_mass(z, b) - whole
    inside = where(above < below, log1p(-exp_or_zero(above)), below)
    return where(a < b, where(z <= a, -math.inf, where(z >= b, 0, inside)), math.nan)


@_bounded
def logpdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    z, a, b = unified("logpdf", standardized(x, loc, scale), a, b)
    inside = -0.5 * z * z - LOG_ROOT_TWO_PI - _log_mass(a, b) - log(scale)
    return where(a < b, where((z < a) | (z > b), -math.inf, inside), math.nan)


@_bounded
def pdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp_or_zero(logpdf(x, a, b, loc, scale))


@_bounded
def cdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return exp_or_zero(logcdf(x, a, b, loc, scale))


@_bounded
def logcdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return _log_tail(standardized(x, loc, scale), a, b)


@_bounded
def sf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return exp_or_zero(logsf(x, a, b, loc, scale))


@_bounded
def logsf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    return _log_tail(-standardized(x, loc, scale), -b, -a)
