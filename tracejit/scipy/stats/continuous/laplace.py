"""The Laplace distribution: two exponential tails of mean `scale`, on either side of `loc`."""

from __future__ import annotations

from tracejit.numpy.elementwise.elementary import LOG_2
from tracejit.numpy.elementwise.logic import where
from tracejit.primitives.elementwise import exp, log
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.stats.formulas import Value, formula, saturated, standardized
from tracejit.trace.array import Array


@formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    return -abs(standardized(x, loc, scale)) - (log(scale) + LOG_2)


@formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp_or_zero(logpdf(x, loc, scale))


@formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    z = saturated(standardized(x, loc, scale))
    return where(z > 0, 1 - 0.5 * exp(-z), 0.5 * exp(z))
