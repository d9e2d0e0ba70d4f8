"""The normal distribution, with mean `loc` and standard deviation `scale`."""

from __future__ import annotations

from tracejit.primitives.elementwise import exp, log
from tracejit.scipy.special import (
    log_ndtr,
    ndtr,
    ndtri,
)
from tracejit.scipy.stats.formulas import Value, formula
from tracejit.scipy.stirling import LOG_ROOT_TWO_PI
from tracejit.trace.array import Array


@formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    z = (x - loc) / scale
    return -0.5 * z * z - (log(scale) + LOG_ROOT_TWO_PI)


@formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp(logpdf(x, loc, scale))


@formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return ndtr((x - loc) / scale)


@formula
def logcdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_ndtr((x - loc) / scale)


@formula
def sf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return ndtr((loc - x) / scale)


@formula
def logsf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    return log_ndtr((loc - x) / scale)


@formula
def ppf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return loc + scale * ndtri(q)


@formula
def isf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The inverse of `sf`."""
    return loc - scale * ndtri(q)
