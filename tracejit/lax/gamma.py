"""The logarithm of the gamma function, and its derivative. Both are computed in float64.

An argument below 10 moves by whole steps to within 1/2 of 2, where a Taylor series converges fast.
Larger ones use Stirling's series, and negative ones the reflection formula.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction

import numpy as np

from tracejit.numpy.elementwise.elementary import polynomial, with_derivative
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, as_real, cast, cast_like, constant
from tracejit.primitives.elementwise import cos, log, round_even, sin
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64

STIRLING_FROM = 10
"""From here on Stirling's series reaches float64's precision."""
_DIGAMMA_ROOT = (1.4616321449683622, 9.549995429965697e-17)
"""The positive root of digamma, as the sum of two floats."""


@functools.cache
def even_bernoulli(count: int = 9) -> list[Fraction]:
    """The Bernoulli numbers B(2), B(4), ... B(2 * count)."""
    numbers = [Fraction(1)]
    for m in range(1, 2 * count + 1):
        numbers.append(-sum((math.comb(m + 1, j) * b for j, b in enumerate(numbers)), Fraction()) / (m + 1))
    return numbers[2::2]


@functools.cache
def digamma_series() -> list[float]:
    """B(2k) / 2k for k from 1: the coefficients of digamma's asymptotic series."""
    return [float(b / (2 * k)) for k, b in enumerate(even_bernoulli(), 1)]


def _hurwitz_zeta(s: int, start: float, count: int = 18) -> float:
    cut = start + count
    terms = [(start + n) ** -s for n in range(count)] + [cut ** (1 - s) / (s - 1), cut**-s / 2]
    for k, b in enumerate(digamma_series()):  # the Euler-Maclaurin formula, for the rest of the sum
        terms.append(b * math.comb(s + 2 * k, 2 * k + 1) * cut ** (-s - 2 * k - 1))
    return math.fsum(terms)


@functools.cache
def digamma_taylor() -> list[float]:
    """The coefficients of digamma(2 + z)."""
    return [1 - np.euler_gamma] + [(-1) ** s * _hurwitz_zeta(s, 2) for s in range(2, 30)]


@functools.cache
def _taylor_at_zero() -> list[float]:
    """The coefficients of digamma(zero + z) / z."""
    return [(-1) ** s * _hurwitz_zeta(s, _DIGAMMA_ROOT[0]) for s in range(2, 17)]


def _reduced(x: Array) -> tuple[Array, Array, Array, Array]:
    """Whether `x` is reflected, the argument after that, its nearest integer, and the remainder."""
    reflected = x < -0.5
    argument = where(reflected, -x, x)
    whole = round_even(argument)
    return reflected, argument, whole, argument - whole


@composite("trigamma")
def _trigamma(given: Array) -> Array:
    signed = cast(given, FLOAT64)
    reflected, x, _, rest = _reduced(signed)
    x = where(reflected, 1 + x, x)
    inverse = 1 / (x + STIRLING_FROM)
    series = polynomial(inverse * inverse, [2 * k * b for k, b in enumerate(digamma_series(), 1)])
    result = inverse * (1 + inverse * (0.5 + inverse * series))
    for step in reversed(range(STIRLING_FROM)):
        term = 1 / (x + step)
        result = result + term * term
    pole = math.pi / sin(math.pi * rest)
    return cast_like(where(reflected, pole * pole - result, result), given)


@with_derivative("digamma", lambda x, y: _trigamma(x))
def _digamma(given: Array) -> Array:
    reflected, x, whole, rest = _reduced(cast(given, FLOAT64))
    small = polynomial(rest, digamma_taylor())
    for step in range(STIRLING_FROM):
        term = 1 / (rest + step) if step else 1 / x
        if step < 2:
            small = where(whole <= step, small - term, small)
        else:
            small = where(whole > step, small + term, small)
    inverse = 1 / x
    large = log(x) - 0.5 * inverse - inverse * inverse * polynomial(inverse * inverse, digamma_series())
    result = where(x < STIRLING_FROM, small, large)
    if given.dtype == FLOAT64:  # a narrower number is never so close to the zero that the sum cancels
        offset = (x - _DIGAMMA_ROOT[0]) - _DIGAMMA_ROOT[1]
        result = where(abs(offset) < 0.1, offset * polynomial(offset, _taylor_at_zero()), result)
    mirrored = where(
        rest == 0, math.nan, result + inverse + math.pi * cos(math.pi * rest) / sin(math.pi * rest)
    )
    return cast_like(where(reflected, mirrored, result), given)


@with_derivative("lgamma", lambda x, y: _digamma(x))
def _lgamma(given: Array) -> Array:
    reflected, x, whole, rest = _reduced(cast(given, FLOAT64))
    product = constant(1, x)
    for step in range(2, STIRLING_FROM):
        product = where(whole > step, product * (rest + step), product)
    product = where(whole > 1, product, where(whole == 1, x, abs(x) * (1 + x)))
    series = rest * polynomial(rest, [c / (k + 1) for k, c in enumerate(digamma_taylor())])
    small = where(whole > 1, series + log(product), series - log(product))
    correction = polynomial(1 / (x * x), [b / (2 * k + 1) for k, b in enumerate(digamma_series())]) / x
    large = (x - 0.5) * (log(x) - 1) + ((math.log(2 * math.pi) - 1) / 2 + correction)
    result = where(x < STIRLING_FROM, small, large)
    mirrored = -log(abs(x * sin(math.pi * rest)) / math.pi) - result
    return cast_like(where(x == math.inf, math.inf, where(reflected, mirrored, result)), given)


def lgamma(x: ArrayLike) -> Array:
    """The logarithm of the magnitude of the gamma function. It is infinite at 0 and the negative integers."""
    return _lgamma(as_real("lgamma", x, borrow=True))


def digamma(x: ArrayLike) -> Array:
    """The derivative of `lgamma`."""
    return _digamma(as_real("digamma", x, borrow=True))
