"""The logarithm of the gamma function, and its derivative. Both are computed in float64.

An argument below 10 moves by whole steps into the interval of a polynomial. Larger ones use Stirling's
series, and negative ones the reflection formula.
"""

from __future__ import annotations

import math

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import Expr, apply, cast, constant, equal, fma, select, unlikely
from tracejit.kernels.math import coefficients
from tracejit.kernels.math.declarations import elementary
from tracejit.kernels.math.formats import FLOAT64, polynomial
from tracejit.kernels.math.logarithm import log

_STIRLING_FROM = 10.0
"""The polynomials for large arguments are fitted from here on."""
_DIGAMMA_ROOT = (1.4616321449683622, 9.549995429965697e-17)
"""The positive root of digamma, as the sum of two floats."""


def _sin_pi(r: Expr) -> Expr:
    """sin(pi r) for |r| up to 1/2."""
    angle = r * math.pi
    square = angle * angle
    return fma(angle * square, polynomial(square, coefficients.SIN), angle)


@elementary(cost=180)
def lgamma(given: Expr) -> Expr:
    """The logarithm of the magnitude of the gamma function."""
    signed = cast(given, FLOAT64)
    reflected = signed < -0.5
    x = select(reflected, -signed, signed)
    whole = apply(ops.ROUND, x)
    rest = x - whole
    product = select(whole > 1, constant(1, FLOAT64), select(whole > 0, x, abs(x) * (1 + x)))
    for step in range(2, int(_STIRLING_FROM)):
        product = select(whole > step, product * (rest + step), product)
    logarithm, inverse = log(select(x < _STIRLING_FROM, product, x)), 1 / x
    small = fma(rest, polynomial(rest, coefficients.LGAMMA), select(whole > 1, logarithm, -logarithm))
    series = polynomial(inverse * inverse, coefficients.LGAMMA_TAIL)
    large = fma(x - 0.5, logarithm - 1, fma(series, inverse, (math.log(2 * math.pi) - 1) / 2))
    result = select(x < _STIRLING_FROM, small, large)
    # At a pole `result` may have overflowed, and at infinity `rest` is NaN.
    mirrored = select(abs(rest) > 0, -log(abs(x * _sin_pi(rest)) / math.pi) - result, math.inf)
    return cast(unlikely(reflected, mirrored, result), given.dtype)


@elementary(cost=160)
def digamma(given: Expr) -> Expr:
    """The derivative of `lgamma`. The recurrence's terms have a common denominator, which saves divisions."""
    signed = cast(given, FLOAT64)
    x = abs(signed)
    whole = apply(ops.FLOOR, x)
    rest = x - whole
    above = select(whole > 0, constant(0, FLOAT64), select(signed < 0, constant(0, FLOAT64), -1))
    below = select(whole > 0, 1, signed)
    for step in range(1, int(_STIRLING_FROM) - 1):
        above = select(whole > step, fma(above, rest + step, below), above)
        below = select(whole > step, below * (rest + step), below)
    offset = (rest - (_DIGAMMA_ROOT[0] - 1)) - _DIGAMMA_ROOT[1]
    small = fma(offset, polynomial(rest - 0.5, coefficients.DIGAMMA), above / below)
    inverse = 1 / x
    series = fma(polynomial(inverse * inverse, coefficients.DIGAMMA_TAIL), inverse, -0.5)
    result = unlikely(x >= _STIRLING_FROM, fma(series, inverse, log(x)), small)
    # digamma(-x) is digamma(1 + x) + pi cot(pi x). Below 1, `result` is that first term already.
    turn = x - apply(ops.ROUND, x)
    pole = math.pi * _sin_pi(0.5 - abs(turn)) / _sin_pi(turn)
    mirrored = select(equal(turn, 0), math.nan, select(whole > 0, result + inverse, result) + pole)
    return cast(unlikely(signed < 0, mirrored, result), given.dtype)
