"""exp and its relatives.

Each writes its argument as n log(2) + r, takes a polynomial in r, and builds 2^n from bits. The
integer n comes from adding `FloatFormat.rounder`, so no conversion to an integer is needed: the sum, called
a `holder`, has n in its low bits.
"""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from tracejit.kernels.ir.expression import Expr, Operand, bitcast, fma, select, unlikely
from tracejit.kernels.math import coefficients
from tracejit.kernels.math.declarations import elementary
from tracejit.kernels.math.formats import FORMATS, LN2, LOG2_E, at_least, at_most, bits_of, polynomial


def nearest_integer(x: Expr, factor: Operand, offset: int) -> tuple[Expr, Expr]:
    """The integer n nearest to x * factor, and a float that holds n + offset in its low bits."""
    rounder = FORMATS[x.dtype].rounder + offset
    holder = fma(x, factor, rounder)
    return holder - rounder, holder


def power_of_two(holder: Expr) -> Expr:
    """The float whose exponent field is the low bits of `holder`."""
    return bitcast(bits_of(holder) << FORMATS[holder.dtype].mantissa, holder.dtype)


def scale_widely(x: Expr, holder: Expr) -> Expr:
    """x * 2^n, where `holder` has n + 2 * bias. Two factors reach both overflow and the subnormals."""
    form = FORMATS[x.dtype]
    first = (bits_of(holder) << (form.mantissa - 1)) & form.exponent_mask
    second = (bits_of(holder) << form.mantissa) - first
    return x * bitcast(first, x.dtype) * bitcast(second, x.dtype)


def clamp_exponent(x: Expr, unit: float) -> Expr:
    """Keep x / unit within reach of `scale_widely`.

    At the lower limit both factors are exactly zero, so -inf makes no slow subnormal on the way.
    """
    bias = FORMATS[x.dtype].bias
    return at_least(at_most(x, (bias + 2) * unit), -2 * bias * unit)


def _reduce(x: Expr, offset: int) -> tuple[Expr, Expr]:
    n, holder = nearest_integer(x, LOG2_E, offset)
    high, low = FORMATS[x.dtype].split(LN2, 2)
    return fma(n, -low, fma(n, -high, x)), holder


@elementary(cost=17)
def exp(x: Expr) -> Expr:
    """e^x."""
    r, holder = _reduce(clamp_exponent(x, float(LN2)), 2 * FORMATS[x.dtype].bias)
    return scale_widely(fma(polynomial(r, coefficients.EXP), r, 1), holder)


@elementary(cost=16)
def exp2(x: Expr) -> Expr:
    """2^x, exact at integers."""
    form = FORMATS[x.dtype]
    x = clamp_exponent(x, 1)
    rounder = form.rounder + 2 * form.bias
    holder = x + rounder
    r = x - (holder - rounder)
    return scale_widely(fma(polynomial(r, coefficients.EXP2), r, 1), holder)


@elementary(cost=19)
def expm1(x: Expr) -> Expr:
    """e^x - 1, as 2^n expm1(r) + (2^n - 1)."""
    form = FORMATS[x.dtype]
    clamped = at_least(at_most(x, (form.bias + 1.25) * float(LN2)), -form.width)
    # Half of the result is computed, because 2^n alone may overflow.
    r, holder = _reduce(clamped, form.bias - 1)
    scale = power_of_two(holder)
    half = fma(scale, fma(r * r, polynomial(r, coefficients.EXPM1), r), scale - 0.5)
    return select(abs(x) < 2.0**-form.width, x, half + half)


class _TanhFraction(NamedTuple):
    """tanh(x) by the addition formula, with tanh(n log(2) / 2) = (2^n - 1) / (2^n + 1)."""

    numerator: Expr
    denominator: Expr
    n: Expr
    scale: Expr
    """2^n."""
    small: Expr
    """The tanh of the remainder."""


def _tanh_limit(x: Expr) -> float:
    """Beyond this, exp(-2 |x|) is negligible beside 1."""
    return (FORMATS[x.dtype].mantissa + 5) * float(LN2 / 2)


def _tanh_fraction(x: Expr) -> _TanhFraction:
    limit = _tanh_limit(x)
    x = at_least(at_most(x, limit), -limit)
    n, holder = nearest_integer(x, 2 * LOG2_E, FORMATS[x.dtype].bias)
    # One word of log(2) is enough: where n is large, the result hardly depends on r.
    r = fma(n, -float(LN2 / 2), x)
    square = r * r
    # Adding +0 to the cube, and negating 1 - 2^n, are free and keep the sign of -0.
    small = fma(fma(square, r, 0), polynomial(square, coefficients.TANH), r)
    scale = power_of_two(holder)
    above, below = scale + 1, -(1 - scale)
    return _TanhFraction(fma(above, small, below), fma(below, small, above), n, scale, small)


@elementary(cost=18)
def tanh(x: Expr) -> Expr:
    """The result is exactly odd and never leaves [-1, 1]."""
    fraction = _tanh_fraction(x)
    return fraction.numerator / fraction.denominator


@elementary(cost=23)
def sech_squared(x: Expr) -> Expr:
    """1 - tanh(x)^2, which is 4 * 2^n * (1 - small^2) / denominator^2. Beside `tanh` it costs little."""
    _, denominator, n, scale, small = _tanh_fraction(x)
    # Unlike tanh, its slope does depend on the second word of log(2).
    neglected = float(LN2 - Fraction(float(x.dtype.type(float(LN2)))))
    factor = fma(small, -small, fma(abs(n), neglected, 1))
    tail = 4 * exp(-2 * abs(x))
    return unlikely(abs(x) > _tanh_limit(x), tail, factor * scale * 4 / (denominator * denominator))


def _logistic_limit(x: Expr) -> float:
    """Beyond this, exp(-|x|) is negligible beside 1."""
    return FORMATS[x.dtype].width * float(LN2)


def _logistic_parts(x: Expr) -> tuple[float, Expr, Expr]:
    """1, and two factors of e^-x. They are scaled down together so that subnormal results survive."""
    form = FORMATS[x.dtype]
    shift = form.width
    # At the lower limit the power of two is infinity, which gives an exact zero.
    x = at_least(at_most(x, _logistic_limit(x)), -(form.bias + 1 + shift) * float(LN2))
    n, holder = nearest_integer(x, -LOG2_E, form.bias - shift)
    high, low = form.split(LN2, 2)
    r = fma(n, -low, fma(n, -high, -x))
    return 2.0**-shift, fma(polynomial(r, coefficients.EXP), r, 1), power_of_two(holder)


@elementary(cost=17)
def logistic(x: Expr) -> Expr:
    """1 / (1 + e^-x)."""
    one, fraction, scale = _logistic_parts(x)
    return one / fma(fraction, scale, one)


@elementary(cost=20)
def logistic_slope(x: Expr) -> Expr:
    """e^-x / (1 + e^-x)^2. Beside `logistic` it costs little."""
    one, fraction, scale = _logistic_parts(x)
    small = fraction * scale
    usual = small / fma(small, fma(small, 1 / one, 2), one)
    return unlikely(abs(x) > _logistic_limit(x), exp(-abs(x)), usual)
