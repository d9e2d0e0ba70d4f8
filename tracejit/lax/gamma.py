"""The logarithm of the gamma function, and its derivatives. They are computed in float64."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

import numpy as np

from tracejit.numpy.elementwise.elementary import polynomial, with_derivative
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, as_real, cast, cast_like
from tracejit.primitives.elementwise import round_even, sin, smooth
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.references import from_scipy, in_float64
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64, FLOATING

STIRLING_FROM = 10
"""From here on Stirling's series reaches float64's precision."""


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


@composite("trigamma")
def _trigamma(given: Array) -> Array:
    signed = cast(given, FLOAT64)
    reflected, rest = signed < -0.5, signed - round_even(signed)
    x = where(reflected, 1 - signed, signed)
    inverse = 1 / (x + STIRLING_FROM)
    series = polynomial(inverse * inverse, [2 * k * b for k, b in enumerate(digamma_series(), 1)])
    result = inverse * (1 + inverse * (0.5 + inverse * series))
    for step in reversed(range(STIRLING_FROM)):
        term = 1 / (x + step)
        result = result + term * term
    pole = math.pi / sin(math.pi * rest)
    return cast_like(where(reflected, pole * pole - result, result), given)


def _lgamma_reference(x: np.ndarray) -> np.ndarray:
    import scipy.special

    # SciPy's loses its digits near the roots at 1 and 2, overflows where 1 / x does, and is -inf at -inf.
    whole = np.rint(x)
    series = np.polyval([c / (k + 1) for k, c in enumerate(digamma_taylor())][::-1], x - whole) * (x - whole)
    cases = [whole == 1, whole == 2, np.abs(x) < 1e-300, np.isinf(x)]
    return np.select(
        cases, [series - np.log(x), series, -np.log(np.abs(x)), np.inf], scipy.special.gammaln(x)
    )


# The primitives' arithmetic is in `kernels/math`.
_digamma_primitive = smooth("digamma", from_scipy("psi"), lambda x, y: _trigamma(x), FLOATING)
_lgamma_primitive = smooth("lgamma", in_float64(_lgamma_reference), lambda x, y: _digamma(x), FLOATING)


@with_derivative("digamma", lambda x, y: _trigamma(x))
def _digamma(x: Array) -> Array:
    return _digamma_primitive(x)


@with_derivative("lgamma", lambda x, y: _digamma(x))
def _lgamma(x: Array) -> Array:
    return _lgamma_primitive(x)


def lgamma(x: ArrayLike) -> Array:
    """The logarithm of the magnitude of the gamma function. It is infinite at 0 and the negative integers."""
    return _lgamma(as_real("lgamma", x, borrow=True))


def digamma(x: ArrayLike) -> Array:
    """The derivative of `lgamma`."""
    return _digamma(as_real("digamma", x, borrow=True))
