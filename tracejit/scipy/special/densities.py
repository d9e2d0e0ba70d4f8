"""The densities of the standard gamma and beta distributions, on their supports, in float64."""

from __future__ import annotations

import math

from tracejit.lax.gamma import STIRLING_FROM, digamma, lgamma
from tracejit.numpy.elementwise.logic import where
from tracejit.primitives.elementwise import exp, log, log1p, stop_gradient
from tracejit.scipy.special.entropies import xlog1py, xlogy
from tracejit.scipy.special.gamma_functions import positive_betaln
from tracejit.scipy.special.partials import mul_no_nan, quotient, share, with_partials
from tracejit.scipy.special.stirling import digamma_difference, log_beta_kernel, log_gamma_kernel
from tracejit.trace.array import Array

_TINY_SHAPE = 0.01
"""Below this shape parameter, a density is computed from the one whose parameter is 1 larger.

It is nearly proportional to the parameter there, so its second derivative by that would cancel.
"""
_LEAST_DIVISOR = 1e-100
"""The least point that may be divided by: a second derivative divides by its cube, which must not be 0."""


def exp_or_zero(logarithm: Array) -> Array:
    """`exp`, with a zero derivative where it underflows. That of the logarithm may be infinite there."""
    result = exp(logarithm)
    return where(result == 0, 0, result)


@with_partials(
    "power", lambda x, n, y: mul_no_nan(n, _power(x, n - 1)), lambda x, n, y: mul_no_nan(y, log(x))
)
def _power(x: Array, n: Array) -> Array:
    return abs(x) ** n


def _near_edge(x: Array, a: Array, rest: Array, away: Array) -> Array:
    """`x**(a - 1) * rest` for a small `x` and a moderate `a`, and otherwise `away`.

    Through the logarithm of that power, derivatives would cancel near 0 and be NaN at 0.
    """
    moderate = (a > 0.5) & (a < STIRLING_FROM) & (rest < math.inf)
    return where((x == 0) | (moderate & (x < 0.5)), mul_no_nan(_power(x, a - 1), rest), away)


@with_partials(
    "log_gamma_density", lambda a, x, y: log(x) - digamma(a), lambda a, x, y: quotient(a - 1, x) - 1
)
def log_gamma_density(a: Array, x: Array) -> Array:
    plain = xlogy(a - 1, x) - x - lgamma(a)
    result = where((a > STIRLING_FROM) & (x > 0), log_gamma_kernel(a, x) - log(x), plain)
    return where((abs(x - a) == math.inf), -math.inf, result)


def gamma_density(a: Array, x: Array) -> Array:
    tiny = (a < _TINY_SHAPE) & (x > _LEAST_DIVISOR)
    shape = where(tiny, a + 1, a)
    result = _near_edge(x, shape, exp(-x - lgamma(shape)), exp_or_zero(log_gamma_density(shape, x)))
    return where(tiny, a * (result / x), result)


@with_partials(
    "log_beta_density",
    lambda a, b, x, y: log(x) + digamma_difference(a, b),
    lambda a, b, x, y: log1p(-x) + digamma_difference(b, a),
    lambda a, b, x, y: quotient(a - 1, x) - quotient(b - 1, 1 - x),
)
def log_beta_density(a: Array, b: Array, x: Array) -> Array:
    plain = xlogy(a - 1, x) + xlog1py(b - 1, -x) - positive_betaln(a, b)
    large = (a > STIRLING_FROM) & (b > STIRLING_FROM) & (x > 0) & (x < 1)
    return where(large, log_beta_kernel(a, b, x) - log(x * (1 - x)), plain)


def beta_density(a: Array, b: Array, x: Array) -> Array:
    first = a < b
    least, other, distance = where(first, a, b), where(first, b, a), where(first, x, 1 - x)
    tiny = (least < _TINY_SHAPE) & (distance > _LEAST_DIVISOR)
    result = _beta_density(where(tiny & first, a + 1, a), where(tiny & ~first, b + 1, b), x)
    return where(tiny, share(least, other) * (result / distance), result)


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    low = x < 0.5
    distance, near, far = where(low, x, 1 - x), where(low, a, b), where(low, b, a)
    rest = exp((far - 1) * log1p(-distance) - positive_betaln(a, b))
    # The density at the edge, and that of a uniform distribution, get their exact values and keep their
    # derivatives.
    rest = where((near == 1) & ((distance == 0) | (far == 1)), rest + stop_gradient(far - rest), rest)
    return _near_edge(distance, near, rest, exp_or_zero(log_beta_density(a, b, x)))
