"""Float operations with exact results: extremes, signs, remainders and neighbours."""

from __future__ import annotations

import math
from collections.abc import Callable

from tracejit.kernels.ir import expression, ops
from tracejit.kernels.ir.expression import Constant, Expr, apply, bitcast, equal, fma, select, unequal
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.math.formats import FLOAT32, FORMATS, bits_of, copysign


def maximum(x: Expr, y: Expr) -> Expr:
    """The greater, or NaN if either is. Of two zeros it gives the first."""
    return _extreme(x, y, lambda op, loser, winner: apply(op, loser, winner))


def minimum(x: Expr, y: Expr) -> Expr:
    """The lesser, or NaN if either is. Of two zeros it gives the first."""
    return _extreme(x, y, lambda op, loser, winner: apply(op, winner, loser))


def _extreme(x: Expr, y: Expr, loses: Callable[[Op, Expr, Expr], Expr]) -> Expr:
    if isinstance(x, Constant) and _is_number(x):
        # The strict form is one instruction, and a tie shows only between zeros.
        return select(loses(ops.LE if x.value == 0 else ops.LT, y, x), x, y)
    picked = select(loses(ops.LT, x, y), y, x)
    return picked if _is_number(y) else select(unequal(y, y), y, picked)


def _is_number(x: Expr) -> bool:
    return isinstance(x, Constant) and not math.isnan(x.value)


def sign(x: Expr) -> Expr:
    """-1, 1, NaN, or +0 for either zero."""
    return select(abs(x) > 0, copysign(1, x), abs(x))


def rem(x: Expr, y: Expr) -> Expr:
    """C's fmod. The library is called only where the quotient is too large to be exact."""
    size, step = abs(x), abs(y)
    quotient = size / step
    left = fma(-apply(ops.TRUNC, quotient), step, size)
    # The division may have rounded up to the next integer.
    left = select(left < 0, left + step, left)
    exact = (quotient < 2.0 ** FORMATS[x.dtype].mantissa) & (step < math.inf)
    return expression.unlikely(~exact, apply(ops.RAW_REM, x, y), copysign(left, x))


def _is_past_floor(left: Expr, y: Expr) -> Expr:
    return unequal(left, 0) & ((left < 0) ^ (y < 0))


def remainder(x: Expr, y: Expr) -> Expr:
    """Python's `%`: the result has the sign of y."""
    left = rem(x, y)
    return copysign(select(_is_past_floor(left, y), left + y, left), y)


def floor_divide(x: Expr, y: Expr) -> Expr:
    """Python's `//`: the quotient that goes with `remainder`, which floor(x / y) is not always."""
    left = rem(x, y)
    quotient = (x - left) / y
    quotient = select(_is_past_floor(left, y), quotient - 1, quotient)
    floor = apply(ops.FLOOR, quotient)
    nearest = select(quotient - floor > 0.5, floor + 1, floor)
    plain = x / y
    return select(equal(y, 0), plain, copysign(nearest, plain))


def nextafter(x: Expr, y: Expr) -> Expr:
    """The neighbour of x in the direction of y, in any float dtype."""
    form = FORMATS[x.dtype]
    start, goal = (expression.convert(value, FLOAT32) if form.width == 16 else value for value in (x, y))
    step = select((start < goal) ^ (start < 0), expression.constant(1, form.unsigned), -1)
    moved = select(equal(start, 0), (bits_of(y) & form.sign_mask) | 1, bits_of(x) + step)
    result = select((start < goal) | (start > goal), bitcast(moved, x.dtype), y)
    return select(unequal(start, start), x, result)
