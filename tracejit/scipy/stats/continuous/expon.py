"""The exponential distribution, which starts at `loc` and has the rate `1 / scale`."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.primitives.elementwise import exp, expm1, log, log1p
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.special.partials import with_partials
from tracejit.scipy.stats.formulas import (
    Value,
    double_formula,
    formula,
    log_probability,
    rescaled,
    saturated,
    standardized,
)
from tracejit.trace.array import Array


@with_partials("expon_log_cdf", lambda z, y: _hazard(z))
def _log_cdf(z: Array) -> Array:
    return log_probability(0 - expm1(-z), exp(-z))


@with_partials("expon_hazard", lambda z, y: -y * (1 + y))
def _hazard(z: Array) -> Array:
    return 1 / expm1(abs(z))


@formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    z = standardized(x, loc, scale)
    return where(z < 0, -math.inf, -z - log(scale))


@formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp_or_zero(logpdf(x, loc, scale))


@formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return 0 - expm1(saturated(logsf(x, loc, scale)))


@formula
def sf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return exp(saturated(logsf(x, loc, scale)))


@double_formula
def logcdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    z = standardized(x, loc, scale)
    return where(z < 0, -math.inf, _log_cdf(z))


@formula
def logsf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    z = standardized(x, loc, scale)
    return where(z < 0, 0, -z)


@formula
def ppf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return rescaled(-log1p(-q), loc, scale)
