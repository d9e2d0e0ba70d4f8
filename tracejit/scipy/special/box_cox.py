"""The Box-Cox power transforms."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.elementary import polynomial
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike
from tracejit.primitives.elementwise import expm1, log, log1p
from tracejit.scipy.special.partials import in_float64
from tracejit.trace.array import Array


def _transformed(logarithm: Array, power: Array) -> Array:
    # The series keeps the derivatives by a power near 0.
    t = power * logarithm
    series = logarithm * polynomial(t, [1 / math.factorial(k + 1) for k in range(20)])
    return where(abs(t) < 1, series, where(power == 0, logarithm, expm1(t) / power))


def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`(x ** lmbda - 1) / lmbda`, and its limit `log(x)` where `lmbda` is 0."""
    return in_float64("boxcox", lambda x, power: _transformed(log(x), power), x, lmbda)


def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`boxcox(1 + x, lmbda)`, accurate for a small `x`."""
    return in_float64("boxcox1p", lambda x, power: _transformed(log1p(x), power), x, lmbda)
