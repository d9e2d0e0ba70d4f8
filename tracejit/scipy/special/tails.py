"""The logarithm of one tail of the gamma or the beta distribution, as a function of float64 scalars.

Each point has a tail whose series or continued fraction converges fast, and the other is its complement.
A derivative is that of the loop, so no loop stops merely because a term is zero.

A tail that vanishes with a shape parameter is divided by a `factor` that does so too. Through the logarithm
of that factor, the second derivative by the parameter would be a difference of huge terms.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction

import numpy as np

from tracejit.control_flow import while_loop
from tracejit.lax.gamma import digamma, lgamma
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import constant
from tracejit.primitives.elementwise import ceil, exp, log, log1p, rsqrt, sqrt
from tracejit.scipy.special.normal import erfcx, log_ndtr
from tracejit.scipy.special.partials import log_share, share, with_partials
from tracejit.scipy.special.stirling import (
    digamma_difference,
    lgamma_difference,
    log1p_remainder,
    log_beta_kernel,
    log_gamma_kernel,
    stirling_series,
)
from tracejit.trace.array import Array

_MOST_STEPS = 10**6
"""Far more than the beta function's continued fraction needs wherever it is used."""
_NORMAL_FROM, _NORMAL_WITHIN = 1e11, 8
"""With both parameters past the first, the beta function's continued fraction is slow within this many
standard deviations. A corrected normal distribution is as accurate there as the rounding of `x` allows."""

_gamma_kernel = with_partials(
    "log_gamma_kernel", lambda a, x, y: log(x) - digamma(a), lambda a, x, y: a / x - 1
)(log_gamma_kernel)
_beta_kernel = with_partials(
    "log_beta_kernel",
    lambda a, b, x, y: log(x) + digamma_difference(a, b),
    lambda a, b, x, y: log1p(-x) + digamma_difference(b, a),
    lambda a, b, x, y: a / x - b / (1 - x),
)(log_beta_kernel)
_CONVERGED = 1e-17
"""A relative term below this no longer changes a float64 sum."""


@with_partials("lgamma1p", lambda a, y: digamma(1 + a))
def _lgamma1p(a: Array) -> Array:
    """`lgamma(1 + a)`. The second term restores the digits of a tiny `a` that `1 + a` rounds away."""
    return lgamma(1 + a) - np.euler_gamma * (a - ((1 + a) - 1))


@functools.cache
def _temme_coefficients() -> list[float]:
    """The series of `eta / mu` in `eta`, where `eta**2 / 2 = mu - log1p(mu)`."""
    mu = [Fraction(0), Fraction(1)]
    for n in range(2, 26):  # from mu * mu' = eta * (1 + mu)
        mu.append(mu[n - 1] / (n + 1) - sum((mu[j] * mu[n + 1 - j] for j in range(2, n)), Fraction()) / 2)
    inverse = [Fraction(1)]
    for n in range(1, 25):
        inverse.append(-sum((mu[j + 1] * inverse[n - j] for j in range(1, n + 1)), Fraction()))
    return [float(c) for c in inverse]


def is_central(a: Array, x: Array) -> Array:
    """Whether `a` is large and `x` near it, so that the series and the fraction would need many steps."""
    return (a > 50) & (x > 0.5 * a) & (x < 1.9 * a)


def log_central_gamma_tail(lower: Array, a: Array, x: Array) -> Array:
    """Temme's uniform expansion, for a point that `is_central`. It takes arrays too."""
    relative, inverse, sign = (x - a) / a, 1 / a, where(lower, -1.0, 1.0)
    eta = relative * sqrt(2 * log1p_remainder(relative))
    total = later = latest = constant(0, a)
    for n, coefficient in reversed(list(enumerate(_temme_coefficients()[1:]))):
        later, latest = coefficient + (n + 2) * inverse * latest, later
        total = total * eta + later
    distance = sign * eta * sqrt(0.5 * a)
    correction = exp(-stirling_series(a)) * rsqrt(a) * (total / math.sqrt(2 * math.pi))
    return log(0.5 * erfcx(distance) + sign * correction) - distance * distance


def gamma_tail_is_lower(a: Array, x: Array) -> Array:
    return x < a + 1


def gamma_factor(lower: Array, a: Array, x: Array) -> Array:
    return where(~lower & (a > 0) & (a < 1), a, 1)


def log_gamma_factor(lower: Array, a: Array, x: Array) -> Array:
    return log(gamma_factor(lower, a, x))


def log_gamma_tail(lower: Array, a: Array, x: Array) -> Array:
    """`log(tail / gamma_factor)`, for the lower or the upper tail of the gamma distribution."""
    ordinary = (a > 0) & (a < math.inf) & (x > 0) & (x < math.inf)
    invalid = ~((a >= 0) & (x >= 0)) | (a == x)
    edge = where(invalid, math.nan, where(x == 0, log(x), where((a < x) == lower, 0, -math.inf)))
    a, x = where(ordinary, a, 1), where(ordinary, x, 1)
    central, small = is_central(a, x), lower & (a < 1)

    def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        # From the last term to the first: an alternating series, a positive one, or Legendre's fraction.
        n, value = carry
        above = where(small, -x * (1 + (a + n) * value), where(lower, x * value, a - n))
        below = where(small, n * (a + n), where(lower, a + n, x - a + 2 * n + 1 + value))
        return n - 1, where(lower & ~small, 1, 0) + above / below * where(lower, 1, n)

    # Enough terms for float64's precision: the series needs more as x grows, and the fraction fewer.
    steps = where(central, 0, ceil(where(lower, where(x < 50, 14 + 9 * sqrt(x), 78), 36 + 90 / x)))
    value = while_loop(lambda carry: carry[0] > 0, step, (steps, constant(0, x)))[1]
    power = a * log(x) - _lgamma1p(a)
    kernel = where(a < 1, power - x, _gamma_kernel(a, x))
    result = where(small, power + log1p(a * value), kernel - log(where(lower, a / value, x - a + 1 + value)))
    return where(ordinary, where(central, log_central_gamma_tail(lower, a, x), result), edge)


def beta_tail_is_lower(a: Array, b: Array, x: Array) -> Array:
    return (x == 0) | ((x < 1) & ((a + 1) * (1 - x) >= (b + 1) * x))


def _beta_share(lower: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """The factor is `part / (part + rest)`, and just `part` where `rest` is 0."""
    a, b = where(lower, a, b), where(lower, b, a)
    small = (a > 0) & (b > 0) & (b < 1)
    return where(small, b, 1), where(small & (a < 1), a, 0)


def beta_factor(lower: Array, a: Array, b: Array, x: Array) -> Array:
    part, rest = _beta_share(lower, a, b)
    return where(rest > 0, share(part, rest), part)


def log_beta_factor(lower: Array, a: Array, b: Array, x: Array) -> Array:
    part, rest = _beta_share(lower, a, b)
    return where(rest > 0, log_share(part, rest), log(part))


def _beta_sum(a: Array, b: Array, x: Array, y: Array, shortfall: Array, skipped: Array) -> Array:
    """The continued fraction of DiDonato and Morris (1992), summed by Steed's method, times `a`.

    For `a < 1` it is the power series less its first term, so that a tail near 1 keeps its complement.
    """
    small = a < 1

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        n, total, term, inverse, bound = carry
        share = n * x / (a + (2 * n - 1))
        factor = ((a + (n - 1)) / (a + (2 * n - 1))) * ((a + b + (n - 1)) * x)
        below = n + share * (b - n) + (a + n) / (a + (2 * n + 1)) * (shortfall + 1 + n * (1 + y))
        following = 1 / (below + share * (b - n) * (factor * inverse))
        ratio = where(small, 1 / n, factor * inverse * following * (n / (a + (2 * n - 1))))
        term = -term * (ratio * (x * (b - n)))
        bound = bound * (abs(ratio) * (x * where(abs(b - n) < 1, 1, abs(b - n))))
        return n + 1, total + where(small, term / (a + n), term), term, following, bound

    def unconverged(carry: tuple[Array, ...]) -> Array:
        return (carry[4] > _CONVERGED) & (carry[0] < _MOST_STEPS)

    one, first = constant(1, x), (a + 1) / (shortfall + 1)
    # The series' sum is about its first term, so the tolerance is relative to that term.
    bound = where(skipped, 0, where(small, 1 / (x * (b + 1)), one))
    total, term = where(small, 0, first), where(small, 1, first)
    start = one, total, term, first / a, where(bound > 1e100, 1e100, bound)
    steps, total, *_ = while_loop(unconverged, step, start)
    return where(steps < _MOST_STEPS, total, math.nan)


def _beta_deviate(a: Array, b: Array, shortfall: Array) -> Array:
    """The normal deviate with the same lower tail, for huge parameters: the signed root of the deviance."""
    remainder = lambda relative: 1 - relative * (2 / 3 - 0.5 * relative)
    spread = remainder(-shortfall / a) / a + remainder(shortfall / b) / b
    return (1 / a - 1 / b) / 3 * rsqrt(1 / a + 1 / b) - shortfall * sqrt(spread)


def log_beta_tail(lower: Array, a: Array, b: Array, x: Array) -> Array:
    """`log(tail / beta_factor)`, for the lower or the upper tail of the beta distribution."""
    ordinary = (a > 0) & (b > 0) & (a + b < math.inf) & (x > 0) & (x < 1)
    invalid = ~((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)) | ((a == b) & ((a == 0) | (a == math.inf)))
    log_x, log_y = where(lower, log(x), log1p(-x)), where(lower, log1p(-x), log(x))
    edge = where(invalid, math.nan, where((x == 0) | (x == 1), log_x, where((a < b) == lower, 0, -math.inf)))
    a, b, x = where(ordinary, a, 1), where(ordinary, b, 1), where(ordinary, x, 0.5)
    kernel, shortfall = _beta_kernel(a, b, x), a * (1 - x) - b * x
    # An upper tail is the lower one of the mirrored distribution.
    a, b, shortfall = where(lower, a, b), where(lower, b, a), where(lower, shortfall, -shortfall)
    x, y = where(lower, x, 1 - x), where(lower, 1 - x, x)
    shortfall = where(shortfall <= -1, -shortfall, shortfall)  # only rounding puts it on that side
    deviate = _beta_deviate(a, b, shortfall)
    normal = (
        (a > _NORMAL_FROM) & (b > _NORMAL_FROM) & (abs(shortfall) < _NORMAL_WITHIN * rsqrt(1 / a + 1 / b))
    )
    total = _beta_sum(a, b, x, y, shortfall, normal)
    # With a parameter below 1, the inverse of the beta function less the factor has no large terms.
    least, other = where(a < 1, a, b), where(a < 1, where(b < 1, 1 + b, b), a)
    power = a * log_x + (lgamma_difference(other, least) - _lgamma1p(least))
    kernel = where(b < 1, power + b * log_y, kernel)
    result = where(a < 1, power + log1p(a * total), kernel + log(total / a))
    return where(ordinary, where(normal, log_ndtr(deviate), result), edge)
