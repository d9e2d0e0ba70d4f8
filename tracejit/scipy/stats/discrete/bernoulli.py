"""The Bernoulli distribution: 1 with probability `p`, and otherwise 0."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.scipy.special import xlog1py, xlogy
from tracejit.scipy.stats.formulas import Value, formula, not_a_count
from tracejit.trace.array import Array


@formula
def logpmf(k: Value, p: Value, loc: Value = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k = k - loc
    return where(not_a_count(k) | (k > 1), -math.inf, xlogy(k, p) + xlog1py(1 - k, -p))


@formula
def pmf(k: Value, p: Value, loc: Value = 0) -> Array:
    """The probability of `k`."""
    k = k - loc
    return where(k == 0, 1 - p, where(k == 1, p, where(k != k, math.nan, 0)))


@formula
def cdf(k: Value, p: Value) -> Array:
    """The probability of a value up to `k`."""
    return where(k < 0, 0, where(k < 1, 1 - p, where(k >= 1, 1, math.nan)))


@formula
def ppf(q: Value, p: Value) -> Array:
    """The quantile function: the inverse of `cdf`."""
    # Each subtraction is exact in the range where it is used and the comparison is close.
    return where(where(q > 0.5, 1 - q < p, q > 1 - p), 1.0, 0.0)
