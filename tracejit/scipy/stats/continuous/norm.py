"""The normal distribution, with mean `loc` and standard deviation `scale`."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.primitives.elementwise import log
from tracejit.scipy.special import log_ndtr, ndtr, ndtri
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.special.stirling import LOG_ROOT_TWO_PI
from tracejit.scipy.stats.formulas import Value, formula, rescaled, standardized
from tracejit.trace.array import Array


@formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    offset = x - loc
    z = offset / scale
    return where(abs(offset) == math.inf, -math.inf, -0.5 * z * z) - (log(scale) + LOG_ROOT_TWO_PI)


@formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp_or_zero(logpdf(x, loc, scale))


@formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return ndtr(standardized(x, loc, scale))


@formula
def logcdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_ndtr(standardized(x, loc, scale))


@formula
def sf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return ndtr(-standardized(x, loc, scale))


@formula
def logsf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    return log_ndtr(-standardized(x, loc, scale))


@formula
def ppf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return rescaled(ndtri(q), loc, scale)


@formula
def isf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The inverse of `sf`."""
    return rescaled(-ndtri(q), loc, scale)
