"""The geometric distribution: the trials up to and including the first success."""

from __future__ import annotations

import math

from tracejit.numpy.elementwise.logic import where
from tracejit.primitives.elementwise import log
from tracejit.scipy.special import xlog1py
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.stats.formulas import Value, double_formula, not_a_count
from tracejit.trace.array import Array


@double_formula
def logpmf(k: Value, p: Value, loc: Value = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k = k - loc
    return where(not_a_count(k - 1), -math.inf, xlog1py(k - 1, -p) + log(p))


@double_formula
def pmf(k: Value, p: Value, loc: Value = 0) -> Array:
    """The probability of `k`."""
    return exp_or_zero(logpmf(k, p, loc))
