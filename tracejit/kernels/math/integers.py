"""Integer operations that the machine leaves undefined on some inputs, or does not have.

Comparisons fold when the operands' bounds decide them, so a guard that cannot matter costs nothing.
"""

from __future__ import annotations

import numpy as np

from tracejit.kernels.ir import expression, ops
from tracejit.kernels.ir.expression import Constant, Expr, apply, cast, constant, equal, select, unequal
from tracejit.kernels.math.formats import FLOAT32, FLOAT64, INT32

# Exponents below 2^_USUAL_EXPONENT_BITS take the short path of `power`.
_USUAL_EXPONENT_BITS = 6


def _width(x: Expr) -> int:
    return 8 * x.dtype.itemsize


def absolute(x: Expr) -> Expr:
    """|x|. The most negative integer stays as it is."""
    return x if x.low >= 0 else apply(ops.MAX, x, -x)


def sign(x: Expr) -> Expr:
    """-1, 0 or 1."""
    capped = apply(ops.MIN, x, 1)
    return capped if x.low >= 0 else apply(ops.MAX, capped, -1)


def _divide(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """The truncated quotient and its remainder, with 1 in place of a divisor that would trap."""
    traps = equal(y, 0)
    if x.dtype.kind == "i":
        traps = traps | (equal(y, -1) & equal(x, np.iinfo(x.dtype).min))
    divisor = select(traps, 1, y)
    if isinstance(divisor, Constant) or _width(x) == 64:
        quotient = apply(ops.RAW_DIV, x, divisor)
    else:
        # No vector unit divides integers, and a float of twice the width truncates to the same quotient.
        real, whole = (FLOAT64, x.dtype) if _width(x) == 32 else (FLOAT32, INT32)
        quotient = cast(cast(cast(x, real) / cast(divisor, real), whole), x.dtype)
    return quotient, x - quotient * divisor


def div(x: Expr, y: Expr) -> Expr:
    """The quotient rounded towards zero, and 0 for a zero divisor."""
    return select(equal(y, 0), 0, _divide(x, y)[0])


def rem(x: Expr, y: Expr) -> Expr:
    """The remainder with the sign of x, and 0 for a zero divisor."""
    return _divide(x, y)[1]


def _is_power_of_two(y: Expr) -> bool:
    return isinstance(y, Constant) and y.low > 0 and y.low.bit_count() == 1


def _is_past_floor(x: Expr, y: Expr, left: Expr) -> Expr:
    return unequal(left, 0) & ((x < 0) ^ (y < 0))


def floor_divide(x: Expr, y: Expr) -> Expr:
    """The quotient rounded down, and 0 for a zero divisor."""
    if _is_power_of_two(y):
        return x >> (y.low.bit_length() - 1)
    if x.low >= 0 and y.low >= 0:
        return div(x, y)
    quotient, left = _divide(x, y)
    return select(equal(y, 0), 0, select(_is_past_floor(x, y, left), quotient - 1, quotient))


def remainder(x: Expr, y: Expr) -> Expr:
    """The remainder with the sign of y, and 0 for a zero divisor."""
    if _is_power_of_two(y):
        return x & (y.low - 1)
    left = rem(x, y)
    return left if x.low >= 0 and y.low >= 0 else select(_is_past_floor(x, y, left), left + y, left)


def _unsigned(count: Expr) -> Expr:
    return cast(count, f"uint{_width(count)}")


def shift_left(x: Expr, count: Expr) -> Expr:
    """x << count, and 0 for a count that is negative or past the width."""
    return select(_unsigned(count) < _width(x), x << count, 0)


def shift_right(x: Expr, count: Expr) -> Expr:
    """x >> count. A count that is negative or past the width leaves only the sign."""
    fits = _unsigned(count) < _width(x)
    if x.dtype.kind == "u":
        return select(fits, x >> count, 0)
    return x >> select(fits, count, _width(x) - 1)


def power(x: Expr, y: Expr) -> Expr:
    """x^y, wrapping. A negative exponent gives 0 unless the base is 1 or -1."""
    # Squaring stops at half the width, where what is left of the exponent acts linearly.
    linear_from = _width(x) // 2 - 1
    exponent_bits = max(y.high, 0).bit_length()
    result = usual = constant(1, x.dtype)
    square = x
    for bit in range(min(exponent_bits, linear_from)):
        product = square if result is constant(1, x.dtype) else result * square
        result = select(_has_bit(y, bit), product, result)
        square = square * square
        if bit < _USUAL_EXPONENT_BITS:
            usual = result
    if exponent_bits > linear_from:
        # An odd base has become 1 + u with u^2 = 0, whose n-th power is 1 + n u. An even one has become 0.
        rest = y >> linear_from
        result = result * select(equal(square, 0) & unequal(rest, 0), 0, rest * (square - 1) + 1)
    if exponent_bits > _USUAL_EXPONENT_BITS and linear_from > _USUAL_EXPONENT_BITS:
        result = expression.unlikely(y >= 1 << _USUAL_EXPONENT_BITS, result, usual)
    if y.low >= 0:
        return result
    inverse = select(equal(x, 1) | equal(x, -1), select(_has_bit(y, 0), x, 1), 0)
    return select(y < 0, inverse, result)


def _has_bit(y: Expr, bit: int) -> Expr:
    masked = constant(y.low & (1 << bit), y.dtype) if isinstance(y, Constant) else y & (1 << bit)
    return unequal(masked, 0)
