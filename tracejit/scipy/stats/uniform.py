"""The uniform distribution from `loc` to `loc + scale`."""

from __future__ import annotations

import math

from tracejit.numpy.arithmetic import clip
from tracejit.numpy.logic import where
from tracejit.primitives.elementwise import exp, log
from tracejit.scipy.stats.formulas import Value, formula
from tracejit.trace.array import Array


@formula
def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The logarithm of the density."""
    inside = where((x >= loc) & (x <= loc + scale), -log(scale), math.nan)
    return where((x < loc) | (x > loc + scale), -math.inf, inside)


@formula
def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The density."""
    return exp(logpdf(x, loc, scale))


@formula
def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The probability of a value up to `x`."""
    return clip((x - loc) / scale, 0, 1)


@formula
def ppf(q: Value, loc: Value = 0, scale: Value = 1) -> Array:
    """The quantile function: the inverse of `cdf`."""
    return loc + scale * q
