"""The Cauchy distribution, with median `loc` and quartiles `scale` away from it."""

from __future__ import annotations

import math

from tracejit.numpy.elementary import arctan2
from tracejit.numpy.logic import where
from tracejit.primitives.elementwise import exp, log, log1p, tan
from tracejit.scipy.stats.formulas import Value, formula, log_probability
from tracejit.trace.array import Array


def _quantile(q: Array) -> Array:
    tail = where(q < 0.5, -1 / tan(math.pi * q), 1 / tan(math.pi * (1 - q)))
    return where(abs(q - 0.5) < 0.25, tan(math.pi * (q - 0.5)), tail)


@formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    z = (x - loc) / scale
    return -where(abs(z) > 1e9, 2 * log(abs(z)), log1p(z * z)) - log(math.pi * scale)


@formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp(logpdf(x, loc, scale))


@formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return arctan2(1, (loc - x) / scale) / math.pi


@formula
def sf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return arctan2(1, (x - loc) / scale) / math.pi


@formula
def logcdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_probability(cdf(x, loc, scale), sf(x, loc, scale))


@formula
def logsf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    return log_probability(sf(x, loc, scale), cdf(x, loc, scale))


@formula
def ppf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return loc + scale * _quantile(q)


@formula
def isf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The inverse of `sf`."""
    return loc - scale * _quantile(q)
