"""The Pareto distribution: `(x - loc) / scale` exceeds a z of at least 1 with the probability `z ** -b`."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.primitives.elementwise import exp, expm1, log, log1p
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.stats.continuous import expon
from tracejit.scipy.stats.formulas import (
    Value,
    double_formula,
    rescaled,
    saturated,
    standardized,
)
from tracejit.trace.array import Array


@double_formula
def logpdf(x: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    z = standardized(x, loc, scale)
    return where(z < 1, -math.inf, log(b) - log(scale) - (b + 1) * log(z))


@double_formula
def pdf(x: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp_or_zero(logpdf(x, b, loc, scale))


@double_formula
def cdf(x: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return 0 - expm1(saturated(logsf(x, b, loc, scale)))


@double_formula
def logcdf(x: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return expon.logcdf(0 - logsf(x, b, loc, scale))


@double_formula
def sf(x: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return exp_or_zero(logsf(x, b, loc, scale))


@double_formula
def logsf(x: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    z = standardized(x, loc, scale)
    return where(z < 1, 0, -b * log(z))


@double_formula
def ppf(q: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return rescaled(exp(-log1p(-q) / b), loc, scale)
