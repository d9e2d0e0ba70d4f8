"""The Poisson distribution, with mean `mu`."""

from __future__ import annotations

import math

from tracejit.numpy.creation import positions
from tracejit.numpy.elementary import polynomial
from tracejit.numpy.logic import where
from tracejit.primitives.elementwise import exp, floor, log
from tracejit.scipy.special import (
    gammaincc,
    gammaln,
    xlogy,
)
from tracejit.scipy.stats.formulas import Value, double_formula, not_a_count
from tracejit.scipy.stirling import LOG_ROOT_TWO_PI
from tracejit.trace.array import Array


@double_formula
def logpmf(k: Value, mu: Value, loc: Value = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k = k - loc
    return where(not_a_count(k), -math.inf, xlogy(k, mu) - gammaln(k + 1) - mu)


@double_formula
def pmf(k: Value, mu: Value, loc: Value = 0) -> Array:
    """The probability of `k`."""
    return exp(logpmf(k, mu, loc))


@double_formula
def cdf(k: Value, mu: Value, loc: Value = 0) -> Array:
    """The probability of a value up to `k`."""
    return where(k < loc, 0, gammaincc(floor(k - loc) + 1, mu))


@double_formula
def entropy(mu: Value, loc: Value = 0) -> Array:
    """The entropy in nats: a sum over the counts for a small mean, and a series in `1 / mu` for a large."""
    counts, mean = positions(256), mu[..., None]
    logarithms = xlogy(counts, mean) - gammaln(counts + 1) - mean
    summed = -where(logarithms == -math.inf, 0, exp(logarithms) * logarithms).sum(-1)
    series = polynomial(1 / mu, [0.5, -1 / 12, -1 / 24, -19 / 360, -9 / 80, -863 / 2520])
    return where(mu < 128, summed, 0.5 * log(mu) + LOG_ROOT_TWO_PI + series) + 0 * loc
