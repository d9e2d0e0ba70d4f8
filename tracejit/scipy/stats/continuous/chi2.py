"""The chi-squared distribution, with `df` degrees of freedom."""

from __future__ import annotations

from tracejit.scipy.stats.continuous import gamma
from tracejit.scipy.stats.formulas import Value, double_formula
from tracejit.trace.array import Array


@double_formula
def logpdf(x: Value, df: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    return gamma.logpdf(x, 0.5 * df, loc, 2 * scale)


@double_formula
def pdf(x: Value, df: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return gamma.pdf(x, 0.5 * df, loc, 2 * scale)


@double_formula
def cdf(x: Value, df: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return gamma.cdf(x, 0.5 * df, loc, 2 * scale)


@double_formula
def sf(x: Value, df: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return gamma.sf(x, 0.5 * df, loc, 2 * scale)


@double_formula
def logcdf(x: Value, df: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return gamma.logcdf(x, 0.5 * df, loc, 2 * scale)


@double_formula
def logsf(x: Value, df: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    return gamma.logsf(x, 0.5 * df, loc, 2 * scale)
