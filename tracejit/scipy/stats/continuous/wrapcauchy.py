"""The Cauchy distribution wrapped onto the angles from 0 to 2 pi. It concentrates as `c` nears 1."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.primitives.elementwise import log, sin
from tracejit.scipy.stats.formulas import (
    Value,
    double_formula,
)
from tracejit.trace.array import Array


@double_formula
def logpdf(x: Value, c: Value) -> Array:
    """The logarithm of the density."""
    return log(pdf(x, c))


@double_formula
def pdf(x: Value, c: Value) -> Array:
    """The density."""
    density = (1 - c) * (1 + c) / (2 * math.pi * ((1 - c) ** 2 + 4 * c * sin(0.5 * x) ** 2))
    return where((x < 0) | (x > 2 * math.pi), 0, density)
