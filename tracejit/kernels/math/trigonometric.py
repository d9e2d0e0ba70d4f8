"""sin, cos, tan and atan2.

An argument of ordinary size is reduced with three words of pi. A huge one is multiplied by just
those bits of 1 / (2 pi) that decide its fraction of a turn (Payne and Hanek's method).
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from tracejit.kernels.ir import expression, ops
from tracejit.kernels.ir.expression import INDEX, Expr, apply, bitcast, cast, equal, fma, select, unlikely
from tracejit.kernels.math import coefficients, formats
from tracejit.kernels.math.declarations import elementary
from tracejit.kernels.math.exponential import nearest_integer
from tracejit.kernels.math.formats import FLOAT32, FLOAT64, FORMATS, PI, bits_of, flip_sign, polynomial

_DOUBLE = FORMATS[FLOAT64]
# Beyond this, three words of pi are too few for the arguments nearest to its multiples.
_HUGE = {FLOAT32: 2.0**17, FLOAT64: 2.0**40}
# One row of the table of 1 / (2 pi) serves 2^_ROW_BITS consecutive exponents.
_ROW_BITS = 4


@elementary(cost=18)
def sin(x: Expr) -> Expr:
    """sin(n pi + r) = sin((-1)^n r)."""
    n, holder = nearest_integer(x, float(1 / PI), 0)
    usual = _negate_if_odd(_subtract_multiple(x, n, PI), bits_of(holder))
    huge = _negate_if_odd(*_reduce_huge(abs(x), parts=2))
    return _sin_reduced(unlikely(_is_huge(x), _times_sign_of(huge, x), usual))


@elementary(cost=20)
def cos(x: Expr) -> Expr:
    """cos((n - 1/2) pi + r) = sin((-1)^n r)."""
    size, rounder = abs(x), FORMATS[x.dtype].rounder
    holder = fma(size, float(1 / PI), 0.5) + rounder
    usual = _negate_if_odd(_subtract_multiple(size, holder - rounder - 0.5, PI), bits_of(holder))
    huge = _negate_if_odd(*_reduce_huge(size, parts=2, phase=0.25))
    return _sin_reduced(unlikely(_is_huge(x), huge, usual))


@elementary(cost=21)
def tan(x: Expr) -> Expr:
    """tan(n pi / 2 + r) is tan(r) for even n, and -cot(r) for odd n."""
    n, holder = nearest_integer(x, float(2 / PI), 0)
    usual = _tan_reduced(_subtract_multiple(x, n, PI / 2), bits_of(holder))
    return unlikely(_is_huge(x), _times_sign_of(_tan_reduced(*_reduce_huge(abs(x), parts=4)), x), usual)


@elementary(cost=28)
def atan2(y: Expr, x: Expr) -> Expr:
    """The angle of the point (x, y), from the arctangent of the smaller size over the larger."""
    rise, run = abs(y), abs(x)
    steep = rise > run
    ratio = select(steep, run, rise) / select(steep, rise, run)
    # Two zeros and two infinities have a direction, though their quotient is NaN.
    ratio = select(equal(rise, run), select(equal(run, 0), 0, expression.constant(1, x.dtype)), ratio)
    square = ratio * ratio
    angle = fma(ratio * square, polynomial(square, coefficients.ATAN), ratio)
    angle = select(steep, math.pi / 2 - angle, angle)
    return formats.copysign(select(formats.has_sign_bit(x), math.pi - angle, angle), y)


def _is_huge(x: Expr) -> Expr:
    return abs(x) > _HUGE[x.dtype]


def _times_sign_of(value: Expr, x: Expr) -> Expr:
    return flip_sign(value, bits_of(x) & FORMATS[x.dtype].sign_mask)


def _negate_if_odd(r: Expr, n: Expr) -> Expr:
    return flip_sign(r, n << (FORMATS[r.dtype].width - 1))


def _subtract_multiple(x: Expr, n: Expr, period: Fraction) -> Expr:
    for word in FORMATS[x.dtype].split(period, 3):
        x = fma(n, -word, x)
    return x


def _sin_reduced(r: Expr) -> Expr:
    square = r * r
    # Adding +0 to the cube keeps the sign of -0.
    result = fma(fma(square, r, 0), polynomial(square, coefficients.SIN), r)
    # Rounding can carry a peak one ulp past 1, where a later arccos or sqrt(1 - y^2) would give NaN.
    return formats.at_least(formats.at_most(result, 1), -1)


def _tan_reduced(r: Expr, n: Expr) -> Expr:
    square = r * r
    r_cot_r = fma(square, polynomial(square, coefficients.COT), 1)
    odd = bitcast(n << (FORMATS[r.dtype].width - 1), FORMATS[r.dtype].signed) < 0
    return select(odd, -r_cot_r, r) / select(odd, r, r_cot_r)


@functools.cache
def _turn_table(rows: int, word: int) -> tuple[float, ...]:
    """For each row's power of two, 52 of the bits of its fraction of a turn."""
    end = 52 * (word + 1)
    exponents = (((row - 1) << _ROW_BITS) + end for row in range(rows))
    return tuple(math.ldexp((2**exponent // (2 * PI)) % 2**52, -end) for exponent in exponents)


def _reduce_huge(size: Expr, parts: int, phase: float = 0) -> tuple[Expr, Expr]:
    """(r, n) with size + 2 pi phase = 2 pi n / parts + r. Only the lowest bit of n is meaningful."""
    form = FORMATS[size.dtype]
    # size = whole * 2^(16 (row - 1)), where `whole` is an integer: the power's full turns then drop out.
    first = form.bias + form.mantissa - (1 << _ROW_BITS)
    rows = ((2 * form.bias + 1 - first) >> _ROW_BITS) + 1
    field = cast((bits_of(size) & form.exponent_mask) >> form.mantissa, INDEX)
    row = cast(apply(ops.MAX, field - first, 0), _DOUBLE.unsigned) >> _ROW_BITS
    scale = _DOUBLE.power_bits(1 << _ROW_BITS) - (row << (_DOUBLE.mantissa + _ROW_BITS))
    whole = cast(size, FLOAT64) * bitcast(scale, FLOAT64)
    words = [expression.lookup(_turn_table(rows, word), FLOAT64, row) for word in range(form.width // 16)]
    r, holder = (_single_turns if size.dtype == FLOAT32 else _double_turns)(whole, words, parts, phase)
    return cast(r, size.dtype), cast(bits_of(holder), form.unsigned)


def _nearest_part(turns: Expr, parts: int, phase: float) -> tuple[Expr, Expr]:
    """The turns to take away so that little is left, and a float with their count in its low bits."""
    n, holder = nearest_integer(turns + phase if phase else turns, parts, 0)
    return fma(n, 1 / parts, -phase), holder


def _single_turns(whole: Expr, words: list[Expr], parts: int, phase: float) -> tuple[Expr, Expr]:
    nearest, holder = _nearest_part(whole * words[0], parts, phase)
    return fma(whole, words[1], fma(whole, words[0], -nearest)) * math.tau, holder


def _double_turns(whole: Expr, words: list[Expr], parts: int, phase: float) -> tuple[Expr, Expr]:
    def fraction(turns: Expr) -> Expr:
        return turns - apply(ops.ROUND, turns)

    # Adding a full turn makes `second` a multiple of 2^-52 like the rest, so that `turns` is exact.
    first, second = whole * words[0], fma(whole, words[1], 1)
    turns = fraction(first) + fraction(fma(whole, words[0], -first)) + fraction(second)
    nearest, holder = _nearest_part(turns, parts, phase)
    left, second_low = turns - nearest, fma(whole, words[1], 1 - second)
    third = whole * words[2]
    # Each sum's rounding error is recovered exactly, so nothing is lost when nearly all bits cancel.
    partial = left + second_low
    high = partial + third
    lost = ((left - partial) + second_low) + ((partial - high) + third)
    low = fma(whole, words[3], fma(whole, words[2], -third) + lost)
    tau_high, tau_low = _DOUBLE.split(2 * PI, 2)
    return fma(high, tau_high, fma(high, tau_low, low * tau_high)), holder
