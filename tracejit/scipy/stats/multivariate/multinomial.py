"""The multinomial distribution: how many of `n` trials fall in each class, along the last axis."""

from __future__ import annotations

import math

from tracejit.lax.gamma import lgamma
from tracejit.numpy.arguments import require_rank
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, cast, common_kind, common_shape, conform, refuse_complex
from tracejit.scipy.special import xlogy
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.stats.formulas import not_a_count
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64


def _log_mass(name: str, *given: ArrayLike) -> Array:
    refuse_complex(name, *given)
    x, n, p = (conform(name, value, (FLOAT64, False)) for value in given)
    require_rank(name, x, 1)
    require_rank(name, p, 1)
    common_shape(name, [x.shape, (*n.shape, 1), p.shape])
    inside = lgamma(n + 1) + (xlogy(x, p) - lgamma(x + 1)).sum(-1)
    result = where(not_a_count(x).any(-1) | (abs(x.sum(-1) - n) > 0), -math.inf, inside)
    return where((n >= 0) & ((p >= 0) & (p <= 1)).all(-1), result, math.nan)


def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of the probability of the counts `x`. The leading axes broadcast."""
    name = "stats.multinomial.logpmf"
    return cast(_log_mass(name, x, n, p), *common_kind(name, (x, n, p), floating=True))


def pmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The probability of the counts `x`. See `logpmf`."""
    name = "stats.multinomial.pmf"
    return cast(exp_or_zero(_log_mass(name, x, n, p)), *common_kind(name, (x, n, p), floating=True))
