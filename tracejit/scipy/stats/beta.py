"""The beta distribution, with the shapes `a` and `b`, from `loc` to `loc + scale`."""

from __future__ import annotations

import math

from tracejit.numpy.logic import where
from tracejit.primitives.elementwise import exp, log
from tracejit.scipy.special import (
    betainc,
    betaln,
    xlog1py,
    xlogy,
)
from tracejit.scipy.stats.formulas import Value, double_formula, log_probability
from tracejit.trace.array import Array


@double_formula
def logpdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    z = (x - loc) / scale
    inside = xlogy(a - 1, z) + xlog1py(b - 1, -z) - (betaln(a, b) + log(scale))
    return where((z < 0) | (z > 1), -math.inf, inside)


@double_formula
def pdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp(logpdf(x, a, b, loc, scale))


@double_formula
def cdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    z = (x - loc) / scale
    return betainc(a, b, where(z < 0, 0, where(z > 1, 1, z)))


@double_formula
def sf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    z = (x - loc) / scale
    lower = cdf(x, a, b, loc, scale)
    # `1 - z` loses a tiny `z`, below which much of the probability may lie.
    return where(lower < 0.5, 1 - lower, betainc(b, a, where(z > 1, 0, 1 - z)))


@double_formula
def logcdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_probability(cdf(x, a, b, loc, scale), sf(x, a, b, loc, scale))


@double_formula
def logsf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    return log_probability(sf(x, a, b, loc, scale), cdf(x, a, b, loc, scale))
