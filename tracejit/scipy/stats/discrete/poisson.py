"""The Poisson distribution, with mean `mu`."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from tracejit.numpy.elementwise.elementary import polynomial
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import unified
from tracejit.primitives.elementwise import floor, log
from tracejit.scipy.special import entr, gammaincc, gammaln
from tracejit.scipy.special.densities import gamma_density, log_gamma_density
from tracejit.scipy.special.stirling import LOG_ROOT_TWO_PI
from tracejit.scipy.stats.formulas import Value, double_formula, not_a_count
from tracejit.trace.array import Array

_SERIES_FROM, _COUNTS, _SERIES_TERMS = 36, 112, 24
"""From this mean on, the entropy's asymptotic series reaches float64's precision. Below it, a sum does."""


@functools.cache
def _entropy_series() -> list[float]:
    """Its coefficients are `-(k - 1)!` times Gregory's: those of the series of `x / -log1p(-x)`."""
    gregory = [Fraction(1)]
    for n in range(1, _SERIES_TERMS + 1):
        gregory.append(-sum((c / (n - k + 1) for k, c in enumerate(gregory)), Fraction()))
    return [0.5, *(float(math.factorial(k - 1) * gregory[k + 1]) for k in range(1, _SERIES_TERMS))]


@double_formula
def logpmf(k: Value, mu: Value, loc: Value = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, mu = unified("logpmf", k - loc, mu)
    return where(not_a_count(k), -math.inf, log_gamma_density(k + 1, mu))


@double_formula
def pmf(k: Value, mu: Value, loc: Value = 0) -> Array:
    """The probability of `k`."""
    k, mu = unified("pmf", k - loc, mu)
    return where(not_a_count(k), 0, gamma_density(k + 1, mu))


@double_formula
def cdf(k: Value, mu: Value, loc: Value = 0) -> Array:
    """The probability of a value up to `k`."""
    return where(k < loc, 0, gammaincc(floor(k - loc) + 1, mu))


@double_formula
def entropy(mu: Value, loc: Value = 0) -> Array:
    """The entropy in nats: a sum over the counts for a small mean, and a series in `1 / mu` for a large."""
    counts, mean = unified("entropy", positions(_COUNTS), mu[..., None])
    # The mean of log(k!) over the counts, less the terms in which it is 0.
    factorials = where(counts > 1, gamma_density(counts + 1, mean) * gammaln(counts + 1), 0).sum(-1)
    series = 0.5 * log(mu) + LOG_ROOT_TWO_PI + polynomial(1 / mu, _entropy_series())
    return unified("entropy", where(mu < _SERIES_FROM, mu + entr(mu) + factorials, series), loc)[0]
