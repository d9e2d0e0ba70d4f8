"""The negative binomial distribution: the failures before the `n`th success."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import unified
from tracejit.primitives.elementwise import log
from tracejit.scipy.special import xlogy
from tracejit.scipy.special.densities import exp_or_zero, log_beta_density
from tracejit.scipy.stats.formulas import Value, double_formula, not_a_count
from tracejit.trace.array import Array


@double_formula
def logpmf(k: Value, n: Value, p: Value, loc: Value = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, n, p = unified("logpmf", k - loc, n, p)
    inside = where(k == 0, xlogy(n, p), log_beta_density(n, k + 1, p) + log(p) - log(n + k))
    return where(not_a_count(k) | ((k > 0) & ((p == 0) | (n == 0))), -math.inf, inside)


@double_formula
def pmf(k: Value, n: Value, p: Value, loc: Value = 0) -> Array:
    """The probability of `k`."""
    return exp_or_zero(logpmf(k, n, p, loc))
