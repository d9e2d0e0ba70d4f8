"""Operations on the bits of integers and of floats."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from ml_dtypes import finfo

from tracejit.numpy.arguments import static_ints
from tracejit.numpy.operands import ArrayLike, cast, cast_like, constant, unified_pair
from tracejit.primitives import elementwise
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array, to_input
from tracejit.trace.errors import located


def _integer(name: str, x: ArrayLike) -> Array:
    """The width matters here, so a Python int gets the one that it would have as an argument of `jit`."""
    x = to_input(x, name) if isinstance(x, int) else to_array(x, name, borrow=True)
    elementwise.require_dtype(name, x.type, dtypes.INTEGER)
    return x


def _integers(name: str, x: ArrayLike, y: ArrayLike) -> Sequence[Array]:
    if isinstance(x, int) and isinstance(y, int):
        x = _integer(name, x)
    operands = unified_pair(name, x, y)
    elementwise.require_dtype(name, operands[0].type, dtypes.INTEGER)
    return operands


def _viewed(x: Array, kind: str) -> Array:
    """The same bits as signed ("i") or unsigned ("u") integers."""
    dtype = np.dtype(f"{kind}{x.itemsize}")
    return x if x.dtype == dtype else elementwise.bitcast(x, dtype=dtype)


def _shifted_right(name: str, kind: str, x: ArrayLike, y: ArrayLike) -> Array:
    value, count = _integers(name, x, y)
    shifted = elementwise.shift_right(_viewed(value, kind), _viewed(count, kind))
    return _viewed(shifted, value.dtype.kind).with_weak_type(
        dtypes.joint_weakness([value.weakness, count.weakness])
    )


def shift_left(x: ArrayLike, y: ArrayLike) -> Array:
    """`x << y`. A shift by the width or more gives 0."""
    return elementwise.shift_left(*_integers("shift_left", x, y))


def shift_right_arithmetic(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, filled with copies of the top bit, even if `x` is unsigned."""
    return _shifted_right("shift_right_arithmetic", "i", x, y)


def shift_right_logical(x: ArrayLike, y: ArrayLike) -> Array:
    """`x >> y`, filled with zeros, even if `x` is negative."""
    return _shifted_right("shift_right_logical", "u", x, y)


def population_count(x: ArrayLike) -> Array:
    """The number of bits that are set, in the dtype of `x`. A negative number counts as two's complement."""
    x = _integer("population_count", x)
    return cast_like(elementwise.popcount(_viewed(x, "u")), x)


def clz(x: ArrayLike) -> Array:
    """The number of zeros before the highest bit that is set, in the dtype of `x`."""
    x = _integer("clz", x)
    smeared = _viewed(x, "u")
    for level in range((8 * x.itemsize - 1).bit_length()):
        smeared = smeared | elementwise.shift_right(smeared, constant(1 << level, smeared))
    return cast_like(elementwise.popcount(~smeared), x)


def _high_word(x: Array, y: Array) -> Array:
    """The upper half of the product of two uint64, from the products of their 32-bit halves."""
    half, mask = constant(32, x), constant(2**32 - 1, x)
    (x_high, x_low), (y_high, y_low) = ((v >> half, v & mask) for v in (x, y))
    middle = x_high * y_low + (x_low * y_low >> half)
    return x_high * y_high + (middle >> half) + (x_low * y_high + (middle & mask) >> half)


def mulhi(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The upper half of the full product of two integers, whose lower half `mul` gives."""
    x, y = _integers("mulhi", x, y)
    if x.itemsize < 8:
        wide = np.dtype(f"{x.dtype.kind}{2 * x.itemsize}")
        product = cast(x, wide) * cast(y, wide)
        high = product >> constant(8 * x.itemsize, product)
    else:
        high = _viewed(_high_word(_viewed(x, "u"), _viewed(y, "u")), x.dtype.kind)
        if x.dtype in dtypes.SIGNED:  # a negative factor was read as 2**64 too large
            high = high - (x >> constant(63, x) & y) - (y >> constant(63, y) & x)
    return cast(high, x.dtype, dtypes.joint_weakness([x.weakness, y.weakness]))


def _in_fewer_bits(x: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    own = finfo(x.dtype)
    bits = _viewed(x, "u")
    number = lambda value: constant(value, bits)
    sign = bits & number(1 << own.bits - 1)
    size = bits ^ sign
    if (dropped := own.nmant - mantissa_bits) > 0:
        # Adding just under half a step, and the last bit that stays, sends ties to the even neighbour.
        size = size + number((1 << dropped - 1) - 1) + (size >> number(dropped) & number(1))
        size = size >> number(dropped) << number(dropped)
    if exponent_bits < own.nexp:
        exponent, bias, reach = (
            size >> number(own.nmant),
            (1 << own.nexp - 1) - 1,
            (1 << exponent_bits - 1) - 1,
        )
        size = elementwise.select(exponent > number(bias + reach), number(2 * bias + 1 << own.nmant), size)
        size = elementwise.select(exponent <= number(bias - reach), number(0), size)
    return elementwise.select(x != x, x, elementwise.bitcast(size | sign, dtype=x.dtype))


_reduce_precision: elementwise.Operation = elementwise.elementwise(
    "reduce_precision",
    lambda x, exponent_bits, mantissa_bits: x,
    None,
    definition=_in_fewer_bits,
    jvp=lambda primals, result, tangents, **widths: _reduce_precision(tangents[0], **widths),
    transpose=lambda cotangent, x, **widths: [_reduce_precision(cotangent, **widths)],
)


def reduce_precision(operand: ArrayLike, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round as a float with this many bits would, but keep the dtype. Derivatives are rounded alike.

    Ties go to even. With fewer exponent bits, large numbers become infinite, and subnormal ones zero.
    """
    name = "reduce_precision"
    x, widths = to_input(operand, name), static_ints(name, (exponent_bits, mantissa_bits), "a number of bits")
    elementwise.require_dtype(name, x.type, dtypes.FLOATING)
    if widths[0] < 1 or widths[1] < 0:
        problem = (
            f"expected at least 1 exponent bit and 0 mantissa bits, but got {widths[0]} and {widths[1]}."
        )
        raise located(ValueError, f"{name}: {problem}")
    return _reduce_precision(x, exponent_bits=widths[0], mantissa_bits=widths[1])
