"""The binomial distribution: the successes in `n` trials, each with probability `p`."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import unified
from tracejit.primitives.elementwise import exp, log1p
from tracejit.scipy.special import xlog1py, xlogy
from tracejit.scipy.special.densities import beta_density, log_beta_density
from tracejit.scipy.stats.formulas import Value, double_formula, not_a_count
from tracejit.trace.array import Array


@double_formula
def logpmf(k: Value, n: Value, p: Value, loc: Value = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, n, p = unified("logpmf", k - loc, n, p)
    mixed = log_beta_density(k + 1, n - k + 1, p) - log1p(n)
    inside = where((k == 0) | (k == n), xlogy(k, p) + xlog1py(n - k, -p), mixed)
    return where(not_a_count(k) | (k > n), -math.inf, inside)


@double_formula
def pmf(k: Value, n: Value, p: Value, loc: Value = 0) -> Array:
    """The probability of `k`."""
    k, n, p = unified("pmf", k - loc, n, p)
    likely = exp(logpmf(k, n, p))  # exactly 1 for an outcome that is certain
    inside = where(likely > 0.5, likely, beta_density(k + 1, n - k + 1, p) / (n + 1))
    return where(not_a_count(k) | (k > n), 0, inside)
