"""The beta distribution, with the shapes `a` and `b`, from `loc` to `loc + scale`."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import unified
from tracejit.primitives.elementwise import log
from tracejit.scipy.special.densities import beta_density, log_beta_density
from tracejit.scipy.special.incomplete import BETA, betainc, betaincc, log_probability
from tracejit.scipy.special.partials import quotient
from tracejit.scipy.stats.formulas import Value, double_formula, standardized
from tracejit.trace.array import Array


def _clipped(x: Array, loc: Array, scale: Array) -> Array:
    z = standardized(x, loc, scale)
    return where(z < 0, 0, where(z > 1, 1, z))


@double_formula
def logpdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    a, b, z = unified("logpdf", a, b, standardized(x, loc, scale))
    return where((z < 0) | (z > 1), -math.inf, log_beta_density(a, b, z) - log(scale))


@double_formula
def pdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    a, b, z = unified("pdf", a, b, standardized(x, loc, scale))
    return where((z < 0) | (z > 1), 0, quotient(*unified("pdf", beta_density(a, b, z), scale)))


@double_formula
def cdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return betainc(a, b, _clipped(x, loc, scale))


@double_formula
def sf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return betaincc(a, b, _clipped(x, loc, scale))


@double_formula
def logcdf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_probability(BETA, a, b, _clipped(x, loc, scale), upper=False)


@double_formula
def logsf(x: Value, a: Value, b: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    return log_probability(BETA, a, b, _clipped(x, loc, scale), upper=True)
