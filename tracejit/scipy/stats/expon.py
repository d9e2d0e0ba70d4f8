"""The exponential distribution, which starts at `loc` and has the rate `1 / scale`."""

from __future__ import annotations

import math

from tracejit.numpy.logic import where
from tracejit.primitives.elementwise import exp, expm1, log, log1p
from tracejit.scipy.stats.formulas import Value, formula, log_probability
from tracejit.trace.array import Array


@formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    z = (x - loc) / scale
    return where(z < 0, -math.inf, -z - log(scale))


@formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp(logpdf(x, loc, scale))


@formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return 0 - expm1(logsf(x, loc, scale))


@formula
def sf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return exp(logsf(x, loc, scale))


@formula
def logcdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_probability(cdf(x, loc, scale), sf(x, loc, scale))


@formula
def logsf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    z = (x - loc) / scale
    return where(z < 0, 0, -z)


@formula
def ppf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return loc - scale * log1p(-q)
