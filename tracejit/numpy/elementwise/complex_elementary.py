"""Hyperbolic and inverse trigonometric functions of complex numbers.

The inverses are Kahan's forms. On a branch cut the sign of a zero picks the side, as in C99 and NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tracejit.numpy.elementwise.complex_numbers import imag, on_parts, real, real_hypot
from tracejit.numpy.operands import constant
from tracejit.primitives import elementwise
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.elementwise import atan2, copysign, log, log1p, select, sqrt
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace.array import Array

Unary = Callable[[Array], Array]
ONE_IS_NEGLIGIBLE = 2.0**28
"""Beyond this, `x * x + 1` rounds to `x * x` in float64."""


def _holomorphic(name: str, slope: Unary) -> Callable[[Unary], Unary]:
    """Make a function of a complex number a composite whose derivative is `slope(z)`."""

    def jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
        return tangents[0] * slope(primals[0])

    return composite(name, jvp)


def _swapped(z: Array) -> Array:
    """`z` with its parts exchanged. Done before and after an odd function, it gives the hyperbolic one."""
    return make_complex(imag(z), real(z))


def _is_large(z: Array) -> Array:
    return (abs(real(z)) > ONE_IS_NEGLIGIBLE) | (abs(imag(z)) > ONE_IS_NEGLIGIBLE)


def _roots(z: Array) -> tuple[Array, Array]:
    """`sqrt(1 - z)` and `sqrt(1 + z)`. Complex sums would lose the sign of a zero imaginary part."""
    return sqrt(make_complex(1 - real(z), -imag(z))), sqrt(make_complex(1 + real(z), imag(z)))


def _times_cube(z: Array, slope: Array) -> Array:
    return z * slope * slope * slope


# The derivatives are composites too: the product rule on `1 - z` and `1 + z` would cancel near 0.
@_holomorphic("arcsin_slope", lambda z: _times_cube(z, _arcsin_slope(z)))
def _arcsin_slope(z: Array) -> Array:
    below, above = _roots(z)
    return 1 / below / above


@_holomorphic("arccosh_slope", lambda z: -_times_cube(z, _arccosh_slope(z)))
def _arccosh_slope(z: Array) -> Array:
    return 1 / sqrt(make_complex(real(z) - 1, imag(z))) / _roots(z)[1]


@_holomorphic("arctanh_slope", lambda z: 2 * (z * _arctanh_slope(z)) * _arctanh_slope(z))
def _arctanh_slope(z: Array) -> Array:
    return 1 / (1 - z) / (1 + z)


def _imaginary_magnitude(z: Array, below: Array, above: Array) -> Array:
    """The magnitude of the imaginary part of `arcsin` and `arccos`, given `_roots(z)`."""
    size = abs(real(below) * imag(above) - imag(below) * real(above))
    moderate = log1p(size + size * size / (1 + sqrt(1 + size * size)))
    return select(_is_large(z), real(log(z)) + math.log(2), moderate)


@_holomorphic("arcsin", _arcsin_slope)
def arcsin(z: Array) -> Array:
    x, y, (below, above) = real(z), imag(z), _roots(z)
    across = select(_is_large(z), abs(y), real(below) * real(above) - imag(below) * imag(above))
    return make_complex(
        select(x == 0, x, atan2(x, across)), copysign(_imaginary_magnitude(z, below, above), y)
    )


@_holomorphic("arccos", lambda z: -_arcsin_slope(z))
def arccos(z: Array) -> Array:
    x, y, (below, above) = real(z), imag(z), _roots(z)
    angle = select(_is_large(z), atan2(abs(y), x), 2 * atan2(real(below), real(above)))
    angle = select(x == 0, constant(math.pi / 2, x), angle)
    return make_complex(angle, copysign(_imaginary_magnitude(z, below, above), -y))


@_holomorphic("arccosh", _arccosh_slope)
def arccosh(z: Array) -> Array:
    cosine_inverse = arccos(z)
    return make_complex(abs(imag(cosine_inverse)), copysign(real(cosine_inverse), imag(z)))


@_holomorphic("arctanh", _arctanh_slope)
def arctanh(z: Array) -> Array:
    x, y = abs(real(z)), imag(z)
    half = real_hypot(0.5 * x, 0.5 * y)
    far, rise = (  # far from 0 the result is 1 / z + i pi / 2
        select(half == math.inf, copysign(constant(0, part), part), 0.25 * (part / half) / half)
        for part in (x, y)
    )
    near = 0.25 * log1p(4 * x / ((1 - x) * (1 - x) + y * y))
    at_pole = 0.5 * (log(real_hypot(constant(2, y), y)) - log(abs(y)))  # where y * y could underflow
    size = select(_is_large(z), far, select((x == 1) & (abs(y) < 1), at_pole, select(x == 0, x, near)))
    angle = 0.5 * atan2(2 * y, (1 - x) * (1 + x) - y * y)
    angle = select(_is_large(z) & (y == y), copysign(constant(math.pi / 2, y), y) - rise, angle)
    return make_complex(copysign(size, real(z)), angle)


def arcsinh(z: Array) -> Array:
    return _swapped(arcsin(_swapped(z)))


def arctan(z: Array) -> Array:
    return _swapped(arctanh(_swapped(z)))


def sinh(z: Array) -> Array:
    return _swapped(elementwise.sin(_swapped(z)))


def cosh(z: Array) -> Array:
    return elementwise.cos(make_complex(-imag(z), real(z)))


def log10(z: Array) -> Array:
    return on_parts(lambda part: part * math.log10(math.e), log(z))
