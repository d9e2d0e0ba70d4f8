"""The Faddeeva function and its relatives, and Owen's T function. They are computed in 64 bits."""

from __future__ import annotations

import functools
import math

import numpy as np

from tracejit.numpy.elementwise.elementary import polynomial
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, as_float, cast, constant, widened
from tracejit.primitives.complex_parts import make_complex
from tracejit.primitives.elementwise import cos, erf, exp, floor, round_even, sign, sin
from tracejit.primitives.higher_order.composite import composite
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.special.normal import ndtr
from tracejit.scipy.special.partials import in_float64, with_partials
from tracejit.trace.array import Array
from tracejit.trace.dtypes import COMPLEX128, WHOLE

_NODES = 13
_STEP = math.sqrt(math.pi / _NODES)
"""The trapezoidal rule with these nodes on each side of 0 reaches float64's precision."""
_ROOT_PI = math.sqrt(math.pi)
_FAR = 1e9
"""From here on, `wofz(z)` is the first term of its asymptotic series."""
_FRESNEL_SERIES_BELOW, _FRESNEL_TERMS = 1.25, 14
_OWEN_REACH, _OWEN_NODES = 9, 24
"""Owen's integrand is negligible once `h * t` passes the first, and this many nodes integrate it."""


def _upper_wofz(z: Array) -> Array:
    """For `z.imag >= 0`: the trapezoidal rule, with a term for the pole (Al Azah and Chandler-Wilde, 2021).

    The nodes are the multiples of the step, or the points between them, whichever are further from `z`.
    """
    x, y = abs(z.real), z.imag
    place = x / _STEP - floor(x / _STEP)
    on_multiples = (y < x) & (place > 0.25) & (place < 0.75)
    square, total = z * z, where(on_multiples, 0.5 / (z * z), 0)
    for k in range(_NODES):
        nodes = [constant(j * _STEP, x) for j in (k + 1, k + 0.5)]
        weights = [constant(math.exp(-((j * _STEP) ** 2)), x) for j in (k + 1, k + 0.5)]
        total = total + where(on_multiples, *weights) / (square - where(on_multiples, *nodes) ** 2)
    wave = exp(-2j * math.pi / _STEP * z)
    pole = where(y < math.pi / _STEP, 2 * exp(-square) / (1 + where(on_multiples, -wave, wave)), 0)
    far = where((x == math.inf) | (y == math.inf), 0, 1j / _ROOT_PI / z)
    return where(x + y > _FAR, far, 2j * _STEP / math.pi * z * total + pole)


@composite("wofz")
def _wofz(z: Array) -> Array:
    is_lower = z.imag < 0
    upper = _upper_wofz(where(is_lower, -z, z))
    return where(is_lower, 2 * exp(-z * z) - upper, upper)


def wofz(z: ArrayLike) -> Array:
    """The Faddeeva function, `exp(-z * z) * erfc(-1j * z)`. The result is complex."""
    x = widened(as_float("wofz", z, borrow=True))
    return cast(_wofz(cast(x, COMPLEX128)), WHOLE.get(x.dtype, x.dtype), x.weakness)


@composite("dawsn")
def _dawsn(x: Array) -> Array:
    series = x * polynomial(x * x, [(-2) ** k / math.prod(range(1, 2 * k + 2, 2)) for k in range(14)])
    middle = _ROOT_PI / 2 * _upper_wofz(cast(x, COMPLEX128)).imag
    return where(abs(x) < 0.5, series, where(abs(x) > _FAR, 0.5 / x, middle))


def dawsn(x: ArrayLike) -> Array:
    """Dawson's integral: that of `exp(t * t - x * x)` over t from 0 to `x`."""
    return in_float64("dawsn", _dawsn, x)


@with_partials("fresnel_wave", lambda x, y, turns: math.pi * x * _wave(x, turns=turns + 1))
def _wave(x: Array, turns: int) -> Array:
    """`sin(pi / 2 * (x * x + turns))`. The square is reduced by whole periods before it is rounded."""
    modulo = lambda value: value - 4 * round_even(0.25 * value)
    whole = round_even(x)
    rest, parity = x - whole, whole - 2 * floor(0.5 * whole)
    head = round_even(rest * 2.0**26) * 2.0**-26
    angle = (
        math.pi / 2 * (parity + modulo(2 * whole * head) + modulo(2 * whole * (rest - head)) + rest * rest)
    )
    return (-1) ** (turns // 2) * (cos if turns % 2 else sin)(angle)


@with_partials("fresnel", lambda x, y, cosine: where(abs(x) == math.inf, 0, _wave(x, turns=int(cosine))))
def _fresnel(x: Array, cosine: bool) -> Array:
    square, size = x * x, abs(x)
    orders = range(not cosine, 2 * _FRESNEL_TERMS, 2)
    terms = [(-1) ** (n // 2) * (math.pi / 2) ** n / (math.factorial(n) * (2 * n + 1)) for n in orders]
    series = (x if cosine else x * square) * polynomial(square * square, terms)
    along = _ROOT_PI / 2 * size
    rest = (
        (0.5 + 0.5j)
        * make_complex(_wave(x, turns=1), _wave(x, turns=0))
        * _upper_wofz(make_complex(along, along))
    )
    far = 0.5 - where(size > _FAR**2, 0, rest.real if cosine else rest.imag)
    return where(size < _FRESNEL_SERIES_BELOW, series, sign(x) * far)


def fresnel(x: ArrayLike) -> tuple[Array, Array]:
    """The integrals of `sin(pi * t * t / 2)` and of `cos(pi * t * t / 2)` over t from 0 to a real `x`."""
    sine, cosine = (functools.partial(_fresnel, cosine=flag) for flag in (False, True))
    return in_float64("fresnel", sine, x), in_float64("fresnel", cosine, x)


def _product(h: Array, a: Array) -> Array:
    return where((h == 0) & (abs(a) == math.inf) | (a == 0) & (abs(h) == math.inf), 0, h * a)


def _owen_integrand(h: Array, t: Array) -> Array:
    return exp_or_zero(-0.5 * (h * h + _product(h, t) ** 2)) / (2 * math.pi * (1 + t * t))


def _owen_slope(h: Array, a: Array, y: Array) -> Array:
    return exp_or_zero(-0.5 * h * h) * erf(math.sqrt(0.5) * _product(h, a)) / -math.sqrt(8 * math.pi)


@with_partials("owens_t", _owen_slope, lambda h, a, y: _owen_integrand(h, a))
def _owens_t(h: Array, a: Array) -> Array:
    # A slope above 1 is exchanged for its inverse. The integrand is even, so half of a Gauss rule serves.
    is_steep, h, other = abs(a) > 1, abs(h), abs(_product(h, a))
    height, end = where(is_steep, other, h), where(is_steep, 1 / abs(a), abs(a))
    end = where(height * end > _OWEN_REACH, _OWEN_REACH / height, end)
    nodes, weights = (x[_OWEN_NODES:] for x in np.polynomial.legendre.leggauss(2 * _OWEN_NODES))
    integral = end * (_owen_integrand(height[..., None], end[..., None] * nodes) * weights).sum(-1)
    first, second = ndtr(-h), ndtr(-other)
    return sign(a) * where(is_steep, 0.5 * (first + second) - first * second - integral, integral)


def owens_t(h: ArrayLike, a: ArrayLike) -> Array:
    """The probability that `X > h` and `0 < Y < a * X`, for independent standard normal X and Y."""
    return in_float64("owens_t", _owens_t, h, a)
