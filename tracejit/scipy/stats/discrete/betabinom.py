"""The beta-binomial distribution: the successes in `n` trials whose probability is a beta variable."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import unified
from tracejit.primitives.elementwise import log1p
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.special.gamma_functions import positive_betaln
from tracejit.scipy.stats.formulas import (
    Value,
    double_formula,
    not_a_count,
)
from tracejit.trace.array import Array


@double_formula
def logpmf(k: Value, n: Value, a: Value, b: Value, loc: Value = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, n, a, b = unified("logpmf", k - loc, n, a, b)
    log_choices = -log1p(n) - positive_betaln(n - k + 1, k + 1)
    inside = log_choices + (positive_betaln(k + a, n - k + b) - positive_betaln(a, b))
    return where(not_a_count(k) | (k > n), -math.inf, inside)


@double_formula
def pmf(k: Value, n: Value, a: Value, b: Value, loc: Value = 0) -> Array:
    """The probability of `k`."""
    return exp_or_zero(logpmf(k, n, a, b, loc))
