"""The Gumbel distribution of maxima, whose distribution function is `exp(-exp(-(x - loc) / scale))`."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.elementary import polynomial
from tracejit.numpy.elementwise.logic import where
from tracejit.primitives.elementwise import exp, expm1, log
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.special.partials import with_partials
from tracejit.scipy.stats.continuous import expon
from tracejit.scipy.stats.formulas import (
    Value,
    double_formula,
    rescaled,
    saturated,
    standardized,
)
from tracejit.trace.array import Array

_SERIES_BELOW = 0.01
"""Below this `t = exp(-z)`, which may underflow, `logsf` is `-z` plus a short series in `t`."""


@with_partials("gumbel_log_density", lambda z, y: expm1(-z))
def _log_density(z: Array) -> Array:
    return where(z == -math.inf, -math.inf, -z - exp(-z))


@with_partials("gumbel_tail", lambda z, y, upper: (-1 if upper else 1) * exp_or_zero(_log_density(z)))
def _tail(z: Array, upper: bool) -> Array:
    return 0 - expm1(-exp(-z)) if upper else exp(-exp(-z))


@double_formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    return _log_density(standardized(x, loc, scale)) - log(scale)


@double_formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp_or_zero(logpdf(x, loc, scale))


@double_formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return _tail(standardized(x, loc, scale), upper=False)


@double_formula
def logcdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return -exp_or_zero(-standardized(x, loc, scale))


@double_formula
def sf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return _tail(standardized(x, loc, scale), upper=True)


@double_formula
def logsf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    z = standardized(x, loc, scale)
    t = saturated(exp_or_zero(-z))
    far = polynomial(t, [0, -1 / 2, 1 / 24, 0, -1 / 2880, 0, 1 / 181440]) - z
    return where(t < _SERIES_BELOW, far, where(t == math.inf, 0, expon.logcdf(t)))


@double_formula
def ppf(p: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return rescaled(-log(-log(p)), loc, scale)
