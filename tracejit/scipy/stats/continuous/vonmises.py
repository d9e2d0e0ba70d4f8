"""The von Mises distribution of angles, with a density proportional to `exp(kappa * cos(x))`."""

from __future__ import annotations

import math

from tracejit.primitives.elementwise import log, sin
from tracejit.scipy.special import i0e
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.stats.formulas import (
    Value,
    double_formula,
)
from tracejit.trace.array import Array


@double_formula
def logpdf(x: Value, kappa: Value) -> Array:
    """The logarithm of the density."""
    return -2 * sin(0.5 * x) ** 2 * kappa - log(2 * math.pi * i0e(kappa))


@double_formula
def pdf(x: Value, kappa: Value) -> Array:
    """The density."""
    return exp_or_zero(logpdf(x, kappa))
