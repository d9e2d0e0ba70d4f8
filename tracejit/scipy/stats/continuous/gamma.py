"""The gamma distribution, with the shape `a` and the rate `1 / scale`."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import unified
from tracejit.primitives.elementwise import log
from tracejit.scipy.special.densities import gamma_density, log_gamma_density
from tracejit.scipy.special.incomplete import GAMMA, gammainc, gammaincc, log_probability
from tracejit.scipy.special.partials import quotient
from tracejit.scipy.stats.formulas import Value, double_formula, standardized
from tracejit.trace.array import Array


def _clipped(x: Array, loc: Array, scale: Array) -> Array:
    z = standardized(x, loc, scale)
    return where(z < 0, 0, z)


@double_formula
def logpdf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    a, z = unified("logpdf", a, standardized(x, loc, scale))
    return where(z < 0, -math.inf, log_gamma_density(a, z) - log(scale))


@double_formula
def pdf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    a, z = unified("pdf", a, standardized(x, loc, scale))
    return where(z < 0, 0, quotient(*unified("pdf", gamma_density(a, z), scale)))


@double_formula
def cdf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return gammainc(a, _clipped(x, loc, scale))


@double_formula
def sf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value above `x`, accurate where `1 - cdf` is not."""
    return gammaincc(a, _clipped(x, loc, scale))


@double_formula
def logcdf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_probability(GAMMA, a, _clipped(x, loc, scale), upper=False)


@double_formula
def logsf(x: Value, a: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of `sf`."""
    return log_probability(GAMMA, a, _clipped(x, loc, scale), upper=True)
