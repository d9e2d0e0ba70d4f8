"""The Gumbel distribution of minima: the mirror image of `gumbel_r`."""

from __future__ import annotations

from tracejit.primitives.elementwise import log, log1p
from tracejit.scipy.stats.continuous import gumbel_r
from tracejit.scipy.stats.formulas import (
    Value,
    double_formula,
    rescaled,
)
from tracejit.trace.array import Array


@double_formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    return gumbel_r.logpdf(-x, -loc, scale)


@double_formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return gumbel_r.pdf(-x, -loc, scale)


@double_formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return gumbel_r.sf(-x, -loc, scale)


@double_formula
def logcdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return gumbel_r.logsf(-x, -loc, scale)


@double_formula
def sf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return gumbel_r.cdf(-x, -loc, scale)


@double_formula
def logsf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    return gumbel_r.logcdf(-x, -loc, scale)


@double_formula
def ppf(p: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return rescaled(log(-log1p(-p)), loc, scale)
