"""Arithmetic and elementary functions of complex numbers, on pairs of real arrays.

Branch cuts, signed zeros and infinities follow C99, as NumPy's do.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.primitives import elementwise as real
from tracejit.primitives.elementwise import copysign, like
from tracejit.trace.array import Array

Pair = tuple[Array, Array]


def _where(condition: Array, picked: Array | float, other: Array) -> Array:
    return real.select(condition, picked if isinstance(picked, Array) else like(picked, other), other)


def _either(condition: Array, picked: Pair, other: Pair) -> Pair:
    return _where(condition, picked[0], other[0]), _where(condition, picked[1], other[1])


def multiply(z: Pair, w: Pair) -> Pair:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def divide(z: Pair, w: Pair) -> Pair:
    """Smith's method, which scales by the larger part of the divisor."""
    swapped = abs(w[0]) < abs(w[1])
    (a, b), (c, d) = _either(swapped, (z[1], -z[0]), z), _either(swapped, (w[1], -w[0]), w)
    ratio = d / c
    scale = c + d * ratio
    return _either(c == 0, (z[0] / abs(c), z[1] / abs(c)), ((a + b * ratio) / scale, (b - a * ratio) / scale))


def _one(z: Pair) -> Pair:
    return like(1, z[0]), like(0, z[0])


def _times_exp(factor: Array, x: Array, scale: float = 1) -> Array:
    """factor * exp(x) * scale, which overflows only if the result does. A zero factor stays zero."""
    large = x > 80
    power = real.exp(_where(large, x * 0.5, x))
    return _where(
        factor == 0, factor, _where(large, factor * (power * scale) * power, factor * power * scale)
    )


def exp(z: Pair) -> Pair:
    x, y = z
    lost = (abs(x) == math.inf) & ~(abs(y) < math.inf)  # no direction, but a known size
    sized = _where(x > 0, x, like(0, x)), _where(x > 0, math.nan, like(0, x))
    return _either(lost, sized, (_times_exp(real.cos(y), x), _times_exp(real.sin(y), x)))


def expm1(z: Pair) -> Pair:
    (x, y), whole = z, exp(z)
    half = real.sin(y * 0.5)
    return _where(abs(x) < 1, real.expm1(x) * real.cos(y) - 2 * half * half, whole[0] - 1), whole[1]


def _by_size(z: Pair) -> Pair:
    return real.maximum(abs(z[0]), abs(z[1])), real.minimum(abs(z[0]), abs(z[1]))


def _is_infinite(z: Pair) -> Array:
    return (abs(z[0]) == math.inf) | (abs(z[1]) == math.inf)


def _halves(x: Array) -> Pair:
    """Two numbers that add up to x, each short enough for their products to be exact."""
    bits = real.bitcast(x, dtype=np.dtype(f"i{x.itemsize}"))
    high = real.bitcast(bits & -(1 << 12 if x.itemsize == 4 else 1 << 27), dtype=x.dtype)
    return high, x - high


def _exact_sum(x: Array, y: Array) -> Pair:
    """x + y as it rounds, and what the rounding lost."""
    total = x + y
    taken = total - x
    return total, (x - (total - taken)) + (y - taken)


def log(z: Pair) -> Pair:
    large, small = _by_size(z)
    near_one, ratio = (large > 0.5) & (large < 1.5), _where(large == 0, 0, small / large)
    (a, b), (c, d) = _halves(large), _halves(small)  # |z|² - 1 cancels near the unit circle
    (leading, lost), (crossed, more_lost) = _exact_sum(a * a - 1, c * c), _exact_sum(2 * a * b, 2 * c * d)
    excess = (leading + crossed) + (b * b + d * d) + (lost + more_lost)
    excess = _where(near_one, excess, ratio * ratio)
    size = 0.5 * real.log1p(excess) + _where(near_one, 0, real.log(large))
    return _where(_is_infinite(z), math.inf, size), real.atan2(z[1], z[0])


def log1p(z: Pair) -> Pair:
    (x, y), whole = z, log((1 + z[0], z[1]))
    return _where(_by_size(z)[0] < 0.4, 0.5 * real.log1p(x * (2 + x) + y * y), whole[0]), whole[1]


def sqrt(z: Pair) -> Pair:
    (x, y), (large, small) = z, _by_size(z)
    ratio = small / large
    # sqrt((|x| + |z|) / 2), with the size taken out so that nothing overflows or underflows.
    major = real.sqrt(large) * real.sqrt(0.5 * (abs(x) / large + real.sqrt(1 + ratio * ratio)))
    major = _where(_is_infinite(z), math.inf, _where(large == 0, 0, major))
    minor = _where(abs(y) == math.inf, math.inf, _where(large == 0, 0, abs(y) / (2 * major)))
    return _where(x < 0, minor, major), copysign(_where(x < 0, major, minor), y)


def power(z: Pair, w: Pair) -> Pair:
    at_zero = _where(w[0] > 0, 0, like(math.nan, z[0]))
    result = _either((z[0] == 0) & (z[1] == 0), (at_zero, at_zero), exp(multiply(w, log(z))))
    return _either((w[0] == 0) & (w[1] == 0), _one(z), result)


def _sinh(x: Array) -> Array:
    grown = real.expm1(abs(x))
    return copysign(0.5 * (grown + grown / (grown + 1)), x)


def _times_hyperbolic(by_cosh: Array, by_sinh: Array, x: Array) -> Pair:
    """(by_cosh * cosh(x), by_sinh * sinh(x)). An exact zero in a product stays zero."""
    size, large = abs(x), abs(x) > 20
    grown = real.exp(size)
    even = _where(large, _times_exp(by_cosh, size, 0.5), by_cosh * (0.5 * (grown + 1 / grown)))
    odd = _where(large, _times_exp(by_sinh * copysign(like(1, x), x), size, 0.5), by_sinh * _sinh(x))
    return _where(by_cosh == 0, by_cosh, even), _where((x == 0) & (odd != odd), x, odd)


def _infinite_if(x: Array, part: Array) -> Array:
    """A part whose sign is lost still has its size."""
    return _where((abs(x) == math.inf) & (part != part), math.inf, part)


def sin(z: Pair) -> Pair:
    even, odd = _times_hyperbolic(real.sin(z[0]), real.cos(z[0]), z[1])
    return even, _infinite_if(z[1], odd)


def cos(z: Pair) -> Pair:
    even, odd = _times_hyperbolic(real.cos(z[0]), -real.sin(z[0]), z[1])
    return _infinite_if(z[1], even), _where((z[0] == 0) & (odd != odd), 0, odd)


def tanh(z: Pair) -> Pair:
    """Kahan's form, which has no cancellation."""
    x, y = z
    slope, sinh = real.tan(y), _sinh(x)
    secant = 1 + slope * slope
    scale = 1 + secant * sinh * sinh
    usual = (
        _where(x == 0, x, secant * real.sqrt(1 + sinh * sinh) * sinh / scale),
        _where(y == 0, y, slope / scale),
    )
    vanishing = _where(
        (abs(x) == math.inf) & (slope != slope),
        copysign(like(0, y), y),
        4 * slope / secant * real.exp(-2 * abs(x)),
    )
    return _either((abs(x) > 20) & (vanishing == vanishing), (copysign(like(1, x), x), vanishing), usual)


def tan(z: Pair) -> Pair:
    x, y = tanh((-z[1], z[0]))
    return y, -x


def logistic(z: Pair) -> Pair:
    negative = z[0] < 0
    small = exp(_either(negative, z, (-z[0], -z[1])))
    return divide(_either(negative, small, _one(z)), (1 + small[0], small[1]))


def sech_squared(z: Pair) -> Pair:
    """By way of cosh, since `1 + exp(-2 z)` cancels near a pole."""
    sech = divide(_one(z), cos((-z[1], z[0])))
    return _either(real.exp(abs(z[0])) == math.inf, (like(0, z[0]),) * 2, multiply(sech, sech))


def _scaled(z: Pair, factor: float) -> Pair:
    return z[0] * factor, z[1] * factor


FUNCTIONS: dict[Any, Callable[..., Pair]] = {
    real.mul: multiply,
    real.div: divide,
    real.power: power,
    real.exp: exp,
    real.exp2: lambda z: exp(_scaled(z, math.log(2))),
    real.expm1: expm1,
    real.log: log,
    real.log2: lambda z: _scaled(log(z), 1 / math.log(2)),
    real.log1p: log1p,
    real.sqrt: sqrt,
    real.rsqrt: lambda z: divide(_one(z), sqrt(z)),
    real.sin: sin,
    real.cos: cos,
    real.tan: tan,
    real.tanh: tanh,
    real.logistic: logistic,
    real.sech_squared: sech_squared,
    real.logistic_slope: lambda z: _scaled(sech_squared(_scaled(z, 0.5)), 0.25),
}
