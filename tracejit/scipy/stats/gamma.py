"""The gamma distribution, with the shape `a` and the rate `1 / scale`."""

from __future__ import annotations

import math

from tracejit.numpy.logic import where
from tracejit.primitives.elementwise import exp, log
from tracejit.scipy.special import (
    gammainc,
    gammaincc,
    gammaln,
    xlogy,
)
from tracejit.scipy.stats.formulas import Value, double_formula, log_probability
from tracejit.trace.array import Array


@double_formula
def logpdf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    z = (x - loc) / scale
    return where((z < 0) | (z == math.inf), -math.inf, xlogy(a - 1, z) - z - (gammaln(a) + log(scale)))


@double_formula
def pdf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp(logpdf(x, a, loc, scale))


@double_formula
def cdf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    z = (x - loc) / scale
    return gammainc(a, where(z < 0, 0, z))


@double_formula
def sf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    z = (x - loc) / scale
    return gammaincc(a, where(z < 0, 0, z))


@double_formula
def logcdf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_probability(cdf(x, a, loc, scale), sf(x, a, loc, scale))


@double_formula
def logsf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    return log_probability(sf(x, a, loc, scale), cdf(x, a, loc, scale))
