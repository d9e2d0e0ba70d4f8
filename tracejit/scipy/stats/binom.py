"""The binomial distribution: the successes in `n` trials, each with probability `p`."""

from __future__ import annotations

import math

from tracejit.numpy.logic import where
from tracejit.primitives.elementwise import exp, log1p
from tracejit.scipy.special import (
    betaln,
    xlog1py,
    xlogy,
)
from tracejit.scipy.stats.formulas import Value, double_formula, not_a_count
from tracejit.trace.array import Array


@double_formula
def logpmf(k: Value, n: Value, p: Value, loc: Value = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k = k - loc
    ways = where((k == 0) | (k == n), 0, -log1p(n) - betaln(k + 1, n - k + 1))
    return where(not_a_count(k) | (k > n), -math.inf, ways + xlogy(k, p) + xlog1py(n - k, -p))


@double_formula
def pmf(k: Value, n: Value, p: Value, loc: Value = 0) -> Array:
    """The probability of `k`."""
    return exp(logpmf(k, n, p, loc))
