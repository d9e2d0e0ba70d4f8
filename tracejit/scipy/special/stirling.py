"""Gamma and beta densities with their large terms cancelled algebraically, so that no digits are lost.

The split into Stirling's error and a deviance is Loader's ("Fast and accurate computation of
binomial probabilities", 2000). Everything here takes and returns float64.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracejit.lax.gamma import STIRLING_FROM, digamma, digamma_series, even_bernoulli, lgamma
from tracejit.numpy.elementwise.elementary import polynomial
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import constant
from tracejit.primitives.elementwise import log, log1p
from tracejit.scipy.special.partials import with_partials
from tracejit.trace.array import Array

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def _stirling_coefficients() -> list[float]:
    return [float(b / (2 * k * (2 * k - 1))) for k, b in enumerate(even_bernoulli(), 1)]


def stirling_series(x: Array) -> Array:
    """`stirling_error`, for `x >= STIRLING_FROM`."""
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, _stirling_coefficients())


def _divided_difference(u: Array, v: Array, coefficients: Sequence[float]) -> tuple[Array, Array]:
    """`(p(u) - p(v)) / (u - v)` and `p(v)`, for the polynomial with these coefficients."""
    difference, value = constant(0, u), constant(coefficients[-1], u)
    for coefficient in coefficients[-2::-1]:
        difference, value = difference * u + value, value * v + coefficient
    return difference, value


def _inverse_difference(x: Array, step: Array) -> Array:
    """`1 / x - 1 / (x + step)`, in the form whose derivatives do not cancel either."""
    short = step < x
    share = where(short, step, x) / (x + step)
    return where(short, share, 1 - share) / x


def digamma_difference(x: Array, step: Array) -> Array:
    """`digamma(x + step) - digamma(x)` for positive arguments, however small the step."""
    total = _inverse_difference(x, step)
    for k in range(1, STIRLING_FROM):
        total = total + _inverse_difference(x + k, step)
    x = x + STIRLING_FROM
    u, v = 1 / x, 1 / (x + step)
    coefficients = [0, *digamma_series()]
    series = 0.5 + (u + v) * _divided_difference(u * u, v * v, coefficients)[0]
    return total + log1p(step / x) + _inverse_difference(x, step) * series


@with_partials(
    "lgamma_difference", lambda x, step, y: digamma_difference(x, step), lambda x, step, y: digamma(x + step)
)
def lgamma_difference(x: Array, step: Array) -> Array:
    """`lgamma(x + step) - lgamma(x)` for a positive `x` and a step from 0 to 1, however small."""
    excess = constant(0, x)  # the product of `1 + step / (x + k)`, minus 1
    for k in range(1, STIRLING_FROM):
        excess = excess + (1 + excess) * (step / (x + k))
    first = where(step < x, log1p(step / x), log(x + step) - log(x))
    x = x + STIRLING_FROM
    u, v = 1 / x, 1 / (x + step)
    difference, value = _divided_difference(u * u, v * v, _stirling_coefficients())
    errors = u * v * (value + u * (u + v) * difference)
    # (x - 1/2) * log1p(step / x) / step - 1, in which `step / x` may underflow.
    rest = -u * (0.5 + step * (1 - 0.5 * u) * log1p_remainder(step * u))
    return step * (log(x + step) + rest - errors) - (first + log1p(excess))


def stirling_error(x: Array) -> Array:
    """`lgamma(x)` minus Stirling's approximation of it."""
    return where(
        x < STIRLING_FROM, lgamma(x) - ((x - 0.5) * log(x) - x + LOG_ROOT_TWO_PI), stirling_series(x)
    )


def log1p_remainder(x: Array) -> Array:
    """`(x - log1p(x)) / x**2`, for `x` from -1/2 to 1."""
    inverse = 1 / (2 + x)
    ratio = x * inverse
    return inverse * (1 - 2 * ratio * inverse * polynomial(ratio * ratio, [1 / k for k in range(3, 39, 2)]))


def deviance(a: Array, x: Array, difference: Array) -> Array:
    """`x - a - a * log(x / a)`, given the `difference` `x - a`."""
    relative, ratio = difference / a, x / a
    logarithm = where((ratio > 1e-300) & (ratio < 1e300), log(ratio), log(x) - log(a))
    near = difference * relative * log1p_remainder(relative)
    return where((relative > -0.5) & (relative < 1), near, difference - a * logarithm)


def log_gamma_kernel(a: Array, x: Array) -> Array:
    """The logarithm of `x**a * exp(-x) / gamma(a)`."""
    return 0.5 * log(a) - LOG_ROOT_TWO_PI - stirling_error(a) - deviance(a, x, x - a)


def log_beta_kernel(a: Array, b: Array, x: Array) -> Array:
    """The logarithm of `x**a * (1 - x)**b / beta(a, b)`."""
    total, excess = a + b, b * x - a * (1 - x)
    errors = stirling_error(total) - stirling_error(a) - stirling_error(b)
    deviances = deviance(a, total * x, excess) + deviance(b, total * (1 - x), -excess)
    return 0.5 * log(where(a < b, a * (b / total), b * (a / total))) - LOG_ROOT_TWO_PI + errors - deviances
