"""The generalized normal distribution, with a density proportional to `exp(-abs(x) ** beta)`."""

from __future__ import annotations

import math

from tracejit.lax.gamma import lgamma
from tracejit.numpy.elementwise.logic import where
from tracejit.scipy.special import gammaincc
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.stats.formulas import (
    Value,
    double_formula,
)
from tracejit.trace.array import Array

_FLAT_BELOW = 1e-17
"""While `abs(x) ** beta` is below this, the density is that at 0. The power may underflow there."""


@double_formula
def logpdf(x: Value, beta: Value) -> Array:
    """The logarithm of the density."""
    return -math.log(2) - lgamma(1 + 1 / beta) - abs(x) ** beta


@double_formula
def pdf(x: Value, beta: Value) -> Array:
    """The density."""
    return exp_or_zero(logpdf(x, beta))


@double_formula
def cdf(x: Value, beta: Value) -> Array:
    """The probability of a value up to `x`."""
    power = abs(x) ** beta
    tail, central = 0.5 * gammaincc(1 / beta, power), 0.5 + x * pdf(x, beta)
    return where(power < _FLAT_BELOW, central, where(x < 0, tail, 1 - tail))
