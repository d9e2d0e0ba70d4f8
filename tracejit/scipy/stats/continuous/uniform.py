"""The uniform distribution from `loc` to `loc + scale`."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.primitives.elementwise import log
from tracejit.scipy.stats.formulas import Value, formula, standardized
from tracejit.trace.array import Array


def _on_support(x: Array, loc: Array, scale: Array, inside: Array, outside: float) -> Array:
    inside = where((x >= loc) & (x <= loc + scale), inside, math.nan)
    return where((x < loc) | (x > loc + scale), outside, inside)


@formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    return _on_support(x, loc, scale, -log(scale), -math.inf)


@formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return _on_support(x, loc, scale, 1 / scale, 0)


@formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    z = standardized(x, loc, scale)
    return where(z < 0, 0, where(z > 1, 1, z))


@formula
def ppf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return loc + scale * q
