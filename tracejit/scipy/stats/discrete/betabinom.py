"""The beta-binomial distribution: the successes in `n` trials whose probability is a beta variable."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import unified
from tracejit.primitives.elementwise import log1p
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.special.gamma_functions import positive_betaln
from tracejit.scipy.special.partials import with_partials
from tracejit.scipy.special.stirling import digamma_difference
from tracejit.scipy.stats.formulas import (
    Value,
    double_formula,
    not_a_count,
)
from tracejit.trace.array import Array


@with_partials(
    "log_beta_ratio",
    lambda a, b, i, j, y: digamma_difference(a, i) - digamma_difference(a + b, i + j),
    lambda a, b, i, j, y: digamma_difference(b, j) - digamma_difference(a + b, i + j),
    lambda a, b, i, j, y: -digamma_difference(a + i, b + j),
    lambda a, b, i, j, y: -digamma_difference(b + j, a + i),
)
def _log_sequence(a: Array, b: Array, successes: Array, failures: Array) -> Array:
    """The logarithm of the probability of these outcomes in one given order."""
    return positive_betaln(a + successes, b + failures) - positive_betaln(a, b)


@double_formula
def logpmf(k: Value, n: Value, a: Value, b: Value, loc: Value = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, n, a, b = unified("logpmf", k - loc, n, a, b)
    log_choices = -log1p(n) - positive_betaln(n - k + 1, k + 1)
    inside = log_choices + _log_sequence(a, b, k, n - k)
    return where(not_a_count(k) | (k > n), -math.inf, inside)


@double_formula
def pmf(k: Value, n: Value, a: Value, b: Value, loc: Value = 0) -> Array:
    """The probability of `k`."""
    return exp_or_zero(logpmf(k, n, a, b, loc))
