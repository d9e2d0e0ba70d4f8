"""Functions of a float's binary exponent."""

from __future__ import annotations

import numpy as np

from tracejit.numpy.elementwise.arithmetic import clip
from tracejit.numpy.index_values import as_index
from tracejit.numpy.operands import (
    ArrayLike,
    as_float,
    broadcasted,
    cast,
    cast_like,
    common_shape,
    constant,
    widened,
)
from tracejit.primitives import elementwise
from tracejit.primitives.elementwise import require_dtype, select
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import follows_jax
from tracejit.trace.dtypes import BITWISE, FLOAT16, FLOAT32, FLOAT64, FLOATING, INT32, INT64

_LAYOUT = {FLOAT32: (INT32, 23, 127), FLOAT64: (INT64, 52, 1023)}
"""The integer of the same width, the number of fraction bits, and the exponent's bias."""
_SATURATING_SHIFT = 5000
"""A shift by this much takes any float64 to zero or to infinity, so a larger one can be clipped."""


def _scaled(x: Array, exponent: Array) -> Array:
    """`x * 2**exponent` in two steps, so that each power of two is a normal number."""
    integer, bits, bias = _LAYOUT[x.dtype]
    exponent = cast(clip(exponent, 2 - 2 * bias, 2 * bias), integer)
    for part in (exponent >> 1, exponent - (exponent >> 1)):
        x = x * elementwise.bitcast((part + bias) << bits, dtype=x.dtype)
    return x


def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """A fraction whose magnitude is from 0.5 up to 1, and an int32 exponent: `x = fraction * 2**exponent`."""
    x = as_float("frexp", x, borrow=True)
    require_dtype("frexp", x.type, FLOATING)
    wide = widened(x)
    (integer, bits, bias), size = _LAYOUT[wide.dtype], abs(wide)
    subnormal = size < 2.0 ** (1 - bias)
    stored = elementwise.bitcast(select(subnormal, size * 2.0**bits, size), dtype=integer) >> bits
    exponent = select(subnormal, stored - bits, stored) - (bias - 1)
    exponent = select((size > 0) & (size < np.inf), exponent, constant(0, exponent))
    return cast_like(_scaled(wide, -exponent), x), cast(exponent, INT32)


@composite("ldexp", lambda primals, result, tangents: _scaled(tangents[0], primals[1]))
def _ldexp(x: Array, shift: Array) -> Array:
    fraction, exponent = frexp(x)
    return _scaled(fraction, exponent + shift)


def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * 2**x2` for an integer `x2`, rounded once."""
    x, shift = as_float("ldexp", x1, borrow=True), to_array(x2, "ldexp", borrow=True)
    require_dtype("ldexp", x.type, FLOATING)
    require_dtype("ldexp", shift.type, BITWISE)
    shape = common_shape("ldexp", [x.shape, shift.shape])
    shift = clip(as_index(shift), -_SATURATING_SHIFT, _SATURATING_SHIFT)
    return cast_like(_ldexp(broadcasted("ldexp", widened(x), shape), broadcasted("ldexp", shift, shape)), x)


def spacing(x: ArrayLike, /) -> Array:
    """The step from `x` to the next float away from zero."""
    x = as_float("spacing", x, borrow=True)
    is_down = x < 0
    if follows_jax():  # where -0.0 is negative, and a float16 always steps upward
        is_down = (
            constant(False, is_down) if x.dtype == FLOAT16 else elementwise.copysign(constant(1, x), x) < 0
        )
    return elementwise.nextafter(x, select(is_down, constant(-np.inf, x), constant(np.inf, x))) - x
