"""The logistic distribution, whose distribution function is the sigmoid of `(x - loc) / scale`."""

from __future__ import annotations

from tracejit.numpy.elementwise.elementary import with_derivative
from tracejit.primitives.elementwise import exp, log, log1p, tanh
from tracejit.scipy.special import expit, logit
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.stats.formulas import Value, formula, rescaled, saturated, standardized
from tracejit.trace.array import Array


@with_derivative("logistic_log_density", lambda z, y: -tanh(0.5 * z))
def _log_density(z: Array) -> Array:
    return -abs(z) - 2 * log1p(exp(-abs(z)))


@formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    return _log_density(standardized(x, loc, scale)) - log(scale)


@formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp_or_zero(logpdf(x, loc, scale))


@formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return expit(saturated(standardized(x, loc, scale)))


@formula
def sf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return expit(-saturated(standardized(x, loc, scale)))


@formula
def ppf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return rescaled(logit(x), loc, scale)


@formula
def isf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The inverse of `sf`."""
    return rescaled(-logit(x), loc, scale)
