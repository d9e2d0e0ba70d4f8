"""The logistic distribution, whose distribution function is the sigmoid of `(x - loc) / scale`."""

from __future__ import annotations

from tracejit.numpy.logic import where
from tracejit.primitives.elementwise import exp, log, log1p
from tracejit.scipy.special import (
    expit,
    logit,
)
from tracejit.scipy.stats.formulas import Value, formula
from tracejit.trace.array import Array


@formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    z = (x - loc) / scale
    # Unlike `abs`, this keeps the second derivative at 0.
    size = where(z < 0, -z, z)
    return -size - 2 * log1p(exp(-size)) - log(scale)


@formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp(logpdf(x, loc, scale))


@formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return expit((x - loc) / scale)


@formula
def sf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return expit((loc - x) / scale)


@formula
def ppf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return loc + scale * logit(x)


@formula
def isf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The inverse of `sf`."""
    return loc - scale * logit(x)
