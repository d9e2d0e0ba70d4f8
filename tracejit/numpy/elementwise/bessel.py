"""The modified Bessel functions of orders 0 and 1.

They are computed in float64, from the power series up to 20 and the asymptotic one beyond.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracejit.numpy.elementwise.elementary import polynomial
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, as_real, cast, cast_like, widened
from tracejit.primitives.elementwise import exp, rsqrt
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64

_ASYMPTOTIC_FROM = 20
"""Where the asymptotic series takes over. The numbers of terms reach each dtype's precision here."""


def _power_series(order: int, terms: int) -> list[float]:
    return [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(terms)]


def _asymptotic_series(order: int, terms: int) -> list[float]:
    return [
        math.prod((2 * j + 1) ** 2 - 4 * order**2 for j in range(k)) / (math.factorial(k) * 8**k)
        for k in range(terms)
    ]


def _by_series(given: Array, *, order: int, scaled: bool) -> Array:
    x, double = cast(given, FLOAT64), given.dtype == FLOAT64
    magnitude = abs(x)
    near = polynomial(0.25 * x * x, _power_series(order, 37 if double else 27))
    far = polynomial(1 / magnitude, _asymptotic_series(order, 27 if double else 9))
    far = far * rsqrt(magnitude) / math.sqrt(2 * math.pi)
    if scaled:
        near = near * exp(-magnitude)
    else:
        root = exp(0.5 * magnitude)  # `exp(size)` overflows before the result does
        far = where(magnitude == math.inf, math.inf, far * root * root)
    for _ in range(order):
        near, far = 0.5 * x * near, where(x < 0, -far, far)
    return cast_like(where(magnitude > _ASYMPTOTIC_FROM, far, near), given)


def _tangent(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], order: int, scaled: bool
) -> Array:
    """From the functions of the neighboring orders. Differentiating the series would give NaN on overflow."""
    x = primals[0]
    slope = _unscaled(x, order=order + 1, scaled=scaled)
    return tangents[0] * (
        0.5 * slope + 0.5 * _unscaled(x, order=order - 1, scaled=scaled) if order else slope
    )


_scaled, _unscaled = composite("bessel_i")(_by_series), composite("bessel_i", _tangent)(_by_series)


def bessel_i(x: Array, *, order: int, scaled: bool) -> Array:
    """The modified Bessel function of the first kind. If `scaled`, it is multiplied by `exp(-abs(x))`."""
    if scaled:
        return _scaled(x, order=order, scaled=True)
    return cast_like(_unscaled(widened(x), order=order, scaled=False), x)


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    return bessel_i(as_real("i0", x, borrow=True), order=0, scaled=False)
