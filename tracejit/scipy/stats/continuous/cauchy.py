"""The Cauchy distribution, with median `loc` and quartiles `scale` away from it."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.elementary import arctan2
from tracejit.numpy.elementwise.logic import where
from tracejit.primitives.elementwise import log, log1p, tan
from tracejit.scipy.special.partials import with_partials
from tracejit.scipy.stats.formulas import Value, formula, log_probability, rescaled
from tracejit.trace.array import Array

_LOG_PI = math.log(math.pi)
_FAR = 1e8
"""This many scales out, a tail is `scale / (pi * distance)` to float64's precision."""


@with_partials("cauchy_quantile", lambda q, z: math.pi * (1 + z * z))
def _quantile(q: Array) -> Array:
    tail = where(q < 0.5, -1 / tan(math.pi * abs(q)), 1 / tan(math.pi * (1 - q)))
    return where(abs(q - 0.5) < 0.25, tan(math.pi * (q - 0.5)), tail)


def _folded(offset: Array, scale: Array) -> tuple[Array, Array]:
    """Whether the point is past a quartile, and `offset / scale` or its inverse, whichever is smaller."""
    far = abs(offset) > scale
    return far, where(far, scale, offset) / where(far, offset, scale)


def _cdf(offset: Array, scale: Array) -> Array:
    far, ratio = _folded(offset, scale)
    angle = arctan2(ratio, 1) / math.pi
    return where(far, where(offset < 0, 0, 1) - angle, 0.5 + angle)


def _log_cdf(offset: Array, scale: Array) -> Array:
    tail = where(offset == -math.inf, -math.inf, log(scale) - log(-offset) - _LOG_PI)
    return where(offset < -_FAR * scale, tail, log_probability(_cdf(offset, scale), _cdf(-offset, scale)))


@formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    far, ratio = _folded(x - loc, scale)
    return where(far, log(scale) - 2 * log(abs(x - loc)), -log(scale)) - (log1p(ratio * ratio) + _LOG_PI)


@formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    far, ratio = _folded(x - loc, scale)
    return where(far, ratio, 1) / (math.pi * (1 + ratio * ratio)) / where(far, x - loc, scale)


@formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return _cdf(x - loc, scale)


@formula
def sf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return _cdf(loc - x, scale)


@formula
def logcdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return _log_cdf(x - loc, scale)


@formula
def logsf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    return _log_cdf(loc - x, scale)


@formula
def ppf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return rescaled(_quantile(q), loc, scale)


@formula
def isf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The inverse of `sf`."""
    return rescaled(-_quantile(q), loc, scale)
