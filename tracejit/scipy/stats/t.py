"""Student's t distribution, with `df` degrees of freedom."""

from __future__ import annotations

import math

from tracejit.numpy.logic import where
from tracejit.primitives.elementwise import exp, log, log1p
from tracejit.scipy.special import (
    betaln,
)
from tracejit.scipy.stats.formulas import Value, double_formula
from tracejit.scipy.stirling import LOG_ROOT_TWO_PI
from tracejit.trace.array import Array


@double_formula
def logpdf(x: Value, df: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    z = (x - loc) / scale
    ratio = z * z / df
    spread = where(ratio > 1e30, 2 * log(abs(z)) - log(df), log1p(ratio))
    finite = -0.5 * (df + 1) * spread - (0.5 * log(df) + betaln(0.5 * df, 0.5))
    return where(df == math.inf, -0.5 * z * z - LOG_ROOT_TWO_PI, finite) - log(scale)


@double_formula
def pdf(x: Value, df: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp(logpdf(x, df, loc, scale))
